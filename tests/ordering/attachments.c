/* Objects that a library hangs on a context. */
#include "ordering/captures.h"

#include <stdlib.h>

/* Stands for a cuBLAS handle: it keeps the stream that it was made for. */
typedef struct handle {
    gpuctx_stream stream;
    int device;
} handle;

typedef struct census {
    test_signal created, destroyed;
    gpuctx_status refusal;
} census;

static gpuctx_status create_handle(gpuctx *ctx, void *user, void **object)
{
    census *count = user;
    if (count->refusal != GPUCTX_OK)
        return count->refusal;
    handle *made = malloc(sizeof *made);
    if (!made)
        return GPUCTX_ERR_NO_MEMORY;
    *made = (handle){test_exec(ctx), gpuctx_device(ctx)};
    CHECK_THAT(test_current_device(), ==, made->device);
    test_raise(&count->created);
    *object = made;
    return GPUCTX_OK;
}

static void destroy_handle(void *object, void *user)
{
    handle *ending = object;
    CHECK_THAT(test_current_device(), ==, ending->device);
    CHECK_THAT(gx_driver.stream_query(ending->stream), ==, GX_SUCCESS);
    test_raise(&((census *)user)->destroyed);
    free(ending);
}

static census counted;
static census counted_apart;
static const gpuctx_attachment_type handle_type = {sizeof handle_type, create_handle,
                                                   destroy_handle, &counted};
static const gpuctx_attachment_type other_type = {sizeof other_type, create_handle, destroy_handle,
                                                  &counted_apart};

static void reset_census(void)
{
    counted = counted_apart = (census){0};
}

static handle *attached(gpuctx *ctx, const gpuctx_attachment_type *type)
{
    void *object = NULL;
    REQUIRE_OK(gpuctx_attachment(ctx, type, &object));
    CHECK(((handle *)object)->stream == test_exec(ctx));
    return object;
}

static void there_is_one_for_each_type_and_context_made_on_first_use(void)
{
    reset_census();
    gpuctx *ctx = test_current();
    gpuctx *other = test_create(0);
    handle *first = attached(ctx, &handle_type);
    CHECK(attached(ctx, &other_type) != first && attached(other, &handle_type) != first);
    CHECK(attached(ctx, &handle_type) == first);
    CHECK(test_raised(&counted.created) == 2 && test_raised(&counted_apart.created) == 1);
    CHECK_OK(gpuctx_destroy(other));
    CHECK_OK(gpuctx_shutdown());
    CHECK(test_raised(&counted.destroyed) == 2 && test_raised(&counted_apart.destroyed) == 1);
}

static void use_handle(void *unused)
{
    (void)unused;
    attached(test_current(), &handle_type);
}

static void it_is_recycled_with_the_stream(void)
{
    reset_census();
    for (int i = 0; i < 20; i++)
        on_new_thread(use_handle, NULL);
    CHECK(test_raised(&counted.created) == 1 && test_raised(&counted.destroyed) == 0);
}

static void it_is_destroyed_with_the_stream_after_its_work(void)
{
    reset_census();
    test_option("stream_cache", "0");
    gpuctx *ctx = test_current();
    test_signal done = {0};
    queue_slow_work(attached(ctx, &handle_type)->stream, &done);
    CHECK_OK(gpuctx_release(ctx));
    CHECK_THAT(test_raised(&counted.destroyed), ==, 1);
    CHECK_THAT(test_live(TEST_STREAMS), ==, 0);
}

static void it_ends_when_its_stream_leaves_the_library(void)
{
    reset_census();
    gpuctx *ctx = test_current();
    attached(ctx, &handle_type);
    void *stream = NULL;
    REQUIRE_OK(gpuctx_detach(ctx, GPUCTX_RESOURCE_EXEC_STREAM, &stream));
    CHECK_THAT(test_raised(&counted.destroyed), ==, 1);

    CHECK_OK(gpuctx_adopt_stream(ctx, GPUCTX_EXEC, stream, GPUCTX_BORROWED, NULL));
    attached(ctx, &handle_type);
    CHECK_OK(gpuctx_release(ctx));
    CHECK_THAT(test_raised(&counted.destroyed), ==, 2);
    test_stream_destroy(stream);
}

