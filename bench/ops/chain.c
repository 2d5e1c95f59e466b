/* Group `chain`: 15 nd_axpby, 4 nd_softmax and a dot product for the host, on a matrix. One op of a
 * row is the whole chain and the wait for its value.
 *
 * Ours allocates and frees each temporary on the context, with and without a graph. The peers run
 * the same kernels, described ahead, on fixed buffers: as a hand-built graph, and as plain
 * launches. */
#include "groups.h"
#include "plain.h"

#include "ndarray/jobs.h"

#include <math.h>
#include <stdlib.h>

#define OPS 20
#define ROWS ((size_t)64)
#define COLUMNS ((size_t)64)
#define ELEMENTS (ROWS * COLUMNS)
#define BYTES (ELEMENTS * sizeof(float))
#define SOFTMAX_EVERY 4
#define OLD_WEIGHT 0.75F
#define INPUT_WEIGHT 0.5F

static nd_array input;
static double expected;

typedef struct chain {
    gpuctx *ctx;
    gpuctx_graph *graph;
    gpuctx_result result;

    cudaStream_t stream;
    cudaGraphExec_t executable;
    float *buffers; /* two matrices, and then a softmax's sums */
    float *value;
    nd_reduction reductions[OPS];
    nd_map maps[OPS];
} chain;

static bool is_softmax(int op)
{
    return op % SOFTMAX_EVERY == SOFTMAX_EVERY - 1;
}

static void softmax_on_host(double *row)
{
    double total = 0;
    for (size_t i = 0; i < COLUMNS; i++)
        total += row[i] = exp(row[i]);
    for (size_t i = 0; i < COLUMNS; i++)
        row[i] /= total;
}

static double chain_on_host(void)
{
    static float x[ELEMENTS];
    static double y[ELEMENTS];
    BENCH_CUDA(cudaMemcpy(x, input.data, BYTES, cudaMemcpyDeviceToHost));
    for (size_t i = 0; i < ELEMENTS; i++)
        y[i] = x[i];
    for (int op = 0; op < OPS - 1; op++) {
        for (size_t row = 0; row < ROWS && is_softmax(op); row++)
            softmax_on_host(y + row * COLUMNS);
        for (size_t i = 0; i < ELEMENTS && !is_softmax(op); i++)
            y[i] = OLD_WEIGHT * y[i] + INPUT_WEIGHT * x[i];
    }
    double dot = 0;
    for (size_t i = 0; i < ELEMENTS; i++)
        dot += y[i] * x[i];
    return dot;
}

static void queue_ours(chain *self)
{
    nd_array old = input;
    for (int op = 0; op < OPS - 1; op++) {
        nd_array out = input;
        BENCH_OK(gpuctx_malloc(self->ctx, BYTES, (void **)&out.data));
        BENCH_OK(is_softmax(op)
                     ? nd_softmax(self->ctx, &old, &out)
                     : nd_axpby(self->ctx, OLD_WEIGHT, &old, INPUT_WEIGHT, &input, &out));
        if (op > 0)
            BENCH_OK(gpuctx_free(self->ctx, old.data));
        old = out;
    }
    BENCH_OK(gpuctx_result_create(self->ctx, &self->result));
    BENCH_OK(nd_queue_dot(self->ctx, &old, &input, nd_to_result(self->result)));
    BENCH_OK(gpuctx_free(self->ctx, old.data));
}

static void *enter_ours(void *as_graph, int thread)
{
    (void)thread;
    chain *self = bench_calloc(1, sizeof(*self));
    self->ctx = bench_context();
    if (as_graph) {
        BENCH_OK(gpuctx_graph_begin(self->ctx));
        queue_ours(self);
        BENCH_OK(gpuctx_graph_end(self->ctx, &self->graph));
    }
    return self;
}

static void run_ours(void *state, size_t ops)
{
    chain *self = state;
    for (size_t i = 0; i < ops; i++) {
        float value = 0;
        if (self->graph)
            BENCH_OK(gpuctx_graph_launch(self->ctx, self->graph));
        else
            queue_ours(self);
        BENCH_OK(gpuctx_result_wait(self->ctx, self->result, &value, sizeof(value)));
        require_close(value, expected);
    }
}

static void leave_ours(void *state)
{
    BENCH_OK(gpuctx_graph_destroy(((chain *)state)->graph));
    free(state);
}

static void plan_one_block_a_row(nd_reduction *job)
{
    nd_plan(job, plain_multiprocessors());
    BENCH_REQUIRE(job->splits == 1);
}

