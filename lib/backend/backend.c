#include "backend/backend.h"

#include <string.h>

_Alignas(128) gx_backend gx_driver;
void (*gx_backend_wrapper)(gx_backend *table);

bool gx_backend_start(const char *name, int *device_count, gx_code *code)
{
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
