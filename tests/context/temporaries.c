/* Mark, push and pop. */
#include "context/probes.h"

static void temporaries_stay_put_while_more_are_pushed(void)
{
    enum { COUNT = 100 };
    gpuctx *ctx = test_current();
    test_random random = test_random_start(0);
    void *slot = scratch_of(ctx, GPUCTX_ALLOCATION, 4096);
    void *temporaries[COUNT];
    size_t sizes[COUNT];
    gpuctx_mark mark = mark_of(ctx);
    for (int i = 0; i < COUNT; i++) {
        sizes[i] = test_random_size(&random, 1, GX_MIB);
        temporaries[i] = push_scratch(ctx, sizes[i]);
        CHECK_THAT((uintptr_t)temporaries[i] % 256, ==, 0);
        CHECK(!ranges_overlap(temporaries[i], sizes[i], slot, 4096));
        CHECK_OK(gpuctx_fill(ctx, temporaries[i], i, sizes[i]));
    }
    CHECK_OK(gpuctx_fill(ctx, scratch_of(ctx, GPUCTX_ALLOCATION, GX_MIB), 0xEE, GX_MIB));
    for (int i = 0; i < COUNT; i++)
        CHECK(test_all_bytes(test_exec(ctx), temporaries[i], i, sizes[i]));
    CHECK_OK(gpuctx_scratch_pop(ctx, mark));
}

static void an_inner_pop_leaves_the_outer_temporaries(void)
{
    gpuctx *ctx = test_current();
    gpuctx_mark outer = mark_of(ctx);
    void *kept = push_scratch(ctx, 5000);
    size_t outer_bytes = test_stats(0).live_bytes;
    CHECK_OK(gpuctx_fill(ctx, kept, 1, 5000));
    gpuctx_mark inner = mark_of(ctx);
    for (int round = 0; round < 3; round++) {
        CHECK_OK(gpuctx_fill(ctx, push_scratch(ctx, 5000), 2, 5000));
        CHECK_OK(gpuctx_fill(ctx, push_scratch(ctx, 5000), 3, 5000));
        CHECK_OK(gpuctx_scratch_pop(ctx, inner));
        CHECK_THAT(test_stats(0).live_bytes, ==, outer_bytes);
    }
    CHECK(test_all_bytes(test_exec(ctx), kept, 1, 5000));
    CHECK_OK(gpuctx_scratch_pop(ctx, outer));
    CHECK_THAT(test_stats(0).live_bytes, ==, 0);
}

static void pop_does_not_block_and_the_memory_is_used_again(void)
{
    gpuctx *ctx = test_current();
    test_hold *hold = test_hold_stream(test_exec(ctx));
    uint64_t creations = 0;
    for (int round = 0; round < 100; round++) {
        gpuctx_mark mark = mark_of(ctx);
        push_scratch(ctx, GX_MIB);
        push_scratch(ctx, 300);
        CHECK_OK(gpuctx_scratch_pop(ctx, mark));
        if (round == 0)
            creations = driver_creations();
    }
    CHECK_THAT(driver_creations(), ==, creations);
    CHECK(test_is_held(hold));
}

static void zero_bytes_gives_null(void)
{
    gpuctx *ctx = test_current();
    gpuctx_mark mark = mark_of(ctx);
    void *ptr = &mark;
    CHECK_OK(gpuctx_scratch_push(ctx, 0, &ptr));
    CHECK(ptr == NULL);
    CHECK_OK(gpuctx_scratch_pop(ctx, mark));
    CHECK_OK(gpuctx_scratch_pop(ctx, mark));
}

