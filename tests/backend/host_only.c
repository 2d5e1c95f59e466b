/* What the host backend promises beyond CUDA, or what cannot be tried on a real card. */
#include "common.h"

#include "base/error.h"

#include <dirent.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static gpuctx_stream start_on_host(void)
{
    test_needs_host("these are its own promises");
    return start_with_stream();
}

static void dead_handles_are_refused_and_counted(void)
{
    gpuctx_stream dead = start_on_host();
    gpuctx_native_event event = new_event(false);
    DO(stream_destroy(dead));
    DO(event_destroy(event));
    gpuctx_stream successor = test_stream_create(0);
    int status;
    CHECK_CODE(stream_sync(dead), GX_INVALID_HANDLE);
    CHECK_CODE(stream_destroy(dead), GX_INVALID_HANDLE);
    CHECK_CODE(capture_status(dead, &status), GX_INVALID_HANDLE);
    CHECK_CODE(event_record(event, successor), GX_INVALID_HANDLE);
    CHECK_CODE(event_query((gpuctx_native_event)successor), GX_INVALID_HANDLE);
    CHECK_CODE(stream_query((gpuctx_stream)&status), GX_INVALID_HANDLE);
    CHECK_THAT(test_take_dead_uses(), ==, 6);
    test_stream_destroy(successor);
}

static void a_reset_ends_one_device(void)
{
    test_needs_host("a real card is never reset");
    test_needs_devices(3);
    gpuctx_stream stream = start_with_stream();
    gpuctx_stream survivor = test_stream_create(1);
    gpuctx_native_event event = new_event(false);
    void *pinned = test_buffer_create(GX_PINNED, 0, 1);
    gx_driver_context context;
    gx_id before;
    gx_id after;
    gx_pointer_info info;
    test_graph graph;
    test_capture_begin(stream, GX_MODE_GLOBAL);
    REQUIRE(test_capture_end(stream, &graph) == GX_SUCCESS);
    DO(graph_destroy(graph.graph));
    DO(context_id(NULL, &before));
    test_reset_device(0);
    CHECK_THAT(test_live(TEST_ALL_HANDLES), ==, 1);
    CHECK_CODE(context_id(NULL, &after), GX_CONTEXT_DESTROYED);
    DO(context_retain(0, &context));
    DO(context_id(NULL, &after));
    CHECK_THAT(after, !=, before);
    CHECK_CODE(stream_query(stream), GX_INVALID_HANDLE);
    CHECK_CODE(event_query(event), GX_INVALID_HANDLE);
    CHECK_CODE(graph_launch(graph.exec, NULL), GX_INVALID_VALUE);
    CHECK_THAT(test_take_dead_uses(), ==, 3);
    DO(pointer_info(pinned, &info));
    CHECK_THAT(info.kind, ==, GX_PAGEABLE);
    CHECK(gx_host_was_initialized(1) && !gx_host_was_initialized(2));
    test_stream_destroy(survivor);
}

static void work_on_unmapped_memory_is_a_sticky_fault(void)
{
    gpuctx_stream stream = start_on_host();
    test_signal ran = {0};
    void *range;
    gx_piece piece;
    DO(range_reserve(GX_PAGE_BYTES, &range));
    DO(piece_create(ON_DEVICE, GX_PAGE_BYTES, 0, &piece));
    DO(piece_map(range, GX_PAGE_BYTES, piece));
    DO(pages_allow(range, GX_PAGE_BYTES, ON_DEVICE));
    test_hold *hold = test_hold_stream(stream);
    touch(stream, range);
    DO(launch_host(stream, test_raise, &ran));
    DO(pages_unmap(range, GX_PAGE_BYTES));

    int pipe_ends[2];
    REQUIRE(pipe(pipe_ends) == 0);
    CHECK(write(pipe_ends[1], range, 1) < 0);
    close(pipe_ends[0]);
    close(pipe_ends[1]);

    test_release(hold);
    CHECK_CODE(stream_sync(stream), GX_ILLEGAL_ADDRESS);
    CHECK_CODE(stream_query(NULL), GX_ILLEGAL_ADDRESS);
    CHECK_CODE(stream_destroy(stream), GX_ILLEGAL_ADDRESS);
    CHECK_THAT(test_raised(&ran), ==, 0);
    CHECK_THAT(test_take_dead_uses(), ==, 1);
    DO(piece_release(piece));
    DO(range_free(range, GX_PAGE_BYTES));
}

