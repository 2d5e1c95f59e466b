/* Group `tables`: many small arrays. One op is one of these, and a sync:
 * - Filling: create a table, set 1,000 names and update; or copy as many arrays in one batch. The
 *   peer is a pageable cudaMemcpyAsync for each.
 * - Changing: set one random array of a large table, and update. The peer is the same in a table of
 *   1,000. */
#include "data.h"

#include <gpuctx/table.cuh>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ARRAYS = 1000, MOST_ARRAYS = 100000, NAME_BYTES = 16, CHANGES_A_SAMPLE = 360 };

typedef struct state {
    gpuctx *ctx;
    cudaStream_t stream;
    gpuctx_table *table;
    char *device; /* for the ways without a table */
    size_t count; /* of arrays */
    bool resizes;
    uint64_t random, changes, moved;
    size_t last, last_source, last_bytes; /* the latest change */
} state;

static char names[MOST_ARRAYS][NAME_BYTES];
static char *data; /* array i is KiB number i */

/* With gaps, and at no fixed distance. */
static char *place_of(const state *s, size_t index)
{
    return s->device + 2 * KIB * index + index % 3 * 256;
}

/* `arg` has a state for each library. */
static void *enter(void *arg, int thread)
{
    (void)thread;
    state *s = (state *)arg + bench_library();
    BENCH_OK(gpuctx_current(&s->ctx));
    BENCH_OK(gpuctx_exec_stream(s->ctx, &s->stream));
    BENCH_OK(gpuctx_table_create(s->ctx, 0, &s->table));
    BENCH_OK(gpuctx_malloc(s->ctx, 2 * KIB * ARRAYS, (void **)&s->device));
    return s;
}

static void leave(void *arg)
{
    state *s = arg;
    BENCH_OK(gpuctx_table_destroy(s->ctx, s->table));
    BENCH_OK(gpuctx_free(s->ctx, s->device));
}

static void check_bytes(const void *device, size_t source, size_t bytes)
{
    char found[KIB];
    BENCH_CUDA(cudaMemcpy(found, device, bytes, cudaMemcpyDeviceToHost));
    BENCH_REQUIRE(memcmp(found, data + source * KIB, bytes) == 0);
}

static void check_array(const state *s, size_t index, size_t source, size_t bytes)
{
    gpuctx_descriptor descriptor;
    gpuctx_table_args args;
    BENCH_OK(gpuctx_table_find(s->ctx, s->table, names[index], &descriptor));
    BENCH_OK(gpuctx_table_get_args(s->ctx, s->table, &args));
    BENCH_REQUIRE(descriptor.bytes == bytes);
    check_bytes(gpuctx_table_data(&args, &descriptor), source, bytes);
}

/* Each op starts from a new table, and pays for the end of the old one. */
static void fill_table(void *arg, size_t ops)
{
    state *s = arg;
    for (; ops; ops--) {
        BENCH_OK(gpuctx_table_destroy(s->ctx, s->table));
        BENCH_OK(gpuctx_table_create(s->ctx, 0, &s->table));
        for (size_t i = 0; i < s->count; i++)
            BENCH_OK(gpuctx_table_set(s->ctx, s->table, names[i], data + i * KIB, KIB, 0));
        BENCH_OK(gpuctx_table_update(s->ctx, s->table));
        BENCH_OK(gpuctx_sync(s->ctx));
    }
}

static void upload_each(void *arg, size_t ops)
{
    const state *s = arg;
    for (; ops; ops--) {
        for (size_t i = 0; i < ARRAYS; i++)
            BENCH_CUDA(cudaMemcpyAsync(place_of(s, i), data + i * KIB, KIB, cudaMemcpyHostToDevice,
                                       s->stream));
        BENCH_CUDA(cudaStreamSynchronize(s->stream));
    }
}

static void upload_batch(void *arg, size_t ops)
{
    const state *s = arg;
    gpuctx_copy_item items[ARRAYS];
    for (; ops; ops--) {
        for (size_t i = 0; i < ARRAYS; i++)
            items[i] = (gpuctx_copy_item){place_of(s, i), data + i * KIB, KIB};
        BENCH_OK(gpuctx_copy_batch(s->ctx, GPUCTX_EXEC, ARRAYS, items));
        BENCH_OK(gpuctx_sync(s->ctx));
    }
}

static void check_table_and_leave(void *arg)
{
    for (size_t i = 0; i < ARRAYS; i++)
        check_array(arg, i, i, KIB);
    leave(arg);
}

static void check_uploads_and_leave(void *arg)
{
    const state *s = arg;
    for (size_t i = 0; i < ARRAYS; i++)
        check_bytes(place_of(s, i), i, KIB);
    leave(arg);
}

