/* Group `burst-first`: one op is a thread's first solve, in a process that has loaded the kernels.
 * - From nothing: ours follows gpuctx_shutdown, so it starts the library, grows the pools, makes a
 *   stream and a cuBLAS handle, and builds its graphs. The peer, best plain, makes its stream,
 *   staging, blocks and handle.
 * - Of a new context: ours follows gpuctx_thread_release, so the stream, with its handle and
 *   graphs, and the memory are recycled. The peer is a warm solve, as if a new thread took over all
 *   that another had kept. */
#include "work.h"

#include <pthread.h>

typedef struct newcomer {
    pairing pair;
    pthread_barrier_t barrier;
    visit *visits[BENCH_MAX_THREADS];
} newcomer;

static _Thread_local int own_index;

static void *enter(void *side, int thread)
{
    own_index = thread;
    return side;
}

static void open_and_run(void *side, size_t ops)
{
    newcomer *all = side;
    all->visits[own_index] = visit_enter(&all->pair, own_index);
    visit_run(all->visits[own_index], ops);
}

/* The library keeps the stream, its cuBLAS handle and the memory for the next context. */
static void end_context(void *side)
{
    visit_leave(((newcomer *)side)->visits[own_index]);
    BENCH_OK(gpuctx_thread_release());
}

static void end_everything(void *side)
{
    newcomer *all = side;
    end_context(all);
    pthread_barrier_wait(&all->barrier);
    if (own_index == 0)
        BENCH_OK(gpuctx_shutdown());
    pthread_barrier_wait(&all->barrier);
}

static bench_side side_of(newcomer *all, void (*settle)(void *))
{
    return (bench_side){all->pair.kind->name, open_and_run, all, enter, .settle = settle};
}

static void compare(const work *what, int threads, const char *when, const bench_side sides[2])
{
    bench_plan plan = {when, threads, .samples = 5, .max_ops = 1, .discard = 1};
    bench_figure figures[2];
    bench_compare(&plan, sides, 2, figures);
    bench_shut_down_libraries();
    bench_judge(figures[0], BENCH_REPORT, 0, figures[1], "%s: %s, %s", what->title, when,
                bench_threads(threads));
}

void first_run_rows(const work *what)
{
    for (int threads = 1; threads <= BENCH_MAX_THREADS; threads *= BENCH_MAX_THREADS) {
        newcomer ours = {.pair = {what, &burst_runner}};
        newcomer plain = {.pair = {what, &plain_runner}};
        const bench_side warm = {"best plain, warm", visit_run, &plain.pair, visit_enter,
                                 .leave = visit_leave};
        BENCH_REQUIRE(pthread_barrier_init(&ours.barrier, NULL, (unsigned)threads) == 0);
        compare(what, threads, "first solve from nothing",
                (bench_side[]){side_of(&ours, end_everything), side_of(&plain, end_context)});
        compare(what, threads, "first solve of a new context",
                (bench_side[]){side_of(&ours, end_context), warm});
        pthread_barrier_destroy(&ours.barrier);
    }
}
