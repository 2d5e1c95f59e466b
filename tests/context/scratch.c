/* The three slots and the ticket counters. */
#include "context/probes.h"

#define TICKET_END (GPUCTX_REDUCTION_TICKET_OFFSET + sizeof(unsigned))

static size_t slot_bytes(gpuctx *ctx, gpuctx_slot slot)
{
    return resource_of(ctx, (gpuctx_resource)slot).bytes;
}

static void slots_are_aligned_apart_and_of_the_default_size(void)
{
    static const size_t sizes[] = {8 * GX_MIB, 16, 8 * GX_MIB};
    gpuctx *ctx = test_current();
    void *buffers[3];
    for (unsigned slot = 0; slot < 3; slot++) {
        buffers[slot] = scratch_of(ctx, (gpuctx_slot)slot, 0);
        gpuctx_resource_info info = resource_of(ctx, (gpuctx_resource)slot);
        CHECK_THAT((uintptr_t)buffers[slot] % 256, ==, 0);
        CHECK(info.handle == buffers[slot] && !info.adopted && info.ownership == GPUCTX_OWNED);
        CHECK_THAT(info.bytes, >=, sizes[slot]);
        CHECK_THAT(info.bytes, <=, sizes[slot] + 512);
        CHECK_OK(gpuctx_fill(ctx, buffers[slot], (int)slot + 1, info.bytes));
    }
    for (unsigned slot = 0; slot < 3; slot++)
        CHECK(test_all_bytes(test_exec(ctx), buffers[slot], (int)slot + 1, sizes[slot]));
}

static void options_set_the_default_sizes(void)
{
    static const char *const options[] = {"reduction_size", "scalar_size", "allocation_size"};
    gpuctx *ctx = test_current();
    for (unsigned slot = 0; slot < 3; slot++) {
        size_t bytes = 128 * GX_KIB << slot;
        test_option(options[slot], "%zu", bytes);
        scratch_of(ctx, (gpuctx_slot)slot, 0);
        CHECK_THAT(slot_bytes(ctx, (gpuctx_slot)slot), ==, bytes);
    }
}

static void a_small_request_makes_a_small_buffer(void)
{
    gpuctx *ctx = test_current();
    scratch_of(ctx, GPUCTX_ALLOCATION, 100);
    CHECK_THAT(slot_bytes(ctx, GPUCTX_ALLOCATION), <, GX_MIB);
    scratch_of(ctx, GPUCTX_ALLOCATION, 0);
    CHECK_THAT(slot_bytes(ctx, GPUCTX_ALLOCATION), >=, 8 * GX_MIB);
}

static void the_reduction_buffer_always_covers_the_ticket(void)
{
    test_option("reduction_size", "1K");
    gpuctx *ctx = test_current();
    for (size_t request = 0; request <= 1; request++) {
        void *buffer = scratch_of(ctx, GPUCTX_REDUCTION, request);
        CHECK_THAT(slot_bytes(ctx, GPUCTX_REDUCTION), >=, TICKET_END);
        CHECK(test_all_bytes(test_exec(ctx), buffer, 0, TICKET_END));
        CHECK_OK(gpuctx_release(ctx));
    }
}

static void a_request_that_fits_keeps_address_and_contents(void)
{
    gpuctx *ctx = test_current();
    for (unsigned slot = 0; slot < 3; slot++) {
        void *buffer = scratch_of(ctx, (gpuctx_slot)slot, 100000);
        size_t bytes = slot_bytes(ctx, (gpuctx_slot)slot);
        CHECK_OK(gpuctx_fill(ctx, buffer, 0x33, bytes));
        CHECK(scratch_of(ctx, (gpuctx_slot)slot, 1) == buffer);
        CHECK(scratch_of(ctx, (gpuctx_slot)slot, bytes) == buffer);
        CHECK(test_all_bytes(test_exec(ctx), buffer, 0x33, bytes));
    }
}

