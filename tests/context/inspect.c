/* What the library says about itself: version, errors, devices, statistics and reports. */
#include "context/probes.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void the_version_matches_the_header(void)
{
    char expected[32];
    (void)snprintf(expected, sizeof expected, "%d.%d.%d", GPUCTX_VERSION_MAJOR,
                   GPUCTX_VERSION_MINOR, GPUCTX_VERSION_PATCH);
    CHECK(strcmp(gpuctx_version(), expected) == 0);
}

#define CHECK_NAME(status) CHECK(strcmp(gpuctx_status_name(status), #status) == 0)

static void every_status_has_its_name(void)
{
    CHECK_NAME(GPUCTX_OK);
    CHECK_NAME(GPUCTX_NOT_READY);
    CHECK_NAME(GPUCTX_ERR_INVALID);
    CHECK_NAME(GPUCTX_ERR_NO_DEVICE);
    CHECK_NAME(GPUCTX_ERR_NO_MEMORY);
    CHECK_NAME(GPUCTX_ERR_NOT_FOUND);
    CHECK_NAME(GPUCTX_ERR_STATE);
    CHECK_NAME(GPUCTX_ERR_FORKED);
    CHECK_NAME(GPUCTX_ERR_DEVICE_LOST);
    CHECK_NAME(GPUCTX_ERR_KERNEL);
    CHECK_NAME(GPUCTX_ERR_CUDA);
    CHECK(gpuctx_status_name((gpuctx_status)(GPUCTX_ERR_CUDA + 1)) != NULL);
}

