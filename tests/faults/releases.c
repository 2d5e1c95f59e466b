/* Fails the driver's release calls, which nothing can undo, anywhere from an operation to the
 * shutdown after it. The library must finish, end no handle twice, and lose only what the driver
 * refused for good. */
#include "faults/scene.h"

typedef struct release_call {
    int call;
    unsigned may_lose; /* a bit for each test_handle_kind */
} release_call;

#define KIND(kind) (1u << (kind))

static const release_call release_calls[] = {
    {CALL(stream_destroy), KIND(TEST_STREAMS)},
    {CALL(event_destroy), KIND(TEST_EVENTS)},
    {CALL(device_free), KIND(TEST_DEVICE_BUFFERS)},
    {CALL(pinned_free), KIND(TEST_PINNED_BUFFERS)},
    {CALL(range_free), KIND(TEST_RANGES)},
    {CALL(piece_release), KIND(TEST_PIECES)},
    {CALL(pages_unmap), KIND(TEST_MAPPED_PAGES) | KIND(TEST_PIECES) | KIND(TEST_RANGES)},
    {CALL(graph_destroy), KIND(TEST_GRAPHS)},
    {CALL(exec_destroy), KIND(TEST_EXECS)},
};

static bool run_round(const operation *op, const release_call *release, uint64_t nth,
                      test_repeat repeat)
{
    static scene s;
    scene_open(&s, 0, op->needs);
    test_fail_call(release->call, nth, GX_UNKNOWN, repeat);
    gpuctx_status status = op->run(&s);
    if (status != GPUCTX_OK)
        CHECK_STATUS(status, GPUCTX_ERR_CUDA);
    scene_close(&s, false);
    CHECK_OK(gpuctx_shutdown());
    const char *failed = test_stop_failing_calls();
    check_no_handle_is_left(failed && repeat == TEST_FOR_GOOD ? release->may_lose : 0);
    gx_host_restore();
    return failed != NULL;
}

static void sweep_operation(const operation *op)
{
    for (size_t i = 0; i < TEST_COUNT(release_calls); i++) {
        uint64_t nth = 1;
        while (run_round(op, &release_calls[i], nth, TEST_ONCE))
            nth++;
        while (--nth > 0)
            run_round(op, &release_calls[i], nth, TEST_FOR_GOOD);
    }
}

static void a_failed_release_loses_only_that_handle(void)
{
    test_needs_host("what is lost would stay lost on a GPU");
    scene_set_options();
    test_option("host_device_size", "3G"); /* lost pages add up */
    for_each_operation(sweep_operation);
}

static const char *const settings[] = {"backing=pages", "backing=slabs", NULL};

TEST_MAIN_FOR_EACH(settings, TEST_CASE(a_failed_release_loses_only_that_handle))