static void check_growth_behind(gpuctx *ctx, gpuctx_stream stream)
{
    gpuctx *rival = test_create(0);
    void *kept = test_malloc(ctx, 4096);
    void *old = scratch_of(ctx, GPUCTX_ALLOCATION, WHOLE_BLOCK);
    test_fill(stream, old, 0x51, 4096);
    test_stream_sync(stream);
    test_hold *hold = test_hold_stream(stream);
    test_copy(stream, kept, old, 4096);

    void *grown = scratch_of(ctx, GPUCTX_ALLOCATION, 2 * WHOLE_BLOCK);
    CHECK(test_is_held(hold));
    CHECK_THAT(slot_bytes(ctx, GPUCTX_ALLOCATION), >=, 2 * WHOLE_BLOCK);
    CHECK_OK(gpuctx_fill(ctx, grown, 0xEE, 4096));
    /* Either may be given the old buffer, but only behind the work that still reads it. */
    scribble_on_pool(rival, WHOLE_BLOCK);
    scribble_on_pool(ctx, WHOLE_BLOCK);
    test_release(hold);
    CHECK(test_all_bytes(stream, kept, 0x51, 4096));
    CHECK_OK(gpuctx_destroy(rival));
}

static void growth_does_not_block_or_spoil_queued_work(void)
{
    check_growth_behind(test_current(), test_exec(test_current()));
}

static void growth_does_not_spoil_work_on_the_special_stream(void)
{
    check_growth_behind(test_current(), test_special(test_current()));
}

static void growth_gives_the_old_buffer_back(void)
{
    gpuctx *ctx = test_current();
    for (size_t bytes = 1000; bytes < 16 * GX_MIB; bytes += bytes / 3) {
        CHECK_THAT((uintptr_t)scratch_of(ctx, GPUCTX_SCALAR, bytes) % 256, ==, 0);
        CHECK_THAT(slot_bytes(ctx, GPUCTX_SCALAR), >=, bytes);
    }
    CHECK_OK(gpuctx_sync(ctx));
    CHECK_THAT(test_stats(0).live_bytes, <=, slot_bytes(ctx, GPUCTX_SCALAR) * 5 / 4);
}

static void failed_growth_keeps_the_buffer(void)
{
    test_option("device_limit", "32M");
    gpuctx *ctx = test_current();
    void *buffer = scratch_of(ctx, GPUCTX_REDUCTION, GX_MIB);
    CHECK_OK(gpuctx_fill(ctx, buffer, 0x21, GX_MIB));
    void *untouched = NULL;
    CHECK_STATUS(gpuctx_scratch(ctx, GPUCTX_REDUCTION, 64 * GX_MIB, &untouched),
                 GPUCTX_ERR_NO_MEMORY);
    CHECK_STATUS(gpuctx_scratch(ctx, GPUCTX_REDUCTION, SIZE_MAX, &untouched), GPUCTX_ERR_INVALID);
    CHECK(untouched == NULL);
    CHECK(scratch_of(ctx, GPUCTX_REDUCTION, GX_MIB) == buffer);
    CHECK(test_all_bytes(test_exec(ctx), buffer, 0x21, GX_MIB));
}

static void scratch_cannot_be_freed_as_a_block(void)
{
    gpuctx *ctx = test_current();
    void *buffer = scratch_of(ctx, GPUCTX_ALLOCATION, 4096);
    CHECK_STATUS(gpuctx_free(ctx, buffer), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_free(ctx, push_scratch(ctx, 4096)), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_free(ctx, tickets_of(ctx, 1)), GPUCTX_ERR_INVALID);
    CHECK(pool_avoids(ctx, buffer, 4096));
}

static void check_zero_then_soil(gpuctx *ctx, size_t min_bytes)
{
    void *buffer = scratch_of(ctx, GPUCTX_REDUCTION, min_bytes);
    size_t bytes = slot_bytes(ctx, GPUCTX_REDUCTION);
    CHECK(test_all_bytes(test_exec(ctx), buffer, 0, bytes));
    CHECK_OK(gpuctx_fill(ctx, buffer, 0xFF, bytes));
}

