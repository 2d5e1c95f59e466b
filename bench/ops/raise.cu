/* Group `raise`: one op is a kernel that calls gpuctx_kernel_raise for each NaN in an array, and a
 * sync. All are NaN, and the peer is the same on clean data. */
#include "groups.h"
#include "plain.h"

#include <gpuctx/device.cuh>

constexpr size_t COUNT = size_t{1} << 24;
constexpr unsigned THREADS = 256;
constexpr unsigned BLOCKS_PER_MULTIPROCESSOR = 8;

struct check {
    gpuctx *ctx;
    const float *values;
    gpuctx_status expected;
};

static __global__ void find_nans(const float *values, gpuctx_error_slot *errors)
{
    const size_t stride = size_t{gridDim.x} * blockDim.x;
    for (size_t i = size_t{blockIdx.x} * blockDim.x + threadIdx.x; i < COUNT; i += stride)
        if (isnan(values[i]))
            gpuctx_kernel_raise(errors, 1, "met a NaN");
}

static void run(void *state, size_t ops)
{
    const check *self = static_cast<check *>(state);
    const unsigned blocks =
        BLOCKS_PER_MULTIPROCESSOR * static_cast<unsigned>(gpuctx_multiprocessors(self->ctx));
    gpuctx_error_slot *errors = nullptr;
    BENCH_OK(gpuctx_errors(self->ctx, &errors));
    for (size_t i = 0; i < ops; i++) {
        find_nans<<<blocks, THREADS, 0, bench_stream(self->ctx)>>>(self->values, errors);
        BENCH_OK(gpuctx_sync(self->ctx) == self->expected ? GPUCTX_OK : GPUCTX_ERR_KERNEL);
    }
}

void raise_rows(void)
{
    gpuctx *ctx = bench_context();
    void *values[2];
    check checks[2];
    bench_side sides[2] = {};
    for (size_t clean = 0; clean < 2; clean++) {
        BENCH_OK(gpuctx_malloc(ctx, COUNT * sizeof(float), &values[clean]));
        BENCH_OK(gpuctx_fill(ctx, values[clean], clean ? 0 : 0xff, COUNT * sizeof(float)));
        checks[clean] = {ctx, static_cast<float *>(values[clean]),
                         clean ? GPUCTX_OK : GPUCTX_ERR_KERNEL};
        sides[clean].name = clean ? "clean data" : BENCH_OURS;
        sides[clean].run = run;
        sides[clean].arg = &checks[clean];
    }
    bench_plan plan = {};
    plan.work = "Check 16M floats that are all NaN, and raise for each";
    bench_figure figures[2];
    bench_compare(&plan, sides, 2, figures);
    bench_judge(figures[0], BENCH_WITHIN, 10, figures[1], "%s", plan.work);
    for (void *each : values)
        BENCH_OK(gpuctx_free(ctx, each));
}
