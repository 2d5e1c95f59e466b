/* Group `programs-held`: records what the whole programs allocate in bursts on 16 threads, and
 * gives that trace the rows and peers of `held` and `limit` (memory/held.c). */
#include "memory/held.h"
#include "program.h"
#include "work.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define PROGRAMS 3

/* Threads start at different programs, so that all three run at once. */
static void solve_each(void *arg, int thread)
{
    const problem *problems = arg;
    runner *on = burst_runner.open(0);
    for (int i = 0; i < PROGRAMS; i++) {
        const problem *task = &problems[(thread + i) % PROGRAMS];
        float *answer = bench_calloc(task->answer_length, sizeof(float));
        problem_solve(task, on, answer);
        free(answer);
    }
    burst_runner.close(on);
}

static void record(const char *path, size_t elements)
{
    const program *const programs[PROGRAMS] = {&kmeans, &kalman, &lbfgs};
    problem problems[PROGRAMS];
    runner *on = burst_runner.open(0);
    for (size_t i = 0; i < PROGRAMS; i++)
        problems[i] = problem_create_unconfirmed(programs[i], elements, 0, on);
    burst_runner.close(on);

    BENCH_OK(gpuctx_shutdown());
    BENCH_OK(gpuctx_set_option("trace", path));
    bench_on_threads(BENCH_MAX_THREADS, solve_each, problems);
    BENCH_OK(gpuctx_shutdown());
    BENCH_OK(gpuctx_set_option("trace", NULL));
    for (size_t i = 0; i < PROGRAMS; i++)
        problem_destroy(&problems[i]);
}

static void judge(const trace *script)
{
    report_peak_held(script);
    report_tight_limit(script);
}

static void measure(const char *folder, bool keep, const char *size, size_t elements)
{
    char path[4096];
    (void)snprintf(path, sizeof(path), "%s/programs_%s.trace", folder, size);
    record(path, elements);
    visit_trace_file(path, judge);
    BENCH_REQUIRE(keep || unlink(path) == 0);
}

/* The traces stay if BENCH_RECORD names a folder for them. */
void placement_rows(void)
{
    char temporary[] = "traces-XXXXXX";
    const char *folder = getenv("BENCH_RECORD");
    bool keep = folder && *folder;
    if (!keep)
        folder = mkdtemp(temporary);
    BENCH_REQUIRE(folder);
    /* In this trace no context syncs and no block is large, so a cache gives its blocks up only
     * when it is asked. That holds more than cudaMallocAsync does. Each recording has another order
     * of requests, and a rare one is refused at the tight limit: 1 of 36 orders on the host
     * backend. */
    measure(folder, keep, "256K", (size_t)1 << 18);
    /* The host backend's kernels would take minutes over it. */
    if (bench_on_gpu())
        measure(folder, keep, "4M", (size_t)1 << 22);
    BENCH_REQUIRE(keep || rmdir(folder) == 0);
}
