/* The end of the road for a request. */
#ifndef GX_POOL_OOM_H
#define GX_POOL_OOM_H

#include "heap/heap.h"

/* What the pool tells a call that will try again: see context/retry.h. */
typedef struct gx_refusal {
    gx_device *device; /* that has refused this try `size` bytes; or NULL */
    size_t size;
    bool in_callback;
    int64_t freed_bytes; /* by the callback on that device, less what it has allocated */
} gx_refusal;

extern GX_THREAD_LOCAL gx_refusal *gx_refusal_watched;

/* 0 if the driver cannot say. */
size_t gx_free_on_device(gx_device *device);

/* Whether the frameworks' reclaimer has freed anything. No lock may be held. */
bool gx_reclaimer_run(gx_device *device);

/* What the callback frees (+1) and makes (-1). Outside it, it does nothing. Warm paths need not
 * call it, being suspended while it runs. */
void gx_oom_count_block(const gx_heap *heap, const gx_block *block, int sign);

/* Of all the heaps that share a budget with this one. */
size_t gx_live_in_budget(const gx_heap *heap);

/* After a fault these give GPUCTX_ERR_DEVICE_LOST. */
gpuctx_status gx_fail_out_of_memory(gx_heap *heap, size_t size);
gpuctx_status gx_fail_out_of_addresses(const gx_heap *heap, size_t size);
gpuctx_status gx_fail_sealed(const gx_heap *heap, size_t size);

#endif
