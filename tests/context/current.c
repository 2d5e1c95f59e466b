/* A thread's own contexts: one for each device, made on first use, resource by resource. */
#include "context/probes.h"

static void is_made_on_first_use(void)
{
    gpuctx *found = NULL;
    CHECK_STATUS(gpuctx_find_current(&found), GPUCTX_ERR_NOT_FOUND);
    CHECK(found == NULL);
    CHECK_THAT(test_calls(CALL(context_retain)), ==, 0);

    gpuctx *ctx = test_current();
    CHECK(test_current() == ctx);
    CHECK_OK(gpuctx_find_current(&found));
    CHECK(found == ctx);
    CHECK_THAT(gpuctx_device(ctx), ==, 0);
    CHECK_THAT(test_current_device(), ==, 0);
}

enum { THREADS = 8 };

typedef struct gathering {
    test_signal arrived;
    gpuctx *contexts[THREADS];
    gpuctx_stream streams[THREADS];
    void *scratch[THREADS];
} gathering;

static void gather(size_t index, void *arg)
{
    gathering *all = arg;
    gpuctx *ctx = all->contexts[index] = test_current();
    all->streams[index] = test_exec(ctx);
    all->scratch[index] = scratch_of(ctx, GPUCTX_ALLOCATION, 4096);
    test_raise(&all->arrived);
    test_await(&all->arrived, THREADS);
}

static void each_thread_has_its_own(void)
{
    gathering all = {0};
    test_run_threads(THREADS, gather, &all);
    for (size_t i = 0; i < THREADS; i++)
        for (size_t j = 0; j < i; j++) {
            CHECK(all.contexts[i] != all.contexts[j]);
            CHECK(all.streams[i] != all.streams[j]);
            CHECK(!ranges_overlap(all.scratch[i], 4096, all.scratch[j], 4096));
        }
}

static void queries_create_nothing(void)
{
    gpuctx *ctx = test_current();
    int capturing = 1;
    CHECK_THAT(gpuctx_is_initialized(ctx), ==, 0);
    CHECK_THAT(gpuctx_device(ctx), ==, 0);
    CHECK_OK(gpuctx_is_capturing(ctx, &capturing));
    CHECK_THAT(capturing, ==, 0);
    for (unsigned resource = 0; resource < RESOURCE_COUNT; resource++) {
        gpuctx_resource_info info = resource_of(ctx, (gpuctx_resource)resource);
        CHECK(!info.present && !info.adopted && !info.ownership && !info.handle && !info.bytes);
    }
    CHECK_OK(gpuctx_sync(ctx));
    CHECK_OK(gpuctx_release(ctx));
    CHECK_THAT(driver_creations(), ==, 0);
    CHECK_THAT(gpuctx_device(NULL), ==, -1);
    CHECK_THAT(gpuctx_is_initialized(NULL), ==, 0);
}

static void makes_only_the_stream_that_is_asked_for(void)
{
    gpuctx *ctx = test_current();
    gpuctx_stream special = test_special(ctx);
    CHECK_THAT(present_resources(ctx), ==, 1U << GPUCTX_RESOURCE_SPECIAL_STREAM);
    CHECK_THAT(gpuctx_is_initialized(ctx), ==, 1);
    CHECK_THAT(test_live(TEST_STREAMS), ==, 1);

    gpuctx_stream exec = test_exec(ctx);
    CHECK(exec != special && test_exec(ctx) == exec && test_special(ctx) == special);
    CHECK_THAT(test_live(TEST_STREAMS), ==, 2);
    CHECK_THAT(test_calls(ANY_ALLOCATION), ==, 0);

    gpuctx_resource_info info = resource_of(ctx, GPUCTX_RESOURCE_EXEC_STREAM);
    CHECK(info.handle == exec && !info.adopted && info.ownership == GPUCTX_OWNED && !info.bytes);
}

static void makes_only_the_buffer_that_is_asked_for(void)
{
    gpuctx *ctx = test_current();
    for (unsigned slot = GPUCTX_REDUCTION; slot <= GPUCTX_ALLOCATION; slot++) {
        scratch_of(ctx, (gpuctx_slot)slot, 256);
        CHECK_THAT(present_resources(ctx) & ~(1U << GPUCTX_RESOURCE_EXEC_STREAM), ==, 1U << slot);
        CHECK_THAT(gpuctx_is_initialized(ctx), ==, 1);
        CHECK_OK(gpuctx_release(ctx));
    }
}

static void a_thread_that_only_copies_has_no_scratch(void)
{
    gpuctx *ctx = test_current();
    void *block = test_malloc(ctx, 256);
    const char text[256] = "payload";
    CHECK_OK(gpuctx_copy(ctx, block, text, sizeof text));
    CHECK_THAT(present_resources(ctx), ==, 1U << GPUCTX_RESOURCE_EXEC_STREAM);
    CHECK_OK(gpuctx_free(ctx, block));
}

