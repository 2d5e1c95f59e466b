#include "backend/cuda/symbols.h"

#include <cuda_runtime_api.h>
#include <string.h>

/* The oldest CUDA that the library supports, in the form of CUDA_VERSION. */
enum { SIGNATURES_OF = 12000 };

gx_cuda_functions gx_cu;

typedef struct symbol {
    const char *name;
    void *entry;
} symbol;

static gx_code find_lookup(PFN_cuGetProcAddress_v12000 *lookup)
{
    void *address = NULL;
    enum cudaDriverEntryPointQueryResult found;
#if CUDART_VERSION >= 13000
    cudaError_t code = cudaGetDriverEntryPointByVersion("cuGetProcAddress", &address, SIGNATURES_OF,
                                                        cudaEnableDefault, &found);
#else
    cudaError_t code =
        cudaGetDriverEntryPoint("cuGetProcAddress", &address, cudaEnableDefault, &found);
#endif
    if (code != cudaSuccess)
        return (gx_code)code;
    memcpy(lookup, &address, sizeof address);
    return address ? GX_SUCCESS : GX_NO_DRIVER;
}

static void find_younger(PFN_cuGetProcAddress_v12000 lookup, const char *name, int version,
                         void *entry)
{
    void *address = NULL;
    (void)lookup(name, &address, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, NULL);
    memcpy(entry, &address, sizeof address);
}

gx_code gx_cuda_find_symbols(gx_backend *table)
{
    const symbol symbols[] = {
#define WRAPPED(name, version) {"cu" #name, &gx_cu.name},
        GX_CUDA_FUNCTIONS(WRAPPED)
#undef WRAPPED
            {"cuMemGetInfo", &table->device_memory},
        {"cuCtxGetCurrent", &table->context_get_current},
        {"cuCtxSetCurrent", &table->context_set_current},
        {"cuCtxGetId", &table->context_id},
        {"cuCtxSynchronize", &table->context_sync},
        {"cuCtxGetDevice", &table->context_device},
        {"cuStreamDestroy", &table->stream_destroy},
        {"cuStreamSynchronize", &table->stream_sync},
        {"cuStreamQuery", &table->stream_query},
        {"cuStreamWaitEvent", &table->stream_wait},
        {"cuStreamGetId", &table->stream_id},
        {"cuStreamGetFlags", &table->stream_flags},
        {"cuStreamGetCtx", &table->stream_context},
        {"cuLaunchHostFunc", &table->launch_host},
        {"cuEventDestroy", &table->event_destroy},
        {"cuEventRecord", &table->event_record},
        {"cuEventQuery", &table->event_query},
        {"cuEventSynchronize", &table->event_sync},
        {"cuEventElapsedTime", &table->event_elapsed},
        {"cuMemFreeHost", &table->pinned_free},
        {"cuMemRelease", &table->piece_release},
        {"cuThreadExchangeStreamCaptureMode", &table->capture_mode_exchange},
        {"cuStreamIsCapturing", &table->capture_status},
        {"cuStreamBeginCapture", &table->capture_begin},
        {"cuStreamEndCapture", &table->capture_end},
        {"cuGraphLaunch", &table->graph_launch},
        {"cuGraphDestroy", &table->graph_destroy},
        {"cuGraphExecDestroy", &table->exec_destroy},
    };
    PFN_cuGetProcAddress_v12000 lookup = NULL;
    gx_code code = find_lookup(&lookup);
    for (size_t i = 0; code == GX_SUCCESS && i < sizeof symbols / sizeof *symbols; i++) {
        void *address = NULL;
        CUdriverProcAddressQueryResult found;
        code = (gx_code)lookup(symbols[i].name, &address, SIGNATURES_OF,
                               CU_GET_PROC_ADDRESS_LEGACY_STREAM, &found);
        if (code == GX_SUCCESS && !address)
            code = GX_NO_DRIVER;
        memcpy(symbols[i].entry, &address, sizeof address);
    }
    if (code != GX_SUCCESS)
        return code;
    find_younger(lookup, "cuStreamGetCaptureInfo", 12030, &gx_cu.GetCaptureFront);
    find_younger(lookup, "cuGraphNodeGetDependencies", 12030, &gx_cu.GraphNodeGetDependencies);
    find_younger(lookup, "cuStreamGetGreenCtx", 12040, &gx_cu.StreamGetGreenCtx);
    find_younger(lookup, "cuCtxFromGreenCtx", 12040, &gx_cu.CtxFromGreenCtx);
    find_younger(lookup, "cuFuncGetName", 12030, &gx_cu.FuncGetName);
    find_younger(lookup, "cuKernelGetName", 12030, &gx_cu.KernelGetName);
    find_younger(lookup, "cuFuncGetParamInfo", 12040, &gx_cu.FuncGetParamInfo);
#if CUDA_VERSION >= 13000
    find_younger(lookup, "cuMemcpyBatchAsync", 13000, &gx_cu.MemcpyBatchAsync);
#endif
    return GX_SUCCESS;
}

int gx_cuda_attribute(int device, int which, int otherwise)
{
    int value = 0;
    CUresult code = gx_cu.DeviceGetAttribute(&value, (CUdevice_attribute)which, device);
    return code == CUDA_SUCCESS ? value : otherwise;
}