static void a_replaced_stream_takes_its_attachments_along(void)
{
    reset_census();
    test_option("stream_cache", "0");
    gpuctx *ctx = test_current();
    gpuctx_stream stream = test_stream_create(0);
    test_hold *hold = test_hold_stream(attached(ctx, &handle_type)->stream);
    CHECK_OK(gpuctx_adopt_stream(ctx, GPUCTX_EXEC, stream, GPUCTX_OWNED, NULL));
    attached(ctx, &handle_type);
    CHECK(test_raised(&counted.created) == 2 && test_raised(&counted.destroyed) == 0);
    test_release(hold);
    CHECK_OK(gpuctx_shutdown());
    CHECK_THAT(test_raised(&counted.destroyed), ==, 2);
}

static void it_moves_with_the_context_and_serves_forks(void)
{
    reset_census();
    gpuctx *ctx = test_current();
    gpuctx *heir = test_create(0);
    handle *first = attached(ctx, &handle_type);
    CHECK_OK(gpuctx_move(heir, ctx));
    CHECK(attached(heir, &handle_type) == first);
    for (int round = 0; round < 5; round++) {
        gpuctx *child = NULL;
        REQUIRE_OK(gpuctx_fork(heir, 1, &child));
        CHECK(attached(child, &handle_type) != first);
        CHECK_OK(gpuctx_join(heir, 1, &child, GPUCTX_JOIN_RELEASE));
    }
    CHECK_THAT(test_raised(&counted.created), ==, 2);
    CHECK_OK(gpuctx_destroy(heir));
}

static void a_failed_constructor_passes_its_status_on(void)
{
    reset_census();
    gpuctx *ctx = test_current();
    void *untouched = NULL;
    counted.refusal = GPUCTX_ERR_NO_MEMORY;
    CHECK_STATUS(gpuctx_attachment(ctx, &handle_type, &untouched), GPUCTX_ERR_NO_MEMORY);
    CHECK_MESSAGE("gpuctx_attachment");
    CHECK(untouched == NULL);
    counted.refusal = GPUCTX_OK;
    attached(ctx, &handle_type);
    CHECK_OK(gpuctx_shutdown());
    CHECK_THAT(test_raised(&counted.destroyed), ==, 1);
}

static gpuctx_status wrap_handle(gpuctx *ctx, void *user, void **object)
{
    (void)user;
    return gpuctx_attachment(ctx, &handle_type, object);
}

static void a_constructor_may_use_another_attachment(void)
{
    static const gpuctx_attachment_type wrapper = {sizeof wrapper, wrap_handle, NULL, NULL};
    reset_census();
    CHECK(attached(test_current(), &wrapper) == attached(test_current(), &handle_type));
    CHECK_OK(gpuctx_shutdown());
    CHECK_THAT(test_raised(&counted.destroyed), ==, 1);
}

static void both_callbacks_run_on_the_contexts_device(void)
{
    reset_census();
    test_needs_devices(2);
    test_use_device(0);
    gpuctx *ctx = test_create(1);
    attached(ctx, &handle_type);
    CHECK_OK(gpuctx_destroy(ctx));
    CHECK_OK(gpuctx_shutdown());
    CHECK_THAT(test_raised(&counted.destroyed), ==, 1);
    CHECK_THAT(test_current_device(), ==, 0);
}

static void making_one_keeps_the_last_error(void)
{
    reset_census();
    gpuctx *ctx = test_current();
    CHECK_STATUS(gpuctx_fail(GPUCTX_ERR_KERNEL, 12, "an earlier failure"), GPUCTX_ERR_KERNEL);
    attached(ctx, &handle_type);
    CHECK_MESSAGE("an earlier failure");
    CHECK_THAT(gpuctx_last_code(), ==, 12);
}

/* By `gpuctx_malloc_async` if `user` is set. Only the second block stays. */
static gpuctx_status create_table(gpuctx *ctx, void *user, void **table)
{
    void *passing = NULL;
    REQUIRE_OK(gpuctx_malloc_async(test_exec(ctx), PORT_BYTES, &passing));
    relay(ctx, ports_create(ctx), passing);
    CHECK_OK(gpuctx_free_async(test_exec(ctx), passing));
    return user ? gpuctx_malloc_async(test_exec(ctx), PORT_BYTES, table)
                : gpuctx_malloc(ctx, PORT_BYTES, table);
}