static void a_fault_is_reported_after_running_fills(void)
{
    const size_t bytes = 32 * GX_MIB;
    gpuctx_stream stream = start_on_host();
    char *buffer = test_buffer_create(GX_PINNED, 0, bytes);
    test_signal started = {0};
    DO(launch_host(stream, test_raise, &started));
    DO(fill(buffer, 1, bytes, stream));
    test_await(&started, 1);
    gx_host_inject_fault(0, GX_ILLEGAL_ADDRESS);
    CHECK_CODE(stream_sync(stream), GX_ILLEGAL_ADDRESS);
    CHECK_THAT(buffer[bytes / 4], ==, buffer[bytes - bytes / 4]);
    CHECK_CODE(pinned_free(buffer), GX_ILLEGAL_ADDRESS);
    CHECK_CODE(stream_destroy(stream), GX_ILLEGAL_ADDRESS);
}

static void fresh_memory_is_poison_and_costs_nothing(void)
{
    const size_t bytes = 12 * GX_GIB;
    test_needs_host("CUDA promises no contents");
    test_option("host_device_size", "12G");
    gpuctx_stream stream = start_with_stream();
    struct rusage before;
    struct rusage after;
    getrusage(RUSAGE_SELF, &before);
    char *buffer = test_buffer_create(GX_DEVICE, 0, bytes);
    CHECK(test_all_bytes(stream, buffer, GX_HOST_POISON, 64));
    CHECK(test_all_bytes(stream, buffer + bytes - 64, GX_HOST_POISON, 64));
    DO(fill(buffer, 0, bytes, stream));
    CHECK(test_all_bytes(stream, buffer + bytes / 2, 0, 64));
    getrusage(RUSAGE_SELF, &after);
    CHECK_THAT((after.ru_maxrss - before.ru_maxrss) * 1024, <, GX_GIB);

    gx_piece piece;
    void *more;
    CHECK_CODE(piece_create(ON_DEVICE, GX_PAGE_BYTES, 0, &piece), GX_OUT_OF_MEMORY);
    CHECK_CODE(device_alloc(1, &more), GX_OUT_OF_MEMORY);
    test_buffer_destroy(buffer);
    DO(piece_create(ON_DEVICE, GX_PAGE_BYTES, 0, &piece));
    DO(piece_release(piece));
    test_stream_destroy(stream);
}

static void pageable_copies_are_asynchronous(void)
{
    gpuctx_stream stream = start_on_host();
    char *buffer = warm_buffer(stream, 1);
    char source = 1;
    test_hold *hold = test_hold_stream(stream);
    DO(copy(buffer, &source, 1, stream));
    source = 2;
    test_release(hold);
    CHECK(test_all_bytes(stream, buffer, 2, 1));
    test_stream_destroy(stream);
    test_buffer_destroy(buffer);
}

static void call_the_backend(void *stream)
{
    CHECK(gx_driver.stream_sync(stream) != GX_SUCCESS);
}

static void host_functions_may_not_call_it(void)
{
    gpuctx_stream stream = start_on_host();
    DO(launch_host(stream, call_the_backend, stream));
    DO(stream_sync(stream));
    test_stream_destroy(stream);
}

static int count_threads(void)
{
    int count = 0;
    DIR *tasks = opendir("/proc/self/task");
    REQUIRE(tasks);
    for (const struct dirent *entry; (entry = readdir(tasks));)
        count += entry->d_name[0] != '.';
    closedir(tasks);
    return count;
}

static void workers_come_and_go_with_blocked_streams(void)
{
    enum { STREAMS = 2000, HELD = 40 };
    static gpuctx_stream streams[STREAMS];
    static test_signal gate;
    test_signal ran = {0};
    streams[0] = start_on_host();
    test_hold *holds[HELD];
    for (size_t i = 0; i < STREAMS; i++) {
        if (i > 0)
            streams[i] = test_stream_create(0);
        if (i < HELD)
            holds[i] = test_hold_stream(streams[i]);
        DO(launch_host(streams[i], test_raise, i < HELD ? &gate : &ran));
    }
    test_await(&ran, STREAMS - HELD);
    CHECK_THAT(test_raised(&gate), ==, 0);
    int busy = count_threads();
    CHECK_THAT(busy, <, STREAMS / 2);
    for (size_t i = 0; i < HELD; i++)
        test_release(holds[i]);
    for (size_t i = 0; i < STREAMS; i++) {
        DO(stream_sync(streams[i]));
        DO(stream_destroy(streams[i]));
    }
    double start = test_now_ms();
    while (count_threads() > HELD / 4 && test_keep_waiting(start, TEST_PATIENCE_MS))
        continue;
    CHECK_THAT(count_threads(), <=, HELD / 4);
}

