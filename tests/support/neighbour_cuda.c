/* The calls of neighbour.h on a GPU. */
#include "support/internal.h"

#include <cuda.h>
#include <cuda_runtime_api.h>

static gx_code capture_alloc(gpuctx_stream stream, size_t bytes, void **ptr)
{
    return (gx_code)cudaMallocAsync(ptr, bytes, stream);
}

static void set_blocking_sync(int device, bool on)
{
    (void)device;
    CHECK_THAT(cudaSetDeviceFlags(on ? cudaDeviceScheduleBlockingSync : cudaDeviceScheduleAuto), ==,
               cudaSuccess);
}

#if CUDART_VERSION >= 13000

/* The tests do not link the driver, so that they start on a machine without one. */
static void *entry(const char *name)
{
    void *function = NULL;
    cudaGetDriverEntryPointByVersion(name, &function, 13000, cudaEnableLegacyStream, NULL);
    REQUIRE(function != NULL);
    return function;
}

#define DRIVER(name, ...) ((__typeof__(&(name)))entry(#name))(__VA_ARGS__)

static gx_driver_context create_green(int device)
{
    CUdevResource all;
    CUdevResource part;
    CUdevResourceDesc description;
    CUgreenCtx green;
    CUcontext context = NULL;
    unsigned parts = 1;
    bool failed =
        DRIVER(cuDeviceGetDevResource, device, &all, CU_DEV_RESOURCE_TYPE_SM) ||
        DRIVER(cuDevSmResourceSplitByCount, &part, &parts, &all, NULL, 0, all.sm.smCount / 4) ||
        DRIVER(cuDevResourceGenerateDesc, &description, &part, 1) ||
        DRIVER(cuGreenCtxCreate, &green, description, device, CU_GREEN_CTX_DEFAULT_STREAM) ||
        DRIVER(cuCtxFromGreenCtx, &context, green);
    return failed ? NULL : context;
}

static gx_driver_context context_create(int device, bool green)
{
    CUcontext context = NULL;
    if (green)
        return create_green(device);
    REQUIRE(DRIVER(cuCtxCreate, &context, NULL, 0, device) == CUDA_SUCCESS);
    REQUIRE(DRIVER(cuCtxPopCurrent, &context) == CUDA_SUCCESS);
    return context;
}

static void context_destroy(gx_driver_context context)
{
    CUgreenCtx handle = NULL;
    CHECK(DRIVER(cuCtxPushCurrent, context) == CUDA_SUCCESS);
    CHECK(DRIVER(cuStreamGetGreenCtx, CU_STREAM_LEGACY, &handle) == CUDA_SUCCESS);
    CHECK(DRIVER(cuCtxPopCurrent, &context) == CUDA_SUCCESS);
    CHECK((handle ? DRIVER(cuGreenCtxDestroy, handle) : DRIVER(cuCtxDestroy, context)) ==
          CUDA_SUCCESS);
}

static gx_code capture_into(gpuctx_stream stream, gx_native_graph graph)
{
    return (gx_code)cudaStreamBeginCaptureToGraph(stream, graph, NULL, NULL, 0,
                                                  cudaStreamCaptureModeRelaxed);
}

static gx_code capture_branch(gpuctx_stream stream)
{
    return (gx_code)cudaStreamUpdateCaptureDependencies(stream, NULL, NULL, 0,
                                                        cudaStreamSetCaptureDependencies);
}

#else

static gx_driver_context context_create(int device, bool green)
{
    (void)device, (void)green;
    return NULL;
}

static void context_destroy(gx_driver_context context)
{
    (void)context;
}

static gx_code capture_into(gpuctx_stream stream, gx_native_graph graph)
{
    (void)stream, (void)graph;
    return GX_NOT_SUPPORTED;
}

static gx_code capture_branch(gpuctx_stream stream)
{
    return (gx_code)cudaStreamUpdateCaptureDependencies(stream, NULL, 0,
                                                        cudaStreamSetCaptureDependencies);
}

#endif

const test_neighbour_calls test_cuda_neighbour = {context_create, context_destroy,
                                                  capture_into,   capture_branch,
                                                  capture_alloc,  set_blocking_sync};
