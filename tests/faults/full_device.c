/* The driver runs out of memory for something outside the pool, while the pool has idle memory. */
#include "support/support.h"

#define IDLE (16 * GX_MIB)

static void leave_idle_memory(void)
{
    gpuctx *ctx = test_create(0);
    CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, IDLE)));
    CHECK_OK(gpuctx_destroy(ctx));
    REQUIRE(CHECK_THAT(test_stats(0).held_bytes, >=, IDLE));
}

static gpuctx_status make_stream(gpuctx *ctx)
{
    return gpuctx_special_stream(ctx, &(gpuctx_stream){NULL});
}

static gpuctx_status make_event(gpuctx *ctx)
{
    gpuctx_event *event = NULL;
    REQUIRE_OK(gpuctx_event_create(ctx, GPUCTX_EVENT_TIMED, &event));
    gpuctx_status status = gpuctx_event_record(event, test_exec(ctx));
    CHECK_OK(gpuctx_event_destroy(ctx, event));
    return status;
}

static gpuctx_status make_and_launch_graph(gpuctx *ctx)
{
    gpuctx_graph *graph = NULL;
    REQUIRE_OK(gpuctx_graph_begin(ctx));
    gpuctx_status status = gpuctx_graph_end(ctx, &graph);
    if (status == GPUCTX_OK)
        status = gpuctx_graph_launch(ctx, graph);
    CHECK_OK(gpuctx_graph_destroy(graph));
    return status;
}

static gpuctx_status make_managed_buffer(gpuctx *ctx)
{
    gpuctx_buffer *buffer = NULL;
    gpuctx_status status = gpuctx_buffer_create(ctx, GPUCTX_MEMORY_MANAGED, 4096, &buffer);
    CHECK_OK(gpuctx_buffer_release(NULL, buffer));
    return status;
}

static const struct {
    const char *name;
    int call;
    gpuctx_status (*make)(gpuctx *ctx);
} makers[] = {
    {"stream", CALL(stream_create), make_stream},
    {"event", CALL(event_create), make_event},
    {"graph", CALL(graph_instantiate), make_and_launch_graph},
    {"launch", CALL(graph_launch), make_and_launch_graph},
    {"managed buffer", CALL(managed_alloc), make_managed_buffer},
};

static void check_each(gx_code code, test_repeat repeat, gpuctx_status expected, uint64_t tries)
{
    for (size_t i = 0; i < TEST_COUNT(makers); i++) {
        unsigned failures = test_failures();
        gpuctx *ctx = test_current();
        test_exec(ctx);
        leave_idle_memory();
        uint64_t before = test_calls(makers[i].call);
        test_fail_call(makers[i].call, 1, code, repeat);
        CHECK_STATUS(makers[i].make(ctx), expected);
        CHECK(test_stop_failing_calls());
        CHECK_THAT(test_calls(makers[i].call) - before, ==, tries);
        CHECK_THAT(test_stats(0).held_bytes == 0, ==, code == GX_OUT_OF_MEMORY);
        CHECK_OK(gpuctx_shutdown());
        if (test_failures() != failures)
            FAIL("that was the %s", makers[i].name);
    }
}

static void idle_memory_goes_back_and_the_call_succeeds(void)
{
    check_each(GX_OUT_OF_MEMORY, TEST_ONCE, GPUCTX_OK, 2);
}

static void there_is_one_more_try(void)
{
    check_each(GX_OUT_OF_MEMORY, TEST_FOR_GOOD, GPUCTX_ERR_NO_MEMORY, 2);
}

static void other_failures_keep_the_memory(void)
{
    check_each(GX_UNKNOWN, TEST_ONCE, GPUCTX_ERR_CUDA, 1);
}

typedef struct constructor {
    gpuctx_status when_full;
    unsigned calls;
} constructor;

/* As cublasCreate does, it fails with a code of its own. */
static gpuctx_status create_if_there_is_room(gpuctx *ctx, void *user, void **object)
{
    constructor *self = user;
    self->calls++;
    if (test_stats(gpuctx_device(ctx)).held_bytes)
        return gpuctx_fail(self->when_full, 1, "the library was not initialised");
    *object = self;
    return GPUCTX_OK;
}

