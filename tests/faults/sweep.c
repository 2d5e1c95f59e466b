/* Fails backend call N and host allocation N of every operation, for every N.
 * Lasting faults spare the calls that a rollback needs; releases.c fails those. */
#include "faults/scene.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { RESOURCES = GPUCTX_RESOURCE_SPECIAL_STREAM + 1 };

typedef struct fault {
    const char *name;
    gx_code code; /* of a backend call, or GX_SUCCESS for a host allocation */
    test_repeat repeat;
} fault;

/* What the user can see of a scene, beyond its own bytes. */
typedef struct snapshot {
    size_t live_bytes, pinned_live_bytes;
    int current_device, capturing;
    gpuctx *current;
    void *buffer_data[2];
    size_t buffer_sizes[2];
    gpuctx_table_info table;
    gpuctx_resource_info resources[2][RESOURCES];
} snapshot;

static const fault *armed;
static size_t rounds, reported;

static bool is_debugging(void)
{
    gpuctx_option_info debug = {.struct_size = sizeof debug};
    return CHECK_OK(gpuctx_get_option("debug", &debug)) && strcmp(debug.value, "on") == 0;
}

static void take_snapshot(const scene *s, snapshot *shot)
{
    memset(shot, 0, sizeof *shot);
    gpuctx_stats stats = test_stats(s->device);
    shot->live_bytes = stats.live_bytes;
    shot->pinned_live_bytes = stats.pinned_live_bytes;
    shot->current_device = test_current_device();
    (void)gpuctx_find_current(&shot->current);
    if (scene_holds(&s->ctx))
        CHECK_OK(gpuctx_is_capturing(s->ctx, &shot->capturing));
    gpuctx_buffer *const *buffers[] = {&s->buffer, &s->host_buffer};
    for (size_t i = 0; i < TEST_COUNT(buffers); i++)
        if (scene_holds(buffers[i])) {
            shot->buffer_data[i] = gpuctx_buffer_data(*buffers[i]);
            shot->buffer_sizes[i] = gpuctx_buffer_size(*buffers[i]);
        }
    shot->table.struct_size = sizeof shot->table;
    if (scene_holds(&s->table))
        CHECK_OK(gpuctx_table_get_info(s->table, &shot->table));
    gpuctx *const *contexts[] = {&s->ctx, &s->other};
    for (size_t i = 0; i < TEST_COUNT(contexts); i++)
        for (int r = 0; r < RESOURCES && scene_holds(contexts[i]); r++) {
            gpuctx_resource_info *info = &shot->resources[i][r];
            info->struct_size = sizeof *info;
            CHECK_OK(gpuctx_get_resource_info(*contexts[i], (gpuctx_resource)r, info));
        }
}

static void check_unchanged(const scene *s, const snapshot *before)
{
    snapshot after;
    take_snapshot(s, &after);
    CHECK_THAT(after.current_device, ==, before->current_device);
    CHECK_THAT(after.current, ==, before->current);
    if (s->needs & ENDS_CAPTURE && !after.capturing)
        return;
    CHECK_THAT(after.capturing, ==, before->capturing);
    /* What the call had given to a graph returns with that graph, which check_nothing_left sees. */
    if (!after.capturing && !(s->needs & MAKES_PARTS)) {
        CHECK_THAT(after.live_bytes, ==, before->live_bytes);
        CHECK_THAT(after.pinned_live_bytes, ==, before->pinned_live_bytes);
    }
    for (size_t i = 0; i < TEST_COUNT(after.buffer_data); i++) {
        CHECK_THAT(after.buffer_data[i], ==, before->buffer_data[i]);
        CHECK_THAT(after.buffer_sizes[i], ==, before->buffer_sizes[i]);
    }
    CHECK_THAT(after.table.generation, ==, before->table.generation);
    CHECK_THAT(after.table.arrays, ==, before->table.arrays);
    CHECK_THAT(after.table.held_bytes, ==, before->table.held_bytes);
    CHECK_THAT(after.table.changed, ==, before->table.changed);
    for (size_t i = 0; i < TEST_COUNT(after.resources); i++)
        for (int r = 0; r < RESOURCES; r++) {
            const gpuctx_resource_info *was = &before->resources[i][r];
            const gpuctx_resource_info *is = &after.resources[i][r];
            if (!was->present && r >= GPUCTX_RESOURCE_EXEC_STREAM && !is->adopted)
                continue; /* a stream that was made on the way may stay */
            CHECK_THAT(is->handle, ==, was->handle);
            CHECK_THAT(is->bytes, ==, was->bytes);
            CHECK_THAT(is->ownership, ==, was->ownership);
        }
}

