/* Moving a context, and lending its resources to another. */
#include "context/probes.h"

typedef struct holdings {
    gpuctx_resource_info resources[RESOURCE_COUNT];
} holdings;

static holdings holdings_of(gpuctx *ctx)
{
    holdings all;
    for (unsigned resource = 0; resource < RESOURCE_COUNT; resource++)
        all.resources[resource] = resource_of(ctx, (gpuctx_resource)resource);
    return all;
}

static bool holds_the_same(gpuctx *ctx, const holdings *expected)
{
    holdings all = holdings_of(ctx);
    for (unsigned resource = 0; resource < RESOURCE_COUNT; resource++)
        if (all.resources[resource].handle != expected->resources[resource].handle ||
            all.resources[resource].bytes != expected->resources[resource].bytes)
            return false;
    return true;
}

/* Gives the context a scalar buffer that it owns. The caller destroys `log->resource`. */
static void give_logged_buffer(gpuctx *ctx, release_log *log)
{
    *log = (release_log){.resource = test_buffer_create(GX_DEVICE, 0, 256)};
    gpuctx_deleter deleter = logging_deleter(log);
    CHECK_OK(gpuctx_adopt_scratch(ctx, GPUCTX_SCALAR, log->resource, 256, GPUCTX_OWNED, &deleter));
}

static void move_hands_over_resources_with_their_flags(void)
{
    gpuctx *from = test_current();
    gpuctx *to = test_create(0);
    gpuctx_stream lent = test_stream_create(0);
    release_log log;
    give_logged_buffer(from, &log);
    CHECK_OK(gpuctx_adopt_stream(from, GPUCTX_SPECIAL, lent, GPUCTX_BORROWED, NULL));
    make_all_resources(from);
    holdings before = holdings_of(from);

    CHECK_OK(gpuctx_move(to, from));
    CHECK(holds_the_same(to, &before));
    for (unsigned resource = 0; resource < RESOURCE_COUNT; resource++) {
        gpuctx_resource_info info = resource_of(to, (gpuctx_resource)resource);
        CHECK_THAT(info.adopted, ==, before.resources[resource].adopted);
        CHECK_THAT(info.ownership, ==, before.resources[resource].ownership);
    }
    CHECK_THAT(present_resources(from), ==, 0);
    CHECK(test_exec(from) != test_exec(to));
    CHECK(scratch_of(from, GPUCTX_SCALAR, 0) != log.resource);
    CHECK_OK(gpuctx_release(from));
    CHECK_THAT(log.releases, ==, 0);
    CHECK_OK(gpuctx_destroy(to));
    CHECK_THAT(log.releases, ==, 1);
    test_buffer_destroy(log.resource);
    test_stream_destroy(lent);
}

static void move_hands_over_work_results_errors_and_temporaries(void)
{
    gpuctx *from = test_create(0);
    gpuctx *to = test_current();
    gpuctx_mark mark = mark_of(from);
    void *temporary = push_scratch(from, 4096);
    raiser failing = {errors_of(from), 21, "moved along"};
    test_hold *hold = test_hold_stream(test_exec(from));
    publisher op;
    queue_publisher(from, &op, 99);

    CHECK_OK(gpuctx_move(to, from));
    CHECK_OK(gpuctx_destroy(from));
    CHECK(waits_for(test_exec(to), hold));
    CHECK_THAT(wait_value(to, op.result), ==, 99);
    raise_error(&failing);
    CHECK_STATUS(gpuctx_sync(to), GPUCTX_ERR_KERNEL);
    CHECK(pool_avoids(to, temporary, 4096));
    CHECK_OK(gpuctx_scratch_pop(to, mark));
    CHECK_THAT(test_stats(0).live_bytes, ==, 0);
}

static void check_target_is_released(gpuctx_status (*transfer)(gpuctx *target, gpuctx *source))
{
    gpuctx *target = test_create(0);
    release_log log;
    give_logged_buffer(target, &log);
    queue_slow_work(test_exec(target), &log.work);
    CHECK_OK(transfer(target, test_current()));
    CHECK(log.releases == 1 && log.work_done_at_release == 1);
    CHECK_OK(gpuctx_destroy(target));
    test_buffer_destroy(log.resource);
}

