/* The device pool and the pinned cache. */
#ifndef GPUCTX_MEMORY_H
#define GPUCTX_MEMORY_H

#include <gpuctx/types.h>

GPUCTX_BEGIN_DECLS

/* Device memory, 512-byte aligned and ordered on the exec stream: work queued there from now on
 * may use it. Zero bytes gives NULL. The block is the caller's, and may outlive `ctx`. */
GPUCTX_API gpuctx_status gpuctx_malloc(gpuctx *ctx, size_t bytes, void **ptr);

/* The same for a larger alignment: a power of two, up to 1 GiB. */
GPUCTX_API gpuctx_status gpuctx_malloc_aligned(gpuctx *ctx, size_t bytes, size_t alignment,
                                               void **ptr);

/* Frees a device block after the work queued so far on the exec stream, and on the stream or the
 * context's exec stream that allocated it. So any context of any device may free any block. NULL
 * does nothing. What is not the start of a live block is refused. */
GPUCTX_API gpuctx_status gpuctx_free(gpuctx *ctx, void *ptr);

/* gpuctx_free for a destructor, which may run on any thread: on the context that
 * gpuctx_find_current gives or, if there is none, on no stream. It still waits for the allocating
 * stream, if that is known to be alive: see below. It makes no context, and works also in a capture
 * that has been invalidated. */
GPUCTX_API gpuctx_status gpuctx_free_anywhere(void *ptr);

/* Twins of cudaMallocAsync and cudaFreeAsync, for any stream; blocks mix freely with those above.
 * The stream may be destroyed right after the call. As with cudaFreeAsync, a capturing stream
 * cannot free a block from before its capture.
 *
 * A free waits for the allocating stream too if that is known to be alive: a context's, a declared
 * one, or the legacy stream of a primary context. Any other, cudaStreamPerThread included, may be
 * gone by then, so its blocks keep the rule of cudaMallocAsync: order the free after their use
 * yourself.
 *
 * A free on a default stream while another device is current waits for that of both devices. */
GPUCTX_API gpuctx_status gpuctx_malloc_async(gpuctx_stream stream, size_t bytes, void **ptr);
GPUCTX_API gpuctx_status gpuctx_free_async(gpuctx_stream stream, void *ptr);

/* Promises that `stream` stays alive until the matching gpuctx_stream_retract. The two calls above
 * then cost about what gpuctx_malloc and gpuctx_free do, and record no event. Stream 0 and the
 * streams of contexts are that fast without it. To take memory back, the library may record an
 * event there from another thread: see "Who touches a stream" in docs/memory.md. Declarations of
 * one stream add up, and a shutdown or a reset ends them. For stream 0 and cudaStreamPerThread both
 * calls do nothing. */
GPUCTX_API gpuctx_status gpuctx_stream_declare(gpuctx_stream stream);

/* Ends one declaration; the stream may then be destroyed. It does not wait for the stream's work.
 * GPUCTX_ERR_NOT_FOUND if there is none, and GPUCTX_ERR_STATE while the stream is capturing. */
GPUCTX_API gpuctx_status gpuctx_stream_retract(gpuctx_stream stream);

/* Which work of a stream gpuctx_record_use makes a block's reuse wait for. */
typedef enum gpuctx_use {
    GPUCTX_USE_QUEUED,    /* the work queued on the stream so far; the stream may then go */
    GPUCTX_USE_UNTIL_FREE /* all work queued there before the free; the stream lives that long */
} gpuctx_use;

/* Says that the device or pinned block around `ptr` is in use on `stream` too, so that its reuse
 * waits for that work as well. If `stream` is capturing, the block lives as long as the graph.
 * With GPUCTX_USE_UNTIL_FREE, the free touches the stream unless that is known to be alive.
 * For another device's block, a default stream means that of both devices. */
GPUCTX_API gpuctx_status gpuctx_record_use(gpuctx_stream stream, const void *ptr, gpuctx_use use);

/* Says that the exec stream of `ctx` may use the block that starts at `ptr` until that is freed, so
 * that its reuse waits for that work too, whoever frees it. NULL stands for the thread's current
 * context, or the one that it makes next. It calls no CUDA and makes no context, and costs a few
 * nanoseconds where the block already knows. A NULL `ptr` does nothing.
 *
 * Say it again for a child that is forked anew, and for the target of gpuctx_move, which has only
 * what was said for the source. */
GPUCTX_API gpuctx_status gpuctx_record_user(gpuctx *ctx, const void *ptr);

/* Pinned, mapped and portable host memory, which the host may write at once. Zero bytes gives NULL.
 * Blocks at option `pinned_limit` until freed blocks that are still in flight come back. */
GPUCTX_API gpuctx_status gpuctx_host_alloc(gpuctx *ctx, size_t bytes, void **ptr);

/* Frees a pinned block. It is handed out again once the work queued so far on both streams of
 * `ctx`, and of the context that allocated it, is done. A NULL `ctx` says that no queued work uses
 * it, but for recorded uses and declared accesses. A NULL `ptr` does nothing. */
GPUCTX_API gpuctx_status gpuctx_host_free(gpuctx *ctx, void *ptr);

/* The address that kernels of `ctx` use for `ptr`, which lies in a block from gpuctx_host_alloc.
 * Unlike cudaHostGetDevicePointer, it is also right when option `pinned_backing` is pages. */
GPUCTX_API gpuctx_status gpuctx_host_device_address(gpuctx *ctx, void *ptr, void **address);

/* What gpuctx_get_pointer_info gives. Set `struct_size` first. */
typedef struct gpuctx_pointer_info {
    size_t struct_size;
    int pooled;              /* it lies in a live block of this library */
    gpuctx_memory_kind kind; /* an address that CUDA does not know counts as pageable */
    int device;              /* -1 for pageable memory */
    void *start;  /* of that block, or else of CUDA's allocation; NULL for pageable memory */
    size_t bytes; /* as they were asked for */
} gpuctx_pointer_info;

/* What any address is. For a block of ours it calls no CUDA. GPUCTX_ERR_INVALID for memory of our
 * pools that is in no live block. */
GPUCTX_API gpuctx_status gpuctx_get_pointer_info(const void *ptr, gpuctx_pointer_info *info);

#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
static inline gpuctx_status gpuctx_malloc_async_per_thread_(gpuctx_stream stream, size_t bytes,
                                                            void **ptr)
{
    return gpuctx_malloc_async(gpuctx_stream_meant_(stream), bytes, ptr);
}
#define gpuctx_malloc_async gpuctx_malloc_async_per_thread_

static inline gpuctx_status gpuctx_free_async_per_thread_(gpuctx_stream stream, void *ptr)
{
    return gpuctx_free_async(gpuctx_stream_meant_(stream), ptr);
}
#define gpuctx_free_async gpuctx_free_async_per_thread_

static inline gpuctx_status gpuctx_record_use_per_thread_(gpuctx_stream stream, const void *ptr,
                                                          gpuctx_use use)
{
    if (stream || use != GPUCTX_USE_UNTIL_FREE)
        return gpuctx_record_use(gpuctx_stream_meant_(stream), ptr, use);
    /* Only the legacy stream can be kept. It waits for every thread's, but is in no capture. */
    gpuctx_status status = gpuctx_record_use(gpuctx_stream_meant_(stream), ptr, GPUCTX_USE_QUEUED);
    return status != GPUCTX_OK ? status : gpuctx_record_use(stream, ptr, use);
}
#define gpuctx_record_use gpuctx_record_use_per_thread_
#endif

GPUCTX_END_DECLS

#endif
