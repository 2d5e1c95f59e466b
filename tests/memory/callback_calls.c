/* Each call that the out-of-memory callback may make, between the tries of each kind of allocating
 * call. It works, and the allocating call then does too, unless what that names has ended. */
#include "common.h"

#include <gpuctx/adapters.h>

/* More than any idle memory that the set-up leaves. */
#define LARGE (6 * GX_MIB)
#define SMALL ((size_t)4096)

/* What an interrupted call names, or needs to find. */
enum {
    CONTEXT = 1 << 0,
    STREAM = 1 << 1,
    OTHER = 1 << 2,
    CHILD = 1 << 3,
    BUFFER = 1 << 4,
    TABLE = 1 << 5,
    CAPTURE = 1 << 6,
    BORROWER = 1 << 7 /* `other` has borrowed from `ctx` */
};

typedef struct world {
    gpuctx *ctx, *other, *child, *unrelated;
    gpuctx_stream foreign;
    gpuctx_buffer *buffer, *spare, *made;
    gpuctx_table *table;
    void *block, *pinned, *result, *foreign_memory;
    unsigned callbacks;
    size_t workspace_bytes; /* which stay with an idle stream until a trim */
} world;

static world w;

/* Passes the status on, and forgets the object if the call ended it. */
#define ENDS(object, call) ended(&(object), (call))

static gpuctx_status ended(void *object, gpuctx_status status)
{
    if (status == GPUCTX_OK)
        memset(object, 0, sizeof(void *));
    return status;
}

static gpuctx_status filled(gpuctx *ctx, gpuctx_status status, void *const *ptr)
{
    return status == GPUCTX_OK ? gpuctx_fill(ctx, *ptr, 1, LARGE) : status;
}

static gpuctx_status grow_scratch(void)
{
    void *ptr = NULL;
    return filled(w.ctx, gpuctx_scratch(w.ctx, GPUCTX_REDUCTION, LARGE, &ptr), &ptr);
}

static gpuctx_status push(void)
{
    void *ptr = NULL;
    return filled(w.ctx, gpuctx_scratch_push(w.ctx, LARGE, &ptr), &ptr);
}

static gpuctx_status construct(gpuctx *ctx, void *user, void **object)
{
    *object = user;
    return gpuctx_malloc(ctx, LARGE, &w.result);
}

static const gpuctx_attachment_type attachment = {sizeof attachment, construct, NULL, NULL};

typedef struct interrupted {
    const char *name;
    unsigned uses;
    gpuctx_status (*run)(void);
} interrupted;

static gpuctx_status fetch_workspace(void)
{
    return gpuctx_library_workspace(w.ctx, &(void *){NULL}, &w.workspace_bytes);
}

/* clang-format off */
#define INTERRUPTED(X)                                                                             \
    X(malloc, CONTEXT, gpuctx_malloc(w.ctx, LARGE, &w.result))                                     \
    X(childs_malloc, CHILD, gpuctx_malloc(w.child, LARGE, &w.result))                              \
    X(borrowers_malloc, OTHER | BORROWER, gpuctx_malloc(w.other, LARGE, &w.result))                \
    X(captured_malloc, CONTEXT | CAPTURE, gpuctx_malloc(w.ctx, LARGE, &w.result))                  \
    X(scratch, CONTEXT, grow_scratch())                                                            \
    X(captured_scratch, CONTEXT | CAPTURE, grow_scratch())                                         \
    X(tickets, CONTEXT, gpuctx_tickets(w.ctx, LARGE / 4, &(unsigned *){NULL}))                     \
    X(library_workspace, CONTEXT, fetch_workspace())                                               \
    X(captured_library_workspace, CONTEXT | CAPTURE, fetch_workspace())                            \
    X(temporary, CONTEXT, push())                                                                  \
    X(borrow, CONTEXT | OTHER, gpuctx_borrow(w.other, w.ctx))                                      \
    X(attachment, CONTEXT, gpuctx_attachment(w.ctx, &attachment, &(void *){NULL}))                 \
    X(on_contexts_stream, STREAM, gpuctx_malloc_async(test_exec(w.ctx), LARGE, &w.result))         \
    X(on_foreign_stream, 0, gpuctx_malloc_async(w.foreign, LARGE, &w.result))                      \
    X(adapter, 0, gpuctx_adapter_malloc(0, LARGE, &w.result))                                      \
    X(reserve, 0, gpuctx_reserve(0, LARGE))                                                        \
    X(buffer_create, CONTEXT, gpuctx_buffer_create(w.ctx, GPUCTX_MEMORY_DEVICE, LARGE, &w.made))   \
    X(buffer_resize, CONTEXT | BUFFER, gpuctx_buffer_resize(w.ctx, w.buffer, 2 * LARGE))           \
    X(buffer_move, CONTEXT | BUFFER, gpuctx_buffer_to_device(w.ctx, w.buffer, &w.made))            \
    X(table_update, CONTEXT | TABLE, gpuctx_table_update(w.ctx, w.table))