static void warm_calls_create_record_and_wait_for_nothing(void)
{
    make_all_resources(test_current());
    uint64_t creations = driver_creations();
    uint64_t records = test_calls(CALL(event_record));
    uint64_t waits = test_calls(ANY_WAIT);
    uint64_t fills = test_calls(CALL(fill));
    for (int i = 0; i < 100; i++)
        make_all_resources(test_current());
    CHECK_THAT(driver_creations(), ==, creations);
    CHECK_THAT(test_calls(CALL(event_record)), ==, records);
    CHECK_THAT(test_calls(ANY_WAIT), ==, waits);
    CHECK_THAT(test_calls(CALL(fill)), ==, fills);
}

static void follows_a_plain_device_switch(void)
{
    test_needs_devices(2);
    gpuctx *first = test_current();
    gpuctx_stream first_stream = test_exec(first);
    void *first_scratch = scratch_of(first, GPUCTX_SCALAR, 0);

    test_use_device(1);
    gpuctx *found = NULL;
    CHECK_STATUS(gpuctx_find_current(&found), GPUCTX_ERR_NOT_FOUND);
    gpuctx *second = test_current();
    CHECK_THAT(gpuctx_device(second), ==, 1);
    CHECK(test_exec(second) != first_stream);

    test_use_device(0);
    CHECK_OK(gpuctx_find_current(&found));
    CHECK(found == first && test_current() == first);
    CHECK(test_exec(first) == first_stream);
    CHECK(scratch_of(first, GPUCTX_SCALAR, 0) == first_scratch);
}

static void set_device_switches_and_keeps_the_others(void)
{
    test_needs_devices(3);
    gpuctx *contexts[3];
    for (int device = 0; device < 3; device++) {
        CHECK_OK(gpuctx_set_device(device));
        CHECK_THAT(test_current_device(), ==, device);
        contexts[device] = test_current();
        test_exec(contexts[device]);
    }
    for (int device = 0; device < 3; device++) {
        CHECK_OK(gpuctx_set_device(device));
        CHECK(test_current() == contexts[device]);
        CHECK_THAT(gpuctx_device(contexts[device]), ==, device);
        CHECK_THAT(gpuctx_is_initialized(contexts[device]), ==, 1);
    }
}

static void set_device_refuses_a_missing_device(void)
{
    int count = 0;
    REQUIRE_OK(gpuctx_device_count(&count));
    CHECK_STATUS(gpuctx_set_device(count), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("gpuctx_set_device");
    CHECK_STATUS(gpuctx_set_device(-1), GPUCTX_ERR_INVALID);
    CHECK_THAT(test_current_device(), ==, -1);
}

/* Every kind of resource, with whatever device is current. */
static void use_from_afar(int device)
{
    int current = test_current_device();
    gpuctx *ctx = test_create(device);
    make_all_resources(ctx);
    void *scratch = scratch_of(ctx, GPUCTX_SCALAR, 0);
    gx_pointer_info where;
    CHECK(gx_driver.pointer_info(scratch, &where) == GX_SUCCESS && where.device == device);
    CHECK_OK(gpuctx_fill(ctx, scratch, 7, 16));
    tickets_of(ctx, 4);
    CHECK_OK(gpuctx_order_streams(ctx, GPUCTX_SPECIAL));
    publisher op;
    queue_publisher(ctx, &op, 11);
    CHECK_THAT(wait_value(ctx, op.result), ==, 11);
    CHECK(test_all_bytes(test_exec(ctx), scratch, 7, 16));
    CHECK_OK(gpuctx_destroy(ctx));
    CHECK_THAT(test_current_device(), ==, current);
}

static void a_named_context_needs_no_current_device(void)
{
    use_from_afar(0);
}

static void a_named_context_works_from_another_device(void)
{
    test_needs_devices(2);
    test_use_device(0);
    use_from_afar(1);
}

TEST_MAIN(TEST_CASE(is_made_on_first_use), TEST_CASE(each_thread_has_its_own),
          TEST_CASE(queries_create_nothing), TEST_CASE(makes_only_the_stream_that_is_asked_for),
          TEST_CASE(makes_only_the_buffer_that_is_asked_for),
          TEST_CASE(a_thread_that_only_copies_has_no_scratch),
          TEST_CASE(warm_calls_create_record_and_wait_for_nothing),
          TEST_CASE(follows_a_plain_device_switch),
          TEST_CASE(set_device_switches_and_keeps_the_others),
          TEST_CASE(set_device_refuses_a_missing_device),
          TEST_CASE(a_named_context_needs_no_current_device),
          TEST_CASE(a_named_context_works_from_another_device))
