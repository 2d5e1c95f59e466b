/* Where blocks are put, judged by how much memory the pool then needs. */
#include "common.h"

#define BLOCKS 64

/* A cache looks at the clock to decide when it passes blocks on. Here each look takes 5 us, so that
 * placement does not depend on the machine's load. */
/* NOLINTBEGIN(*-reserved-identifier,cert-dcl*,readability-identifier-naming): the linker's name */
uint64_t __wrap_gx_now_ns(void);
uint64_t __wrap_gx_now_ns(void)
{
    static _Thread_local uint64_t now = 1000000000;
    return now += 5000;
}
/* NOLINTEND(*-reserved-identifier,cert-dcl*,readability-identifier-naming) */

static gx_code (*plain_record)(gpuctx_native_event event, gpuctx_stream stream);

static gx_code record_and_finish(gpuctx_native_event event, gpuctx_stream stream)
{
    gx_code code = plain_record(event, stream);
    return code == GX_SUCCESS ? gx_driver.stream_sync(stream) : code;
}

/* Placement depends on which fences have passed. On an idle stream a GPU's pass at once, but the
 * host backend's wait for a worker to be scheduled. Lasts until the next shutdown. */
static void pass_fences_at_once(void)
{
    plain_record = gx_driver.event_record;
    gx_driver.event_record = record_and_finish;
}

static void replace(gpuctx *maker, gpuctx *freer, void **block, size_t bytes)
{
    REQUIRE_OK(gpuctx_free(freer, *block));
    *block = test_malloc(maker, bytes);
}

static void small_blocks_stay_together_while_pages_move(void)
{
    test_needs_host("moving pages is slow on a device");
    test_option("backing", "pages");
    test_option("device_limit", "600M");
    gpuctx *ctx = test_current();
    pass_fences_at_once();
    test_random random = test_random_start(0);
    void *small[BLOCKS] = {0};
    void *large[8] = {0};
    for (int step = 0; step < 2000; step++) {
        replace(ctx, ctx, &small[test_random_below(&random, BLOCKS)],
                test_random_size(&random, 256, 128 * GX_KIB));
        replace(ctx, ctx, &large[test_random_below(&random, TEST_COUNT(large))],
                GX_MIB + test_random_below(&random, 70 * GX_MIB));
        if (step % 50 == 0) { /* this fits only once the free pages have moved */
            size_t room = 580 * GX_MIB - test_stats(0).live_bytes;
            void *block = NULL;
            if (gpuctx_malloc(ctx, room, &block) == GPUCTX_OK)
                CHECK_OK(gpuctx_free(ctx, block));
        }
    }
    for (size_t i = 0; i < TEST_COUNT(large); i++)
        CHECK_OK(gpuctx_free(ctx, large[i]));
    CHECK_OK(gpuctx_sync(ctx));
    CHECK_OK(gpuctx_trim(0, 0));
    CHECK_THAT(test_stats(0).held_bytes, <=, 12 * GX_MIB);
}

static void hand_over_blocks(bool freers_last)
{
    enum { PAIRS = 4, STEPS = 60000 };
    test_needs_host("it takes gigabytes");
    test_option("backing", "pages");
    test_random random = test_random_start(0);
    gpuctx *contexts[2 * PAIRS];
    void *rings[PAIRS][BLOCKS] = {0};
    for (size_t i = 0; i < TEST_COUNT(contexts); i++)
        contexts[i] = test_create(0);
    pass_fences_at_once();
    for (size_t step = 0; step < STEPS; step++) {
        size_t pair = step % PAIRS;
        replace(contexts[pair], contexts[PAIRS + pair], &rings[pair][step / PAIRS % BLOCKS],
                test_random_size(&random, 256, 16 * GX_MIB));
        if (!freers_last) /* so that it never gathers a surplus */
            REQUIRE_OK(gpuctx_release(contexts[PAIRS + pair]));
    }
    /* About 400 MiB are live, and each context may keep a chunk or a surplus. */
    CHECK_THAT(test_stats(0).held_peak, <=, 2 * GX_GIB);
    for (size_t i = 0; i < TEST_COUNT(contexts); i++)
        CHECK_OK(gpuctx_destroy(contexts[i]));
}

static void memory_stays_level_when_blocks_are_freed_elsewhere(void)
{
    hand_over_blocks(true);
}

static void memory_stays_level_when_passing_contexts_free_them(void)
{
    hand_over_blocks(false);
}

TEST_MAIN(TEST_CASE(small_blocks_stay_together_while_pages_move),
          TEST_CASE(memory_stays_level_when_blocks_are_freed_elsewhere),
          TEST_CASE(memory_stays_level_when_passing_contexts_free_them))