static void move_and_borrow_release_the_target_first(void)
{
    check_target_is_released(gpuctx_move);
    check_target_is_released(gpuctx_borrow);
}

static void check_transfers_refused(gpuctx *target, gpuctx *source)
{
    make_all_resources(target);
    holdings before = holdings_of(target);
    CHECK_STATUS(gpuctx_move(target, source), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_borrow(target, source), GPUCTX_ERR_INVALID);
    CHECK(holds_the_same(target, &before));
}

static void a_context_cannot_move_to_or_borrow_from_itself(void)
{
    check_transfers_refused(test_current(), test_current());
}

static void move_and_borrow_stay_on_one_device(void)
{
    test_needs_devices(2);
    gpuctx *other = test_create(1);
    check_transfers_refused(test_current(), other);
    CHECK_THAT(present_resources(other), ==, 0);
    CHECK_OK(gpuctx_destroy(other));
}

static void a_borrower_gets_all_five(void)
{
    gpuctx *lender = test_current();
    gpuctx *borrower = test_create(0);
    CHECK_OK(gpuctx_borrow(borrower, lender));
    holdings lent = holdings_of(lender);
    CHECK(holds_the_same(borrower, &lent));
    for (unsigned resource = 0; resource < RESOURCE_COUNT; resource++) {
        CHECK(lent.resources[resource].present);
        CHECK_THAT(lent.resources[resource].ownership, ==, GPUCTX_OWNED);
        CHECK_THAT(resource_of(borrower, (gpuctx_resource)resource).ownership, ==, GPUCTX_BORROWED);
    }
    CHECK(test_exec(borrower) == test_exec(lender));
    CHECK(test_all_bytes(test_exec(borrower), scratch_of(borrower, GPUCTX_REDUCTION, 0), 0, 70000));
    CHECK_OK(gpuctx_destroy(borrower));
    CHECK(holds_the_same(lender, &lent));
    CHECK(pool_avoids(lender, lent.resources[GPUCTX_RESOURCE_SCALAR].handle, 16));
}

static void borrowing_keeps_what_is_in_the_buffers(void)
{
    gpuctx *lender = test_current();
    gpuctx *borrower = test_create(0);
    void *partials = scratch_of(lender, GPUCTX_REDUCTION, 0);
    CHECK_OK(gpuctx_fill(lender, partials, 0x44, 4096));
    CHECK_OK(gpuctx_borrow(borrower, lender));
    CHECK(scratch_of(borrower, GPUCTX_REDUCTION, 0) == partials);
    CHECK(test_all_bytes(test_exec(borrower), partials, 0x44, 4096));
    CHECK_OK(gpuctx_destroy(borrower));
}

static void what_is_lent_outlives_the_lender(void)
{
    gpuctx *lender = test_create(0);
    gpuctx *borrower = test_create(0);
    gpuctx *stranger = test_current();
    release_log log;
    give_logged_buffer(lender, &log);
    make_all_resources(lender);
    CHECK_OK(gpuctx_borrow(borrower, lender));
    void *buffer = scratch_of(borrower, GPUCTX_ALLOCATION, 4096);
    CHECK_OK(gpuctx_destroy(lender));

    CHECK_THAT(log.releases, ==, 0);
    CHECK(test_exec(stranger) != test_exec(borrower));
    CHECK(test_special(stranger) != test_special(borrower));
    CHECK(pool_avoids(stranger, buffer, 4096));
    queue_slow_work(test_exec(borrower), &log.work);
    CHECK_OK(gpuctx_destroy(borrower));
    CHECK(log.releases == 1 && log.work_done_at_release == 1);
    CHECK_THAT(test_stats(0).live_bytes, ==, 0);
    test_buffer_destroy(log.resource);
}

