/* The CUDA backend: names and ranges for profilers, heap annotations for compute-sanitizer. */
#include "backend/cuda/symbols.h"

#ifdef GX_HAVE_NVTX
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtCuda.h>
#endif
#ifdef GX_HAVE_NVTX_MEM
#include <nvtx3/nvToolsExtMem.h>
#include <pthread.h>
#endif

#ifdef GX_HAVE_NVTX

static void name_stream(gpuctx_stream stream, const char *name)
{
    nvtxNameCuStreamA(stream, name);
}

static void range_push(const char *name)
{
    (void)nvtxRangePushA(name);
}

static void range_pop(void)
{
    (void)nvtxRangePop();
}

#else

static void name_stream(gpuctx_stream stream, const char *name)
{
    (void)stream, (void)name;
}

static void range_push(const char *name)
{
    (void)name;
}

static void range_pop(void)
{
}

#endif
#ifdef GX_HAVE_NVTX_MEM

static nvtxDomainHandle_t our_domain;

static void domain_create(void)
{
    our_domain = nvtxDomainCreateA("gpuctx");
}

static nvtxDomainHandle_t domain(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, domain_create);
    return our_domain;
}

static void *annotate_heap(void *base, size_t bytes)
{
    nvtxMemVirtualRangeDesc_t range = {.size = bytes, .ptr = base};
    nvtxMemHeapDesc_t heap = {.extCompatID = NVTX_EXT_COMPATID_MEM,
                              .structSize = sizeof heap,
                              .usage = NVTX_MEM_HEAP_USAGE_TYPE_SUB_ALLOCATOR,
                              .type = NVTX_MEM_TYPE_VIRTUAL_ADDRESS,
                              .typeSpecificDescSize = sizeof range,
                              .typeSpecificDesc = &range};
    return nvtxMemHeapRegister(domain(), &heap);
}

static void forget_heap(void *heap)
{
    nvtxMemHeapUnregister(domain(), heap);
}

static void annotate_block(void *heap, void *ptr, size_t bytes)
{
    nvtxMemVirtualRangeDesc_t range = {.size = bytes, .ptr = ptr};
    nvtxMemRegionsRegisterBatch_t batch = {.extCompatID = NVTX_EXT_COMPATID_MEM,
                                           .structSize = sizeof batch,
                                           .regionType = NVTX_MEM_TYPE_VIRTUAL_ADDRESS,
                                           .heap = heap,
                                           .regionCount = 1,
                                           .regionDescElementSize = sizeof range,
                                           .regionDescElements = &range};
    nvtxMemRegionsRegister(domain(), &batch);
}

static void forget_block(void *ptr)
{
    nvtxMemRegionRef_t region = {.pointer = ptr};
    nvtxMemRegionsUnregisterBatch_t batch = {.extCompatID = NVTX_EXT_COMPATID_MEM,
                                             .structSize = sizeof batch,
                                             .refType = NVTX_MEM_REGION_REF_TYPE_POINTER,
                                             .refCount = 1,
                                             .refElementSize = sizeof region,
                                             .refElements = &region};
    nvtxMemRegionsUnregister(domain(), &batch);
}

#else

static void *annotate_heap(void *base, size_t bytes)
{
    (void)base, (void)bytes;
    return NULL;
}

static void forget_heap(void *heap)
{
    (void)heap;
}

static void annotate_block(void *heap, void *ptr, size_t bytes)
{
    (void)heap, (void)ptr, (void)bytes;
}

static void forget_block(void *ptr)
{
    (void)ptr;
}

#endif

void gx_cuda_fill_nvtx(gx_backend *table)
{
    table->name_stream = name_stream;
    table->range_push = range_push;
    table->range_pop = range_pop;
    table->annotate_heap = annotate_heap;
    table->forget_heap = forget_heap;
    table->annotate_block = annotate_block;
    table->forget_block = forget_block;
}
