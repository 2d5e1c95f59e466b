/* A thread takes a context's cached blocks back while that context goes on working. */
#include "late_write.h"

static void reclaim_caches(void *unused)
{
    (void)unused;
    CHECK_OK(gpuctx_trim(0, SIZE_MAX));
}

/* Leaves a block in the context's cache, and stops a thread that reclaims it at its first such
 * call. */
static pthread_t stall_reclaimer(gpuctx *ctx, int call)
{
    CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, POOL / 2)));
    test_stall_call(call, 1);
    pthread_t reclaimer = test_thread_start(reclaim_caches, NULL);
    CHECK(test_await_stall());
    return reclaimer;
}

typedef struct late_free {
    gpuctx *ctx;
    void *block;
} late_free;

static void free_late(void *arg)
{
    const late_free *self = arg;
    CHECK_OK(gpuctx_free(self->ctx, self->block));
}

static void a_block_freed_after_the_fence_does_not_leave_behind_it(void)
{
    confine_pool(POOL);
    gpuctx *ctx = test_create(0);
    gpuctx_stream stream = test_exec(ctx);
    void *block = test_malloc(ctx, POOL / 2);
    /* A fence is polled right after it is recorded. */
    pthread_t reclaimer = stall_reclaimer(ctx, CALL(event_query));
    CHECK_THAT(test_calls(CALL(event_record)), ==, 1);
    test_hold *hold = write_late(stream, block, POOL / 2);
    pthread_t user = test_thread_start(free_late, &(late_free){ctx, block});
    test_sleep_ms(SETTLE_MS);
    test_end_stall();
    test_thread_join(reclaimer);
    test_thread_join(user);
    check_next_owner_waits(&hold, 1);
    CHECK_OK(gpuctx_destroy(ctx));
}

typedef struct detacher {
    gpuctx *ctx;
    test_signal started, destroyed;
} detacher;

static void detach_and_destroy_stream(void *arg)
{
    detacher *self = arg;
    void *stream = NULL;
    test_raise(&self->started);
    REQUIRE_OK(gpuctx_detach(self->ctx, GPUCTX_RESOURCE_EXEC_STREAM, &stream));
    test_stream_destroy(stream);
    test_raise(&self->destroyed);
}

static void a_detached_stream_is_not_touched_again(void)
{
    confine_pool(POOL);
    detacher owner = {.ctx = test_create(0)};
    test_exec(owner.ctx);
    pthread_t reclaimer = stall_reclaimer(owner.ctx, CALL(event_record));
    pthread_t owners_thread = test_thread_start(detach_and_destroy_stream, &owner);
    test_await(&owner.started, 1);
    test_sleep_ms(2 * SETTLE_MS);
    /* The reclaimer is about to record on the stream. */
    CHECK_THAT(test_raised(&owner.destroyed), ==, 0);
    test_end_stall();
    test_thread_join(reclaimer);
    test_thread_join(owners_thread);
    CHECK_OK(gpuctx_destroy(owner.ctx));
    check_pool_empties(0);
}

ON_BOTH_BACKINGS(TEST_CASE(a_block_freed_after_the_fence_does_not_leave_behind_it),
                 TEST_CASE(a_detached_stream_is_not_touched_again))
