/* The CUDA backend: names and ranges for profilers, heap annotations for compute-sanitizer. */
#include "backend/cuda/symbols.h"

#ifdef GX_HAVE_NVTX

#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtCuda.h>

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

#endif
#ifdef GX_HAVE_NVTX_MEM

#include <nvtx3/nvToolsExtMem.h>
#include <pthread.h>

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
    nvtxMemRegionsRegisterBatch_t request = {.extCompatID = NVTX_EXT_COMPATID_MEM,
                                             .structSize = sizeof request,
                                             .regionType = NVTX_MEM_TYPE_VIRTUAL_ADDRESS,
                                             .heap = heap,
                                             .regionCount = 1,
                                             .regionDescElementSize = sizeof range,
                                             .regionDescElements = &range};
    nvtxMemRegionsRegister(domain(), &request);
}

static void forget_block(void *ptr)
{
    nvtxMemRegionRef_t region = {.pointer = ptr};
    nvtxMemRegionsUnregisterBatch_t request = {.extCompatID = NVTX_EXT_COMPATID_MEM,
                                               .structSize = sizeof request,
                                               .refType = NVTX_MEM_REGION_REF_TYPE_POINTER,
                                               .refCount = 1,
                                               .refElementSize = sizeof region,
                                               .refElements = &region};
    nvtxMemRegionsUnregister(domain(), &request);
}

#endif

void gx_cuda_fill_nvtx(gx_backend *table)
{
    (void)table;
#ifdef GX_HAVE_NVTX
    table->name_stream = name_stream;
    table->range_push = range_push;
    table->range_pop = range_pop;
#endif
#ifdef GX_HAVE_NVTX_MEM
    table->annotate_heap = annotate_heap;
    table->forget_heap = forget_heap;
    table->annotate_block = annotate_block;
    table->forget_block = forget_block;
#endif
}
