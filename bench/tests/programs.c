/* The benchmark's whole programs, on either backend: their answers, and their ops to a wait. */
#include "programs/program.h"

#include "common/example.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define ELEMENTS 4096

static double ops, waits;

static void count_map(runner *on, const nd_map *job)
{
    ops++;
    burst_runner.map(on, job);
}

static void count_reduce(runner *on, nd_reduction *job, float *value)
{
    ops++;
    waits += value != NULL;
    burst_runner.reduce(on, job, value);
}

static void count_product(runner *on, const nd_product *job)
{
    ops++;
    burst_runner.product(on, job);
}

static void check(const char *name, const program *what, double ops_to_a_wait, uint64_t seed)
{
    runner *plain = no_burst_runner.open(0);
    problem task = problem_create(what, ELEMENTS, seed, plain);
    float *answer = bench_calloc(task.answer_length, sizeof(float));
    runner_kind counting = burst_runner;
    counting.map = count_map;
    counting.reduce = count_reduce;
    counting.product = count_product;
    ops = waits = 0;
    problem_solve(&task, &(runner){&counting, .ctx = plain->ctx}, answer);
    printf("%s: %d steps, %.2f ops to a wait\n", name, task.steps, ops / waits);
    BENCH_REQUIRE(fabs(ops / waits - ops_to_a_wait) < 0.2);

    /* cuBLAS's workspace stays with the stream. Fetching it makes both backends have it. */
    size_t workspace_bytes = 0;
    BENCH_OK(gpuctx_library_workspace(plain->ctx, &(void *){NULL}, &workspace_bytes));
    gpuctx_stats stats = {.struct_size = sizeof(stats)};
    BENCH_OK(gpuctx_get_stats(gpuctx_device(plain->ctx), &stats));
    BENCH_REQUIRE(stats.live_bytes < workspace_bytes + ELEMENTS * sizeof(float));
    free(answer);
    problem_destroy(&task);
    no_burst_runner.close(plain);
}

int main(void)
{
    /* With a GPU, but without nvcc or cuBLAS, this skips. */
    float *data = NULL;
    gpuctx *ctx = NULL;
    must(gpuctx_current(&ctx));
    must(gpuctx_malloc(ctx, 2 * sizeof(float), (void **)&data));
    const nd_array x = nd_matrix(data, 1, 1);
    const nd_array out = nd_matrix(data + 1, 1, 1);
    must(nd_matmul(ctx, 1, &x, &x, &out));
    must(nd_multiply(ctx, &x, &x, &out));
    must(gpuctx_free(ctx, data));

    for (uint64_t seed = 0; seed < 2; seed++) {
        check("k-means", &kmeans, 10, seed);
        check("Kalman filters", &kalman, 9, seed);
        check("L-BFGS", &lbfgs, 2.4, seed);
    }
    must(gpuctx_shutdown());
    return EXIT_SUCCESS;
}