/* Each step is tried only if all before it worked, and all that was made is ended. */
static gx_code use_everything(gpuctx_stream stream)
{
    void *buffer = NULL;
    gpuctx_native_event event = NULL;
    gx_native_graph graph = NULL;
    gx_native_exec exec = NULL;
    gx_code code = gx_driver.device_alloc(64, &buffer);
    code = code ? code : gx_driver.event_create(false, &event);
    code = code ? code : gx_driver.event_record(event, GX_STREAM_PER_THREAD);
    code = code ? code : gx_driver.capture_begin(stream, GX_MODE_GLOBAL);
    if (!code) {
        code = gx_driver.fill(buffer, 1, 64, stream);
        DO(capture_end(stream, &graph));
    }
    code = code ? code : gx_driver.graph_instantiate(graph, &exec);
    code = code ? code : gx_driver.graph_launch(exec, stream);
    code = code ? code : gx_driver.stream_sync(NULL);
    CHECK(!exec || gx_driver.exec_destroy(exec) == GX_SUCCESS);
    CHECK(!graph || gx_driver.graph_destroy(graph) == GX_SUCCESS);
    CHECK(!event || gx_driver.event_destroy(event) == GX_SUCCESS);
    DO(device_free(buffer));
    return code;
}

static void survives_each_failed_allocation(void)
{
    test_stream_destroy(start_on_host());
    gx_driver.stop();
    int64_t live = test_live_mallocs();
    bool failed = true;
    for (uint64_t nth = 1; failed; nth++) {
        gpuctx_stream stream = test_stream_create(0);
        test_fail_malloc(nth, TEST_FOR_GOOD);
        gx_code code = use_everything(stream);
        failed = test_stop_failing_mallocs();
        CHECK_THAT(code, ==, failed ? GX_OUT_OF_MEMORY : GX_SUCCESS);
        CHECK(failed || nth > 10);
        test_stream_destroy(stream);
        gx_driver.stop();
        CHECK_THAT(test_live_mallocs(), ==, live);
    }
}

static void leave_a_stream_held(void)
{
    test_hold_stream(start_on_host());
}

static void exits_quietly_with_work_pending(void)
{
    test_needs_host("these are its own promises");
    test_outcome outcome;
    test_subprocess(leave_a_stream_held, &outcome);
    CHECK_THAT(outcome.status, ==, 0);
    CHECK_THAT(strlen(outcome.output), ==, 0);
}

static void a_call_may_touch_only_the_streams_that_it_names(void)
{
    test_needs_host("CUDA knows nothing of our calls");
    gpuctx_stream stream = test_stream_create(0);
    {
        GX_NAME_CALL("a call");
        gx_named_streams.named = 0;
        CHECK_THAT(gx_driver.capture_status(stream, &(int){0}), ==, GX_SUCCESS);
        CHECK_THAT(gx_driver.stream_query(stream), ==, GX_NOT_PERMITTED);
        gx_named_streams.named = gx_stream_bit(stream);
        CHECK_THAT(gx_driver.stream_query(stream), ==, GX_SUCCESS);
    }
    {
        GX_NAME_CALL("the last resort");
        gx_named_streams = (gx_stream_bits){.last_resort = gx_stream_bit(stream)};
        CHECK_THAT(gx_driver.stream_query(stream), ==, GX_NOT_PERMITTED);
        gx_named_streams.last_resort = 0;
    }
    CHECK_THAT(test_take_trespasses(), ==, 2);
    test_stream_destroy(stream);
}

TEST_MAIN(TEST_CASE(a_call_may_touch_only_the_streams_that_it_names),
          TEST_CASE(dead_handles_are_refused_and_counted), TEST_CASE(a_reset_ends_one_device),
          TEST_CASE(work_on_unmapped_memory_is_a_sticky_fault),
          TEST_CASE(a_fault_is_reported_after_running_fills),
          TEST_CASE(fresh_memory_is_poison_and_costs_nothing),
          TEST_CASE(pageable_copies_are_asynchronous), TEST_CASE(host_functions_may_not_call_it),
          TEST_CASE(workers_come_and_go_with_blocked_streams),
          TEST_CASE(survives_each_failed_allocation), TEST_CASE(exits_quietly_with_work_pending))
