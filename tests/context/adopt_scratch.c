/* The caller's buffers in a context's slots. */
#include "context/probes.h"

#include <stdlib.h>

enum { BYTES = 4096 };

static void lend(gpuctx *ctx, gpuctx_slot slot, void *buffer)
{
    REQUIRE_OK(gpuctx_adopt_scratch(ctx, slot, buffer, BYTES, GPUCTX_BORROWED, NULL));
}

static void give(gpuctx *ctx, gpuctx_slot slot, void *buffer, release_log *log)
{
    gpuctx_deleter deleter = logging_deleter(log);
    REQUIRE_OK(gpuctx_adopt_scratch(ctx, slot, buffer, BYTES, GPUCTX_OWNED, &deleter));
}

static void a_borrowed_buffer_is_used_as_it_is_and_never_released(void)
{
    static const gx_memory_kind kinds[] = {GX_DEVICE, GX_MANAGED, GX_PINNED};
    gpuctx *ctx = test_current();
    for (size_t kind = 0; kind < TEST_COUNT(kinds); kind++) {
        void *buffer = test_buffer_create(kinds[kind], 0, BYTES);
        for (unsigned slot = 0; slot < 3; slot++) {
            lend(ctx, (gpuctx_slot)slot, buffer);
            CHECK(scratch_of(ctx, (gpuctx_slot)slot, 0) == buffer);
            CHECK(scratch_of(ctx, (gpuctx_slot)slot, BYTES) == buffer);
            gpuctx_resource_info info = resource_of(ctx, (gpuctx_resource)slot);
            CHECK(info.adopted && info.ownership == GPUCTX_BORROWED && info.bytes == BYTES);
            CHECK_OK(gpuctx_release(ctx));
        }
        CHECK_THAT(test_calls(CALL(device_free)) + test_calls(CALL(pinned_free)), ==, 0);
        test_buffer_destroy(buffer);
    }
}

static void adopted_and_lazy_resources_mix(void)
{
    gpuctx *ctx = test_current();
    void *buffer = test_buffer_create(GX_DEVICE, 0, BYTES);
    lend(ctx, GPUCTX_SCALAR, buffer);
    CHECK_THAT(gpuctx_is_initialized(ctx), ==, 1);
    make_all_resources(ctx);
    scratch_of(ctx, GPUCTX_REDUCTION, GX_MIB);
    for (unsigned resource = 0; resource < RESOURCE_COUNT; resource++)
        CHECK_THAT(resource_of(ctx, (gpuctx_resource)resource).adopted, ==,
                   resource == GPUCTX_RESOURCE_SCALAR);
    CHECK(scratch_of(ctx, GPUCTX_SCALAR, 0) == buffer);
    CHECK_OK(gpuctx_release(ctx));
    test_buffer_destroy(buffer);
}

static void an_adopted_reduction_buffer_is_zeroed_once(void)
{
    gpuctx *ctx = test_current();
    char *buffer = test_buffer_create(GX_DEVICE, 0, BYTES + 256);
    test_fill(test_exec(ctx), buffer, 0xFF, BYTES + 256);
    lend(ctx, GPUCTX_REDUCTION, buffer);
    CHECK(test_all_bytes(test_special(ctx), scratch_of(ctx, GPUCTX_REDUCTION, 0), 0, BYTES));
    CHECK(test_all_bytes(test_exec(ctx), buffer + BYTES, 0xFF, 256));
    CHECK_OK(gpuctx_fill(ctx, buffer, 3, BYTES));
    CHECK(test_all_bytes(test_exec(ctx), scratch_of(ctx, GPUCTX_REDUCTION, 0), 3, BYTES));
    CHECK_OK(gpuctx_release(ctx));
    test_buffer_destroy(buffer);
}