static void check_zero_on_this_thread(void *unused)
{
    (void)unused;
    check_zero_then_soil(test_current(), 100000);
}

static void the_reduction_buffer_is_zero_when_new_grown_or_recycled(void)
{
    gpuctx *ctx = test_current();
    pool_avoids(ctx, NULL, 100000);
    check_zero_then_soil(ctx, 100000);
    pool_avoids(ctx, NULL, 300000);
    check_zero_then_soil(ctx, 300000);
    CHECK_OK(gpuctx_release(ctx));
    check_zero_then_soil(ctx, 300000);
    for (int i = 0; i < 3; i++)
        on_new_thread(check_zero_on_this_thread, NULL);
}

/* The special stream may wait for the zeroing on the held exec stream, or not need to. */
static void check_zero_for_special(gpuctx *ctx, size_t bytes)
{
    pool_avoids(ctx, NULL, bytes);
    CHECK_OK(gpuctx_sync(ctx));
    test_hold_for(test_exec(ctx), 100);
    void *buffer = scratch_of(ctx, GPUCTX_REDUCTION, bytes);
    CHECK(test_all_bytes(test_special(ctx), buffer, 0, bytes));
}

static void zeroing_is_ordered_before_a_special_stream_made_later(void)
{
    check_zero_for_special(test_current(), 128 * GX_KIB);
}

static void zeroing_is_ordered_before_an_existing_special_stream(void)
{
    test_special(test_current());
    check_zero_for_special(test_current(), 128 * GX_KIB);
    check_zero_for_special(test_current(), 512 * GX_KIB);
}

static void tickets_are_zero_and_apart_from_the_slots(void)
{
    gpuctx *ctx = test_current();
    make_all_resources(ctx);
    for (size_t count = 1; count <= 100000; count *= 10) {
        size_t bytes = count * sizeof(unsigned);
        pool_avoids(ctx, NULL, bytes);
        unsigned *tickets = tickets_of(ctx, count);
        CHECK(tickets_of(ctx, count) == tickets && tickets_of(ctx, 1) == tickets);
        for (unsigned slot = 0; slot < 3; slot++) {
            gpuctx_resource_info info = resource_of(ctx, (gpuctx_resource)slot);
            CHECK(!ranges_overlap(tickets, bytes, info.handle, info.bytes));
        }
        CHECK(test_all_bytes(test_exec(ctx), tickets, 0, bytes));
    }
    unsigned *untouched = NULL;
    CHECK(gpuctx_tickets(ctx, SIZE_MAX / sizeof(unsigned) + 2, &untouched) != GPUCTX_OK);
    CHECK(untouched == NULL);
}

static const char *const backings[] = {"backing=pages", "backing=slabs", NULL};

TEST_MAIN_FOR_EACH(backings, TEST_CASE(slots_are_aligned_apart_and_of_the_default_size),
                   TEST_CASE(options_set_the_default_sizes),
                   TEST_CASE(a_small_request_makes_a_small_buffer),
                   TEST_CASE(the_reduction_buffer_always_covers_the_ticket),
                   TEST_CASE(a_request_that_fits_keeps_address_and_contents),
                   TEST_CASE(growth_does_not_block_or_spoil_queued_work),
                   TEST_CASE(growth_does_not_spoil_work_on_the_special_stream),
                   TEST_CASE(growth_gives_the_old_buffer_back),
                   TEST_CASE(failed_growth_keeps_the_buffer),
                   TEST_CASE(scratch_cannot_be_freed_as_a_block),
                   TEST_CASE(the_reduction_buffer_is_zero_when_new_grown_or_recycled),
                   TEST_CASE(zeroing_is_ordered_before_a_special_stream_made_later),
                   TEST_CASE(zeroing_is_ordered_before_an_existing_special_stream),
                   TEST_CASE(tickets_are_zero_and_apart_from_the_slots))