/* clang-format on */

#define INTERRUPTED_FUNCTION(name, uses, call)                                                     \
    static gpuctx_status during_##name(void)                                                       \
    {                                                                                              \
        return (call);                                                                             \
    }
#define INTERRUPTED_ENTRY(name, uses, call) {#name, uses, during_##name},
INTERRUPTED(INTERRUPTED_FUNCTION)
static const interrupted interrupted_calls[] = {INTERRUPTED(INTERRUPTED_ENTRY)};

static gpuctx_status begin_and_end(gpuctx *ctx)
{
    gpuctx_status status = gpuctx_graph_begin(ctx);
    return status == GPUCTX_OK ? gpuctx_graph_end(ctx, NULL) : status;
}

static gpuctx_status borrow_large_scratch(void)
{
    CHECK_OK(gpuctx_scratch(w.unrelated, GPUCTX_REDUCTION, LARGE, &(void *){NULL}));
    return gpuctx_borrow(w.ctx, w.unrelated);
}

static gpuctx_status detach_scratch(void)
{
    void *ptr = NULL;
    gpuctx_status status = gpuctx_detach(w.ctx, GPUCTX_RESOURCE_SCALAR, &ptr);
    return status == GPUCTX_OK ? gpuctx_free(w.ctx, ptr) : status;
}

static gpuctx_status detach_stream(void)
{
    void *stream = NULL;
    gpuctx_status status = gpuctx_detach(w.ctx, GPUCTX_RESOURCE_EXEC_STREAM, &stream);
    if (status == GPUCTX_OK)
        test_stream_destroy(stream);
    return status;
}

static gpuctx_status detach_buffer(void)
{
    void *ptr = NULL;
    gpuctx_status status = gpuctx_buffer_detach(w.buffer, &ptr);
    return status == GPUCTX_OK ? gpuctx_buffer_free_detached(w.ctx, ptr) : status;
}

static gpuctx_status allocate_and_free(void)
{
    return gpuctx_free(w.ctx, test_malloc(w.ctx, LARGE));
}

/* Leaves the stack as full as it was when it last grew. */
static gpuctx_status push_many(void)
{
    gpuctx_status status = GPUCTX_OK;
    for (int i = 0; i < 8 && status == GPUCTX_OK; i++)
        status = gpuctx_scratch_push(w.ctx, SMALL, &(void *){NULL});
    return status;
}

static gpuctx_status spill(void)
{
    gpuctx_buffer *on_host = NULL;
    gpuctx_status status = gpuctx_buffer_to_host(w.ctx, w.buffer, &on_host);
    return status == GPUCTX_OK ? gpuctx_buffer_release(w.ctx, on_host) : status;
}

static gpuctx_status fork_and_join(void)
{
    gpuctx *child = NULL;
    gpuctx_status status = gpuctx_fork(w.ctx, 1, &child);
    return status == GPUCTX_OK ? gpuctx_join(w.ctx, 1, &child, GPUCTX_JOIN_RELEASE) : status;
}

static gpuctx_status retain_and_release(void)
{
    CHECK_OK(gpuctx_buffer_retain(w.buffer));
    return gpuctx_buffer_release(w.ctx, w.buffer);
}

typedef struct intrusion {
    const char *name;
    unsigned ends;    /* the interrupted call fails if it names any of these */
    unsigned needs;   /* it means something only with all of these */
    unsigned not_for; /* with any of these it is refused in the callback or out of it */
    gpuctx_status (*run)(void);
} intrusion;

