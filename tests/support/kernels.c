#include "support/internal.h"

#include "burst/queue.h"

#include <string.h>

#define ARGUMENT(type, index) (*(type const *)arguments[index])

#define FOLDS(X)                                                                                   \
    X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15)

#define DEFINE_FOLD(k)                                                                             \
    static void fold##k(void *const *arguments)                                                    \
    {                                                                                              \
        uint32_t *x = ARGUMENT(uint32_t *, 0);                                                     \
        __atomic_store_n(x, test_folded(*x, k, ARGUMENT(uint32_t, 1)), __ATOMIC_RELEASE);          \
    }

FOLDS(DEFINE_FOLD)

static void set(void *const *arguments)
{
    memset(ARGUMENT(void *, 0), ARGUMENT(int, 1), ARGUMENT(size_t, 2));
}

static void gather(void *const *arguments)
{
    for (size_t i = 0; i < TEST_GATHERED; i++)
        ARGUMENT(char *, 0)[i] = ARGUMENT(char *, 1)[i * ARGUMENT(size_t, 2)];
}

#define LIST_FOLD(k) {"fold" #k, fold##k},

static const gpuctx_host_kernel on_host[TEST_KERNELS] = {FOLDS(LIST_FOLD){"set", set},
                                                         {"gather", gather}};
static gpuctx_launch on_cuda[TEST_KERNELS];

gpuctx_launch test_kernel(unsigned kernel)
{
    enum { SET_BLOCKS = 32, SET_THREADS = 256 };
    unsigned threads = kernel == TEST_SET ? SET_THREADS : kernel == TEST_GATHER ? TEST_GATHERED : 1;
    return (gpuctx_launch){.function = on_cuda[kernel].function,
                           .kernel = on_cuda[kernel].kernel,
                           .host = &on_host[kernel],
                           .grid = {kernel == TEST_SET ? SET_BLOCKS : 1, 1, 1},
                           .block = {threads, 1, 1}};
}

#ifdef GX_HAVE_CUDA
static void load_and_run_each(void)
{
    test_start_library();
    char *buffer = test_buffer_create(GX_DEVICE, 0, TEST_GATHERED);
    /* Not cudaStreamPerThread: after that, CUDA crashes in the exit of a forked child. */
    gpuctx_stream stream = test_stream_create(0);
    test_scope scope = test_enter_device(0);
    gx_code code = GX_SUCCESS;
    for (unsigned i = 0; code == GX_SUCCESS && i < TEST_KERNELS; i++) {
        REQUIRE(test_cuda_kernel(i, on_host[i].name, &on_cuda[i]));
        const size_t zero = 0;
        const gpuctx_argument arguments[] = {GPUCTX_ARGUMENT(buffer), GPUCTX_ARGUMENT(buffer),
                                             GPUCTX_ARGUMENT(zero)};
        gpuctx_launch launch = test_kernel(i);
        launch.arguments = arguments;
        launch.argument_count = TEST_COUNT(arguments);
        code = gx_bare_driver.launch(&launch, stream);
    }
    test_leave(scope, code ? code : gx_driver.stream_sync(stream), "a first launch");
    test_stream_destroy(stream);
    test_buffer_destroy(buffer);
}
#endif

void test_kernels_prepare(void)
{
#ifdef GX_HAVE_CUDA
    if (!test_on_host() && !on_cuda[0].kernel)
        load_and_run_each();
#endif
}

void test_stop_burst_clock(void)
{
    gx_burst_patience_ns = UINT64_MAX / 1024;
}

gpuctx_status test_op_launch(gpuctx *ctx, const gpuctx_launch *launch)
{
    gpuctx_op op;
    gpuctx_status status = gpuctx_op_begin(ctx, 0, 0, GPUCTX_OP_NO_STREAM, &op);
    if (status)
        return status;
    status = gpuctx_op_launch(&op, launch);
    return status ? gpuctx_op_cancel(&op, status) : gpuctx_op_end(&op, 0, NULL, 0);
}

static gpuctx_status run(gpuctx *ctx, unsigned kernel, const gpuctx_argument *arguments,
                         size_t count)
{
    gpuctx_launch launch = test_kernel(kernel);
    launch.arguments = arguments;
    launch.argument_count = count;
    return test_op_launch(ctx, &launch);
}

gpuctx_status test_op_fold(gpuctx *ctx, unsigned kernel, uint32_t *x, uint32_t a)
{
    return run(ctx, kernel, (gpuctx_argument[]){GPUCTX_ARGUMENT(x), GPUCTX_ARGUMENT(a)}, 2);
}

gpuctx_status test_op_set(gpuctx *ctx, void *dst, int byte, size_t bytes)
{
    return run(
        ctx, TEST_SET,
        (gpuctx_argument[]){GPUCTX_ARGUMENT(dst), GPUCTX_ARGUMENT(byte), GPUCTX_ARGUMENT(bytes)},
        3);
}

gpuctx_status test_op_gather(gpuctx *ctx, void *dst, const void *src, size_t step)
{
    return run(
        ctx, TEST_GATHER,
        (gpuctx_argument[]){GPUCTX_ARGUMENT(dst), GPUCTX_ARGUMENT(src), GPUCTX_ARGUMENT(step)}, 3);
}

gpuctx_status test_plain_fold(gpuctx_stream stream, unsigned kernel, uint32_t *x, uint32_t a)
{
    const gpuctx_argument arguments[] = {GPUCTX_ARGUMENT(x), GPUCTX_ARGUMENT(a)};
    gpuctx_launch launch = test_kernel(kernel);
    launch.arguments = arguments;
    launch.argument_count = TEST_COUNT(arguments);
    test_scope scope = test_enter_device(0);
    gx_code code = gx_bare_driver.launch(&launch, stream);
    test_leave(scope, GX_SUCCESS, "a launch");
    return code ? gpuctx_fail(GPUCTX_ERR_CUDA, code, "a plain launch failed") : GPUCTX_OK;
}
