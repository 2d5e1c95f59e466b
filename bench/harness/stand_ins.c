#include "stand_ins.h"
#include "harness.h"

#include <dlfcn.h>
#include <string.h>

/* The two libraries of a program may both be old ones. */
static __typeof__(gpuctx_op_begin) *own_op_begin[BENCH_MAX_LIBRARIES];

/* cuLaunchKernel, which takes a CUkernel too. The harness builds without CUDA's headers. */
static int (*launch_kernel)(void *kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                            unsigned block_x, unsigned block_y, unsigned block_z,
                            unsigned shared_bytes, gpuctx_stream stream, void **arguments,
                            void **extra);

static void lacking(void)
{
    bench_fail("this library has no bursts; give the group BENCH_NEEDS_BURSTS or BENCH_LAUNCHES");
}

static gpuctx_status op_begin(gpuctx *ctx, size_t workspace_bytes, size_t tickets, unsigned wants,
                              gpuctx_op *op)
{
    return own_op_begin[bench_library()](ctx, workspace_bytes, tickets,
                                         wants & ~(unsigned)GPUCTX_OP_NO_STREAM, op);
}

static gpuctx_status op_launch(const gpuctx_op *op, const gpuctx_launch *launch)
{
    void *arguments[GPUCTX_MAX_ARGUMENTS];
    BENCH_REQUIRE(launch_kernel && !launch->attribute_count);
    for (size_t i = 0; i < launch->argument_count; i++)
        arguments[i] = (void *)launch->arguments[i].value;
    int code = launch_kernel(launch->kernel ? (void *)launch->kernel : (void *)launch->function,
                             launch->grid[0], launch->grid[1], launch->grid[2], launch->block[0],
                             launch->block[1], launch->block[2], (unsigned)launch->shared_bytes,
                             op->stream, arguments, NULL);
    return code ? gpuctx_fail(GPUCTX_ERR_CUDA, code, "cuLaunchKernel gave %d", code) : GPUCTX_OK;
}

static gpuctx_status op_run(const gpuctx_op *op, const gpuctx_body *body, unsigned blocks,
                            const void *closure, size_t bytes)
{
    const uint64_t *no_address = NULL;
    const gpuctx_argument arguments[] = {{closure, bytes}, GPUCTX_ARGUMENT(no_address)};
    return op_launch(op, &(gpuctx_launch){.function = body->alone.function,
                                          .kernel = body->alone.kernel,
                                          .grid = {blocks, 1, 1},
                                          .block = {GPUCTX_BODY_THREADS, 1, 1},
                                          .arguments = arguments,
                                          .argument_count = BENCH_COUNT(arguments)});
}

static gpuctx_status record_no_user(gpuctx *ctx, const void *ptr)
{
    (void)ctx, (void)ptr;
    return GPUCTX_OK;
}

static bool came_with_bursts(const char *symbol)
{
    static const char *const calls[] = {
        "gpuctx_burst_begin", "gpuctx_burst_end", "gpuctx_burst_flush", "gpuctx_op_launch",
        "gpuctx_op_call",     "gpuctx_op_stream", "gpuctx_op_run"};
    for (size_t i = 0; i < BENCH_COUNT(calls); i++)
        if (strcmp(symbol, calls[i]) == 0)
            return true;
    return false;
}

void *bench_stand_in(int library, const char *symbol, void *found, bool launches)
{
    if (launches && found && strcmp(symbol, "gpuctx_op_begin") == 0) {
        own_op_begin[library] = (__typeof__(gpuctx_op_begin) *)found;
        return (void *)op_begin;
    }
    if (launches && strcmp(symbol, "gpuctx_op_launch") == 0) {
        void *driver = dlopen("libcuda.so.1", RTLD_NOW);
        launch_kernel = driver ? (__typeof__(launch_kernel))dlsym(driver, "cuLaunchKernel") : NULL;
        return (void *)op_launch;
    }
    if (launches && strcmp(symbol, "gpuctx_op_run") == 0)
        return (void *)op_run;
    if (strcmp(symbol, "gpuctx_record_user") == 0)
        return (void *)record_no_user;
    return came_with_bursts(symbol) ? (void *)lacking : found;
}
