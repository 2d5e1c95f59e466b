/* Copies between any two kinds of memory: pageable, pinned, managed, and that of any device.
 *
 * - A pageable source is read during the call, and may be reused when it returns.
 * - A pageable destination is filled when the call returns, so the call blocks. So does a copy from
 *   pageable to pinned memory.
 * - Without pageable memory a copy only queues work, except one between pinned blocks on a device
 *   that has no memory left.
 * - Pageable memory is staged through the pinned cache. An upload blocks when it is larger than its
 *   staging, meets option `pinned_limit`, or would put more than 64 MiB of the context's staging in
 *   flight; small uploads may add 1 MiB to that. A copy only ever waits for the work of its own
 *   context.
 * - During a capture the graph keeps a snapshot of a pageable source, and every block of ours that
 *   the copy touches. A pageable destination is GPUCTX_ERR_STATE, and the capture stays valid.
 * - Memory from cudaMallocAsync in the same capture is copied like any device memory.
 * - Ranges that overlap, or run past the end of one of our blocks, are GPUCTX_ERR_INVALID.
 * - If the context that allocated the source has ended with an op error that nobody has read, the
 *   first copy to the host reports that, and copies nothing.
 * - Zero bytes does nothing, whatever the pointers.
 * - If the driver fails part of the way through, part of the destination may be written. */
#ifndef GPUCTX_COPY_H
#define GPUCTX_COPY_H

#include <gpuctx/types.h>

GPUCTX_BEGIN_DECLS

/* Copies on the exec stream. */
GPUCTX_API gpuctx_status gpuctx_copy(gpuctx *ctx, void *dst, const void *src, size_t bytes);

/* Copies on either stream. The special one overlaps with kernels: order it against them, and after
 * gpuctx_malloc, with gpuctx_order_streams. A block may be freed as soon as the copy is queued. */
GPUCTX_API gpuctx_status gpuctx_copy_on(gpuctx *ctx, gpuctx_stream_kind stream, void *dst,
                                        const void *src, size_t bytes);

/* Copies `height` rows of `width` bytes. A pitch is the distance between rows, at least `width`.
 * The bytes between rows are not touched, so two rectangles of one image may lie side by side. */
GPUCTX_API gpuctx_status gpuctx_copy_2d(gpuctx *ctx, gpuctx_stream_kind stream, void *dst,
                                        size_t dst_pitch, const void *src, size_t src_pitch,
                                        size_t width, size_t height);

/* One copy of a gpuctx_copy_batch. Each side may be any kind of memory. */
typedef struct gpuctx_copy_item {
    void *dst;
    const void *src;
    size_t bytes;
} gpuctx_copy_item;

/* Many copies in any mix of directions and in no set order, sharing their staging and their wait.
 * No destination may overlap another range of the batch. One bad item refuses them all. */
GPUCTX_API gpuctx_status gpuctx_copy_batch(gpuctx *ctx, gpuctx_stream_kind stream, size_t count,
                                           const gpuctx_copy_item *items);

/* Pinned memory counts as the host's, and managed memory as the device's. */
typedef enum gpuctx_direction {
    GPUCTX_HOST_TO_DEVICE,
    GPUCTX_DEVICE_TO_HOST,
    GPUCTX_DEVICE_TO_DEVICE,
    GPUCTX_HOST_TO_HOST
} gpuctx_direction;

/* The running totals that gpuctx_get_transfer_stats gives. Set `struct_size` first. */
typedef struct gpuctx_transfer_stats {
    size_t struct_size;
    uint64_t transfers[4]; /* by gpuctx_direction */
    uint64_t bytes[4];     /* by gpuctx_direction */
} gpuctx_transfer_stats;

/* What copies, buffers and tables have moved in this process, counted when it is queued or
 * captured. A batch is one transfer for each direction in it. Touches no GPU. */
GPUCTX_API gpuctx_status gpuctx_get_transfer_stats(gpuctx_transfer_stats *stats);

/* Told of each transfer, on the thread that queued it. `text` is valid during the call, and reads
 * "1.50 MiB host to device, on device 0". It may neither call this library nor throw. */
typedef void (*gpuctx_transfer_log)(gpuctx_direction direction, size_t bytes, const char *text,
                                    void *user);

/* One for the process; NULL removes it. When this returns, the old one is no longer running. */
GPUCTX_API gpuctx_status gpuctx_set_transfer_log(gpuctx_transfer_log log, void *user);

GPUCTX_END_DECLS

#endif
