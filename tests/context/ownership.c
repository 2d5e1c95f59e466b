/* Changing a resource's flag, and detaching it. */
#include "context/probes.h"

static bool is_stream(unsigned resource)
{
    return resource >= GPUCTX_RESOURCE_EXEC_STREAM;
}

/* Ends a resource that the library made and the caller has taken over. */
static void end_taken(gpuctx *ctx, unsigned resource, void *handle)
{
    if (is_stream(resource)) {
        CHECK(test_exec(ctx) != handle && test_special(ctx) != handle);
        CHECK(stream_runs(handle));
        test_stream_destroy(handle);
    } else {
        CHECK(pool_avoids(ctx, handle, 16));
        CHECK_OK(gpuctx_free(ctx, handle));
    }
}

static void a_missing_resource_is_not_found(void)
{
    gpuctx *ctx = test_current();
    for (unsigned resource = 0; resource < RESOURCE_COUNT; resource++) {
        void *untouched = NULL;
        CHECK_STATUS(gpuctx_set_ownership(ctx, (gpuctx_resource)resource, GPUCTX_BORROWED, NULL),
                     GPUCTX_ERR_NOT_FOUND);
        CHECK_STATUS(gpuctx_detach(ctx, (gpuctx_resource)resource, &untouched),
                     GPUCTX_ERR_NOT_FOUND);
        CHECK(untouched == NULL);
    }
    CHECK_THAT(driver_creations(), ==, 0);
}

static void each_resource_has_its_own_flag(void)
{
    gpuctx *ctx = test_current();
    for (unsigned resource = 0; resource < RESOURCE_COUNT; resource++) {
        make_all_resources(ctx);
        CHECK_OK(gpuctx_set_ownership(ctx, (gpuctx_resource)resource, GPUCTX_BORROWED, NULL));
        for (unsigned other = 0; other < RESOURCE_COUNT; other++) {
            gpuctx_resource_info info = resource_of(ctx, (gpuctx_resource)other);
            CHECK_THAT(info.adopted, ==, other == resource);
            CHECK_THAT(info.ownership, ==, other == resource ? GPUCTX_BORROWED : GPUCTX_OWNED);
        }
        void *handle = resource_of(ctx, (gpuctx_resource)resource).handle;
        CHECK_OK(gpuctx_release(ctx));
        end_taken(ctx, resource, handle);
    }
    CHECK_THAT(test_stats(0).live_bytes, ==, 0);
    CHECK_THAT(test_stats(0).streams, ==, test_live(TEST_STREAMS));
}

static void a_deleter_takes_over_what_the_library_made(void)
{
    gpuctx *ctx = test_current();
    for (unsigned resource = 0; resource < RESOURCE_COUNT; resource++) {
        release_log log = {0};
        gpuctx_deleter deleter = logging_deleter(&log);
        make_all_resources(ctx);
        CHECK_OK(gpuctx_set_ownership(ctx, (gpuctx_resource)resource, GPUCTX_OWNED, &deleter));
        gpuctx_resource_info info = resource_of(ctx, (gpuctx_resource)resource);
        CHECK(info.adopted && info.ownership == GPUCTX_OWNED);
        CHECK_OK(gpuctx_release(ctx));
        CHECK(log.releases == 1 && log.resource == info.handle);
        end_taken(ctx, resource, info.handle);
    }
}

static void the_flag_can_go_back_to_owned(void)
{
    gpuctx *ctx = test_current();
    make_all_resources(ctx);
    for (unsigned resource = 0; resource < RESOURCE_COUNT; resource++) {
        CHECK_OK(gpuctx_set_ownership(ctx, (gpuctx_resource)resource, GPUCTX_BORROWED, NULL));
        CHECK_OK(gpuctx_set_ownership(ctx, (gpuctx_resource)resource, GPUCTX_OWNED, NULL));
    }
    CHECK_OK(gpuctx_release(ctx));
    CHECK_THAT(test_stats(0).live_bytes, ==, 0);
    CHECK_THAT(test_stats(0).streams, ==, test_live(TEST_STREAMS));
}

static void the_last_flag_and_deleter_count(void)
{
    gpuctx *ctx = test_current();
    char *buffer = test_buffer_create(GX_DEVICE, 0, 512);
    release_log first = {0};
    release_log last = {0};
    gpuctx_deleter deleter = logging_deleter(&first);
    CHECK_OK(gpuctx_adopt_scratch(ctx, GPUCTX_SCALAR, buffer, 256, GPUCTX_OWNED, &deleter));
    CHECK_OK(gpuctx_set_ownership(ctx, GPUCTX_RESOURCE_SCALAR, GPUCTX_BORROWED, NULL));
    CHECK_STATUS(gpuctx_set_ownership(ctx, GPUCTX_RESOURCE_SCALAR, GPUCTX_BORROWED, &deleter),
                 GPUCTX_ERR_INVALID);

    deleter = logging_deleter(&last);
    CHECK_OK(gpuctx_adopt_scratch(ctx, GPUCTX_REDUCTION, buffer + 256, 256, GPUCTX_BORROWED, NULL));
    CHECK_OK(gpuctx_set_ownership(ctx, GPUCTX_RESOURCE_REDUCTION, GPUCTX_OWNED, &deleter));
    CHECK_OK(gpuctx_release(ctx));
    CHECK_THAT(first.releases, ==, 0);
    CHECK(last.releases == 1 && last.resource == buffer + 256);
    test_buffer_destroy(buffer);
}

