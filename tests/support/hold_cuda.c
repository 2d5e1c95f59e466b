/* Holds on CUDA: the stream waits until a word of mapped memory reaches the hold's serial. */
#include "support/internal.h"

#include <cuda.h>
#include <cuda_runtime_api.h>

enum { WORD_COUNT = 1 << 16, API_VERSION = 12000 };

typedef CUresult (*wait_function)(CUstream, CUdeviceptr, cuuint32_t, unsigned);

static pthread_once_t once = PTHREAD_ONCE_INIT;
static wait_function wait_value;
static uint32_t *words; /* kept for the life of the process */

void *test_cuda_entry(const char *name)
{
    void *function = NULL;
#if CUDART_VERSION >= 12050
    cudaGetDriverEntryPointByVersion(name, &function, API_VERSION, cudaEnableLegacyStream, NULL);
#else
    cudaGetDriverEntryPoint(name, &function, cudaEnableLegacyStream, NULL);
#endif
    return function;
}

static void prepare(void)
{
    void *function = test_cuda_entry("cuStreamWaitValue32");
    void *memory = NULL;
    if (!function || gx_driver.pinned_alloc(WORD_COUNT * sizeof *words, &memory) != GX_SUCCESS)
        return;
    test_adjust_live(TEST_PINNED_BUFFERS, -1);
    wait_value = (wait_function)function;
    words = memory;
    for (size_t i = 0; i < WORD_COUNT; i++)
        words[i] = 0;
}

gx_code test_cuda_hold(gpuctx_stream stream, uint32_t serial)
{
    pthread_once(&once, prepare);
    if (!words)
        return GX_NOT_SUPPORTED;
    return (gx_code)wait_value(stream, (CUdeviceptr)&words[serial % WORD_COUNT], serial,
                               CU_STREAM_WAIT_VALUE_GEQ);
}

void test_cuda_open(uint32_t serial)
{
    if (words)
        __atomic_store_n(&words[serial % WORD_COUNT], serial, __ATOMIC_SEQ_CST);
}