static void fail_in_another_way(void *unused)
{
    (void)unused;
    CHECK(strcmp(gpuctx_last_error(), "") == 0);
    CHECK_STATUS(gpuctx_sync(NULL), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("gpuctx_sync");
}

static void the_last_error_is_the_threads_own(void)
{
    gpuctx_stream stream = NULL;
    gpuctx *ctx = test_current();
    test_fail_call(CALL(stream_create), 1, GX_UNKNOWN, TEST_ONCE);
    CHECK_STATUS(gpuctx_exec_stream(ctx, &stream), GPUCTX_ERR_CUDA);
    on_new_thread(fail_in_another_way, NULL);
    CHECK_MESSAGE("gpuctx_exec_stream");
    CHECK_THAT(gpuctx_last_code(), ==, GX_UNKNOWN);
    CHECK_STATUS(gpuctx_sync(NULL), GPUCTX_ERR_INVALID);
    CHECK_THAT(gpuctx_last_code(), ==, 0);
}

static void the_backend_is_named_before_and_after_it_starts(void)
{
    const char *before = "";
    const char *after = "";
    CHECK_OK(gpuctx_backend(&before));
    CHECK_THAT(test_calls(ANY_CALL), ==, 0);
    test_current();
    CHECK_OK(gpuctx_backend(&after));
    CHECK(strcmp(before, gx_driver.name) == 0 && strcmp(after, gx_driver.name) == 0);
}

static gpuctx_device_info device_info(int device)
{
    gpuctx_device_info info = {.struct_size = sizeof info};
    REQUIRE_OK(gpuctx_get_device_info(device, &info));
    return info;
}

static char *report(gpuctx_format format)
{
    char *text = NULL;
    REQUIRE_OK(gpuctx_report(format, &text));
    return text;
}

static bool report_has(gpuctx_format format, const char *part)
{
    char *text = report(format);
    bool found = strstr(text, part) != NULL;
    free(text);
    return found;
}

static void looking_initialises_no_device(void)
{
    int count = 0;
    CHECK_OK(gpuctx_device_count(&count));
    CHECK_THAT(count, >=, 1);
    gpuctx_device_info info = device_info(0);
    CHECK(info.name[0] && info.total_bytes >= GX_GIB && info.multiprocessors > 0);
    CHECK(info.numa_node >= -1 && info.allowed && !info.initialized);
    CHECK_STATUS(gpuctx_get_device_info(count, &info), GPUCTX_ERR_INVALID);
    gpuctx_stats stats = test_stats(0);
    CHECK(!stats.held_bytes && !stats.contexts && !stats.streams && !stats.driver_allocations);
    free(report(GPUCTX_TEXT));
    free(report(GPUCTX_JSON));
    CHECK_THAT(test_calls(CALL(context_retain)), ==, 0);

    test_exec(test_current());
    CHECK(device_info(0).initialized);
    CHECK_THAT(gpuctx_multiprocessors(test_current()), ==, info.multiprocessors);
    CHECK_THAT(gpuctx_multiprocessors(NULL), ==, -1);
}

static void device_info_covers_devices_off_the_list(void)
{
    test_needs_host("it sets the devices' size and NUMA node");
    test_needs_devices(3);
    test_option("devices", "1");
    test_option("host_device_size", "2G");
    gx_host_set_numa_node(2, 5);
    int count = 0;
    CHECK_OK(gpuctx_device_count(&count));
    CHECK_THAT(count, ==, 3);
    test_current();
    for (int device = 0; device < 3; device++) {
        gpuctx_device_info info = device_info(device);
        CHECK_THAT(info.allowed, ==, device == 1);
        CHECK_THAT(info.initialized, ==, device == 1);
        CHECK_THAT(info.total_bytes, ==, 2 * GX_GIB);
        CHECK_THAT(info.numa_node, ==, device == 2 ? 5 : -1);
    }
}

static void a_struct_may_be_newer_but_not_unset(void)
{
    struct {
        gpuctx_stats known;
        uint64_t added_later;
    } newer = {.known.struct_size = sizeof newer};
    gpuctx *ctx = test_current();
    CHECK_OK(gpuctx_get_stats(0, &newer.known));
    CHECK(newer.known.contexts == 1 && newer.added_later == 0);

    gpuctx_stats stats = {0};
    gpuctx_device_info device = {0};
    gpuctx_resource_info resource = {0};
    CHECK_STATUS(gpuctx_get_stats(0, &stats), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("struct_size");
    CHECK_STATUS(gpuctx_get_device_info(0, &device), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_get_resource_info(ctx, GPUCTX_RESOURCE_SCALAR, &resource),
                 GPUCTX_ERR_INVALID);
    CHECK(stats.contexts == 0 && device.name[0] == '\0');
}

static void stats_follow_a_contexts_life(void)
{
    gpuctx *ctx = test_create(0);
    test_current();
    test_special(ctx);
    scratch_of(ctx, GPUCTX_ALLOCATION, 4 * GX_MIB);
    gpuctx_event *event = new_event(ctx, GPUCTX_EVENT_PLAIN);
    CHECK_OK(gpuctx_event_record(event, test_exec(ctx)));
    gpuctx_stats stats = test_stats(0);
    CHECK_THAT(stats.contexts, ==, 2);
    CHECK_THAT(stats.streams, ==, 2);
    CHECK_THAT(stats.events, ==, test_live(TEST_EVENTS));
    CHECK_THAT(stats.live_bytes, ==, 4 * GX_MIB);
    CHECK_THAT(stats.held_bytes, >=, stats.live_bytes);
    CHECK_THAT(stats.driver_allocations, >=, 1);

    CHECK_OK(gpuctx_event_destroy(ctx, event));
    CHECK_OK(gpuctx_destroy(ctx));
    stats = test_stats(0);
    CHECK(stats.contexts == 1 && stats.streams == 2 && stats.live_bytes == 0);
    CHECK_THAT(stats.live_peak, ==, 4 * GX_MIB);
    CHECK_THAT(stats.held_peak, >=, 4 * GX_MIB);
}

static void reports_name_labelled_contexts(void)
{
    gpuctx *ctx = test_create(0);
    char label[] = "decoder-7";
    CHECK_OK(gpuctx_set_label(ctx, label));
    label[0] = 'X';
    scratch_of(ctx, GPUCTX_ALLOCATION, 3 * GX_MIB);
    CHECK(report_has(GPUCTX_TEXT, "decoder-7") && report_has(GPUCTX_TEXT, "3.00 MiB"));
    CHECK(report_has(GPUCTX_JSON, "\"decoder-7\"") && report_has(GPUCTX_JSON, "3145728"));

    CHECK_OK(gpuctx_set_label(ctx, "a \"b\" \\ \n"));
    CHECK(report_has(GPUCTX_JSON, "a \\\"b\\\" \\\\ \\") && !report_has(GPUCTX_JSON, "decoder"));
    CHECK_OK(gpuctx_set_label(ctx, "gone-soon"));
    CHECK_OK(gpuctx_destroy(ctx));
    ctx = test_create(0);
    CHECK(!report_has(GPUCTX_TEXT, "gone-soon"));
    CHECK_OK(gpuctx_destroy(ctx));
}

static void a_label_that_is_too_long_is_refused(void)
{
    char label[GPUCTX_MAX_LABEL + 2] = {0};
    memset(label, 'n', GPUCTX_MAX_LABEL);
    CHECK_OK(gpuctx_set_label(test_current(), label));
    label[GPUCTX_MAX_LABEL] = 'n';
    CHECK_STATUS(gpuctx_set_label(test_current(), label), GPUCTX_ERR_INVALID);
    CHECK(!report_has(GPUCTX_TEXT, label) && report_has(GPUCTX_TEXT, label + 1));
}

static void work_or_report(size_t index, void *unused)
{
    (void)unused;
    for (int round = 0; round < 100; round++) {
        if (index == 0) {
            CHECK(report_has(GPUCTX_JSON, "}"));
            CHECK_THAT(test_stats(0).contexts, <=, 3);
            continue;
        }
        gpuctx *ctx = test_create(0);
        CHECK_OK(gpuctx_set_label(ctx, "busy"));
        make_all_resources(ctx);
        CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, 1000)));
        CHECK_OK(gpuctx_destroy(ctx));
    }
}

