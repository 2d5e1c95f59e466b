/* The driver's functions, found through cudart.
 *
 * The backend calls the driver and not the runtime, so that the caller's last error is never
 * touched. It asks for each function as CUDA 12.0 had it, which every later driver still serves:
 * that is the whole shim between 12.x and 13.x. */
#ifndef GX_CUDA_SYMBOLS_H
#define GX_CUDA_SYMBOLS_H

#include "backend/backend.h"

#include <cuda.h>
#include <cudaTypedefs.h>

/* Those that the backend wraps: the name after "cu", and the version of its signature in 12.0. */
#define GX_CUDA_FUNCTIONS(X)                                                                       \
    X(Init, 2000)                                                                                  \
    X(GetErrorName, 6000)                                                                          \
    X(DeviceGetCount, 2000)                                                                        \
    X(DeviceGetName, 2000)                                                                         \
    X(DeviceTotalMem, 3020)                                                                        \
    X(DeviceGetAttribute, 2000)                                                                    \
    X(DevicePrimaryCtxRetain, 7000)                                                                \
    X(DevicePrimaryCtxGetState, 7000)                                                              \
    X(DeviceCanAccessPeer, 4000)                                                                   \
    X(CtxEnablePeerAccess, 4000)                                                                   \
    X(CtxGetStreamPriorityRange, 5050)                                                             \
    X(StreamCreateWithPriority, 5050)                                                              \
    X(StreamGetCaptureInfo, 11030)                                                                 \
    X(EventCreate, 2000)                                                                           \
    X(MemAlloc, 3020)                                                                              \
    X(MemAllocManaged, 6000)                                                                       \
    X(MemFree, 3020)                                                                               \
    X(MemHostAlloc, 2020)                                                                          \
    X(PointerGetAttribute, 4000)                                                                   \
    X(MemAddressReserve, 10020)                                                                    \
    X(MemAddressFree, 10020)                                                                       \
    X(MemGetAllocationGranularity, 10020)                                                          \
    X(MemCreate, 10020)                                                                            \
    X(MemMap, 10020)                                                                               \
    X(MemRelease, 10020)                                                                           \
    X(MemRetainAllocationHandle, 11000)                                                            \
    X(MemExportToShareableHandle, 10020)                                                           \
    X(MemImportFromShareableHandle, 10020)                                                         \
    X(MemGetAllocationPropertiesFromHandle, 10020)                                                 \
    X(MemUnmap, 10020)                                                                             \
    X(MemSetAccess, 10020)                                                                         \
    X(PointerGetAttributes, 7000)                                                                  \
    X(MemsetD8Async, 3020)                                                                         \
    X(StreamWriteValue32, 11070)                                                                   \
    X(MemcpyAsync, 4000)                                                                           \
    X(Memcpy2DAsync, 3020)                                                                         \
    X(Memcpy3DPeerAsync, 4000)                                                                     \
    X(MemAdvise, 8000)                                                                             \
    X(MemPrefetchAsync, 8000)                                                                      \
    X(LaunchKernelEx, 11060)                                                                       \
    X(FuncGetAttribute, 2020)                                                                      \
    X(KernelGetAttribute, 12000)                                                                   \
    X(GraphCreate, 10000)                                                                          \
    X(GraphAddKernelNode, 12000)                                                                   \
    X(GraphAddChildGraphNode, 10000)                                                               \
    X(GraphExecKernelNodeSetParams, 12000)                                                         \
    X(GraphGetNodes, 10000)                                                                        \
    X(GraphNodeGetType, 10000)                                                                     \
    X(GraphKernelNodeGetParams, 12000)                                                             \
    X(GraphKernelNodeGetAttribute, 11000)                                                          \
    X(GraphMemsetNodeGetParams, 10000)                                                             \
    X(GraphExecUpdate, 12000)                                                                      \
    X(UserObjectCreate, 11030)                                                                     \
    X(UserObjectRelease, 11030)                                                                    \
    X(GraphRetainUserObject, 11030)                                                                \
    X(GraphInstantiateWithFlags, 11040)

typedef struct gx_cuda_functions {
#define GX_CUDA_MEMBER(name, version) PFN_cu##name##_v##version name;
    GX_CUDA_FUNCTIONS(GX_CUDA_MEMBER)
#undef GX_CUDA_MEMBER

    /* Younger than 12.0, so each may be NULL, and is declared here. */
    CUresult (*GetCaptureFront)(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                                CUgraph *graph, const CUgraphNode **nodes, const void **edges,
                                size_t *count);
    CUresult (*GraphNodeGetDependencies)(CUgraphNode node, CUgraphNode *nodes, void *edges,
                                         size_t *count);
    CUresult (*StreamGetGreenCtx)(CUstream stream, void **green);
    CUresult (*CtxFromGreenCtx)(CUcontext *context, void *green);
    CUresult (*FuncGetName)(const char **name, CUfunction function);
    CUresult (*KernelGetName)(const char **name, CUkernel kernel);
    CUresult (*FuncGetParamInfo)(CUfunction function, size_t index, size_t *offset, size_t *bytes);
#if CUDA_VERSION >= 13000
    PFN_cuMemcpyBatchAsync_v13000 MemcpyBatchAsync;
#endif
} gx_cuda_functions;

extern gx_cuda_functions gx_cu;

/* Fills `gx_cu`, and the entries of `table` that are the driver's own functions. */
gx_code gx_cuda_find_symbols(gx_backend *table);

/* Values that the headers of 12.0 lack. A driver that lacks them too refuses the attributes. */
enum {
    GX_CUDA_FABRIC_SUPPORTED = 128,     /* CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED */
    GX_CUDA_HOST_NUMA_ID = 134,         /* CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID */
    GX_CUDA_HOST_PAGES_SUPPORTED = 141, /* ..._HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED */
    GX_CUDA_LOCATION_HOST_NUMA = 3,     /* CU_MEM_LOCATION_TYPE_HOST_NUMA */
    GX_CUDA_HANDLE_FABRIC = 8           /* CU_MEM_HANDLE_TYPE_FABRIC */
};

/* A CU_DEVICE_ATTRIBUTE_*, or `otherwise` if the driver does not know it. */
int gx_cuda_attribute(int device, int which, int otherwise);

void gx_cuda_fill_kernels(gx_backend *table);
void gx_cuda_fill_memory(gx_backend *table);
void gx_cuda_fill_nvtx(gx_backend *table);
void gx_cuda_fill_pages(gx_backend *table);

/* Sets `maps_pages`, `maps_host_pages` and `piece_abilities`. */
void gx_cuda_describe_pages(int device, gx_device_properties *properties);

#endif