static void destroy_table(void *table, void *user)
{
    (void)user;
    CHECK_OK(gpuctx_free_anywhere(table));
}

static const gpuctx_attachment_type table_types[] = {
    {sizeof *table_types, create_table, destroy_table, NULL},
    {sizeof *table_types, create_table, destroy_table, &counted}};

static void *relay_by_temporary(gpuctx *ctx, ports *io)
{
    void *temporary = test_malloc(ctx, PORT_BYTES);
    relay(ctx, io, temporary);
    CHECK_OK(gpuctx_free(ctx, temporary));
    return temporary;
}

/* Ends the capture that has begun. */
static void check_tables_made_in_capture(capture *graph, gpuctx *ctx, ports *io)
{
    void *tables[TEST_COUNT(table_types)];
    relay_by_temporary(ctx, io);
    for (size_t i = 0; i < TEST_COUNT(tables); i++)
        REQUIRE_OK(gpuctx_attachment(ctx, &table_types[i], &tables[i]));
    CHECK(relay_by_temporary(ctx, io) == relay_by_temporary(ctx, io));
    capture_end(graph, ctx);

    for (size_t i = 0; i < TEST_COUNT(tables); i++)
        CHECK_OK(gpuctx_fill(ctx, tables[i], 0xab, PORT_BYTES));
    CHECK(replay_relays(graph, ctx, io));
    for (size_t i = 0; i < TEST_COUNT(tables); i++) {
        CHECK_OK(gpuctx_copy(ctx, io->out, tables[i], PORT_BYTES));
        CHECK_OK(gpuctx_sync(ctx));
        CHECK(io->out[0] == 0xab && io->out[PORT_BYTES - 1] == 0xab);
    }
    capture_destroy(graph);
}

GRAPH_CASE(replays_leave_a_constructors_blocks_alone)
{
    gpuctx *ctx = test_current();
    ports *io = ports_create(ctx);
    capture_begin(graph, ctx);
    check_tables_made_in_capture(graph, ctx, io);
}

static void a_constructor_may_keep_blocks_in_a_sharing_capture(void)
{
    gpuctx *ctx = test_current();
    ports *io = ports_create(ctx);
    REQUIRE_OK(gpuctx_graph_begin_sharing(ctx, NULL));
    check_tables_made_in_capture(&(capture){0}, ctx, io);
}

static void a_group_gives_back_what_only_a_constructor_used(void)
{
    gpuctx *ctx = test_current();
    capture graph = {0};
    REQUIRE_OK(gpuctx_graph_begin_sharing(ctx, NULL));
    REQUIRE_OK(gpuctx_attachment(ctx, table_types, &(void *){NULL}));
    capture_end(&graph, ctx);
    capture_destroy(&graph);
    CHECK_OK(gpuctx_trim(0, 0));
    CHECK_THAT(test_stats(0).live_bytes, ==, PORT_BYTES);
}

TEST_MAIN(TEST_CASE(there_is_one_for_each_type_and_context_made_on_first_use),
          TEST_CASE(it_is_recycled_with_the_stream),
          TEST_CASE(it_is_destroyed_with_the_stream_after_its_work),
          TEST_CASE(it_ends_when_its_stream_leaves_the_library),
          TEST_CASE(a_replaced_stream_takes_its_attachments_along),
          TEST_CASE(it_moves_with_the_context_and_serves_forks),
          TEST_CASE(a_failed_constructor_passes_its_status_on),
          TEST_CASE(a_constructor_may_use_another_attachment),
          TEST_CASE(both_callbacks_run_on_the_contexts_device),
          TEST_CASE(making_one_keeps_the_last_error),
          BOTH_CASES(replays_leave_a_constructors_blocks_alone),
          TEST_CASE(a_constructor_may_keep_blocks_in_a_sharing_capture),
          TEST_CASE(a_group_gives_back_what_only_a_constructor_used))
