/* Runs one warm path for instructions.py, and prints how many ops it counted. */
#include "memory/churn.h"
#include "memory/replay.h"
#include "paths.h"

#include <pthread.h>
#include <stdio.h>

#define OPS 20000
#define SLOW_OPS 200

typedef void path(void *state, size_t ops);

/* Callgrind counts from the start of each call of this function to its end. */
__attribute__((noinline)) void bench_counted(path *run, void *state, size_t ops);

void bench_counted(path *run, void *state, size_t ops)
{
    run(state, ops);
    __asm__ volatile("" ::: "memory"); /* not a tail call */
}

static void count_items(path *run, void *state, size_t ops, size_t items)
{
    run(state, ops);
    bench_counted(run, state, ops);
    printf("%zu\n", ops * items);
}

static void count_churn(bench_memory memory, const churn *work)
{
    entrant ours = {.allocator = our_allocator(memory), .work = (void *)work};
    count_items(churn_side.run, churn_side.enter(&ours, 0), OPS, 1);
}

/* The host publishes, so the value is there at the first look. */
static void path_result(void *unused, size_t ops)
{
    (void)unused;
    for (size_t i = 0; i < ops; i++) {
        gpuctx *ctx = bench_context();
        gpuctx_result result;
        float value = 1;
        BENCH_OK(gpuctx_result_create(ctx, &result));
        BENCH_OK(gpuctx_publish(result, &value, sizeof(value)));
        BENCH_OK(gpuctx_result_wait(ctx, result, &value, sizeof(value)));
    }
}

/* Releasing stands in for the thread's exit, whose destructors callgrind cannot be pointed at. */
static void path_first_op(void *unused, size_t ops)
{
    path_result(unused, ops);
    BENCH_OK(gpuctx_release(bench_context()));
}

static void *short_thread(void *counted)
{
    if (counted)
        bench_counted(path_first_op, NULL, 1);
    else
        path_first_op(NULL, 1);
    return NULL;
}

static void threads(void)
{
    for (size_t i = 0; i <= SLOW_OPS; i++) {
        pthread_t thread;
        BENCH_REQUIRE(pthread_create(&thread, NULL, short_thread, i ? &thread : NULL) == 0);
        pthread_join(thread, NULL);
    }
    printf("%d\n", SLOW_OPS);
}

static void lookup(void)
{
    count_items(path_lookup, NULL, OPS, 1);
}

static void result(void)
{
    count_items(path_result, NULL, OPS, 1);
}

static void malloc_4k(void)
{
    count_churn(BENCH_DEVICE, &churn_4k);
}

static void malloc_mix(void)
{
    count_churn(BENCH_DEVICE, &churn_mix);
}

static void pinned_4k(void)
{
    count_churn(BENCH_PINNED, &churn_4k);
}

static void pinned_mix(void)
{
    count_churn(BENCH_PINNED, &churn_pinned_mix);
}

static void ordered_4k(void)
{
    count_churn(BENCH_PINNED_ORDERED, &churn_4k);
}

static void ordered_mix(void)
{
    count_churn(BENCH_PINNED_ORDERED, &churn_pinned_mix);
}

static void count_trace(const trace *script)
{
    static size_t lines;
    entrant ours = {.allocator = our_allocator(BENCH_DEVICE), .work = (void *)script};
    void *player = replay_side.enter(&ours, 0);
    lines += script->line_count;
    count_items(replay_side.run, player, 1, lines); /* the last total printed is the one used */
    replay_side.leave(player);
    BENCH_OK(gpuctx_shutdown());
}

static void trace_lines(void)
{
    visit_generated_traces(count_trace);
}

static void event(void)
{
    count_items(path_event_with_handle, bench_context(), OPS, 1);
}

static void wait_for_other(void)
{
    gpuctx *pair[2] = {bench_context()};
    BENCH_OK(gpuctx_create(0, &pair[1]));
    count_items(path_wait, pair, SLOW_OPS, 1);
}

static void fork_and_join(void)
{
    count_items(path_fork_and_join, bench_context(), SLOW_OPS, 1);
}

int main(int argc, char **argv)
{
    static const bench_group paths[] = {
        {"lookup", lookup, 0},
        {"result", result, 0},
        {"thread", threads, 0},
        {"malloc-4k", malloc_4k, 0},
        {"malloc-mix", malloc_mix, 0},
        {"trace-line", trace_lines, 0},
        {"pinned-4k", pinned_4k, 0},
        {"pinned-mix", pinned_mix, 0},
        {"ordered-4k", ordered_4k, 0},
        {"ordered-mix", ordered_mix, 0},
        {"event", event, 0},
        {"wait", wait_for_other, 0},
        {"fork-join", fork_and_join, 0},
    };
    return bench_main(argc, argv, paths, BENCH_COUNT(paths));
}