static bool driver_stays_broken(void)
{
    return armed->code != GX_SUCCESS && armed->repeat == TEST_FOR_GOOD;
}

static gx_backend unspied, spied;
static void (*install_spy)(gx_backend *table);

/* A stream that can never be waited for again has stopped. If it ran on, nobody could keep a
 * queued copy out of memory that the caller frees after the failure. */
static gx_code sync_or_stop(gpuctx_stream stream)
{
    gx_code code = spied.stream_sync(stream);
    if (code != GX_SUCCESS && driver_stays_broken())
        (void)unspied.stream_sync(stream);
    return code;
}

static void wrap_the_spy(gx_backend *table)
{
    unspied = *table;
    install_spy(table);
    spied = *table;
    table->stream_sync = sync_or_stop;
}

static void check_reported(gpuctx_status status)
{
    reported++;
    CHECK(gpuctx_last_error()[0] != '\0');
    if (armed->code != GX_UNKNOWN) {
        CHECK_STATUS(status, GPUCTX_ERR_NO_MEMORY);
        return;
    }
    CHECK_STATUS(status, GPUCTX_ERR_CUDA);
    CHECK_THAT(gpuctx_last_code(), ==, GX_UNKNOWN);
}

static gpuctx_status retry(const operation *op, scene *s)
{
    int capturing = 1;
    if (op->needs & ENDS_CAPTURE)
        CHECK_OK(gpuctx_is_capturing(s->ctx, &capturing));
    if (!capturing)
        scene_begin_capture(s);
    return op->run(s);
}

/* Constants and workspaces stay for the next context. A trim takes them once no graph has them. */
static void trim_unused(int device)
{
    for (double start = test_now_ms(); CHECK_OK(gpuctx_trim(device, 0)) &&
                                       test_stats(device).live_bytes &&
                                       test_keep_waiting(start, TEST_PATIENCE_MS);)
        ;
}

static void check_nothing_left(scene *s)
{
    scene_verify(s);
    scene_close(s, false);
    if (s->needs & (OP | LEAVES_WORKSPACE))
        trim_unused(s->device);
    check_no_block_is_live(s->device);
    CHECK_OK(gpuctx_shutdown());
    /* A driver that cannot even select a device cannot be given its memory back. */
    bool may_lose = s->needs & FREES_TO_DRIVER && driver_stays_broken();
    check_no_handle_is_left(may_lose ? 1U << TEST_DEVICE_BUFFERS : 0);
    if (may_lose)
        gx_host_restore();
}

/* Gives what was failed, or NULL if the operation makes fewer than `nth` calls. */
static const char *run_round(const operation *op, uint64_t nth)
{
    static scene s, untouched;
    int device = op->needs & USES_CURRENT_DEVICE && !(op->needs & PLACES_THREAD) ? 0 : -1;
    test_use_device(device);
    CHECK_OK(gpuctx_shutdown());
    scene_open(&s, 0, op->needs);
    snapshot before = {.current_device = device};
    if (scene_holds(&s.ctx))
        take_snapshot(&s, &before);
    memcpy(&untouched, &s, sizeof s);

    if (armed->code == GX_SUCCESS)
        test_fail_malloc(nth, armed->repeat);
    else
        test_fail_call(armed->repeat == TEST_ONCE ? ANY_CALL : ANY_FORWARD_CALL, nth, armed->code,
                       armed->repeat);
    gpuctx_status status = op->run(&s);
    const char *failed = test_stop_failing_mallocs() ? "malloc" : test_stop_failing_calls();

    if (!failed) {
        CHECK_OK(status);
    } else if (status != GPUCTX_OK) {
        check_reported(status);
        /* NOLINTNEXTLINE(*-suspicious-memory-comparison,cert-*): the padding is poisoned too */
        CHECK(memcmp(&s, &untouched, sizeof s) == 0);
        /* While the driver can neither fence nor wait, a block is kept for the next sync. */
        if (driver_stays_broken() && scene_holds(&s.ctx) && !before.capturing)
            CHECK_OK(gpuctx_sync(s.ctx));
        check_unchanged(&s, &before);
        /* A failed copy may have written its destination, and reading a table updates it. */
        if (!(op->needs & (CAPTURING | TOUCHES_MEMORY | TABLE_CHANGED)))
            scene_verify(&s);
        CHECK_OK(retry(op, &s));
    }
    check_nothing_left(&s);
    return failed;
}

