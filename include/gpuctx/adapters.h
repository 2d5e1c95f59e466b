/* Allocation in the shapes that frameworks' plug-in points ask for.
 *
 * Frameworks name the device themselves, so these calls work whichever one is current. They also
 * expect a kernel to reach another device's memory, so the devices that these calls allocate on
 * get peer access to each other's pools, where the hardware has it. */
#ifndef GPUCTX_ADAPTERS_H
#define GPUCTX_ADAPTERS_H

#include <gpuctx/types.h>

GPUCTX_BEGIN_DECLS

/* gpuctx_malloc_async, where stream 0 and cudaStreamPerThread are those of `device`. Any other
 * stream must belong to it. End the block with gpuctx_free_async. */
GPUCTX_API gpuctx_status gpuctx_adapter_malloc_async(int device, gpuctx_stream stream, size_t bytes,
                                                     void **ptr);

/* Twin of cudaMalloc, for callers that name no stream: every stream may use the block at once, and
 * it belongs to no graph. Blocks until the work of the memory's last user is done. */
GPUCTX_API gpuctx_status gpuctx_adapter_malloc(int device, size_t bytes, void **ptr);

/* Twin of cudaFree. Blocks until all work queued on `device` is done, so, like cudaFree, it may not
 * be called while a stream of that device is capturing. NULL does nothing. */
GPUCTX_API gpuctx_status gpuctx_adapter_free(int device, void *ptr);

/* The two above, for the allocator of a torch.cuda.MemPool. A failure gives NULL. Never make them
 * PyTorch's global allocator, which takes NULL for an address. */
GPUCTX_API void *gpuctx_torch_pool_alloc(size_t bytes, int device, gpuctx_stream stream);
GPUCTX_API void gpuctx_torch_pool_free(void *ptr, size_t bytes, int device, gpuctx_stream stream);

GPUCTX_END_DECLS

#endif
