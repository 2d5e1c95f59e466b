/* GEMMs from many short-lived threads. A cuBLAS handle is slow to make, so it hangs on the context
 * as an attachment, and the next thread that gets the stream gets the handle too, with every
 * setting that its last user left. In C++, gpuctxx::cublas does all of this. */
#include "../common/example.h"

#include <cublas_v2.h>
#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#define SIDE 96
#define ELEMENTS (SIDE * SIDE)

static atomic_int handles_made, handles_destroyed, stale_handles, wrong_products;

static gpuctx_status from_cublas(cublasStatus_t status, const char *what)
{
    if (status == CUBLAS_STATUS_SUCCESS)
        return GPUCTX_OK;
    return gpuctx_fail(GPUCTX_ERR_CUDA, (int)status, "%s: %s", what, cublasGetStatusString(status));
}

static gpuctx_status create_handle(gpuctx *ctx, void *user, void **object)
{
    cublasHandle_t handle = NULL;
    const gpuctx_status status = from_cublas(cublasCreate(&handle), "cublasCreate");

    (void)ctx;
    (void)user;
    if (status)
        return status;
    handles_made++;
    *object = handle;
    return GPUCTX_OK;
}

static void destroy_handle(void *object, void *user)
{
    (void)user;
    cublasDestroy(object);
    handles_destroyed++;
}

static const gpuctx_attachment_type cublas_handle = {
    .struct_size = sizeof cublas_handle, .create = create_handle, .destroy = destroy_handle};

/* Makes a recycled handle act as a new one, on this stream and workspace. */
static cublasStatus_t reset_handle(cublasHandle_t handle, gpuctx_stream stream, void *workspace,
                                   size_t bytes)
{
    cublasStatus_t status = cublasSetStream(handle, stream);

    if (!status) /* after the stream, because setting that drops the workspace */
        status = cublasSetWorkspace(handle, workspace, bytes);
    if (!status)
        status = cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_HOST);
    if (!status)
        status = cublasSetMathMode(handle, CUBLAS_DEFAULT_MATH);
    if (!status)
        status = cublasSetAtomicsMode(handle, CUBLAS_ATOMICS_NOT_ALLOWED);
    if (!status)
        status = cublasSetSmCountTarget(handle, 0);
    return status;
}

/* A stale setting need not spoil a small product, so the example also asks the handle. */
static bool is_reset(cublasHandle_t handle, gpuctx_stream exec)
{
    cudaStream_t stream;
    cublasPointerMode_t pointers;
    cublasMath_t math;
    cublasAtomicsMode_t atomics;
    int multiprocessors;

    return !cublasGetStream(handle, &stream) && stream == exec &&
           !cublasGetPointerMode(handle, &pointers) && pointers == CUBLAS_POINTER_MODE_HOST &&
           !cublasGetMathMode(handle, &math) && math == CUBLAS_DEFAULT_MATH &&
           !cublasGetAtomicsMode(handle, &atomics) && atomics == CUBLAS_ATOMICS_NOT_ALLOWED &&
           !cublasGetSmCountTarget(handle, &multiprocessors) && multiprocessors == 0;
}

/* Queues c = a * b, all column-major. */
static gpuctx_status multiply(gpuctx *ctx, const float *a, const float *b, float *c)
{
    const float one = 1;
    const float zero = 0;
    void *handle = NULL;
    gpuctx_stream stream = NULL;
    void *workspace = NULL;
    size_t bytes = 0;
    gpuctx_status status = gpuctx_attachment(ctx, &cublas_handle, &handle);

    if (status || (status = gpuctx_exec_stream(ctx, &stream)) ||
        (status = gpuctx_library_workspace(ctx, &workspace, &bytes)))
        return status;
    status = from_cublas(reset_handle(handle, stream, workspace, bytes), "resetting the handle");
    stale_handles += !is_reset(handle, stream);
    if (!status)
        status = from_cublas(cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, SIDE, SIDE, SIDE, &one,
                                         a, SIDE, b, SIDE, &zero, c, SIDE),
                             "cublasSgemm");
    return status;
}

/* Leaves the handle as other code might, for the next thread to find. */
static void change_every_setting(gpuctx *ctx)
{
    void *handle = NULL;

    must(gpuctx_attachment(ctx, &cublas_handle, &handle));
    if (cublasSetStream(handle, NULL) || cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_DEVICE) ||
        cublasSetMathMode(handle, CUBLAS_TF32_TENSOR_OP_MATH) ||
        cublasSetAtomicsMode(handle, CUBLAS_ATOMICS_ALLOWED) || cublasSetSmCountTarget(handle, 2))
        die("cuBLAS refused a setting.");
}

static bool is_product(const float *a, const float *b, const float *c)
{
    for (int row = 0; row < SIDE; row++) {
        for (int column = 0; column < SIDE; column++) {
            double expected = 0;
            for (int k = 0; k < SIDE; k++)
                expected += (double)a[k * SIDE + row] * b[column * SIDE + k];
            if (!(fabs(c[column * SIDE + row] - expected) < 1e-4))
                return false;
        }
    }
    return true;
}

static void run_thread(int index, void *first_seed)
{
    const uint64_t seed = *(const uint64_t *)first_seed + (uint64_t)index;
    const size_t bytes = ELEMENTS * sizeof(float);
    float *host = example_calloc(3, bytes); /* a, b and c, one after another */
    float *device = NULL;
    gpuctx *ctx = NULL;

    for (size_t i = 0; i < 2 * ELEMENTS; i++)
        host[i] = example_random(seed, i);
    must(gpuctx_current(&ctx));
    must(gpuctx_malloc(ctx, 3 * bytes, (void **)&device));
    must(gpuctx_copy(ctx, device, host, 2 * bytes));
    must(multiply(ctx, device, device + ELEMENTS, device + 2 * ELEMENTS));
    must(gpuctx_copy(ctx, host + 2 * ELEMENTS, device + 2 * ELEMENTS, bytes));
    must(gpuctx_free(ctx, device));
    change_every_setting(ctx);

    wrong_products += !is_product(host, host + ELEMENTS, host + 2 * ELEMENTS);
    free(host);
}

int main(int argc, char **argv)
{
    const char *usage = "[THREADS_AT_ONCE [WAVES]]";
    const int at_once = example_argument(argc, argv, 1, 4, 64, usage);
    const int waves = example_argument(argc, argv, 2, 25, 100000, usage);

    example_needs_gpu();
    for (int wave = 0; wave < waves; wave++) {
        uint64_t first_seed = (uint64_t)wave * (uint64_t)at_once;
        example_run_threads(at_once, run_thread, &first_seed);
    }
    must(gpuctx_shutdown());

    printf("%d threads, %d wrong products; %d cuBLAS handles made, %d destroyed, %d stale\n",
           at_once * waves, wrong_products, handles_made, handles_destroyed, stale_handles);
    return wrong_products || stale_handles || handles_made > at_once ||
           handles_destroyed != handles_made;
}