/* Each round starts the library afresh, which takes milliseconds on a GPU and under TSan. So there
 * only some of the calls fail, unless TEST_EVERY_FAULT is set. */
static uint64_t stride(void)
{
#ifdef __SANITIZE_THREAD__
    const uint64_t on_host = 7;
#else
    const uint64_t on_host = 1;
#endif
    return getenv("TEST_EVERY_FAULT") ? 1 : test_on_host() ? on_host : 19;
}

static void sweep_operation(const operation *op)
{
    /* This thread's error message outlives a shutdown: make it first. */
    CHECK_STATUS(gpuctx_sync(NULL), GPUCTX_ERR_INVALID);
    run_round(op, UINT32_MAX);
    const unsigned failures = test_failures();
    const int64_t live_mallocs = test_live_mallocs();
    for (uint64_t nth = 1 + rounds % stride();; nth += stride()) {
        const char *failed = run_round(op, nth);
        /* Debug mode keeps the memory of every context, so there this is left to ASan. */
        if (!is_debugging())
            CHECK_THAT(test_live_mallocs(), <=, live_mallocs);
        if (test_failures() != failures) {
            FAIL("that was with %s, at number %d: %s", armed->name, (int)nth,
                 failed ? failed : "nothing");
            return;
        }
        if (!failed)
            return;
        rounds++;
    }
}

static void sweep(const fault *with)
{
    if (with->code != GX_UNKNOWN || with->repeat != TEST_ONCE || is_debugging())
        test_needs_host("on a GPU one sweep is enough to see each path unwind");
    scene_set_options();
    test_watchdog(240);
    if (!install_spy) {
        install_spy = gx_backend_wrapper;
        gx_backend_wrapper = wrap_the_spy;
    }
    armed = with;
    rounds = reported = 0;
    for_each_operation(sweep_operation);
    printf("%s: %zu faults, of which %zu were reported and the rest absorbed\n", with->name, rounds,
           reported);
    CHECK_THAT(reported, >, 0);
}

static const fault unknown_once = {"one unknown error", GX_UNKNOWN, TEST_ONCE};
static const fault unknown_for_good = {"lasting unknown errors", GX_UNKNOWN, TEST_FOR_GOOD};
static const fault full_once = {"one out-of-memory", GX_OUT_OF_MEMORY, TEST_ONCE};
static const fault full_for_good = {"lasting out-of-memory", GX_OUT_OF_MEMORY, TEST_FOR_GOOD};
static const fault malloc_once = {"one failed malloc", GX_SUCCESS, TEST_ONCE};
static const fault malloc_for_good = {"lasting failed mallocs", GX_SUCCESS, TEST_FOR_GOOD};

#define SWEEP(name, fault, backing, debug)                                                         \
    static void name(void)                                                                         \
    {                                                                                              \
        test_option("backing", backing);                                                           \
        test_option("pinned_backing", backing);                                                    \
        test_option("debug", debug);                                                               \
        sweep(&(fault));                                                                           \
    }

SWEEP(a_call_fails_once, unknown_once, "pages", "off")
SWEEP(calls_fail_for_good, unknown_for_good, "pages", "off")
SWEEP(the_driver_runs_out_once, full_once, "pages", "off")
SWEEP(a_malloc_fails_once, malloc_once, "pages", "off")
SWEEP(mallocs_fail_for_good, malloc_for_good, "pages", "off")
SWEEP(slabs_run_out_for_good, full_for_good, "slabs", "off")
SWEEP(a_call_fails_once_in_debug_mode, unknown_once, "slabs", "on")
SWEEP(a_malloc_fails_once_in_debug_mode, malloc_once, "slabs", "on")

TEST_MAIN(TEST_CASE(a_call_fails_once), TEST_CASE(calls_fail_for_good),
          TEST_CASE(the_driver_runs_out_once), TEST_CASE(a_malloc_fails_once),
          TEST_CASE(mallocs_fail_for_good), TEST_CASE(slabs_run_out_for_good),
          TEST_CASE(a_call_fails_once_in_debug_mode), TEST_CASE(a_malloc_fails_once_in_debug_mode))
