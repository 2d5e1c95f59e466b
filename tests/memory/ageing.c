/* Unused memory goes back by age, and memory in use does not. */
#include "common.h"

#define AGE_MS 40
#define LARGE (256 * GX_MIB)

static gpuctx *start_ageing(void)
{
    test_option("idle_age", "%d ms", AGE_MS);
    test_option("pinned_backing", "pages");
    warm_up();
    gpuctx *ctx = test_current();
    test_exec(ctx);
    return ctx;
}

/* It reads a counter, because a call of the library would wake the housekeeper. */
static bool mapped_falls_to(size_t bytes)
{
    double start = test_now_ms();
    while ((size_t)test_live(TEST_MAPPED_PAGES) * GX_PAGE_BYTES > bytes)
        if (!test_keep_waiting(start, TEST_PATIENCE_MS))
            return false;
    return true;
}

static void outlast_the_age(void)
{
    test_sleep_ms(5 * AGE_MS);
}

typedef struct sleepers {
    test_signal allocated, freed, woken;
} sleepers;

enum { SLEEPERS = 4 };

static void use_and_sleep(void *arg)
{
    sleepers *all = arg;
    gpuctx *ctx = test_current();
    test_exec(ctx);
    void *large = test_malloc(ctx, LARGE);
    void *small = test_malloc(ctx, 4096);
    void *pinned = pinned_block(ctx, 4 * GX_MIB);
    void *on_zero = block_on(NULL, 8 * GX_MIB);
    void *on_own = block_on(GX_STREAM_PER_THREAD, 8 * GX_MIB);
    test_raise(&all->allocated);
    test_await(&all->allocated, SLEEPERS);
    CHECK_OK(gpuctx_free(ctx, large));
    CHECK_OK(gpuctx_free(ctx, small));
    CHECK_OK(gpuctx_host_free(ctx, pinned));
    CHECK_OK(gpuctx_free_async(NULL, on_zero));
    CHECK_OK(gpuctx_free_async(GX_STREAM_PER_THREAD, on_own));
    test_raise(&all->freed);
    test_await(&all->woken, 1);
    CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, 4096)));
}

static void sleeping_threads_give_everything_back(void)
{
    start_ageing();
    sleepers all = {0};
    pthread_t threads[SLEEPERS];
    for (size_t i = 0; i < SLEEPERS; i++)
        threads[i] = test_thread_start(use_and_sleep, &all);
    test_await(&all.freed, SLEEPERS);
    CHECK(mapped_falls_to(0));
    test_raise(&all.woken);
    for (size_t i = 0; i < SLEEPERS; i++)
        test_thread_join(threads[i]);
}

/* The housekeeper looks while the block is live, so the cache is not quiet for that whole age. */
static void a_cache_that_falls_quiet_gives_up_its_last_page(void)
{
    gpuctx *ctx = start_ageing();
    test_option("idle_age", "400 ms");
    void *block = test_malloc(ctx, 4096);
    test_sleep_ms(300);
    CHECK_OK(gpuctx_free(ctx, block));
    CHECK(mapped_falls_to(0));
}

static void nothing_goes_before_its_time(void)
{
    gpuctx *ctx = start_ageing();
    test_option("idle_age", "400 ms");
    void *block = test_malloc(ctx, LARGE);
    test_sleep_ms(150);
    double freed_at = test_now_ms();
    CHECK_OK(gpuctx_free(ctx, block));
    CHECK(mapped_falls_to(0));
    CHECK_THAT(test_now_ms() - freed_at, >=, 400);
}

static void a_warm_free_long_after_the_last_call_ages_too(void)
{
    gpuctx *ctx = start_ageing();
    void *block = test_malloc(ctx, LARGE);
    void *on_zero = block_on(NULL, LARGE);
    outlast_the_age();
    CHECK_OK(gpuctx_free(ctx, block));
    CHECK(mapped_falls_to(LARGE));
    outlast_the_age();
    CHECK_OK(gpuctx_free_async(NULL, on_zero));
    CHECK(mapped_falls_to(0));
}

static void a_busy_loop_keeps_only_what_it_uses(void)
{
    gpuctx *ctx = start_ageing();
    test_option("idle_age", "300 ms");
    CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, 8 * LARGE)));
    double start = test_now_ms();
    while (test_stats(0).held_bytes > LARGE && test_keep_waiting(start, TEST_PATIENCE_MS))
        CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, LARGE)));
    CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, LARGE)));
    CHECK_THAT(test_stats(0).held_bytes, ==, LARGE);
    uint64_t records = test_calls(CALL(event_record));
    for (start = test_now_ms(); test_keep_waiting(start, 1000);)
        CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, LARGE)));
    CHECK_THAT(test_calls(CALL(event_record)), ==, records);
}

static void memory_that_queued_work_uses_stays(void)
{
    gpuctx *ctx = start_ageing();
    void *block = test_malloc(ctx, LARGE);
    test_hold *hold = test_hold_stream(test_exec(ctx));
    CHECK_OK(gpuctx_fill(ctx, block, 1, 4096));
    CHECK_OK(gpuctx_free(ctx, block));
    outlast_the_age();
    CHECK_THAT(test_stats(0).held_bytes, ==, LARGE);
    test_release(hold);
    CHECK(mapped_falls_to(0));
}