/* clang-format off */
#define INTRUSIONS(X)                                                                              \
    X(release, STREAM, 0, CAPTURE | CHILD, gpuctx_release(w.ctx))                                  \
    X(destroy, CONTEXT | STREAM, 0, CAPTURE | CHILD, ENDS(w.ctx, gpuctx_destroy(w.ctx)))           \
    X(move_from, 0, 0, CAPTURE | CHILD, gpuctx_move(w.unrelated, w.ctx))                           \
    X(move_into, STREAM, 0, CAPTURE | CHILD, gpuctx_move(w.ctx, w.unrelated))                      \
    X(borrow_into, STREAM, 0, CAPTURE | CHILD, borrow_large_scratch())                             \
    X(adopt_stream, 0, 0, CAPTURE | STREAM,                                                        \
      gpuctx_adopt_stream(w.ctx, GPUCTX_EXEC, w.foreign, GPUCTX_BORROWED, NULL))                   \
    X(detach_stream, 0, 0, CAPTURE | STREAM | BORROWER, detach_stream())                           \
    X(capture, 0, 0, CAPTURE, begin_and_end(w.ctx))                                                \
    X(end_capture, 0, CAPTURE, 0, gpuctx_graph_end(w.ctx, NULL))                                   \
    X(destroy_other, OTHER, 0, 0, ENDS(w.other, gpuctx_destroy(w.other)))                          \
    X(release_child, 0, CHILD, 0, gpuctx_release(w.child))                                         \
    X(join_child, CHILD, CHILD, 0,                                                                 \
      ENDS(w.child, gpuctx_join(w.ctx, 1, &w.child, GPUCTX_JOIN_RELEASE)))                         \
    X(adopt_scratch, 0, 0, CAPTURE,                                                                \
      gpuctx_adopt_scratch(w.ctx, GPUCTX_REDUCTION, w.foreign_memory, LARGE, GPUCTX_BORROWED,      \
                           NULL)) \
    X(detach_scratch, 0, 0, CAPTURE | BORROWER, detach_scratch())                                  \
    X(own_scratch, 0, 0, CAPTURE,                                                                  \
      gpuctx_set_ownership(w.ctx, GPUCTX_RESOURCE_SCALAR, GPUCTX_OWNED, NULL))                     \
    X(release_buffer, BUFFER, 0, 0, ENDS(w.buffer, gpuctx_buffer_release(w.ctx, w.buffer)))        \
    X(resize_buffer, 0, 0, 0, gpuctx_buffer_resize(w.ctx, w.buffer, 3 * LARGE))                    \
    X(detach_buffer, 0, 0, 0, detach_buffer())                                                     \
    X(destroy_table, TABLE, 0, 0, ENDS(w.table, gpuctx_table_destroy(w.ctx, w.table)))             \
    X(clear_table, 0, 0, 0, gpuctx_table_clear(w.table))                                           \
    X(remove_array, 0, 0, 0, gpuctx_table_remove(w.table, "a", NULL))                              \
    X(set_array, 0, 0, 0, gpuctx_table_set(w.ctx, w.table, "b", NULL, SMALL, 0))                   \
    X(update_table, 0, 0, CAPTURE, gpuctx_table_update(w.ctx, w.table))                            \
    X(free, 0, 0, 0, ENDS(w.block, gpuctx_free(w.ctx, w.block)))                                   \
    X(free_async, 0, 0, 0, ENDS(w.block, gpuctx_free_async(w.foreign, w.block)))                   \
    X(allocate, 0, 0, 0, allocate_and_free())                                                      \
    X(scratch, 0, 0, 0, grow_scratch())                                                            \
    X(push, 0, 0, 0, push_many())                                                                  \
    X(pop, 0, 0, 0, gpuctx_scratch_pop(w.ctx, 0))                                                  \
    X(copy, 0, 0, 0, gpuctx_copy(w.ctx, w.pinned, w.block, SMALL))                                 \
    X(spill, 0, 0, CAPTURE, spill())                                                               \
    X(sync, 0, 0, CAPTURE, gpuctx_sync(w.ctx))                                                     \
    X(trim, 0, 0, 0, gpuctx_trim(0, 0))                                                            \
    X(fork, 0, 0, 0, fork_and_join())                                                              \
    X(lend, 0, 0, CAPTURE, gpuctx_borrow(w.unrelated, w.ctx))                                      \
    X(share_buffer, 0, 0, 0, retain_and_release())                                                 \
    X(release_spare, 0, 0, 0, ENDS(w.spare, gpuctx_buffer_release(w.ctx, w.spare)))                \
    X(capture_unrelated, 0, 0, 0, begin_and_end(w.unrelated))                                      \
    X(destroy_unrelated, 0, 0, 0, ENDS(w.unrelated, gpuctx_destroy(w.unrelated)))
/* clang-format on */

#define INTRUSION_FUNCTION(name, ends, needs, not_for, call)                                       \
    static gpuctx_status try_##name(void)                                                          \
    {                                                                                              \
        return (call);                                                                             \
    }
#define INTRUSION_ENTRY(name, ends, needs, not_for, call) {#name, ends, needs, not_for, try_##name},
INTRUSIONS(INTRUSION_FUNCTION)
static const intrusion intrusions[] = {INTRUSIONS(INTRUSION_ENTRY)};

