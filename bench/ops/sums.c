/* Group `sum`: one op is a sum whose result the host waits for, by gpuctx_current and nd_sum of
 * examples/ndarray. A small sum runs on 1 to 16 threads, beside the peers in ways.h. For 1 GiB the
 * peer is CUB with kept storage, which is the strongest plain way. */
#include "groups.h"
#include "ways.h"

#include "ndarray/ndarray.h"

#define LARGE_COUNT ((size_t)1 << 28)

static void *enter_way(void *way, int thread)
{
    (void)thread;
    return summer_open(way);
}

static void small_sum_rows(void)
{
    static const char work[] = "Sum of 4,096 floats to the host";
    enum { OURS, POLLING, EAGER, CUB, CUB_KEPT, WAYS };
    const sum_way *ways[WAYS] = {&way_ours, &way_polling, &way_eager, &way_cub, &way_cub_kept};
    bench_side sides[WAYS];
    bench_figure figures[WAYS];
    for (size_t i = 0; i < WAYS; i++)
        sides[i] = (bench_side){ways[i]->name,         summer_run,       (void *)ways[i], enter_way,
                                .leave = summer_close, .ours = i == OURS};

    prepare_small_sums();
    for (int threads = 1; threads <= BENCH_MAX_THREADS; threads *= 2) {
        bool crowded = threads == BENCH_MAX_THREADS;
        bench_plan plan = {work, threads, .samples = crowded ? 31 : 15, .sample_ms = 8,
                           .warm_ops = 16};
        bench_compare(&plan, sides, WAYS, figures);
        bench_shut_down_libraries(); /* so that every side's streams are new, and spread alike */
        if (threads > 1 && !crowded)
            continue;
        const char *on = bench_threads(threads);
        bench_goal goal = crowded ? BENCH_FASTER : BENCH_REPORT;
        bench_judge(figures[OURS], BENCH_FASTER, 1, figures[CUB_KEPT], "%s, %s", work, on);
        bench_judge(figures[OURS], BENCH_WITHIN, 1.1, figures[POLLING], "%s, %s", work, on);
        bench_judge(figures[OURS], goal, 2.5, figures[EAGER], "%s, %s", work, on);
        bench_judge(figures[OURS], goal, 7, figures[CUB], "%s, %s", work, on);
    }
}

typedef struct large_sum {
    nd_array array;
    double expected;
    cudaStream_t stream; /* this and the rest are CUB's, kept from one sum to the next */
    void *room;
    size_t room_bytes;
    float *result;
} large_sum;

static void large_ours(void *state, size_t ops)
{
    const large_sum *self = state;
    for (size_t i = 0; i < ops; i++) {
        float sum = 0;
        BENCH_OK(nd_sum(bench_context(), &self->array, &sum));
        require_close(sum, self->expected);
    }
}

static void large_cub(void *state, size_t ops)
{
    const large_sum *self = state;
    for (size_t i = 0; i < ops; i++) {
        *self->result = 0;
        cub_sum(self->stream, self->array.data, LARGE_COUNT, self->room, self->room_bytes,
                self->result);
        BENCH_CUDA(cudaStreamSynchronize(self->stream));
        require_close(*self->result, self->expected);
    }
}

static void large_sum_row(void)
{
    large_sum self = {.stream = plain_stream(), .room_bytes = cub_sum_room(LARGE_COUNT)};
    self.array = nd_vector(random_floats(LARGE_COUNT, 1, &self.expected), LARGE_COUNT);
    self.room = plain_device(self.room_bytes);
    self.result = plain_mapped(sizeof(float));
    const bench_side sides[] = {{.name = BENCH_OURS, .run = large_ours, .arg = &self, .ours = true},
                                {.name = "CUB", .run = large_cub, .arg = &self}};
    bench_figure figures[2];
    bench_compare(&(bench_plan){.work = "Sum of 1 GiB"}, sides, 2, figures);
    bench_row row = {figures[0], figures[1], BENCH_FASTER, 0.95,
                     .bytes = LARGE_COUNT * sizeof(float)};
    bench_report(&row, "Sum of 1 GiB");
}

void sum_rows(void)
{
    small_sum_rows();
    large_sum_row();
}
