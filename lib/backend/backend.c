#include "backend/backend.h"

#include <string.h>

_Alignas(128) gx_backend gx_driver;
void (*gx_backend_wrapper)(gx_backend *table);

static void do_nothing(void)
{
}

static void name_stream(gpuctx_stream stream, const char *name)
{
    (void)stream, (void)name;
}

static void range_push(const char *name)
{
    (void)name;
}

static void *annotate_heap(void *base, size_t bytes)
{
    (void)base, (void)bytes;
    return NULL;
}

static void annotate_block(void *heap, void *ptr, size_t bytes)
{
    (void)heap, (void)ptr, (void)bytes;
}

static void forget(void *annotated)
{
    (void)annotated;
}

/* These entries do nothing unless the backend replaces them. */
static void fill_optional_entries(gx_backend *table)
{
    table->stop = table->range_pop = do_nothing;
    table->name_stream = name_stream;
    table->range_push = range_push;
    table->annotate_heap = annotate_heap;
    table->annotate_block = annotate_block;
    table->forget_heap = table->forget_block = forget;
}

bool gx_backend_start(const char *name, int *device_count, gx_code *code)
{
    fill_optional_entries(&gx_driver);
    if (strcmp(name, "host") == 0)
        *code = gx_host_backend_start(&gx_driver, device_count);
#ifdef GX_HAVE_CUDA
    else if (strcmp(name, "cuda") == 0)
        *code = gx_cuda_backend_start(&gx_driver, device_count);
#endif
    else
        return false;
    if (*code == GX_SUCCESS && gx_backend_wrapper)
        gx_backend_wrapper(&gx_driver);
    return true;
}
