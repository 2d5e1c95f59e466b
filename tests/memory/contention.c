/* One thread's request while others keep the pool busy, and long queues of freed blocks. */
#include "common.h"

#include <time.h>

#define LIMIT (32 * GX_MIB)
#define SMALL (256 * GX_KIB)

enum { CHURNERS = 3, REQUESTS = 12 };

typedef struct traffic {
    bool pinned;
    test_signal running, stop;
    pthread_t threads[CHURNERS];
} traffic;

static gpuctx_status cycle(gpuctx *ctx, bool pinned, size_t bytes)
{
    void *ptr = NULL;
    gpuctx_status status = (pinned ? gpuctx_host_alloc : gpuctx_malloc)(ctx, bytes, &ptr);
    CHECK_OK((pinned ? gpuctx_host_free : gpuctx_free)(ctx, ptr));
    return status;
}

/* Its stream is always a little behind, so some of its freed memory is always in flight. */
static void churn(void *arg)
{
    traffic *shared = arg;
    gpuctx *ctx = test_current();
    gpuctx_stream stream = test_exec(ctx);
    test_raise(&shared->running);
    double start = test_now_ms();
    while (!test_raised(&shared->stop)) {
        test_hold_for(stream, 4);
        CHECK_OK(cycle(ctx, shared->pinned, SMALL));
        if (test_now_ms() - start > TEST_PATIENCE_MS) {
            FAIL("a request is still waiting");
            return;
        }
        test_sleep_ms(1);
    }
}

static void start_traffic(traffic *shared)
{
    for (size_t i = 0; i < CHURNERS; i++)
        shared->threads[i] = test_thread_start(churn, shared);
    test_await(&shared->running, CHURNERS);
}

static void stop_traffic(traffic *shared)
{
    test_raise(&shared->stop);
    for (size_t i = 0; i < CHURNERS; i++)
        test_thread_join(shared->threads[i]);
}

/* A device slab cannot go while a churner has its block there, so a refusal may be right. */
static gpuctx_status cycle_large(gpuctx *ctx, bool pinned, size_t bytes)
{
    double start = test_now_ms();
    gpuctx_status status = cycle(ctx, pinned, bytes);
    while (status == GPUCTX_ERR_NO_MEMORY && !pinned && !on_pages() &&
           test_keep_waiting(start, TEST_PATIENCE_MS))
        status = cycle(ctx, pinned, bytes);
    return status;
}

static void check_large_requests_get_through(bool pinned)
{
    test_option(pinned ? "pinned_limit" : "device_limit", "%zu", LIMIT);
    gpuctx *ctx = test_current();
    traffic shared = {.pinned = pinned};
    start_traffic(&shared);
    /* Each is larger than the last, so no slab that an earlier one left will do. */
    for (size_t i = 0; i < REQUESTS; i++)
        CHECK_OK(cycle_large(ctx, pinned, LIMIT / 2 + i * SMALL));
    stop_traffic(&shared);
}

static void a_large_device_request_is_not_starved(void)
{
    check_large_requests_get_through(false);
}

static void a_large_pinned_request_is_not_starved(void)
{
    check_large_requests_get_through(true);
}

static void a_request_that_cannot_fit_fails_in_the_end(void)
{
    enum { PAGES = LIMIT / GX_PAGE_BYTES };
    confine_pool(LIMIT);
    gpuctx *ctx = test_current();
    void *gaps[PAGES];
    for (size_t i = 0; i < PAGES; i++) {
        gaps[i] = test_malloc(ctx, GX_PAGE_BYTES - SMALL);
        test_malloc(ctx, SMALL);
    }
    for (size_t i = 0; i < PAGES; i++)
        CHECK_OK(gpuctx_free(ctx, gaps[i]));
    traffic shared = {.pinned = false};
    start_traffic(&shared);
    for (size_t i = 0; i < REQUESTS; i++)
        CHECK_STATUS(cycle(ctx, false, LIMIT / 2), GPUCTX_ERR_NO_MEMORY);
    stop_traffic(&shared);
}

static void refill_again_and_again(size_t index, void *stop)
{
    gpuctx *ctx = test_current();
    if (index > 0) {
        while (!test_raised(stop))
            CHECK_OK(cycle(ctx, false, GX_MIB));
        return;
    }
    double start = test_now_ms();
    while (test_now_ms() - start < 400 &&
           CHECK_OK(cycle(ctx, false, LIMIT - 2 * CHURNERS * GX_PAGE_BYTES)))
        continue;
    test_raise(stop);
}

/* The others have one block each at most, but take far more from the heap at each refill. */
static void memory_on_its_way_to_a_cache_is_not_overlooked(void)
{
    if (!on_pages())
        test_skip("a small block can keep a whole slab from going");
    test_option("device_limit", "%zu", LIMIT);
    test_option("cache_limit", "0");
    test_signal stop = {0};
    test_run_threads(1 + CHURNERS, refill_again_and_again, &stop);
}

/* In this thread's CPU time, which a busy machine does not stretch. */
static int64_t cost_of_freeing(gpuctx_stream user, void *const *blocks, size_t count)
{
    gpuctx *ctx = test_current();
    struct timespec start;
    struct timespec end;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
    for (size_t i = 0; i < count; i++) {
        CHECK_OK(gpuctx_record_use(user, blocks[i], GPUCTX_USE_QUEUED));
        CHECK_OK(gpuctx_free(ctx, blocks[i]));
    }
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &end);
    return (end.tv_sec - start.tv_sec) * 1000000000 + end.tv_nsec - start.tv_nsec;
}

/* If each free looked at all those before it, the late ones would cost tens of times more. */
static void frees_behind_a_held_stream_stay_cheap(void)
{
    test_needs_host("CUDA blocks the caller once a held stream has this much queued");
    enum { ROUNDS = 32, ROUND = 400 };
    static void *blocks[ROUNDS * ROUND];
    gpuctx_stream user = test_stream_create(0);
    for (size_t i = 0; i < TEST_COUNT(blocks); i++)
        blocks[i] = test_malloc(test_current(), 256);
    test_hold *hold = test_hold_stream(user);
    int64_t first = cost_of_freeing(user, blocks, ROUND);
    int64_t cheapest_late = INT64_MAX;
    for (size_t round = 1; round < ROUNDS; round++) {
        int64_t cost = cost_of_freeing(user, blocks + round * ROUND, ROUND);
        if (round >= ROUNDS / 2 && cost < cheapest_late)
            cheapest_late = cost;
    }
    CHECK_THAT(cheapest_late, <, 5 * first);
    test_release(hold);
    test_stream_sync(user);
    test_stream_destroy(user);
    check_pool_empties(0);
}

ON_BOTH_BACKINGS(TEST_CASE(a_large_device_request_is_not_starved),
                 TEST_CASE(a_large_pinned_request_is_not_starved),
                 TEST_CASE(a_request_that_cannot_fit_fails_in_the_end),
                 TEST_CASE(memory_on_its_way_to_a_cache_is_not_overlooked),
                 TEST_CASE(frees_behind_a_held_stream_stay_cheap))
