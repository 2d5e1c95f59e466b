/* An op whose kernel is written at run time, compiled by NVRTC with no include path but ours, and
 * loaded by CUDA's runtime. With no GPU it stops after compiling. */
#include "compile.h"
#include "source.h"

#include "../common/example.h"

#include <cuda_runtime_api.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define LENGTH 100003
#define BLOCK_THREADS 256

static void must_cuda(cudaError_t error, const char *what)
{
    if (error != cudaSuccess)
        die("%s: %s", what, cudaGetErrorString(error));
}

static int architecture_of(int device)
{
    int major = 0;
    int minor = 0;

    must_cuda(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device), "major");
    must_cuda(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device), "minor");
    return 10 * major + minor;
}

static void *compile_count_if(const char *condition, int architecture)
{
    static const char *const includes[] = {"-I" GPUCTX_INCLUDE_DIR, NULL};
    char *source = jit_count_if_source(condition);
    void *cubin = jit_compile(source, architecture, includes);

    free(source);
    if (!cubin)
        die("count_if(%s) does not compile.", condition);
    printf("compiled count_if(%s) for sm_%d\n", condition, architecture);
    return cubin;
}

/* The op itself, which a burst can hold. A cudaKernel_t is the driver's CUkernel. `length` is not
 * 0. */
static gpuctx_status count_if(cudaKernel_t kernel, const float *values, unsigned length,
                              unsigned *count)
{
    const unsigned blocks = (length + BLOCK_THREADS - 1) / BLOCK_THREADS;
    const unsigned wants = GPUCTX_OP_RESULT | GPUCTX_OP_ERRORS | GPUCTX_OP_NO_STREAM;
    gpuctx_op op;
    gpuctx_status status = gpuctx_op_begin(NULL, blocks * sizeof(unsigned), 1, wants, &op);

    if (status)
        return status;
    const gpuctx_argument arguments[] = {GPUCTX_ARGUMENT(values), GPUCTX_ARGUMENT(length),
                                         GPUCTX_ARGUMENT(op)};
    const gpuctx_launch launch = {.kernel = kernel,
                                  .grid = {blocks, 1, 1},
                                  .block = {BLOCK_THREADS, 1, 1},
                                  .arguments = arguments,
                                  .argument_count = sizeof arguments / sizeof *arguments};
    status = gpuctx_op_launch(&op, &launch);
    return status ? gpuctx_op_cancel(&op, status) : gpuctx_op_end(&op, 0, count, sizeof *count);
}

/* The kernel's condition is that of `expected` here. */
static bool agrees_with_cpu(gpuctx *ctx, cudaKernel_t kernel)
{
    const float not_a_number = NAN;
    float *host = example_calloc(LENGTH, sizeof *host);
    float *device = NULL;
    unsigned expected = 0;
    unsigned count = 0;

    for (size_t i = 0; i < LENGTH; i++) {
        host[i] = example_random(1, i);
        expected += fabsf(host[i]) < 0.25F;
    }
    must(gpuctx_malloc(ctx, LENGTH * sizeof *device, (void **)&device));
    must(gpuctx_copy(ctx, device, host, LENGTH * sizeof *host));
    free(host);
    must(count_if(kernel, device, LENGTH, &count));
    printf("%u of %d on the GPU, %u on the CPU\n", count, LENGTH, expected);
    const bool is_right = count == expected;

    must(gpuctx_copy(ctx, device + LENGTH / 2, &not_a_number, sizeof not_a_number));
    const bool has_raised = count_if(kernel, device, LENGTH, &count) == GPUCTX_ERR_KERNEL &&
                            gpuctx_last_code() == JIT_ERROR_NAN;
    printf("with a NaN: %s\n", has_raised ? gpuctx_last_error() : "the error is MISSING");
    must(gpuctx_free(ctx, device));
    return is_right && has_raised;
}

int main(void)
{
    gpuctx *ctx = NULL;
    cudaLibrary_t library = NULL;
    cudaKernel_t kernel = NULL;
    const bool has_gpu = !example_on_host() && gpuctx_current(&ctx) == GPUCTX_OK;
    void *cubin = compile_count_if("fabsf(x) < 0.25f", has_gpu ? architecture_of(gpuctx_device(ctx))
                                                               : JIT_ANY_ARCHITECTURE);

    example_needs_gpu();
    must(gpuctx_current(&ctx));
    must_cuda(cudaLibraryLoadData(&library, cubin, NULL, NULL, 0, NULL, NULL, 0), "loading");
    must_cuda(cudaLibraryGetKernel(&kernel, library, "count_if"), "finding the kernel");
    const bool right = agrees_with_cpu(ctx, kernel);

    /* A result may arrive while its kernel still runs. */
    must(gpuctx_sync(ctx));
    must_cuda(cudaLibraryUnload(library), "unloading");
    free(cubin);
    must(gpuctx_shutdown());
    return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