static void open_world(unsigned needs)
{
    test_option("allocation_size", "%zu", needs & BORROWER ? SMALL : LARGE);
    test_option("reduction_size", "128K");
    w = (world){.ctx = test_create(0), .other = test_create(0), .unrelated = test_create(0)};
    test_exec(w.ctx);
    w.foreign = test_stream_create(0);
    w.foreign_memory = test_buffer_create(GX_DEVICE, 0, LARGE);
    w.block = test_malloc(w.ctx, SMALL);
    w.pinned = pinned_block(w.ctx, 2 * LARGE);
    REQUIRE_OK(gpuctx_scratch(w.ctx, GPUCTX_SCALAR, 0, &(void *){NULL}));
    REQUIRE_OK(gpuctx_buffer_create(w.ctx, GPUCTX_MEMORY_DEVICE, LARGE, &w.buffer));
    REQUIRE_OK(gpuctx_buffer_create(w.ctx, GPUCTX_MEMORY_DEVICE, SMALL, &w.spare));
    REQUIRE_OK(gpuctx_table_create(w.ctx, 1, &w.table));
    REQUIRE_OK(gpuctx_table_set(w.ctx, w.table, "a", NULL, LARGE, 0));
    if (needs & BORROWER)
        REQUIRE_OK(gpuctx_borrow(w.other, w.ctx));
    if (needs & CHILD)
        REQUIRE_OK(gpuctx_fork(w.ctx, 1, &w.child));
    REQUIRE_OK(gpuctx_sync(w.ctx));
    REQUIRE_OK(gpuctx_trim(0, 0));
    if (needs & CAPTURE)
        REQUIRE_OK(gpuctx_graph_begin(w.ctx));
}

static void close_world(unsigned needs)
{
    if (w.child)
        CHECK_OK(gpuctx_join(w.ctx, 1, &w.child, GPUCTX_JOIN_RELEASE));
    if (needs & CAPTURE && test_capture_status(test_exec(w.ctx)) != GX_CAPTURE_NONE)
        CHECK_OK(gpuctx_graph_end(w.ctx, NULL));
    gpuctx *const contexts[] = {w.unrelated, w.other, w.ctx};
    for (size_t i = 0; i < TEST_COUNT(contexts); i++)
        if (contexts[i])
            CHECK_OK(gpuctx_destroy(contexts[i]));
    gpuctx *last = test_create(0);
    gpuctx_buffer *const buffers[] = {w.buffer, w.spare, w.made};
    for (size_t i = 0; i < TEST_COUNT(buffers); i++)
        CHECK_OK(gpuctx_buffer_release(last, buffers[i]));
    CHECK_OK(gpuctx_table_destroy(last, w.table));
    CHECK_OK(gpuctx_free(last, w.block));
    CHECK_OK(gpuctx_free(last, w.result));
    CHECK_OK(gpuctx_host_free(last, w.pinned));
    CHECK_OK(gpuctx_destroy(last));
    if (w.workspace_bytes)
        CHECK_OK(gpuctx_trim(0, 0));
    CHECK_THAT(test_stats(0).live_bytes, ==, 0);
    CHECK_OK(gpuctx_shutdown());
    test_stream_destroy(w.foreign);
    test_buffer_destroy(w.foreign_memory);
}

typedef struct pairing {
    const interrupted *outer;
    const intrusion *inner;
} pairing;

static int intrude(int device, size_t bytes, void *user)
{
    (void)device, (void)bytes;
    const pairing *pair = user;
    w.callbacks++;
    test_option("device_limit", "none");
    CHECK_OK(pair->inner->run());
    return 1;
}

static void run_pair(pairing pair)
{
    open_world(pair.outer->uses);
    test_option("device_limit", "0");
    REQUIRE_OK(gpuctx_set_oom_callback(intrude, &pair));
    gpuctx_status status = pair.outer->run();
    if (pair.outer->uses & pair.inner->ends)
        CHECK_MESSAGE(status == GPUCTX_ERR_INVALID ? "was destroyed" : "has ended what the call");
    CHECK_THAT(status != GPUCTX_OK, ==, (pair.outer->uses & pair.inner->ends) != 0);
    CHECK_OK(gpuctx_set_oom_callback(NULL, NULL));
    CHECK_THAT(w.callbacks, ==, 1);
    test_option("device_limit", "none");
    close_world(pair.outer->uses);
}

