/* Allocation in the shapes that frameworks' plug-in points ask for.
 *
 * Frameworks name the device themselves, so these calls work whichever one is current. They also
 * expect a kernel to reach another device's memory, so every device in use gets peer access to
 * the pools that these calls allocate from, where the driver grants it. Where it does not, such a
 * pool takes slabs, which cudaMemcpy can copy between devices.
 *
 * Blocks are 512-byte aligned, like all of the pool's. */
#ifndef GPUCTX_ADAPTERS_H
#define GPUCTX_ADAPTERS_H

#include <gpuctx/types.h>

GPUCTX_BEGIN_DECLS

/* gpuctx_malloc_async, where stream 0 and cudaStreamPerThread are those of `device`. Any other
 * stream must belong to it. */
GPUCTX_API gpuctx_status gpuctx_adapter_malloc_async(int device, gpuctx_stream stream, size_t bytes,
                                                     void **ptr);

/* The warm half of that call: a block from the stream's cache, or NULL, with no message, where the
 * whole call is needed. It never waits for the device or for more memory, so an interpreter may
 * keep its lock over it. */
GPUCTX_API void *gpuctx_adapter_take_cached(int device, gpuctx_stream stream, size_t bytes);

/* gpuctx_free_async, likewise. That works too, but with another device current it waits for the
 * default streams of both. */
GPUCTX_API gpuctx_status gpuctx_adapter_free_async(int device, gpuctx_stream stream, void *ptr);

/* Freeing `ptr` on a stream that is not declared, and allocating `bytes` there, in one step that
 * records no event. Non-zero if `ptr` is now that new block. Zero, with no message and no change,
 * where the two calls are needed. It never waits for the device. */
GPUCTX_API int gpuctx_adapter_reuse(int device, gpuctx_stream stream, void *ptr, size_t bytes);

/* Tells `stream` from any other that has had, or will have, its handle. That includes stream 0 of
 * each green context. `id` gets 0 for the default streams of a primary context, which never end,
 * and for a capturing stream, which cannot be asked. */
GPUCTX_API gpuctx_status gpuctx_adapter_stream_id(gpuctx_stream stream, uint64_t *id);

/* gpuctx_copy_2d in the order of any stream of `device`. Blocks until the copy is done, so both
 * sides are free for any use afterwards. It stages through the thread's own context on that device.
 * GPUCTX_ERR_STATE while that context or the stream is capturing. */
GPUCTX_API gpuctx_status gpuctx_adapter_copy(int device, gpuctx_stream stream, void *dst,
                                             size_t dst_pitch, const void *src, size_t src_pitch,
                                             size_t width, size_t height);

/* Twin of cudaMalloc, for callers that name no stream: every stream may use the block at once, and
 * it belongs to no graph. Blocks until the work of the memory's last user is done. */
GPUCTX_API gpuctx_status gpuctx_adapter_malloc(int device, size_t bytes, void **ptr);

/* Twin of cudaFree. Blocks until all work is done that is queued on `device`, or on a peer that the
 * library has given access to its pool. A capture is not queued work, so no graph may use the
 * block, unless gpuctx_record_use has said so. NULL does nothing. A pinned block that a context of
 * `device` allocated waits for every device in use. */
GPUCTX_API gpuctx_status gpuctx_adapter_free(int device, void *ptr);

/* gpuctx_trim that keeps nothing, and first blocks until the work on the device blocks that have
 * been freed is done. */
GPUCTX_API gpuctx_status gpuctx_adapter_trim(int device);

/* For a framework that holds freed blocks back because their streams may be gone. This frees those
 * of `device`, perhaps after waiting for all of it, and says whether there were any. It is called
 * with no lock held, by a trim and before any request is refused, but not while a capture is seen.
 * One for the process; NULL removes it. */
typedef int (*gpuctx_adapter_reclaimer)(int device);
GPUCTX_API void gpuctx_adapter_set_reclaimer(gpuctx_adapter_reclaimer reclaim);

/* The two twins, for the allocator of a torch.cuda.MemPool. A failure gives NULL, and a free that
 * is refused is printed on stderr. Never make them PyTorch's global allocator, which takes NULL for
 * an address. */
GPUCTX_API void *gpuctx_torch_pool_alloc(size_t bytes, int device, gpuctx_stream stream);
GPUCTX_API void gpuctx_torch_pool_free(void *ptr, size_t bytes, int device, gpuctx_stream stream);

#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
static inline gpuctx_status
gpuctx_adapter_malloc_async_per_thread_(int device, gpuctx_stream stream, size_t bytes, void **ptr)
{
    return gpuctx_adapter_malloc_async(device, gpuctx_stream_meant_(stream), bytes, ptr);
}
#define gpuctx_adapter_malloc_async gpuctx_adapter_malloc_async_per_thread_

static inline void *gpuctx_adapter_take_cached_per_thread_(int device, gpuctx_stream stream,
                                                           size_t bytes)
{
    return gpuctx_adapter_take_cached(device, gpuctx_stream_meant_(stream), bytes);
}
#define gpuctx_adapter_take_cached gpuctx_adapter_take_cached_per_thread_

static inline gpuctx_status gpuctx_adapter_free_async_per_thread_(int device, gpuctx_stream stream,
                                                                  void *ptr)
{
    return gpuctx_adapter_free_async(device, gpuctx_stream_meant_(stream), ptr);
}
#define gpuctx_adapter_free_async gpuctx_adapter_free_async_per_thread_

static inline int gpuctx_adapter_reuse_per_thread_(int device, gpuctx_stream stream, void *ptr,
                                                   size_t bytes)
{
    return gpuctx_adapter_reuse(device, gpuctx_stream_meant_(stream), ptr, bytes);
}
#define gpuctx_adapter_reuse gpuctx_adapter_reuse_per_thread_

static inline gpuctx_status gpuctx_adapter_stream_id_per_thread_(gpuctx_stream stream, uint64_t *id)
{
    return gpuctx_adapter_stream_id(gpuctx_stream_meant_(stream), id);
}
#define gpuctx_adapter_stream_id gpuctx_adapter_stream_id_per_thread_

static inline gpuctx_status gpuctx_adapter_copy_per_thread_(int device, gpuctx_stream stream,
                                                            void *dst, size_t dst_pitch,
                                                            const void *src, size_t src_pitch,
                                                            size_t width, size_t height)
{
    return gpuctx_adapter_copy(device, gpuctx_stream_meant_(stream), dst, dst_pitch, src, src_pitch,
                               width, height);
}
#define gpuctx_adapter_copy gpuctx_adapter_copy_per_thread_
#endif

GPUCTX_END_DECLS

#endif