static void a_detached_resource_is_the_callers(void)
{
    gpuctx *ctx = test_current();
    for (unsigned resource = 0; resource < RESOURCE_COUNT; resource++) {
        make_all_resources(ctx);
        void *held = resource_of(ctx, (gpuctx_resource)resource).handle;
        void *handle = NULL;
        REQUIRE_OK(gpuctx_detach(ctx, (gpuctx_resource)resource, &handle));
        CHECK(handle == held);
        CHECK_THAT(present_resources(ctx), ==, ((1U << RESOURCE_COUNT) - 1) & ~(1U << resource));
        make_all_resources(ctx);
        CHECK(resource_of(ctx, (gpuctx_resource)resource).handle != handle);
        CHECK_OK(gpuctx_release(ctx));
        end_taken(ctx, resource, handle);
    }
    CHECK_THAT(test_stats(0).live_bytes, ==, 0);
    CHECK_THAT(test_stats(0).streams, ==, test_live(TEST_STREAMS));
}

static void detaching_a_buffer_keeps_its_work_and_runs_no_deleter(void)
{
    gpuctx *ctx = test_current();
    void *buffer = test_buffer_create(GX_DEVICE, 0, 256);
    release_log log = {0};
    gpuctx_deleter deleter = logging_deleter(&log);
    CHECK_OK(gpuctx_adopt_scratch(ctx, GPUCTX_SCALAR, buffer, 256, GPUCTX_OWNED, &deleter));
    test_hold *hold = test_hold_stream(test_exec(ctx));
    CHECK_OK(gpuctx_fill(ctx, buffer, 0x61, 256));
    void *handle = NULL;
    CHECK_OK(gpuctx_detach(ctx, GPUCTX_RESOURCE_SCALAR, &handle));
    CHECK(handle == buffer && test_is_held(hold));
    test_release(hold);
    CHECK_OK(gpuctx_release(ctx));
    CHECK_THAT(log.releases, ==, 0);
    CHECK(test_all_bytes(test_exec(ctx), buffer, 0x61, 256));
    test_buffer_destroy(buffer);
}

static void detaching_a_stream_waits_until_the_context_is_idle(void)
{
    gpuctx *ctx = test_current();
    test_signal done = {0};
    CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, 4096)));
    queue_slow_work(test_exec(ctx), &done);
    void *stream = NULL;
    REQUIRE_OK(gpuctx_detach(ctx, GPUCTX_RESOURCE_EXEC_STREAM, &stream));
    CHECK_THAT(test_raised(&done), ==, 1);
    test_stream_destroy(stream);
    CHECK_OK(gpuctx_trim(0, 0));
    CHECK_THAT(test_stats(0).held_bytes, ==, 0);
}

static void detaching_a_stream_keeps_an_op_error(void)
{
    gpuctx *ctx = test_current();
    raiser op;
    queue_raiser(ctx, &op, 3, "still here");
    void *stream = NULL;
    REQUIRE_OK(gpuctx_detach(ctx, GPUCTX_RESOURCE_EXEC_STREAM, &stream));
    test_stream_destroy(stream);
    CHECK_STATUS(gpuctx_sync(ctx), GPUCTX_ERR_KERNEL);
}

static void nothing_gets_two_owners(void)
{
    gpuctx *ctx = test_current();
    gpuctx *other = test_create(0);
    char *block = test_malloc(ctx, 1024);
    CHECK_STATUS(gpuctx_adopt_scratch(ctx, GPUCTX_SCALAR, scratch_of(other, GPUCTX_SCALAR, 256),
                                      256, GPUCTX_OWNED, NULL),
                 GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_adopt_scratch(ctx, GPUCTX_SCALAR, block + 256, 256, GPUCTX_OWNED, NULL),
                 GPUCTX_ERR_INVALID);
    CHECK_OK(gpuctx_adopt_scratch(ctx, GPUCTX_SCALAR, block, 1024, GPUCTX_OWNED, NULL));
    CHECK_STATUS(gpuctx_adopt_scratch(ctx, GPUCTX_ALLOCATION, block, 1024, GPUCTX_OWNED, NULL),
                 GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_adopt_scratch(ctx, GPUCTX_SCALAR, block + 256, 256, GPUCTX_BORROWED, NULL),
                 GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_adopt_stream(ctx, GPUCTX_SPECIAL, test_exec(ctx), GPUCTX_OWNED, NULL),
                 GPUCTX_ERR_INVALID);

    void *handle = NULL;
    CHECK_OK(gpuctx_borrow(other, ctx));
    CHECK_STATUS(gpuctx_set_ownership(other, GPUCTX_RESOURCE_SCALAR, GPUCTX_OWNED, NULL),
                 GPUCTX_ERR_STATE);
    CHECK_STATUS(gpuctx_detach(other, GPUCTX_RESOURCE_SCALAR, &handle), GPUCTX_ERR_STATE);
    CHECK_OK(gpuctx_destroy(other));
    CHECK_OK(gpuctx_release(ctx));
    CHECK_THAT(test_stats(0).live_bytes, ==, 0);
}

TEST_MAIN(TEST_CASE(a_missing_resource_is_not_found), TEST_CASE(each_resource_has_its_own_flag),
          TEST_CASE(a_deleter_takes_over_what_the_library_made),
          TEST_CASE(the_flag_can_go_back_to_owned), TEST_CASE(the_last_flag_and_deleter_count),
          TEST_CASE(a_detached_resource_is_the_callers),
          TEST_CASE(detaching_a_buffer_keeps_its_work_and_runs_no_deleter),
          TEST_CASE(detaching_a_stream_waits_until_the_context_is_idle),
          TEST_CASE(detaching_a_stream_keeps_an_op_error), TEST_CASE(nothing_gets_two_owners))
