/* Group `constants`: one op of a row is twenty one-thread kernels that each read three shapes from
 * device memory, and a sync. Ours wraps each kernel in an op, and asks for three constants. The
 * peers keep the shapes on the device, or upload them from pinned memory for each kernel. */
#include "groups.h"
#include "plain.h"

constexpr int OPS = 20;
constexpr int OPERANDS = 3;
constexpr int WORDS = 12;

struct shape {
    int64_t words[WORDS];
};

struct worker {
    gpuctx *ctx;
    cudaStream_t stream;
    shape *on_host; /* pinned, as an upload likes best */
    shape *on_device;
    int64_t *total;
};

static __global__ void add_shapes(const shape *x, const shape *y, const shape *z, int64_t *total)
{
    *total += x->words[0] + y->words[0] + z->words[0];
}

static void *enter(void *, int)
{
    constexpr size_t BYTES = sizeof(shape) * OPS * OPERANDS;
    auto *self = static_cast<worker *>(bench_calloc(1, sizeof(worker)));
    self->ctx = bench_context();
    self->stream = bench_stream(self->ctx);
    BENCH_OK(gpuctx_host_alloc(self->ctx, BYTES, reinterpret_cast<void **>(&self->on_host)));
    BENCH_OK(gpuctx_malloc(self->ctx, BYTES, reinterpret_cast<void **>(&self->on_device)));
    BENCH_OK(gpuctx_malloc(self->ctx, sizeof(int64_t), reinterpret_cast<void **>(&self->total)));
    for (int i = 0; i < OPS * OPERANDS; i++)
        self->on_host[i] = {{i, 4, 64, 64, 3, 1}};
    BENCH_OK(gpuctx_copy(self->ctx, self->on_device, self->on_host, BYTES));
    BENCH_OK(gpuctx_fill(self->ctx, self->total, 0, sizeof(int64_t)));
    return self;
}

static void check_total(void *state)
{
    const worker *self = static_cast<worker *>(state);
    constexpr int64_t OF_ONE_CHAIN = OPS * OPERANDS * (OPS * OPERANDS - 1) / 2;
    int64_t total = 0;
    BENCH_OK(gpuctx_copy(self->ctx, &total, self->total, sizeof total));
    BENCH_REQUIRE(total > 0 && total % OF_ONE_CHAIN == 0);
}

static void leave(void *state)
{
    auto *self = static_cast<worker *>(state);
    BENCH_OK(gpuctx_host_free(self->ctx, self->on_host));
    BENCH_OK(gpuctx_free(self->ctx, self->on_device));
    BENCH_OK(gpuctx_free(self->ctx, self->total));
    free(self);
}

static void with_constants(const worker &self, int first)
{
    gpuctx_op op;
    const shape *shapes[OPERANDS];
    BENCH_OK(gpuctx_op_begin(nullptr, 0, 0, 0, &op));
    for (int i = 0; i < OPERANDS; i++)
        BENCH_OK(gpuctx_op_constant(&op, &self.on_host[first + i], sizeof(shape),
                                    reinterpret_cast<const void **>(&shapes[i])));
    add_shapes<<<1, 1, 0, op.stream>>>(shapes[0], shapes[1], shapes[2], self.total);
    BENCH_OK(gpuctx_op_end(&op, cudaGetLastError(), nullptr, 0));
}

static void already_there(const worker &self, int first)
{
    const shape *shapes = self.on_device + first;
    add_shapes<<<1, 1, 0, self.stream>>>(shapes, shapes + 1, shapes + 2, self.total);
    BENCH_CUDA(cudaGetLastError());
}

static void with_an_upload(const worker &self, int first)
{
    BENCH_CUDA(cudaMemcpyAsync(self.on_device + first, self.on_host + first,
                               OPERANDS * sizeof(shape), cudaMemcpyHostToDevice, self.stream));
    already_there(self, first);
}

template <void (*QUEUE_OP)(const worker &, int)> static void run(void *state, size_t chains)
{
    const worker &self = *static_cast<worker *>(state);
    for (size_t chain = 0; chain < chains; chain++) {
        for (int op = 0; op < OPS; op++)
            QUEUE_OP(self, op * OPERANDS);
        BENCH_CUDA(cudaStreamSynchronize(self.stream));
    }
}

void constant_rows(void)
{
    const bench_side sides[] = {
        {BENCH_OURS, run<with_constants>, nullptr, enter, check_total, leave, false},
        {"shapes kept on the device", run<already_there>, nullptr, enter, check_total, leave,
         false},
        {"one pinned upload for each op", run<with_an_upload>, nullptr, enter, check_total, leave,
         false}};
    bench_plan plan = {};
    plan.work = "Twenty ops with three shapes each";
    for (plan.threads = 1; plan.threads <= BENCH_MAX_THREADS; plan.threads *= BENCH_MAX_THREADS) {
        bench_figure figures[BENCH_COUNT(sides)];
        bench_compare(&plan, sides, BENCH_COUNT(sides), figures);
        bench_judge(figures[0], BENCH_WITHIN, 1.1, figures[1], "%s, %s", plan.work,
                    bench_threads(plan.threads));
        bench_judge(figures[0], BENCH_REPORT, 0, figures[2], "%s, %s", plan.work,
                    bench_threads(plan.threads));
    }
}