static void describe_by_hand(chain *self)
{
    nd_array old = input;
    nd_partial *sums = (nd_partial *)(self->buffers + 2 * ELEMENTS);
    for (int op = 0; op < OPS - 1; op++) {
        nd_array out = nd_matrix(self->buffers + (size_t)(op % 2) * ELEMENTS, ROWS, COLUMNS);
        if (is_softmax(op)) {
            BENCH_OK(nd_describe_softmax(&old, &out, &self->reductions[op], &self->maps[op]));
            self->reductions[op].output = nd_to_device(sums);
            self->maps[op].exp_sums = sums;
            plan_one_block_a_row(&self->reductions[op]);
        } else {
            BENCH_OK(nd_describe_map(ND_AXPBY, OLD_WEIGHT, &old, INPUT_WEIGHT, &input, NULL, &out,
                                     &self->maps[op]));
        }
        old = out;
    }
    nd_reduction *dot = &self->reductions[OPS - 1];
    BENCH_OK(nd_describe_whole(ND_DOT, &old, &input, nd_to_device(self->value), dot));
    plan_one_block_a_row(dot);
}

static void queue_by_hand(const chain *self)
{
    const nd_target target = {.stream = self->stream};
    for (int op = 0; op < OPS - 1; op++) {
        if (is_softmax(op))
            BENCH_OK(nd_cuda_reduce(target, &self->reductions[op]));
        BENCH_OK(nd_cuda_map(target, &self->maps[op]));
    }
    BENCH_OK(nd_cuda_reduce(target, &self->reductions[OPS - 1]));
}

static void *enter_by_hand(void *as_graph, int thread)
{
    (void)thread;
    chain *self = bench_calloc(1, sizeof(*self));
    self->stream = plain_stream();
    self->buffers = plain_device(2 * BYTES + ROWS * sizeof(nd_partial));
    self->value = plain_mapped(sizeof(float));
    describe_by_hand(self);
    if (as_graph) {
        cudaGraph_t graph = NULL;
        BENCH_CUDA(cudaStreamBeginCapture(self->stream, cudaStreamCaptureModeThreadLocal));
        queue_by_hand(self);
        BENCH_CUDA(cudaStreamEndCapture(self->stream, &graph));
        BENCH_CUDA(cudaGraphInstantiateWithFlags(&self->executable, graph, 0));
        BENCH_CUDA(cudaGraphDestroy(graph));
    }
    return self;
}

static void run_by_hand(void *state, size_t ops)
{
    const chain *self = state;
    for (size_t i = 0; i < ops; i++) {
        *self->value = 0;
        if (self->executable)
            BENCH_CUDA(cudaGraphLaunch(self->executable, self->stream));
        else
            queue_by_hand(self);
        BENCH_CUDA(cudaStreamSynchronize(self->stream));
        require_close(*self->value, expected);
    }
}

static void leave_by_hand(void *state)
{
    chain *self = state;
    if (self->executable)
        BENCH_CUDA(cudaGraphExecDestroy(self->executable));
    BENCH_CUDA(cudaStreamDestroy(self->stream));
    BENCH_CUDA(cudaFree(self->buffers));
    BENCH_CUDA(cudaFreeHost(self->value));
    free(self);
}

void chain_rows(void)
{
    static const char work[] = "Chain of 20 ops";
    static char as_graph;
    static const bench_side sides[] = {
        {BENCH_OURS, run_ours, &as_graph, enter_ours, .leave = leave_ours, .ours = true},
        {"hand-built graph", run_by_hand, &as_graph, enter_by_hand, .leave = leave_by_hand},
        {"plain launches", run_by_hand, NULL, enter_by_hand, .leave = leave_by_hand},
        {BENCH_OURS ", no graph", run_ours, NULL, enter_ours, .leave = leave_ours, .ours = true}};
    bench_figure figures[BENCH_COUNT(sides)];
    double unused = 0;
    input = nd_matrix(random_floats(ELEMENTS, 1, &unused), ROWS, COLUMNS);
    expected = chain_on_host();
    for (int threads = 1; threads <= BENCH_MAX_THREADS; threads *= BENCH_MAX_THREADS) {
        bench_plan plan = {work, threads, .samples = 21, .sample_ms = 8, .warm_ops = 4};
        bench_compare(&plan, sides, BENCH_COUNT(sides), figures);
        bench_shut_down_libraries();
        const char *on = bench_threads(threads);
        bench_judge(figures[0], BENCH_WITHIN, 1.05, figures[1], "%s as a graph, %s", work, on);
        bench_judge(figures[0], BENCH_REPORT, 0, figures[2], "%s as a graph, %s", work, on);
        bench_judge(figures[3], BENCH_REPORT, 0, figures[2], "%s with no graph, %s", work, on);
    }
}
