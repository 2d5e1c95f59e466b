/* Very many threads, one after another and all at once. */
#include "support/support.h"

enum { BLOCK_BYTES = 1024 };

/* TSan's cost for each thread grows with their number. */
#ifdef __SANITIZE_THREAD__
enum { SHORT_LIVED_THREADS = 1000, LIVE_THREADS = 300 };
#else
enum { SHORT_LIVED_THREADS = 10000, LIVE_THREADS = 2000 };
#endif

static gpuctx *start_op(size_t index, void **block)
{
    gpuctx *ctx = test_current();
    void *scalar;
    REQUIRE_OK(gpuctx_scratch(ctx, GPUCTX_SCALAR, 0, &scalar));
    *block = test_malloc(ctx, BLOCK_BYTES);
    CHECK_OK(gpuctx_fill(ctx, *block, (int)(index % 251), BLOCK_BYTES));
    return ctx;
}

static void finish_op(gpuctx *ctx, size_t index, void *block)
{
    unsigned char last = 255;
    CHECK_OK(gpuctx_copy(ctx, &last, (char *)block + BLOCK_BYTES - 1, 1));
    CHECK_THAT(last, ==, index % 251);
    CHECK_OK(gpuctx_free(ctx, block));
}

static void live_briefly(void *number)
{
    size_t index = *(size_t *)number;
    void *block, *reduction, *pinned;
    gpuctx_event *event;
    gpuctx_result unread;
    gpuctx *ctx = start_op(index, &block);
    CHECK_OK(gpuctx_scratch(ctx, GPUCTX_REDUCTION, 0, &reduction));
    CHECK_OK(gpuctx_result_create(ctx, &unread));
    REQUIRE_OK(gpuctx_event_create(ctx, GPUCTX_EVENT_PLAIN, &event));
    CHECK_OK(gpuctx_event_record(event, test_special(ctx)));
    CHECK_OK(gpuctx_event_destroy(ctx, event));
    REQUIRE_OK(gpuctx_host_alloc(ctx, BLOCK_BYTES, &pinned));
    CHECK_OK(gpuctx_host_free(ctx, pinned));
    finish_op(ctx, index, block);
}

static void ten_thousand_short_lived_threads_stay_level(void)
{
    test_watchdog(240);
    test_option("reduction_size", "128K");
    gpuctx_stats early = {0};
    int64_t handles = 0, mallocs = 0;
    for (size_t i = 0; i < SHORT_LIVED_THREADS && !test_failures(); i++) {
        test_thread_join(test_thread_start(live_briefly, &i));
        if (i == 200) {
            early = test_stats(0);
            handles = test_live(TEST_ALL_HANDLES);
            mallocs = test_live_mallocs();
        }
    }
    /* How many events are in flight at once depends on timing; a leak would be in the thousands. */
    const size_t slack = 16;
    gpuctx_stats late = test_stats(0);
    CHECK_THAT(late.live_bytes + late.pinned_live_bytes, ==, 0);
    CHECK_THAT(late.held_bytes, <=, early.held_bytes);
    CHECK_THAT(late.pinned_held_bytes, <=, early.pinned_held_bytes);
    CHECK_THAT(late.contexts, <=, early.contexts);
    CHECK_THAT(late.streams, <=, early.streams);
    CHECK_THAT(late.events, <=, early.events + slack);
    CHECK_THAT(late.driver_allocations, ==, early.driver_allocations);
    CHECK_THAT(test_live(TEST_ALL_HANDLES), <=, handles + (int64_t)slack);
    CHECK_THAT(test_live_mallocs(), <=, mallocs + 4 * (int64_t)slack);
}

static void live_with_the_others(size_t index, void *barrier)
{
    void *block;
    gpuctx *ctx = start_op(index, &block);
    pthread_barrier_wait(barrier);
    if (index == 0) {
        gpuctx_stats stats = test_stats(0);
        CHECK_THAT(stats.contexts, >=, LIVE_THREADS);
        CHECK_THAT(stats.streams, >=, LIVE_THREADS);
    }
    pthread_barrier_wait(barrier);
    finish_op(ctx, index, block);
}

static void two_thousand_live_threads_work(void)
{
    test_watchdog(240);
    test_option("stream_cache", "64");
    pthread_barrier_t barrier;
    REQUIRE(pthread_barrier_init(&barrier, NULL, LIVE_THREADS) == 0);
    test_run_threads(LIVE_THREADS, live_with_the_others, &barrier);
    pthread_barrier_destroy(&barrier);
    gpuctx_stats stats = test_stats(0);
    CHECK_THAT(stats.live_bytes, ==, 0);
    CHECK_THAT(stats.streams, <=, 2 * 64);
}

TEST_MAIN(TEST_CASE(ten_thousand_short_lived_threads_stay_level),
          TEST_CASE(two_thousand_live_threads_work))