static void reserved_and_sealed_memory_stays(void)
{
    gpuctx *ctx = start_ageing();
    CHECK_OK(gpuctx_reserve(0, LARGE));
    CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, 4 * LARGE)));
    CHECK(mapped_falls_to(2 * LARGE));
    outlast_the_age();
    CHECK_THAT(test_stats(0).held_bytes, >=, LARGE);

    CHECK_OK(gpuctx_trim(0, 0));
    void *block = test_malloc(ctx, LARGE);
    CHECK_OK(gpuctx_set_sealed(0, 1));
    CHECK_OK(gpuctx_free(ctx, block));
    outlast_the_age();
    CHECK_THAT(test_stats(0).held_bytes, ==, LARGE);
    CHECK_OK(gpuctx_set_sealed(0, 0));
    CHECK(mapped_falls_to(0));
}

static void the_age_can_change_while_running(void)
{
    gpuctx *ctx = start_ageing();
    const char *const ages[] = {"none", "1000 s"};
    for (size_t i = 0; i < TEST_COUNT(ages); i++) {
        test_option("idle_age", "%s", ages[i]);
        CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, LARGE)));
        outlast_the_age();
        CHECK_THAT(test_stats(0).held_bytes, ==, LARGE);
        test_option("idle_age", "%d ms", AGE_MS);
        CHECK(mapped_falls_to(0));
    }
}

static void the_memory_of_a_destroyed_graph_ages(void)
{
    gpuctx *ctx = start_ageing();
    test_graph graph;
    test_capture_begin(test_exec(ctx), GX_MODE_GLOBAL);
    void *block = test_malloc(ctx, LARGE);
    CHECK_OK(gpuctx_fill(ctx, block, 1, 4096));
    CHECK_OK(gpuctx_free(ctx, block));
    REQUIRE(test_capture_end(test_exec(ctx), &graph) == GX_SUCCESS);
    outlast_the_age();
    CHECK_THAT(test_live(TEST_MAPPED_PAGES), ==, LARGE / GX_PAGE_BYTES);
    test_graph_destroy(&graph);
    CHECK(mapped_falls_to(0));
}

/* After these captures, only their users may fence the two streams. */
static void ageing_breaks_no_capture(void)
{
    gpuctx *ctx = start_ageing();
    test_option("idle_age", "none");
    gpuctx_stream blocking = test_blocking_stream_create(0);
    void *on_zero = block_on(NULL, LARGE);
    CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, LARGE)));
    CHECK_OK(gpuctx_free_async(NULL, on_zero));
    test_capture_begin(blocking, GX_MODE_GLOBAL);
    test_capture_begin(test_exec(ctx), GX_MODE_GLOBAL);
    test_option("idle_age", "%d ms", AGE_MS);
    outlast_the_age();
    CHECK_THAT(test_capture_end(test_exec(ctx), NULL), ==, GX_SUCCESS);
    make_a_call(ctx);
    CHECK(mapped_falls_to(LARGE));
    CHECK_THAT(test_capture_end(blocking, NULL), ==, GX_SUCCESS);
    make_a_call(on_stream_zero(ctx));
    CHECK(mapped_falls_to(0));
    test_stream_destroy(blocking);
}

static void idle_limit_covers_the_caches(void)
{
    test_option("idle_limit", "%zu", 2 * LARGE);
    gpuctx *contexts[4];
    void *blocks[TEST_COUNT(contexts)];
    for (size_t i = 0; i < TEST_COUNT(contexts); i++)
        blocks[i] = test_malloc(contexts[i] = test_create(0), LARGE);
    for (size_t i = 0; i < TEST_COUNT(contexts); i++) {
        CHECK_OK(gpuctx_free(contexts[i], blocks[i]));
        CHECK_OK(gpuctx_sync(contexts[i]));
    }
    CHECK_THAT(test_stats(0).held_bytes, ==, 2 * LARGE);
    test_option("idle_limit", "%zu", LARGE);
    CHECK_THAT(test_stats(0).held_bytes, ==, LARGE);
    for (size_t i = 0; i < TEST_COUNT(contexts); i++)
        CHECK_OK(gpuctx_destroy(contexts[i]));
}

TEST_MAIN(TEST_CASE(sleeping_threads_give_everything_back),
          TEST_CASE(a_cache_that_falls_quiet_gives_up_its_last_page),
          TEST_CASE(nothing_goes_before_its_time),
          TEST_CASE(a_warm_free_long_after_the_last_call_ages_too),
          TEST_CASE(a_busy_loop_keeps_only_what_it_uses),
          TEST_CASE(memory_that_queued_work_uses_stays),
          TEST_CASE(reserved_and_sealed_memory_stays), TEST_CASE(the_age_can_change_while_running),
          TEST_CASE(the_memory_of_a_destroyed_graph_ages), TEST_CASE(ageing_breaks_no_capture),
          TEST_CASE(idle_limit_covers_the_caches))
