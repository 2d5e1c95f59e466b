/* The CUDA backend: virtual memory. */
#include "backend/cuda/symbols.h"

#include <fcntl.h>
#include <glob.h>

#if CUDA_VERSION >= 13000
#define SAME(ours, theirs) _Static_assert((int)(ours) == (int)(theirs), #theirs)
SAME(GX_CUDA_FABRIC_SUPPORTED, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED);
SAME(GX_CUDA_HOST_NUMA_ID, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID);
SAME(GX_CUDA_HOST_PAGES_SUPPORTED,
     CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
SAME(GX_CUDA_LOCATION_HOST_NUMA, CU_MEM_LOCATION_TYPE_HOST_NUMA);
SAME(GX_CUDA_HANDLE_FABRIC, CU_MEM_HANDLE_TYPE_FABRIC);
#endif

static gx_code range_reserve(size_t bytes, void **base)
{
    CUdeviceptr address = 0;
    CUresult code = gx_cu.MemAddressReserve(&address, bytes, GX_PAGE_BYTES, 0, 0);
    if (code == CUDA_SUCCESS)
        *base = (void *)(uintptr_t)address;
    return (gx_code)code;
}

static gx_code range_free(void *base, size_t bytes)
{
    return (gx_code)gx_cu.MemAddressFree((uintptr_t)base, bytes);
}

static CUmemLocation location_of(gx_place place)
{
    if (!place.on_host)
        return (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = place.device};
    /* A machine without NUMA gives -1, and wants node 0. */
    int node = gx_cuda_attribute(place.device, GX_CUDA_HOST_NUMA_ID, 0);
    return (CUmemLocation){.type = (CUmemLocationType)GX_CUDA_LOCATION_HOST_NUMA,
                           .id = node < 0 ? 0 : node};
}

static CUmemAllocationProp piece_properties(gx_place place, unsigned abilities)
{
    unsigned handles = 0;
    if (abilities & GX_PIECE_DESCRIPTOR)
        handles |= CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    if (abilities & GX_PIECE_FABRIC)
        handles |= GX_CUDA_HANDLE_FABRIC;
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .requestedHandleTypes = (CUmemAllocationHandleType)handles,
                                 .location = location_of(place),
                                 .allocFlags.gpuDirectRDMACapable =
                                     (abilities & GX_PIECE_RDMA) != 0};
}

static bool takes_our_pages(gx_place place)
{
    CUmemAllocationProp properties = piece_properties(place, 0);
    size_t unit = 0;
    CUresult code =
        gx_cu.MemGetAllocationGranularity(&unit, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    return code == CUDA_SUCCESS && unit && GX_PAGE_BYTES % unit == 0;
}

static bool has_fabric_channel(void)
{
    glob_t channels = {0};
    bool found = glob("/dev/nvidia-caps-imex-channels/channel*", 0, NULL, &channels) == 0;
    globfree(&channels);
    return found;
}

static unsigned abilities_of(int device)
{
    unsigned abilities = 0;
    if (gx_cuda_attribute(device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, 0))
        abilities |= GX_PIECE_RDMA;
    if (gx_cuda_attribute(device, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED,
                          0))
        abilities |= GX_PIECE_DESCRIPTOR;
    /* Without a channel the driver refuses, which compute-sanitizer would report as an error. */
    if (gx_cuda_attribute(device, GX_CUDA_FABRIC_SUPPORTED, 0) && has_fabric_channel())
        abilities |= GX_PIECE_FABRIC;
    return abilities;
}

void gx_cuda_describe_pages(int device, gx_device_properties *properties)
{
    bool maps =
        gx_cuda_attribute(device, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 0) &&
        takes_our_pages((gx_place){.device = device});
    properties->maps_pages = maps;
    properties->maps_host_pages = maps &&
                                  gx_cuda_attribute(device, GX_CUDA_HOST_PAGES_SUPPORTED, 0) &&
                                  takes_our_pages((gx_place){.device = device, .on_host = true});
    properties->piece_abilities = maps ? abilities_of(device) : 0;
}

static gx_code piece_create(gx_place place, size_t bytes, unsigned abilities, gx_piece *piece)
{
    CUmemAllocationProp properties = piece_properties(place, abilities);
    return (gx_code)gx_cu.MemCreate(piece, bytes, &properties, 0);
}

static gx_code piece_map(void *address, size_t bytes, gx_piece piece)
{
    return (gx_code)gx_cu.MemMap((uintptr_t)address, bytes, 0, piece, 0);
}

static gx_code pages_unmap(void *address, size_t bytes)
{
    return (gx_code)gx_cu.MemUnmap((uintptr_t)address, bytes);
}

static gx_code pages_allow(void *address, size_t bytes, gx_place user)
{
    CUmemAccessDesc access = {.location = location_of(user),
                              .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return (gx_code)gx_cu.MemSetAccess((uintptr_t)address, bytes, &access, 1);
}

static gx_code piece_export(void *address, int *descriptor)
{
    CUmemGenericAllocationHandle piece = 0;
    CUresult code = gx_cu.MemRetainAllocationHandle(&piece, address);
    if (code != CUDA_SUCCESS)
        return (gx_code)code;
    code = gx_cu.MemExportToShareableHandle(descriptor, piece,
                                            CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    if (code == CUDA_SUCCESS)
        (void)fcntl(*descriptor, F_SETFD, FD_CLOEXEC);
    (void)gx_cu.MemRelease(piece);
    return (gx_code)code;
}

static gx_code piece_import(int descriptor, gx_piece *piece, int *device)
{
    CUmemGenericAllocationHandle opened = 0;
    CUresult code = gx_cu.MemImportFromShareableHandle(&opened, (void *)(intptr_t)descriptor,
                                                       CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    /* The driver has no better word for a descriptor that is not one of its own. */
    if (code != CUDA_SUCCESS)
        return code == CUDA_ERROR_UNKNOWN ? GX_INVALID_VALUE : (gx_code)code;
    CUmemAllocationProp properties = {0};
    if ((code = gx_cu.MemGetAllocationPropertiesFromHandle(&properties, opened)) != CUDA_SUCCESS) {
        (void)gx_cu.MemRelease(opened);
        return (gx_code)code;
    }
    *piece = opened;
    *device = properties.location.id;
    return GX_SUCCESS;
}

void gx_cuda_fill_pages(gx_backend *table)
{
    table->range_reserve = range_reserve;
    table->range_free = range_free;
    table->piece_create = piece_create;
    table->piece_map = piece_map;
    table->pages_unmap = pages_unmap;
    table->pages_allow = pages_allow;
    table->piece_export = piece_export;
    table->piece_import = piece_import;
}