static void each_call_works(void)
{
    test_needs_host("it starts the library some 700 times");
    test_watchdog(240);
    test_option("host_device_size", "256M");
    /* Each change of a limit would have the housekeeper look, and end a graph beside our count. */
    test_option("idle_age", "none");
    for (size_t i = 0; i < TEST_COUNT(interrupted_calls); i++)
        for (size_t k = 0; k < TEST_COUNT(intrusions); k++) {
            pairing pair = {&interrupted_calls[i], &intrusions[k]};
            if (pair.inner->needs & ~pair.outer->uses || pair.inner->not_for & pair.outer->uses)
                continue;
            unsigned failures = test_failures();
            run_pair(pair);
            if (test_failures() != failures)
                FAIL("that was `%s` during `%s`", pair.inner->name, pair.outer->name);
        }
}

static int fail_and_give_up(int device, size_t bytes, void *user)
{
    (void)device, (void)bytes, (void)user;
    CHECK_STATUS(gpuctx_release(NULL), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("gpuctx_release: ");
    return 0;
}

static void the_refusal_outlasts_the_callbacks_messages(void)
{
    test_option("device_limit", "4M");
    CHECK_OK(gpuctx_set_oom_callback(fail_and_give_up, NULL));
    CHECK_STATUS(gpuctx_malloc(test_current(), LARGE, &(void *){NULL}), GPUCTX_ERR_NO_MEMORY);
    CHECK_MESSAGE("gpuctx_malloc: out of memory");
    CHECK_OK(gpuctx_set_oom_callback(NULL, NULL));
}

static int shut_down(int device, size_t bytes, void *user)
{
    (void)device, (void)bytes, (void)user;
    test_option("device_limit", "none");
    return CHECK_OK(gpuctx_shutdown());
}

static void it_may_shut_the_library_down(void)
{
    test_option("device_limit", "4M");
    CHECK_OK(gpuctx_set_oom_callback(shut_down, NULL));
    CHECK_OK(gpuctx_reserve(0, LARGE));
    CHECK_OK(gpuctx_set_oom_callback(NULL, NULL));
    CHECK_THAT(test_stats(0).held_bytes, >=, LARGE);
}

static void a_copy_between_pinned_blocks_needs_no_device_memory(void)
{
    test_option("device_limit", "0");
    gpuctx *ctx = test_current();
    char *pinned = pinned_block(ctx, 2 * SMALL);
    memset(pinned, 7, SMALL);
    CHECK_OK(gpuctx_copy(ctx, pinned + SMALL, pinned, SMALL));
    CHECK(test_all_bytes(test_exec(ctx), pinned + SMALL, 7, SMALL));
}

static int select_device_1(int device, size_t bytes, void *user)
{
    (void)device, (void)bytes, (void)user;
    CHECK_OK(gpuctx_set_device(1));
    return 0;
}

static void the_current_device_is_put_back(void)
{
    test_needs_devices(2);
    test_use_device(0);
    test_option("device_limit", "4M");
    CHECK_OK(gpuctx_set_oom_callback(select_device_1, NULL));
    CHECK_STATUS(gpuctx_reserve(0, LARGE), GPUCTX_ERR_NO_MEMORY);
    CHECK_OK(gpuctx_set_oom_callback(NULL, NULL));
    CHECK_THAT(test_current_device(), ==, 0);
}

static int exit_thread(int device, size_t bytes, void *user)
{
    (void)device, (void)bytes, (void)user;
    pthread_exit(NULL);
}

static void allocate_too_much(void *ctx)
{
    (void)gpuctx_malloc(ctx, LARGE, &(void *){NULL});
    FAIL("the callback did not run");
}

/* pthread_exit unwinds the stack as a C++ exception does. */
static void unwinding_leaves_no_call_in_progress(void)
{
    gpuctx *ctx = test_create(0);
    test_option("device_limit", "4M");
    CHECK_OK(gpuctx_set_oom_callback(exit_thread, NULL));
    test_thread_join(test_thread_start(allocate_too_much, ctx));
    CHECK_OK(gpuctx_set_oom_callback(NULL, NULL));
    CHECK_OK(gpuctx_destroy(ctx));
    CHECK_OK(gpuctx_shutdown());
}

TEST_MAIN(TEST_CASE(each_call_works), TEST_CASE(the_refusal_outlasts_the_callbacks_messages),
          TEST_CASE(it_may_shut_the_library_down),
          TEST_CASE(a_copy_between_pinned_blocks_needs_no_device_memory),
          TEST_CASE(the_current_device_is_put_back),
          TEST_CASE(unwinding_leaves_no_call_in_progress))