static void a_stale_mark_is_refused(void)
{
    gpuctx *ctx = test_current();
    gpuctx_mark outer = mark_of(ctx);
    push_scratch(ctx, 256);
    gpuctx_mark inner = mark_of(ctx);
    CHECK_OK(gpuctx_scratch_pop(ctx, outer));
    CHECK_STATUS(gpuctx_scratch_pop(ctx, inner), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("mark");

    /* The same depth again does not revive it. */
    push_scratch(ctx, 256);
    void *top = push_scratch(ctx, 256);
    CHECK_STATUS(gpuctx_scratch_pop(ctx, inner), GPUCTX_ERR_INVALID);
    CHECK(pool_avoids(ctx, top, 256));

    gpuctx_mark before_release = mark_of(ctx);
    CHECK_OK(gpuctx_release(ctx));
    push_scratch(ctx, 256);
    push_scratch(ctx, 256);
    CHECK_STATUS(gpuctx_scratch_pop(ctx, before_release), GPUCTX_ERR_INVALID);
}

static void a_failed_push_leaves_the_stack(void)
{
    test_option("device_limit", "16M");
    gpuctx *ctx = test_current();
    gpuctx_mark bottom = mark_of(ctx);
    push_scratch(ctx, 256);
    gpuctx_mark top = mark_of(ctx);
    void *untouched = NULL;
    CHECK_STATUS(gpuctx_scratch_push(ctx, 32 * GX_MIB, &untouched), GPUCTX_ERR_NO_MEMORY);
    CHECK_STATUS(gpuctx_scratch_push(ctx, SIZE_MAX, &untouched), GPUCTX_ERR_INVALID);
    CHECK(untouched == NULL);
    CHECK_THAT(mark_of(ctx), ==, top);
    CHECK_OK(gpuctx_scratch_pop(ctx, bottom));
    CHECK_THAT(test_stats(0).live_bytes, ==, 0);
}

static void an_adopted_allocation_buffer_is_cut_up(void)
{
    gpuctx *ctx = test_current();
    char *arena = test_buffer_create(GX_DEVICE, 0, 1024);
    REQUIRE_OK(gpuctx_adopt_scratch(ctx, GPUCTX_ALLOCATION, arena, 1024, GPUCTX_BORROWED, NULL));
    gpuctx_mark bottom = mark_of(ctx);
    CHECK(push_scratch(ctx, 1) == arena);
    gpuctx_mark middle = mark_of(ctx);
    CHECK(push_scratch(ctx, 300) == arena + 256);

    void *untouched = NULL;
    CHECK(gpuctx_scratch_push(ctx, 257, &untouched) != GPUCTX_OK);
    CHECK_MESSAGE("adopted");
    CHECK(gpuctx_scratch_push(ctx, SIZE_MAX, &untouched) != GPUCTX_OK);
    CHECK(push_scratch(ctx, 256) == arena + 768);
    CHECK_STATUS(gpuctx_scratch(ctx, GPUCTX_ALLOCATION, 0, &untouched), GPUCTX_ERR_STATE);
    CHECK(untouched == NULL);

    CHECK_OK(gpuctx_scratch_pop(ctx, middle));
    CHECK(push_scratch(ctx, 768) == arena + 256);
    CHECK_OK(gpuctx_scratch_pop(ctx, bottom));
    CHECK(scratch_of(ctx, GPUCTX_ALLOCATION, 0) == arena);
    CHECK_THAT(test_calls(ANY_ALLOCATION), ==, 0);
    CHECK_OK(gpuctx_release(ctx));
    test_buffer_destroy(arena);
}

static void a_buffer_with_temporaries_in_it_stays_in_its_slot(void)
{
    gpuctx *ctx = test_current();
    char *arena = test_buffer_create(GX_DEVICE, 0, 2048);
    REQUIRE_OK(gpuctx_adopt_scratch(ctx, GPUCTX_ALLOCATION, arena, 1024, GPUCTX_BORROWED, NULL));
    push_scratch(ctx, 100);
    void *handle = NULL;
    CHECK_STATUS(gpuctx_detach(ctx, GPUCTX_RESOURCE_ALLOCATION, &handle), GPUCTX_ERR_STATE);
    CHECK_STATUS(
        gpuctx_adopt_scratch(ctx, GPUCTX_ALLOCATION, arena + 1024, 1024, GPUCTX_BORROWED, NULL),
        GPUCTX_ERR_STATE);
    CHECK(push_scratch(ctx, 100) == arena + 256);
    CHECK_OK(gpuctx_release(ctx));
    test_buffer_destroy(arena);
}

TEST_MAIN(TEST_CASE(temporaries_stay_put_while_more_are_pushed),
          TEST_CASE(an_inner_pop_leaves_the_outer_temporaries),
          TEST_CASE(pop_does_not_block_and_the_memory_is_used_again),
          TEST_CASE(zero_bytes_gives_null), TEST_CASE(a_stale_mark_is_refused),
          TEST_CASE(a_failed_push_leaves_the_stack),
          TEST_CASE(an_adopted_allocation_buffer_is_cut_up),
          TEST_CASE(a_buffer_with_temporaries_in_it_stays_in_its_slot))
