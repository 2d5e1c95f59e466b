/* Devices, contexts and peers. */
#include "common.h"

#include <string.h>

static void describes_a_device(void)
{
    test_start_library();
    gx_device_properties properties;
    DO(device_properties(0, &properties));
    CHECK(properties.name[0] != '\0');
    CHECK_THAT(properties.multiprocessors, >, 0);
    CHECK_THAT(properties.numa_node, >=, -1);
    CHECK_CODE(device_properties(GX_MAX_DEVICES, &properties), GX_INVALID_DEVICE);

    size_t free_bytes;
    size_t total_bytes;
    test_use_device(0);
    DO(device_memory(&free_bytes, &total_bytes));
    CHECK_THAT(total_bytes, ==, properties.total_bytes);
    CHECK_THAT(free_bytes, <=, total_bytes);
    CHECK(strcmp(gx_driver.code_name(GX_NOT_READY), "CUDA_ERROR_NOT_READY") == 0);
    CHECK(gx_driver.code_name(123456) != NULL);
}

static void expect_no_context(void *unused)
{
    (void)unused;
    gx_driver_context context;
    gx_id id;
    int number;
    void *ptr;
    gpuctx_stream stream;
    gpuctx_native_event event;
    DO(context_get_current(&context));
    CHECK(context == NULL);
    CHECK_CODE(context_id(NULL, &id), GX_INVALID_CONTEXT);
    CHECK_CODE(context_device(&number), GX_INVALID_CONTEXT);
    CHECK_CODE(stream_create(false, false, &stream), GX_INVALID_CONTEXT);
    CHECK_CODE(event_create(false, &event), GX_INVALID_CONTEXT);
    CHECK_CODE(device_alloc(1, &ptr), GX_INVALID_CONTEXT);
    CHECK_CODE(pinned_alloc(1, &ptr), GX_INVALID_CONTEXT);
    CHECK_CODE(stream_query(NULL), GX_INVALID_CONTEXT);
    CHECK_CODE(capture_status(GX_STREAM_PER_THREAD, &number), GX_INVALID_CONTEXT);
}

static void the_current_context_is_per_thread(void)
{
    test_start_library();
    gx_driver_context context;
    gx_driver_context current;
    DO(context_retain(0, &context));
    expect_no_context(NULL);
    DO(context_set_current(context));
    DO(context_get_current(&current));
    CHECK(current == context);
    CHECK_THAT(test_current_device(), ==, 0);
    test_thread_join(test_thread_start(expect_no_context, NULL));

    gx_id by_handle;
    gx_id by_default;
    DO(context_id(context, &by_handle));
    DO(context_retain(0, &context));
    DO(context_id(NULL, &by_default));
    CHECK(by_handle != 0 && by_handle == by_default);
    DO(context_set_current(NULL));
    expect_no_context(NULL);
}

static void handles_work_with_no_current_context(void)
{
    gpuctx_stream stream = start_with_stream();
    gpuctx_native_event event = new_event(false);
    char *buffer = warm_buffer(stream, 1);
    test_use_device(-1);
    int status;
    gx_id id;
    gx_pointer_info info = {0};
    CHECK_CODE(event_record(event, stream), GX_SUCCESS);
    CHECK_CODE(stream_wait(stream, event, 0), GX_SUCCESS);
    CHECK_CODE(event_sync(event), GX_SUCCESS);
    CHECK_CODE(event_query(event), GX_SUCCESS);
    CHECK_CODE(stream_sync(stream), GX_SUCCESS);
    CHECK_CODE(stream_query(stream), GX_SUCCESS);
    CHECK_CODE(stream_id(stream, &id), GX_SUCCESS);
    CHECK_CODE(capture_status(stream, &status), GX_SUCCESS);
    CHECK_CODE(pointer_info(buffer, &info), GX_SUCCESS);
    CHECK_THAT(info.kind, ==, GX_DEVICE);
    CHECK_CODE(event_destroy(event), GX_SUCCESS);
    CHECK_CODE(stream_destroy(stream), GX_SUCCESS);
    CHECK_THAT(test_current_device(), ==, -1);
    test_buffer_destroy(buffer);
}

static void events_record_at_home_and_order_anywhere(void)
{
    test_needs_devices(2);
    gpuctx_stream home = start_with_stream();
    gpuctx_stream away = test_stream_create(1);
    gpuctx_native_event event = new_event(false);
    CHECK_CODE(event_record(event, away), GX_INVALID_HANDLE);
    test_hold *hold = test_hold_stream(home);
    DO(event_record(event, home));
    DO(stream_wait(away, event, 0));
    CHECK(!test_stream_finishes(away, SETTLE_MS));
    test_release(hold);
    DO(stream_sync(away));
    DO(event_destroy(event));
    test_stream_destroy(home);
    test_stream_destroy(away);
}

static void peers_are_enabled_once_and_one_way(void)
{
    test_needs_host("peer access cannot be undone");
    test_needs_devices(2);
    void *buffers[] = {test_buffer_create(GX_DEVICE, 0, 1), test_buffer_create(GX_DEVICE, 1, 1)};
    gx_driver_context peer;
    int possible;
    DO(context_retain(1, &peer));
    test_use_device(0);

    gx_host_set_feature(GX_HOST_PEERS, false);
    DO(peer_possible(0, 1, &possible));
    CHECK(!possible);
    CHECK_CODE(peer_enable(peer), GX_PEER_UNSUPPORTED);
    CHECK(!gx_host_can_reach(0, buffers[1]));

    gx_host_set_feature(GX_HOST_PEERS, true);
    DO(peer_possible(0, 1, &possible));
    CHECK(possible);
    DO(peer_enable(peer));
    CHECK_CODE(peer_enable(peer), GX_PEER_ALREADY_ENABLED);
    CHECK(gx_host_can_reach(0, buffers[1]));
    CHECK(!gx_host_can_reach(1, buffers[0]));
    test_buffer_destroy(buffers[0]);
    test_buffer_destroy(buffers[1]);
}

TEST_MAIN(TEST_CASE(describes_a_device), TEST_CASE(the_current_context_is_per_thread),
          TEST_CASE(handles_work_with_no_current_context),
          TEST_CASE(events_record_at_home_and_order_anywhere),
          TEST_CASE(peers_are_enabled_once_and_one_way))