static void a_lent_buffer_outlives_the_lenders_growth(void)
{
    gpuctx *lender = test_current();
    gpuctx *borrower = test_create(0);
    make_all_resources(lender);
    CHECK_OK(gpuctx_borrow(borrower, lender));
    void *buffer = scratch_of(borrower, GPUCTX_ALLOCATION, 4096);
    size_t bytes = resource_of(borrower, GPUCTX_RESOURCE_ALLOCATION).bytes;
    CHECK(scratch_of(lender, GPUCTX_ALLOCATION, bytes + 1) != buffer);
    CHECK(scratch_of(borrower, GPUCTX_ALLOCATION, 4096) == buffer);
    CHECK(pool_avoids(lender, buffer, 4096));
    CHECK_OK(gpuctx_destroy(borrower));
    CHECK_OK(gpuctx_release(lender));
    CHECK_THAT(test_stats(0).live_bytes, ==, 0);
}

static void temporaries_of_lender_and_borrower_do_not_overlap(void)
{
    gpuctx *lender = test_current();
    gpuctx *borrower = test_create(0);
    CHECK_OK(gpuctx_borrow(borrower, lender));
    void *outer = push_scratch(lender, 4096);
    void *inner = push_scratch(borrower, 4096);
    CHECK(!ranges_overlap(outer, 4096, inner, 4096));
    CHECK_OK(gpuctx_destroy(borrower));
}

static void a_borrower_cuts_no_temporaries_from_the_lenders_buffer(void)
{
    gpuctx *lender = test_current();
    gpuctx *borrower = test_create(0);
    void *arena = test_buffer_create(GX_DEVICE, 0, 4096);
    CHECK_OK(gpuctx_adopt_scratch(lender, GPUCTX_ALLOCATION, arena, 4096, GPUCTX_BORROWED, NULL));
    CHECK_OK(gpuctx_borrow(borrower, lender));
    CHECK(push_scratch(lender, 256) == arena);
    CHECK(!ranges_overlap(push_scratch(borrower, 256), 256, arena, 4096));
    push_scratch(borrower, 8192);
    CHECK_OK(gpuctx_destroy(borrower));
    CHECK_OK(gpuctx_release(lender));
    test_buffer_destroy(arena);
}

static void a_context_in_a_fork_or_an_access_does_not_move(void)
{
    gpuctx *ctx = test_current();
    gpuctx *other = test_create(0);
    gpuctx *child = NULL;
    REQUIRE_OK(gpuctx_fork(ctx, 1, &child));
    CHECK_STATUS(gpuctx_move(other, ctx), GPUCTX_ERR_STATE);
    CHECK_STATUS(gpuctx_move(other, child), GPUCTX_ERR_STATE);
    CHECK_OK(gpuctx_join(ctx, 1, &child, GPUCTX_JOIN_RELEASE));
    CHECK_OK(gpuctx_access_begin(ctx, 1, &(gpuctx_intent){other, GPUCTX_WRITE}));
    CHECK_STATUS(gpuctx_move(other, ctx), GPUCTX_ERR_STATE);
    CHECK_OK(gpuctx_access_end(ctx));
    CHECK_THAT(present_resources(other), ==, 0);
    CHECK_OK(gpuctx_destroy(other));
}

TEST_MAIN(TEST_CASE(move_hands_over_resources_with_their_flags),
          TEST_CASE(move_hands_over_work_results_errors_and_temporaries),
          TEST_CASE(move_and_borrow_release_the_target_first),
          TEST_CASE(a_context_cannot_move_to_or_borrow_from_itself),
          TEST_CASE(move_and_borrow_stay_on_one_device), TEST_CASE(a_borrower_gets_all_five),
          TEST_CASE(borrowing_keeps_what_is_in_the_buffers),
          TEST_CASE(what_is_lent_outlives_the_lender),
          TEST_CASE(a_lent_buffer_outlives_the_lenders_growth),
          TEST_CASE(temporaries_of_lender_and_borrower_do_not_overlap),
          TEST_CASE(a_borrower_cuts_no_temporaries_from_the_lenders_buffer),
          TEST_CASE(a_context_in_a_fork_or_an_access_does_not_move))
