/* A graph captured by hand: each step is one launch, on fixed buffers, and is never captured again.
 *
 * A step reads what the one before it wrote, so there are three regions of memory, from which
 * arrays are taken in order. The set-up and the first step write to region 0, and later steps take
 * turns at the other two. Each pair of regions that follow each other has a graph. Every solve of
 * one size therefore meets the same addresses. */
#include "peer.h"

#include <stdlib.h>
#include <string.h>

#define REGIONS 3
#define GRAPHS 4
#define ARRAYS_IN_A_REGION 10
#define ALIGNMENT 256

static const size_t region_of[GRAPHS] = {0, 1, 2, 1};
static const size_t graph_after[GRAPHS] = {1, 2, 3, 2};

typedef struct captured {
    peer base;
    char *memory;
    size_t region_bytes, used_bytes;
    size_t next; /* the graph of the coming step */
    cudaGraphExec_t graphs[GRAPHS];
    void *states[GRAPHS]; /* as each graph's step left it */
} captured;

static runner *open_captured(size_t most_bytes)
{
    captured *self = peer_open(&captured_runner, sizeof(*self), most_bytes);
    self->region_bytes = ARRAYS_IN_A_REGION * (most_bytes / ALIGNMENT + 1) * ALIGNMENT;
    self->memory = plain_device(REGIONS * self->region_bytes);
    peer_make_blas(&self->base); /* not in a capture */
    return &self->base.base;
}

static void close_captured(runner *on)
{
    captured *self = (captured *)on;
    for (size_t i = 0; i < GRAPHS && self->graphs[i]; i++) {
        BENCH_CUDA(cudaGraphExecDestroy(self->graphs[i]));
        free(self->states[i]);
    }
    BENCH_CUDA(cudaFree(self->memory));
    peer_close(on);
}

static void begin(runner *on)
{
    captured *self = (captured *)on;
    self->next = self->used_bytes = 0;
}

static void *allocate(runner *on, size_t bytes)
{
    captured *self = (captured *)on;
    char *block = self->memory + region_of[self->next] * self->region_bytes + self->used_bytes;
    self->used_bytes += (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    BENCH_REQUIRE(self->used_bytes <= self->region_bytes);
    return block;
}

static void release(runner *on, void *block, size_t bytes)
{
    (void)on;
    (void)block;
    (void)bytes;
}

/* The step's value comes from the wait after the graph. */
static void reduce(runner *on, nd_reduction *job, float *value)
{
    peer_queue_reduction(on, job, value != NULL);
}

static void capture(captured *self, step_function step, void *state, size_t state_bytes)
{
    runner *on = &self->base.base;
    cudaGraph_t graph = NULL;
    BENCH_CUDA(cudaStreamBeginCapture(on->stream, cudaStreamCaptureModeThreadLocal));
    (void)step(on, state);
    BENCH_CUDA(cudaStreamEndCapture(on->stream, &graph));
    BENCH_CUDA(cudaGraphInstantiateWithFlags(&self->graphs[self->next], graph, 0));
    BENCH_CUDA(cudaGraphDestroy(graph));
    self->states[self->next] = memcpy(bench_calloc(1, state_bytes), state, state_bytes);
}

static float replay(runner *on, step_function step, void *state, size_t state_bytes)
{
    captured *self = (captured *)on;
    if (!self->graphs[self->next])
        capture(self, step, state, state_bytes);
    BENCH_CUDA(cudaGraphLaunch(self->graphs[self->next], on->stream));
    memcpy(state, self->states[self->next], state_bytes);
    self->next = graph_after[self->next];
    self->used_bytes = 0;
    return peer_wait(on);
}

const runner_kind captured_runner = {"hand-captured graph", open_captured,    close_captured,
                                     .begin = begin,        .step = replay,   .allocate = allocate,
                                     .release = release,    .reduce = reduce, PEER_CALLS};