static void an_owned_buffer_ends_by_the_call_that_matches_its_origin(void)
{
    gpuctx *ctx = test_current();
    void *buffers[] = {
        test_buffer_create(GX_DEVICE, 0, BYTES), test_buffer_create(GX_MANAGED, 0, BYTES),
        test_buffer_create(GX_PINNED, 0, BYTES), test_malloc(ctx, BYTES), pinned_block(ctx, BYTES)};
    gpuctx_stats before = test_stats(0);
    for (size_t i = 0; i < TEST_COUNT(buffers); i++)
        CHECK_OK(gpuctx_adopt_scratch(ctx, GPUCTX_SCALAR, buffers[i], BYTES, GPUCTX_OWNED, NULL));
    CHECK_OK(gpuctx_release(ctx));
    CHECK_THAT(test_calls(CALL(device_free)), ==, 2);
    CHECK_THAT(test_calls(CALL(pinned_free)), ==, 1);
    CHECK_THAT(test_stats(0).live_bytes, ==, 0);
    CHECK_THAT(test_stats(0).pinned_live_bytes, ==, before.pinned_live_bytes - BYTES);
}

static void check_replacement_behind(gpuctx *ctx, gpuctx_stream stream)
{
    char *buffers = test_buffer_create(GX_DEVICE, 0, 2 * (size_t)BYTES);
    release_log old = {0};
    give(ctx, GPUCTX_ALLOCATION, buffers, &old);
    test_hold *hold = test_hold_stream(stream);
    test_launch(stream, test_raise, &old.work);

    lend(ctx, GPUCTX_ALLOCATION, buffers + BYTES);
    CHECK(scratch_of(ctx, GPUCTX_ALLOCATION, 0) == buffers + BYTES);
    CHECK(test_is_held(hold));
    CHECK_THAT(old.releases, ==, 0);
    test_release(hold);
    CHECK_OK(gpuctx_sync(ctx));
    CHECK(old.releases == 1 && old.resource == buffers && old.work_done_at_release == 1);
    CHECK_OK(gpuctx_release(ctx));
    CHECK_THAT(old.releases, ==, 1);
    test_buffer_destroy(buffers);
}

static void a_replaced_buffer_is_released_once_after_its_work(void)
{
    gpuctx *ctx = test_current();
    check_replacement_behind(ctx, test_exec(ctx));
    check_replacement_behind(ctx, test_special(ctx));
}

static void replacing_our_own_buffer_returns_it_to_the_pool(void)
{
    gpuctx *ctx = test_current();
    void *buffer = test_buffer_create(GX_DEVICE, 0, BYTES);
    scratch_of(ctx, GPUCTX_ALLOCATION, GX_MIB);
    lend(ctx, GPUCTX_ALLOCATION, buffer);
    CHECK_OK(gpuctx_sync(ctx));
    CHECK_THAT(test_stats(0).live_bytes, ==, 0);
    CHECK_OK(gpuctx_release(ctx));
    test_buffer_destroy(buffer);
}

static void adopting_the_same_buffer_again_does_not_release_it(void)
{
    gpuctx *ctx = test_current();
    void *buffer = test_buffer_create(GX_DEVICE, 0, BYTES);
    release_log log = {0};
    gpuctx_deleter deleter = logging_deleter(&log);
    give(ctx, GPUCTX_SCALAR, buffer, &log);
    /* Taking it and refusing it are both sound. */
    (void)gpuctx_adopt_scratch(ctx, GPUCTX_SCALAR, buffer, BYTES, GPUCTX_OWNED, &deleter);
    CHECK_OK(gpuctx_sync(ctx));
    CHECK_THAT(log.releases, ==, 0);
    CHECK_OK(gpuctx_release(ctx));
    CHECK_THAT(log.releases, ==, 1);
    test_buffer_destroy(buffer);
}

static void give_and_exit(void *arg)
{
    release_log *log = arg;
    give(test_current(), GPUCTX_SCALAR, log->resource, log);
    queue_slow_work(test_exec(test_current()), &log->work);
}

static void thread_exit_runs_the_deleter_after_the_work(void)
{
    release_log log = {.resource = test_buffer_create(GX_DEVICE, 0, BYTES)};
    on_new_thread(give_and_exit, &log);
    CHECK(log.releases == 1 && log.work_done_at_release == 1);
    test_buffer_destroy(log.resource);
}

static void free_through_the_library(void *block, void *other)
{
    CHECK_OK(gpuctx_free(other, block));
    CHECK_OK(gpuctx_trim(0, 0));
}

