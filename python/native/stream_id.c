#include "stream_id.h"

#include <dlfcn.h>
#include <gpuctx/library.h>
#include <pthread.h>
#include <string.h>

static int (*is_capturing)(gpuctx_stream stream, int *status);
static int (*get_id)(gpuctx_stream stream, gx_stream_id *id);

static void find_driver_calls(void)
{
    const char *backend = "";
    if (gpuctx_backend(&backend) != GPUCTX_OK || strcmp(backend, "cuda") != 0)
        return;
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
    if (!driver)
        return;
    *(void **)&is_capturing = dlsym(driver, "cuStreamIsCapturing");
    *(void **)&get_id = dlsym(driver, "cuStreamGetId");
}

gx_stream_id gx_stream_id_of(gpuctx_stream stream)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_driver_calls);
    int capturing = 0;
    gx_stream_id id = 0;
    if (!get_id || is_capturing(stream, &capturing) || capturing || get_id(stream, &id))
        return 0;
    return id + 1;
}