static void measure_filling(void)
{
    state states[3][BENCH_MAX_LIBRARIES] = {{{.count = ARRAYS}, {.count = ARRAYS}}};
    const bench_side sides[] = {
        {"gpuctx_table", fill_table, states[0], enter, NULL, check_table_and_leave, true},
        {"gpuctx_copy_batch", upload_batch, states[1], enter, NULL, check_uploads_and_leave, true},
        {"one upload each", upload_each, states[2], enter, NULL, check_uploads_and_leave, false}};
    bench_figure figures[3];
    bench_compare(&(bench_plan){.work = "1,000 arrays of 1 KiB"}, sides, 3, figures);
    bench_judge(figures[0], BENCH_FASTER, 8, figures[2], "1,000 arrays of 1 KiB into a table");
    bench_judge(figures[1], BENCH_REPORT, 0, figures[2], "1,000 scattered KiB in one batch");
}

static uint64_t bytes_moved(void)
{
    gpuctx_transfer_stats stats = {.struct_size = sizeof stats};
    BENCH_OK(gpuctx_get_transfer_stats(&stats));
    return stats.bytes[GPUCTX_HOST_TO_DEVICE] + stats.bytes[GPUCTX_DEVICE_TO_DEVICE];
}

static void *enter_filled(void *arg, int thread)
{
    state *s = enter(arg, thread);
    fill_table(s, 1);
    return s;
}

static void change_one(void *arg, size_t ops)
{
    state *s = arg;
    s->changes += ops;
    s->moved -= bytes_moved();
    for (; ops; ops--) {
        s->last = bench_random(&s->random) % s->count;
        s->last_source = bench_random(&s->random) % ARRAYS;
        s->last_bytes = s->resizes ? KIB - 1 - bench_random(&s->random) % 64 : KIB;
        BENCH_OK(gpuctx_table_set(s->ctx, s->table, names[s->last], data + s->last_source * KIB,
                                  s->last_bytes, 0));
        BENCH_OK(gpuctx_table_update(s->ctx, s->table));
        BENCH_OK(gpuctx_sync(s->ctx));
    }
    s->moved += bytes_moved();
}

static void check_change(void *arg)
{
    const state *s = arg;
    check_array(s, s->last, s->last_source, s->last_bytes);
}

static bench_figure bytes_a_change(const char *name, const state *states)
{
    double bytes[BENCH_MAX_LIBRARIES] = {0};
    for (int library = 0; library < bench_library_count(); library++)
        bytes[library] = (double)states[library].moved / (double)states[library].changes;
    return bench_paired(name, &bytes[BENCH_OUR_LIBRARY], &bytes[BENCH_BASELINE], 1);
}

/* Each size of table is held against one of 1,000 arrays. The bytes include compaction, so a sample
 * is a number of changes, not a time: a faster table would otherwise compact more often. */
static void measure_changes(bool resizes)
{
    static const char *const sizes[] = {"1,000 arrays", "10,000 arrays", "100,000 arrays"};
    const char *verb = resizes ? "resize" : "change";
    state states[3][BENCH_MAX_LIBRARIES];
    bench_side sides[3];
    bench_figure times[3];
    bench_figure bytes[3];
    for (size_t i = 0, count = ARRAYS; i < 3; i++, count *= 10) {
        states[i][BENCH_OUR_LIBRARY] = (state){.count = count, .resizes = resizes, .random = i};
        states[i][BENCH_BASELINE] = states[i][BENCH_OUR_LIBRARY];
        sides[i] =
            (bench_side){sizes[i], change_one, states[i], enter_filled, check_change, leave, true};
    }
    bench_plan plan = {.work = resizes ? "resize 1 array" : "change 1 array",
                       .sample_ms = 1000,
                       .max_ops = CHANGES_A_SAMPLE};
    bench_compare(&plan, sides, 3, times);
    for (size_t i = 0; i < 3; i++)
        bytes[i] = bytes_a_change(sizes[i], states[i]);
    for (size_t i = 1; i < 3; i++) {
        bench_judge(times[i], BENCH_WITHIN, 1.5, times[0], "%s 1 of %s: time", verb, sizes[i]);
        bench_row row = {bytes[i], bytes[0], BENCH_WITHIN, 1.5, .unit = "bytes"};
        bench_report(&row, "%s 1 of %s: bytes moved", verb, sizes[i]);
    }
}

void tables(void)
{
    data = bench_calloc(MOST_ARRAYS, KIB);
    fill_random(data, MOST_ARRAYS * KIB, 1);
    for (int i = 0; i < MOST_ARRAYS; i++)
        snprintf(names[i], NAME_BYTES, "mesh/%d", i);
    measure_filling();
    measure_changes(false);
    measure_changes(true);
    free(data);
}
