/* When a pinned request takes a new slab, and how large that is. */
#include "common.h"

#define LARGE (16 * GX_MIB)

enum { THREADS = 8, ROUNDS = 4 };

static size_t pinned_held(void)
{
    return test_stats(0).pinned_held_bytes;
}

static void take_turns(size_t index, void *turns)
{
    gpuctx *ctx = test_current();
    test_exec(ctx);
    for (unsigned round = 0; round < ROUNDS; round++) {
        test_await(turns, round * THREADS + (unsigned)index);
        CHECK_OK(gpuctx_host_free(round % 2 ? NULL : ctx, pinned_block(ctx, LARGE)));
        CHECK_OK(gpuctx_sync(ctx));
        test_raise(turns);
    }
    test_await(turns, ROUNDS * THREADS);
}

static void threads_that_take_turns_hold_one_block(void)
{
    test_run_threads(THREADS, take_turns, &(test_signal){0});
    CHECK_THAT(pinned_held(), ==, LARGE);
}

/* The limit on waiting is a clock's, so a busy machine may cost a slab now and then. */
static void a_silent_loaders_blocks_serve_the_next(void)
{
    enum { LOADERS = 32 };
    gpuctx *loaders[LOADERS];
    for (size_t i = 0; i < LOADERS; i++) {
        test_exec(loaders[i] = test_create(0));
        CHECK_OK(gpuctx_host_free(test_current(), pinned_block(loaders[i], LARGE)));
    }
    CHECK_THAT(pinned_held(), <=, LOADERS / 2 * LARGE);
    for (size_t i = 0; i < LOADERS; i++)
        CHECK_OK(gpuctx_destroy(loaders[i]));
}

static void a_block_in_flight_is_not_waited_for(void)
{
    warm_up();
    gpuctx *ctx = test_current();
    void *first = pinned_block(ctx, LARGE);
    test_hold *hold = test_hold_stream(test_exec(ctx));
    CHECK_OK(gpuctx_host_free(ctx, first));
    CHECK(!overlap(pinned_block(ctx, LARGE), LARGE, first, LARGE));
    CHECK(test_is_held(hold));
    test_release(hold);
}

static void allocate_large(void *unused)
{
    (void)unused;
    pinned_block(test_current(), LARGE);
}

static void a_slab_on_its_way_serves_those_who_come_meanwhile(void)
{
    pinned_block(test_current(), 4 * LARGE);
    test_stall_call(CALL(pinned_alloc), 1);
    pthread_t first = test_thread_start(allocate_large, NULL);
    REQUIRE(CHECK(test_await_stall()));
    pthread_t second = test_thread_start(allocate_large, NULL);
    test_sleep_ms(SETTLE_MS / 2.0);
    test_end_stall();
    test_thread_join(first);
    test_thread_join(second);
    CHECK_THAT(test_live(TEST_PINNED_BUFFERS), ==, 2);
}

static void a_small_block_takes_a_small_slab_in_a_large_pool(void)
{
    pinned_block(test_current(), 16 * LARGE);
    pinned_block(test_current(), 2 * GX_KIB);
    CHECK_THAT(pinned_held(), ==, 16 * LARGE + 2 * GX_MIB);
}

/* Each new slab stalls every thread's calls into the driver. */
static void a_larger_one_takes_room_for_many_more(void)
{
    pinned_block(test_current(), 16 * LARGE);
    for (int i = 0; i < 32; i++)
        pinned_block(test_current(), 256 * GX_KIB);
    CHECK_THAT(test_live(TEST_PINNED_BUFFERS), ==, 2);
}

static void a_cached_small_block_does_not_spoil_a_slab(void)
{
    gpuctx *ctx = test_current();
    CHECK_OK(gpuctx_host_free(NULL, pinned_block(ctx, LARGE)));
    CHECK_OK(gpuctx_host_free(NULL, pinned_block(ctx, 2 * GX_KIB)));
    pinned_block(ctx, LARGE);
    CHECK_THAT(pinned_held(), ==, LARGE);
}

TEST_MAIN(TEST_CASE(threads_that_take_turns_hold_one_block),
          TEST_CASE(a_silent_loaders_blocks_serve_the_next),
          TEST_CASE(a_block_in_flight_is_not_waited_for),
          TEST_CASE(a_slab_on_its_way_serves_those_who_come_meanwhile),
          TEST_CASE(a_small_block_takes_a_small_slab_in_a_large_pool),
          TEST_CASE(a_larger_one_takes_room_for_many_more),
          TEST_CASE(a_cached_small_block_does_not_spoil_a_slab))
