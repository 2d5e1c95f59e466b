/* Group `pipeline`: one op is the filter, sort and reduce of examples/pipeline, with its answer
 * checked. The peers, in bench/peers, are the same code on RMM's pool, that with CUB's count in
 * pinned memory, and a floor that keeps all its memory. */
#include "peers/pipeline.h"
#include "harness/harness.h"

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define TITLE "Filter, sort and reduce"

typedef struct way {
    const bench_pipeline *module;
    int index;
    int count;
} way;

/* A thread's input, in memory that belongs to neither pool. */
typedef struct problem {
    const way *way;
    void *values;
    uint64_t answer;
} problem;

static void *pose_problem(void *arg, int thread)
{
    problem *self = bench_calloc(1, sizeof(*self));
    self->way = arg;
    size_t bytes = (size_t)self->way->count * sizeof(unsigned);
    unsigned *values = bench_calloc(1, bytes);
    self->answer = self->way->module->pose(values, self->way->count, (unsigned)thread);
    BENCH_CUDA(cudaMalloc(&self->values, bytes));
    BENCH_CUDA(cudaMemcpy(self->values, values, bytes, cudaMemcpyHostToDevice));
    BENCH_CUDA(cudaStreamSynchronize(NULL));
    free(values);
    return self;
}

static void solve_problem(void *state, size_t ops)
{
    const problem *self = state;
    const way *how = self->way;
    for (size_t i = 0; i < ops; i++)
        BENCH_REQUIRE(how->module->ways[how->index](self->values, how->count) == self->answer);
}

static void drop_problem(void *state)
{
    problem *self = state;
    BENCH_CUDA(cudaFree(self->values));
    free(self);
}

static void compare(const bench_pipeline *module, int count, const char *work)
{
    static const char *const names[PIPELINE_WAYS] = {
        BENCH_OURS, "RMM pool", "RMM pool with a pinned count", "floor with no allocator"};
    way ways[PIPELINE_WAYS];
    bench_side sides[PIPELINE_WAYS];
    bench_figure figures[PIPELINE_WAYS];
    for (int i = 0; i < PIPELINE_WAYS; i++) {
        ways[i] = (way){module, i, count};
        sides[i] = (bench_side){names[i],     solve_problem,         &ways[i],
                                pose_problem, .leave = drop_problem, .ours = i == PIPELINE_OURS};
    }
    for (int threads = 1; threads <= BENCH_MAX_THREADS; threads *= BENCH_MAX_THREADS) {
        bench_plan plan = {work, threads, .samples = 21, .sample_ms = threads == 1 ? 6 : 15,
                           .warm_ops = 16};
        bench_compare(&plan, sides, PIPELINE_WAYS, figures);
        bench_shut_down_libraries(); /* so that every side's streams are new */
        /* On 1 thread we miss beside the pinned count, which saves the copy by which the example
         * fetches its count.
         *
         * On 16 we miss from 65,536 values up, and the floor is no faster than ours. In a profile,
         * nine tenths of the time is in launches, where threads sleep on the driver's lock, and
         * under 1% is in our allocator. RMM's way of reading the count is slower on one thread, but
         * on 16 it makes them sleep less often. CUDA_DEVICE_MAX_CONNECTIONS=32 reversed the order
         * in that profile. */
        for (int peer = PIPELINE_RMM; peer < PIPELINE_FLOOR; peer++)
            bench_judge(figures[PIPELINE_OURS], BENCH_FASTER, 1, figures[peer], "%s, %s", work,
                        bench_threads(threads));
        bench_judge(figures[PIPELINE_OURS], BENCH_REPORT, 0, figures[PIPELINE_FLOOR], "%s, %s",
                    work, bench_threads(threads));
    }
}

/* NULL, with a skipped row, where it cannot be had. */
static const bench_pipeline *load_module(void)
{
    const char *library = getenv("BENCH_LIBRARY");
    if (library && *library) {
        bench_skip(TITLE, "its module can call only the linked library, and not BENCH_LIBRARY");
        return NULL;
    }
    const char *folder = getenv("BENCH_PEERS");
    char path[4096];
    (void)snprintf(path, sizeof(path), "%s/pipeline.so", folder ? folder : "bench/modules");
    if (access(path, F_OK) != 0) {
        bench_skip(TITLE, "needs RMM");
        return NULL;
    }
    void *module = dlopen(path, RTLD_NOW);
    const bench_pipeline *found = module ? dlsym(module, "bench_pipelines") : NULL;
    if (!found)
        bench_skip(TITLE, dlerror());
    return found;
}

static void pipeline_rows(void)
{
    const bench_pipeline *module = load_module();
    if (!module)
        return;
    compare(module, 1 << 12, TITLE " 4,096 values");
    compare(module, 1 << 16, TITLE " 65,536 values");
    compare(module, 1 << 20, TITLE " 1,048,576 values");
}

int main(int argc, char **argv)
{
    static const bench_group groups[] = {
        {"pipeline", pipeline_rows, BENCH_NEEDS_GPU | BENCH_NO_BASELINE}};
    return bench_main(argc, argv, groups, BENCH_COUNT(groups));
}