static void a_deleter_runs_with_no_lock_held(void)
{
    gpuctx *ctx = test_create(0);
    gpuctx_deleter deleter = {free_through_the_library, test_current()};
    void *block = test_malloc(test_current(), BYTES);
    CHECK_OK(gpuctx_adopt_scratch(ctx, GPUCTX_SCALAR, block, BYTES, GPUCTX_OWNED, &deleter));
    CHECK_OK(gpuctx_destroy(ctx));
    CHECK_THAT(test_stats(0).live_bytes, ==, 0);
}

static void an_adopted_buffer_does_not_grow(void)
{
    gpuctx *ctx = test_current();
    void *buffer = test_buffer_create(GX_DEVICE, 0, BYTES);
    void *untouched = NULL;
    lend(ctx, GPUCTX_ALLOCATION, buffer);
    CHECK_STATUS(gpuctx_scratch(ctx, GPUCTX_ALLOCATION, BYTES + 1, &untouched), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("adopted");
    CHECK(untouched == NULL && scratch_of(ctx, GPUCTX_ALLOCATION, 0) == buffer);
    CHECK_OK(gpuctx_release(ctx));
    test_buffer_destroy(buffer);
}

static void check_refused(void *buffer, size_t bytes, gpuctx_ownership ownership, const char *cause)
{
    gpuctx *ctx = test_current();
    void *before = scratch_of(ctx, GPUCTX_SCALAR, 0);
    release_log log = {0};
    gpuctx_deleter deleter = logging_deleter(&log);
    CHECK_STATUS(gpuctx_adopt_scratch(ctx, GPUCTX_SCALAR, buffer, bytes, ownership, &deleter),
                 GPUCTX_ERR_INVALID);
    CHECK_MESSAGE(cause);
    CHECK(scratch_of(ctx, GPUCTX_SCALAR, 0) == before);
    CHECK_OK(gpuctx_release(ctx));
    CHECK_THAT(log.releases, ==, 0);
}

static void unfit_buffers_are_refused_with_the_cause(void)
{
    char *device = test_buffer_create(GX_DEVICE, 0, BYTES);
    void *pageable = aligned_alloc(256, BYTES);
    check_refused(pageable, BYTES, GPUCTX_OWNED, "host memory");
    check_refused(device + 128, 256, GPUCTX_OWNED, "align");
    check_refused(device, 0, GPUCTX_OWNED, "bytes");
    check_refused(device, GX_GIB, GPUCTX_OWNED, "past the end");
    check_refused(test_malloc(test_current(), BYTES), BYTES + 1, GPUCTX_OWNED, "past the end");
    check_refused(device, BYTES, GPUCTX_BORROWED, "deleter");
    free(pageable);
    test_buffer_destroy(device);
}

static void a_buffer_of_another_device_is_refused(void)
{
    test_needs_devices(2);
    void *foreign = test_buffer_create(GX_DEVICE, 1, BYTES);
    gpuctx *other = test_create(1);
    check_refused(foreign, BYTES, GPUCTX_OWNED, "device 1");
    check_refused(test_malloc(other, BYTES), BYTES, GPUCTX_OWNED, "device 1");
    CHECK_OK(gpuctx_destroy(other));
    test_buffer_destroy(foreign);
}

TEST_MAIN(TEST_CASE(a_borrowed_buffer_is_used_as_it_is_and_never_released),
          TEST_CASE(adopted_and_lazy_resources_mix),
          TEST_CASE(an_adopted_reduction_buffer_is_zeroed_once),
          TEST_CASE(an_owned_buffer_ends_by_the_call_that_matches_its_origin),
          TEST_CASE(a_replaced_buffer_is_released_once_after_its_work),
          TEST_CASE(replacing_our_own_buffer_returns_it_to_the_pool),
          TEST_CASE(adopting_the_same_buffer_again_does_not_release_it),
          TEST_CASE(thread_exit_runs_the_deleter_after_the_work),
          TEST_CASE(a_deleter_runs_with_no_lock_held), TEST_CASE(an_adopted_buffer_does_not_grow),
          TEST_CASE(unfit_buffers_are_refused_with_the_cause),
          TEST_CASE(a_buffer_of_another_device_is_refused))
