/* What a queue has seen of each kernel.
 *
 * A launch is held only if CUDA has accepted one like it. So a bad block size, too much shared
 * memory or a kernel that cannot be loaded is refused at once, as outside a burst.
 *
 * A kernel that is compiled for a cluster is never held: a node keeps the cluster of the kernel
 * that it was made with, whatever it is patched to. */
#ifndef GX_BURST_KERNELS_H
#define GX_BURST_KERNELS_H

#include "burst/record.h"

typedef struct gx_kernel_note {
    uintptr_t kernel;
    unsigned block[3];
    unsigned haste; /* see queue.c */
    uint64_t burst; /* in which its handle was last found to be of a kernel without a cluster */
    size_t shared_bytes; /* the most that was accepted */
} gx_kernel_note;

enum { GX_KERNEL_SETS = 64, GX_KERNEL_WAYS = 8 };

/* Starts as all zero. */
typedef struct gx_kernel_notes {
    gx_kernel_note sets[GX_KERNEL_SETS][GX_KERNEL_WAYS];
    size_t added;
} gx_kernel_notes;

/* NULL unless the launch may be held in that burst. */
gx_kernel_note *gx_kernel_find(gx_kernel_notes *notes, const gpuctx_launch *launch, int device,
                               uint64_t burst);

void gx_kernel_accepted(gx_kernel_notes *notes, const gpuctx_launch *launch);

#endif
