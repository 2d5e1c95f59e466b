/* The CUDA backend: memory and copies. */
#include "backend/cuda/symbols.h"

static CUdeviceptr address_of(const void *ptr)
{
    return (CUdeviceptr)(uintptr_t)ptr;
}

static gx_code give_address(CUresult code, const CUdeviceptr *address, void **ptr)
{
    if (code == CUDA_SUCCESS)
        *ptr = (void *)(uintptr_t)*address;
    return (gx_code)code;
}

static gx_code device_alloc(size_t bytes, void **ptr)
{
    CUdeviceptr address = 0;
    return give_address(gx_cu.MemAlloc(&address, bytes), &address, ptr);
}

static gx_code managed_alloc(size_t bytes, void **ptr)
{
    CUdeviceptr address = 0;
    return give_address(gx_cu.MemAllocManaged(&address, bytes, CU_MEM_ATTACH_GLOBAL), &address,
                        ptr);
}

static gx_code device_free(void *ptr)
{
    return (gx_code)gx_cu.MemFree(address_of(ptr));
}

static gx_code pinned_alloc(size_t bytes, void **ptr)
{
    return (gx_code)gx_cu.MemHostAlloc(ptr, bytes,
                                       CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
}

/* cuMemHostGetDevicePointer would give the start of a mapped piece for any address in it. */
static gx_code pinned_device_address(void *ptr, void **device_ptr)
{
    CUdeviceptr address = 0;
    CUresult code =
        gx_cu.PointerGetAttribute(&address, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, address_of(ptr));
    return give_address(code, &address, device_ptr);
}

static gx_code pointer_info(const void *ptr, gx_pointer_info *info)
{
    CUpointer_attribute names[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    unsigned type = 0;
    unsigned managed = 0;
    *info = (gx_pointer_info){.kind = GX_PAGEABLE};
    void *values[] = {&type, &managed, &info->device, &info->start, &info->bytes};
    CUresult code =
        gx_cu.PointerGetAttributes(sizeof names / sizeof *names, names, values, address_of(ptr));
    if (managed)
        info->kind = GX_MANAGED;
    else if (type)
        info->kind = type == CU_MEMORYTYPE_HOST ? GX_PINNED : GX_DEVICE;
    else
        *info = (gx_pointer_info){.kind = GX_PAGEABLE, .device = -1};
    return (gx_code)code;
}

static gx_code fill(void *dst, int byte, size_t bytes, gpuctx_stream stream)
{
    return (gx_code)gx_cu.MemsetD8Async(address_of(dst), (unsigned char)byte, bytes, stream);
}

static gx_code signal_host(void *word, uint32_t value, gpuctx_stream stream)
{
    return (gx_code)gx_cu.StreamWriteValue32(stream, address_of(word), value,
                                             CU_STREAM_WRITE_VALUE_DEFAULT);
}

static gx_code copy(void *dst, const void *src, size_t bytes, gpuctx_stream stream)
{
    return (gx_code)gx_cu.MemcpyAsync(address_of(dst), address_of(src), bytes, stream);
}

static gx_code copy_2d(void *dst, size_t dst_pitch, const void *src, size_t src_pitch, size_t width,
                       size_t height, gpuctx_stream stream)
{
    CUDA_MEMCPY2D shape = {.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                           .srcDevice = address_of(src),
                           .srcPitch = src_pitch,
                           .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                           .dstDevice = address_of(dst),
                           .dstPitch = dst_pitch,
                           .WidthInBytes = width,
                           .Height = height};
    return (gx_code)gx_cu.Memcpy2DAsync(&shape, stream);
}

static gx_code copy_peer(gx_peer_rows dst, gx_peer_rows src, size_t width, size_t height,
                         gpuctx_stream stream)
{
    CUDA_MEMCPY3D_PEER shape = {.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                                .srcDevice = address_of(src.start),
                                .srcContext = src.context,
                                .srcPitch = src.pitch,
                                .srcHeight = height,
                                .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                                .dstDevice = address_of(dst.start),
                                .dstContext = dst.context,
                                .dstPitch = dst.pitch,
                                .dstHeight = height,
                                .WidthInBytes = width,
                                .Height = height,
                                .Depth = 1};
    return (gx_code)gx_cu.Memcpy3DPeerAsync(&shape, stream);
}

static gx_code copy_batch(void **dsts, void **srcs, size_t *sizes, size_t count,
                          gpuctx_stream stream)
{
#if CUDA_VERSION >= 13000
    CUmemcpyAttributes order = {.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
    size_t first = 0;
    if (gx_cu.MemcpyBatchAsync)
        return (gx_code)gx_cu.MemcpyBatchAsync((CUdeviceptr *)dsts, (CUdeviceptr *)srcs, sizes,
                                               count, &order, &first, 1, stream);
#endif
    gx_code code = GX_SUCCESS;
    for (size_t i = 0; i < count && code == GX_SUCCESS; i++)
        code = copy(dsts[i], srcs[i], sizes[i], stream);
    return code;
}

/* CU_DEVICE_CPU is -1, as in the table. */
static gx_code managed_prefer(void *ptr, size_t bytes, int device)
{
    return (gx_code)gx_cu.MemAdvise(address_of(ptr), bytes, CU_MEM_ADVISE_SET_PREFERRED_LOCATION,
                                    device);
}

static gx_code managed_prefetch(void *ptr, size_t bytes, int device, gpuctx_stream stream)
{
    return (gx_code)gx_cu.MemPrefetchAsync(address_of(ptr), bytes, device, stream);
}

void gx_cuda_fill_memory(gx_backend *table)
{
    table->device_alloc = device_alloc;
    table->managed_alloc = managed_alloc;
    table->device_free = device_free;
    table->pinned_alloc = pinned_alloc;
    table->pinned_device_address = pinned_device_address;
    table->pointer_info = pointer_info;
    table->fill = fill;
    table->signal = signal_host;
    table->copy = copy;
    table->copy_2d = copy_2d;
    table->copy_peer = copy_peer;
    table->copy_batch = copy_batch;
    table->managed_prefer = managed_prefer;
    table->managed_prefetch = managed_prefetch;
}