static gpuctx_status attach(gpuctx *ctx, constructor *state,
                            gpuctx_status (*create)(gpuctx *, void *, void **))
{
    static gpuctx_attachment_type type;
    type = (gpuctx_attachment_type){sizeof type, create, NULL, state};
    return gpuctx_attachment(ctx, &type, &(void *){NULL});
}

static void an_attachment_may_report_it_in_any_way(void)
{
    const gpuctx_status ways[] = {GPUCTX_ERR_NO_MEMORY, GPUCTX_ERR_CUDA, GPUCTX_ERR_STATE};
    test_needs_host("it wants a device that is nearly full");
    test_option("host_device_size", "256M");
    for (size_t i = 0; i < TEST_COUNT(ways); i++) {
        constructor state = {.when_full = ways[i]};
        leave_idle_memory();
        CHECK_OK(attach(test_current(), &state, create_if_there_is_room));
        CHECK_THAT(state.calls, ==, 2);
        CHECK_OK(gpuctx_shutdown());
    }
}

static void with_room_on_the_device_only_a_lack_of_memory_counts(void)
{
    constructor state = {.when_full = GPUCTX_ERR_CUDA};
    leave_idle_memory();
    CHECK_STATUS(attach(test_current(), &state, create_if_there_is_room), GPUCTX_ERR_CUDA);
    CHECK_THAT(state.calls, ==, 1);
    state.when_full = GPUCTX_ERR_NO_MEMORY;
    CHECK_OK(attach(test_current(), &state, create_if_there_is_room));
}

static void reserved_memory_stays(void)
{
    constructor state = {.when_full = GPUCTX_ERR_NO_MEMORY};
    CHECK_OK(gpuctx_reserve(0, IDLE));
    CHECK_STATUS(attach(test_current(), &state, create_if_there_is_room), GPUCTX_ERR_NO_MEMORY);
    CHECK_THAT(test_stats(0).held_bytes, >=, IDLE);
}

static void with_nothing_idle_a_constructor_runs_once(void)
{
    constructor state = {.when_full = GPUCTX_ERR_NO_MEMORY};
    test_malloc(test_current(), IDLE);
    CHECK_STATUS(attach(test_current(), &state, create_if_there_is_room), GPUCTX_ERR_NO_MEMORY);
    CHECK_MESSAGE("the library was not initialised");
    CHECK_THAT(state.calls, ==, 1);
}

static gpuctx_status destroy_and_fail(gpuctx *ctx, void *user, void **object)
{
    (void)object;
    ((constructor *)user)->calls++;
    CHECK_OK(gpuctx_destroy(ctx));
    return GPUCTX_ERR_NO_MEMORY;
}

static void a_constructor_that_ended_its_context_runs_once(void)
{
    constructor state = {0};
    leave_idle_memory();
    CHECK_STATUS(attach(test_create(0), &state, destroy_and_fail), GPUCTX_ERR_NO_MEMORY);
    CHECK_THAT(state.calls, ==, 1);
}

static gpuctx_status fault_and_fail(gpuctx *ctx, void *user, void **object)
{
    (void)object;
    ((constructor *)user)->calls++;
    gx_host_inject_fault(gpuctx_device(ctx), GX_ILLEGAL_ADDRESS);
    return GPUCTX_ERR_CUDA;
}

static void after_a_fault_a_constructor_runs_once(void)
{
    test_needs_host("the fault is injected");
    constructor state = {0};
    leave_idle_memory();
    CHECK_STATUS(attach(test_current(), &state, fault_and_fail), GPUCTX_ERR_DEVICE_LOST);
    CHECK_THAT(state.calls, ==, 1);
    CHECK_OK(gpuctx_shutdown());
    test_reset_device(0);
}

static const char *const settings[] = {"backing=pages", "backing=slabs", NULL};

TEST_MAIN_FOR_EACH(settings, TEST_CASE(idle_memory_goes_back_and_the_call_succeeds),
                   TEST_CASE(there_is_one_more_try), TEST_CASE(other_failures_keep_the_memory),
                   TEST_CASE(an_attachment_may_report_it_in_any_way),
                   TEST_CASE(with_room_on_the_device_only_a_lack_of_memory_counts),
                   TEST_CASE(reserved_memory_stays),
                   TEST_CASE(with_nothing_idle_a_constructor_runs_once),
                   TEST_CASE(a_constructor_that_ended_its_context_runs_once),
                   TEST_CASE(after_a_fault_a_constructor_runs_once))
