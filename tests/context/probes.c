#include "context/probes.h"

#define STALL_MS 30
#define SLOW_WORK_MS 50

bool stream_is_stalled(gpuctx_stream stream)
{
    test_launch(stream, do_nothing, NULL);
    return !test_stream_finishes(stream, STALL_MS);
}

bool stream_runs(gpuctx_stream stream)
{
    test_launch(stream, do_nothing, NULL);
    return test_stream_finishes(stream, TEST_PATIENCE_MS);
}

bool waits_for(gpuctx_stream stream, test_hold *hold)
{
    bool stalled = stream_is_stalled(stream);
    test_release(hold);
    return test_stream_finishes(stream, TEST_PATIENCE_MS) && stalled;
}

void queue_slow_work(gpuctx_stream stream, test_signal *done)
{
    test_hold_for(stream, SLOW_WORK_MS);
    test_launch(stream, test_raise, done);
}

uint64_t driver_creations(void)
{
    return test_calls(CALL(stream_create)) + test_calls(CALL(event_create)) +
           test_calls(ANY_ALLOCATION);
}

bool live_bytes_return_to(int device, size_t bytes)
{
    double deadline = test_now_ms() + TEST_PATIENCE_MS;
    while (test_stats(device).live_bytes > bytes && test_now_ms() < deadline) {
        test_sleep_ms(1);
        CHECK_OK(gpuctx_trim(device, SIZE_MAX));
    }
    return CHECK_THAT(test_stats(device).live_bytes, ==, bytes);
}

void on_new_thread(void (*fn)(void *arg), void *arg)
{
    test_thread_join(test_thread_start(fn, arg));
}

void do_nothing(void *arg)
{
    (void)arg;
}

bool ranges_overlap(const void *first, size_t first_bytes, const void *second, size_t second_bytes)
{
    return (uintptr_t)first < (uintptr_t)second + second_bytes &&
           (uintptr_t)second < (uintptr_t)first + first_bytes;
}

bool pool_avoids(gpuctx *ctx, const void *ptr, size_t bytes)
{
    void *blocks[16];
    bool avoided = true;
    for (size_t i = 0; i < TEST_COUNT(blocks); i++) {
        blocks[i] = test_malloc(ctx, bytes);
        avoided &= !ranges_overlap(blocks[i], bytes, ptr, bytes);
        CHECK_OK(gpuctx_fill(ctx, blocks[i], 0xEE, bytes));
    }
    for (size_t i = 0; i < TEST_COUNT(blocks); i++)
        CHECK_OK(gpuctx_free(ctx, blocks[i]));
    return avoided;
}

void scribble_on_pool(gpuctx *ctx, size_t bytes)
{
    void *blocks[8];
    for (size_t i = 0; i < TEST_COUNT(blocks); i++) {
        blocks[i] = test_malloc(ctx, bytes);
        CHECK_OK(gpuctx_fill(ctx, blocks[i], 0xEE, 4096));
    }
    for (size_t i = 0; i < TEST_COUNT(blocks); i++)
        CHECK_OK(gpuctx_free(ctx, blocks[i]));
    test_stream_finishes(test_exec(ctx), STALL_MS);
}

void *scratch_of(gpuctx *ctx, gpuctx_slot slot, size_t min_bytes)
{
    void *ptr = NULL;
    REQUIRE_OK(gpuctx_scratch(ctx, slot, min_bytes, &ptr));
    return ptr;
}

unsigned *tickets_of(gpuctx *ctx, size_t count)
{
    unsigned *tickets = NULL;
    REQUIRE_OK(gpuctx_tickets(ctx, count, &tickets));
    return tickets;
}

gpuctx_mark mark_of(gpuctx *ctx)
{
    gpuctx_mark mark = 0;
    REQUIRE_OK(gpuctx_scratch_mark(ctx, &mark));
    return mark;
}

void *push_scratch(gpuctx *ctx, size_t bytes)
{
    void *ptr = NULL;
    REQUIRE_OK(gpuctx_scratch_push(ctx, bytes, &ptr));
    return ptr;
}

unsigned char *pinned_block(gpuctx *ctx, size_t bytes)
{
    void *ptr = NULL;
    REQUIRE_OK(gpuctx_host_alloc(ctx, bytes, &ptr));
    return ptr;
}

gpuctx_resource_info resource_of(gpuctx *ctx, gpuctx_resource resource)
{
    gpuctx_resource_info info = {.struct_size = sizeof info};
    REQUIRE_OK(gpuctx_get_resource_info(ctx, resource, &info));
    return info;
}

gpuctx_event *new_event(gpuctx *ctx, gpuctx_event_kind kind)
{
    gpuctx_event *event = NULL;
    REQUIRE_OK(gpuctx_event_create(ctx, kind, &event));
    return event;
}

gpuctx_op begin_op(gpuctx *ctx, size_t workspace_bytes, size_t tickets, unsigned wants)
{
    gpuctx_op op;
    REQUIRE_OK(gpuctx_op_begin(ctx, workspace_bytes, tickets, wants, &op));
    return op;
}

void end_op(const gpuctx_op *op)
{
    CHECK_OK(gpuctx_op_end(op, 0, NULL, 0));
}

gpuctx_error_slot *errors_of(gpuctx *ctx)
{
    gpuctx_error_slot *slot = NULL;
    REQUIRE_OK(gpuctx_errors(ctx, &slot));
    return slot;
}

void make_all_resources(gpuctx *ctx)
{
    test_exec(ctx);
    test_special(ctx);
    scratch_of(ctx, GPUCTX_REDUCTION, 1);
    scratch_of(ctx, GPUCTX_SCALAR, 0);
    scratch_of(ctx, GPUCTX_ALLOCATION, 4096);
}

unsigned present_resources(gpuctx *ctx)
{
    unsigned present = 0;
    for (unsigned resource = 0; resource < RESOURCE_COUNT; resource++)
        if (resource_of(ctx, (gpuctx_resource)resource).present)
            present |= 1U << resource;
    return present;
}

gpuctx_result new_result(gpuctx *ctx)
{
    gpuctx_result result = {0};
    REQUIRE_OK(gpuctx_result_create(ctx, &result));
    return result;
}

void publish_value(void *op)
{
    const publisher *self = op;
    CHECK_OK(gpuctx_publish(self->result, &self->value, sizeof self->value));
}

void queue_publisher(gpuctx *ctx, publisher *op, uint64_t value)
{
    *op = (publisher){new_result(ctx), value};
    REQUIRE_OK(gpuctx_launch_host(ctx, publish_value, op));
}

uint64_t wait_value(gpuctx *ctx, gpuctx_result result)
{
    uint64_t value = 0;
    CHECK_OK(gpuctx_result_wait(ctx, result, &value, sizeof value));
    return value;
}

void raise_error(void *op)
{
    const raiser *self = op;
    CHECK_OK(gpuctx_raise(self->slot, self->code, self->message));
}

void queue_raiser(gpuctx *ctx, raiser *op, int code, const char *message)
{
    *op = (raiser){errors_of(ctx), code, message};
    REQUIRE_OK(gpuctx_launch_host(ctx, raise_error, op));
}

static void log_release(void *resource, void *user)
{
    release_log *log = user;
    log->releases++;
    log->resource = resource;
    log->work_done_at_release = test_raised(&log->work);
}

gpuctx_deleter logging_deleter(release_log *log)
{
    return (gpuctx_deleter){log_release, log};
}