static void reports_are_safe_beside_working_threads(void)
{
    test_run_threads(4, work_or_report, NULL);
}

static void an_op_library_can_fail_in_the_same_way(void)
{
    CHECK_STATUS(gpuctx_fail(GPUCTX_ERR_INVALID, 3, "axis %d of %s", 4, "x"), GPUCTX_ERR_INVALID);
    make_all_resources(test_current());
    CHECK_OK(gpuctx_release(test_current()));
    CHECK(strcmp(gpuctx_last_error(), "axis 4 of x") == 0);
    CHECK_THAT(gpuctx_last_code(), ==, 3);
}

static void reports_count_the_blocks_of_live_and_ended_contexts(void)
{
    gpuctx *ended = test_create(0);
    test_malloc(ended, 5 * GX_MIB);
    CHECK_OK(gpuctx_destroy(ended));
    test_malloc(test_current(), GX_MIB);
    test_malloc(test_current(), GX_MIB);
    pinned_block(test_current(), 4096);
    CHECK(report_has(GPUCTX_JSON, "\"others\": {\"blocks\": 1, \"block_bytes\": 5242880"));
    CHECK(report_has(GPUCTX_JSON, "\"blocks\": 2, \"block_bytes\": 2097152"));
    CHECK(report_has(GPUCTX_JSON, "\"pinned_bytes\": 4096"));
}

static void check_pointer(const char *start, size_t bytes, int pooled, gpuctx_memory_kind kind)
{
    for (size_t offset = 0; offset < bytes; offset += bytes - 1) {
        gpuctx_pointer_info info = {.struct_size = sizeof info};
        REQUIRE_OK(gpuctx_get_pointer_info(start + offset, &info));
        CHECK(info.pooled == pooled && info.kind == kind && info.device == 0);
        CHECK(info.start == start);
        CHECK_THAT(info.bytes, ==, bytes);
    }
}

static void any_pointer_is_described(void)
{
    gpuctx *ctx = test_current();
    void *pinned = NULL;
    REQUIRE_OK(gpuctx_host_alloc(ctx, 777, &pinned));
    check_pointer(pinned, 777, 1, GPUCTX_MEMORY_PINNED);
    void *block = test_malloc(ctx, 3 * GX_MIB + 1);
    check_pointer(block, 3 * GX_MIB + 1, 1, GPUCTX_MEMORY_DEVICE);
    for (gx_memory_kind kind = GX_PINNED; kind <= GX_MANAGED; kind++) {
        void *foreign = test_buffer_create(kind, 0, 2 * GX_MIB);
        check_pointer(foreign, 2 * GX_MIB, 0, (gpuctx_memory_kind)kind);
        test_buffer_destroy(foreign);
    }
    gpuctx_pointer_info info = {.struct_size = sizeof info, .pooled = 1};
    CHECK_OK(gpuctx_get_pointer_info(&info, &info));
    CHECK(!info.pooled && info.kind == GPUCTX_MEMORY_HOST && info.device == -1 && !info.start);
    CHECK_OK(gpuctx_free(ctx, block));
    CHECK_STATUS(gpuctx_get_pointer_info(block, &info), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("freed");
}

TEST_MAIN(TEST_CASE(any_pointer_is_described), TEST_CASE(the_version_matches_the_header),
          TEST_CASE(every_status_has_its_name), TEST_CASE(the_last_error_is_the_threads_own),
          TEST_CASE(the_backend_is_named_before_and_after_it_starts),
          TEST_CASE(looking_initialises_no_device),
          TEST_CASE(device_info_covers_devices_off_the_list),
          TEST_CASE(a_struct_may_be_newer_but_not_unset), TEST_CASE(stats_follow_a_contexts_life),
          TEST_CASE(reports_name_labelled_contexts), TEST_CASE(a_label_that_is_too_long_is_refused),
          TEST_CASE(reports_are_safe_beside_working_threads),
          TEST_CASE(an_op_library_can_fail_in_the_same_way),
          TEST_CASE(reports_count_the_blocks_of_live_and_ended_contexts))
