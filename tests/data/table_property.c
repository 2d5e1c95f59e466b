/* Random changes, kernel writes and failed updates, against a plain map. */
#include "tables.h"

enum { MOST_NAMES = 1500 };

typedef struct model_array {
    unsigned char *data; /* NULL if the name is not set */
    size_t bytes, alignment;
} model_array;

typedef struct model {
    gpuctx *ctx;
    gpuctx_table *table;
    test_random random;
    size_t names, most_bytes;
    bool waits_for_plain_copies;       /* if every wait failed, one would outlive its source */
    model_array wanted[MOST_NAMES];    /* with the changes */
    model_array on_device[MOST_NAMES]; /* shares data with `wanted` where nothing changed */
    gpuctx_table_args args;
} model;

static void replace(model_array *array, const model_array *keeper, model_array next)
{
    if (array->data != keeper->data)
        free(array->data);
    *array = next;
}

static void set_one(model *m, size_t index)
{
    model_array next = m->wanted[index];
    if (!next.data || test_random_below(&m->random, 2)) {
        next.bytes = test_random_size(&m->random, 1, m->most_bytes) - 1;
        next.alignment =
            test_random_below(&m->random, 4) ? 0 : (size_t)1 << test_random_below(&m->random, 13);
    }
    next.data = pattern(test_random_next(&m->random), next.bytes);
    bool device_only = !test_random_below(&m->random, 8);
    if (device_only)
        memset(next.data, 0, next.bytes);
    CHECK_OK(gpuctx_table_set(m->ctx, m->table, name_of(index).text, device_only ? NULL : next.data,
                              next.bytes, next.alignment));
    replace(&m->wanted[index], &m->on_device[index], next);
}

static void remove_one(model *m, size_t index)
{
    int found = -1;
    CHECK_OK(gpuctx_table_remove(m->table, name_of(index).text, &found));
    CHECK_THAT(found, ==, m->wanted[index].data != NULL);
    replace(&m->wanted[index], &m->on_device[index], (model_array){0});
}

static void clear(model *m)
{
    CHECK_OK(gpuctx_table_clear(m->table));
    for (size_t i = 0; i < m->names; i++)
        replace(&m->wanted[i], &m->on_device[i], (model_array){0});
}

/* One read for each buffer, because a read for each array would take most of the test's time. */
static void fetch_buffers(const model *m, gpuctx_table_args *view)
{
    size_t ends[GPUCTX_MAX_TABLE_BUFFERS] = {0};
    for (size_t slot = 0; slot < view->slots; slot++) {
        const gpuctx_descriptor *d = &view->descriptors[slot];
        ends[d->buffer] = gx_max(ends[d->buffer], d->offset + d->bytes);
    }
    for (size_t i = 0; i < GPUCTX_MAX_TABLE_BUFFERS; i++) {
        view->buffers[i] = malloc(ends[i] + 1);
        REQUIRE(view->buffers[i]);
        if (ends[i])
            test_read(test_exec(m->ctx), view->buffers[i], m->args.buffers[i], ends[i]);
    }
}

static void check_device(model *m)
{
    gpuctx_table_args view = fetch_descriptors(m->ctx, m->args);
    fetch_buffers(m, &view);
    for (size_t i = 0; i < m->names && !test_failures(); i++) {
        const model_array *array = &m->on_device[i];
        const gpuctx_descriptor *d = gpuctx_table_lookup(&view, gpuctx_table_key(name_of(i).text));
        if (!CHECK((d != NULL) == (array->data != NULL)) || !d || !array->data)
            continue;
        size_t alignment = array->alignment ? array->alignment : 16;
        CHECK_THAT((uintptr_t)gpuctx_table_data(&m->args, d) % alignment, ==, 0);
        const void *data = gpuctx_table_data(&view, d);
        if (CHECK_THAT(d->bytes, ==, array->bytes) && data)
            CHECK(memcmp(data, array->data, array->bytes) == 0);
        gpuctx_descriptor host;
        if (!table_info(m->table).changed &&
            CHECK_OK(gpuctx_table_find(m->ctx, m->table, name_of(i).text, &host)))
            CHECK(memcmp(&host, d, sizeof host) == 0);
    }
    for (size_t i = 0; i < GPUCTX_MAX_TABLE_BUFFERS; i++)
        free(view.buffers[i]);
    free((void *)view.descriptors);
}

static void check_waste(const model *m)
{
    size_t count = 0;
    size_t aligned_bytes = 0;
    for (size_t i = 0; i < m->names; i++)
        if (m->wanted[i].data) {
            count++;
            aligned_bytes += m->wanted[i].bytes + gx_max(m->wanted[i].alignment, 16);
        }
    gpuctx_table_info info = table_info(m->table);
    CHECK_THAT(info.arrays, ==, count);
    CHECK_THAT(info.live_bytes, <=, aligned_bytes + 4096 * info.buffers);
    CHECK_THAT(info.held_bytes - info.live_bytes, <=, info.held_bytes / 4 + 4096 * info.buffers);
}

/* Kernels that still have the old arguments must see nothing of a failed update. */
static void update_with_a_fault(model *m)
{
    test_fail_call(ANY_FORWARD_CALL, 1 + test_random_size(&m->random, 1, 60), GX_UNKNOWN,
                   m->waits_for_plain_copies ? TEST_ONCE
                                             : (test_repeat)test_random_below(&m->random, 2));
    gpuctx_status status = gpuctx_table_update(m->ctx, m->table);
    test_stop_failing_calls();
    if (status == GPUCTX_OK)
        return;
    CHECK_THAT(table_info(m->table).generation, ==, m->args.generation);
    CHECK_OK(gpuctx_sync(m->ctx)); /* the update's own wait may have been failed too */
    check_device(m);
}

static void accept_update(model *m)
{
    gpuctx_table_args args = table_args(m->ctx, m->table);
    if (args.generation == m->args.generation)
        CHECK(memcmp(&args, &m->args, sizeof args) == 0);
    m->args = args;
    for (size_t i = 0; i < m->names; i++)
        replace(&m->on_device[i], &m->wanted[i], m->wanted[i]);
    check_device(m);
    check_waste(m);
}

static void write_as_a_kernel(model *m, size_t index)
{
    model_array *array = &m->on_device[index];
    if (!array->data || !array->bytes)
        return;
    int byte = (int)test_random_below(&m->random, 256);
    test_fill(test_exec(m->ctx), array_address(m->ctx, m->table, name_of(index).text), byte,
              array->bytes);
    memset(array->data, byte, array->bytes);
}

/* The share of removals swings, so that the table fills and drains. */
static void run_round(model *m, size_t round)
{
    size_t removals = round / 25 % 3 == 2 ? 95 : 15;
    size_t most = test_random_below(&m->random, 3) ? 3 : m->names;
    for (size_t left = test_random_size(&m->random, 1, most); left; left--) {
        size_t index = test_random_below(&m->random, m->names);
        if (test_random_below(&m->random, 100) < removals)
            remove_one(m, index);
        else
            set_one(m, index);
    }
    if (!test_random_below(&m->random, 70))
        clear(m);
    if (!test_random_below(&m->random, 3)) {
        update_with_a_fault(m);
        if (table_info(m->table).changed)
            return;
    }
    accept_update(m);
    write_as_a_kernel(m, test_random_below(&m->random, m->names));
}

static void run(size_t buffers, size_t names, size_t most_bytes, size_t rounds, bool pinned)
{
    static model m;
    if (!pinned)
        test_option("pinned_limit", "1");
    m = (model){.ctx = test_current(), .names = names, .most_bytes = most_bytes};
    m.waits_for_plain_copies = !pinned;
    m.random = test_random_start(names);
    m.table = new_table(m.ctx, buffers);
    m.args = table_args(m.ctx, m.table);
    for (size_t round = 0; round < rounds && !test_failures(); round++)
        run_round(&m, round);
    clear(&m);
    accept_update(&m);
    CHECK_OK(gpuctx_table_destroy(m.ctx, m.table));
    CHECK_OK(gpuctx_sync(m.ctx));
    CHECK_THAT(test_stats(0).live_bytes, ==, 0);
    CHECK_THAT(test_stats(0).pinned_live_bytes, ==, 0);
}

static void few_large_arrays_in_one_buffer(void)
{
    run(1, 12, 100000, 400, true);
}

static void some_arrays_in_three_buffers(void)
{
    run(3, 200, 8000, 300, true);
}

static void many_small_arrays(void)
{
    run(0, MOST_NAMES, 300, 150, true);
}

static void no_pinned_memory(void)
{
    run(2, 40, 5000, 150, false);
}

TEST_MAIN(TEST_CASE(few_large_arrays_in_one_buffer), TEST_CASE(some_arrays_in_three_buffers),
          TEST_CASE(many_small_arrays), TEST_CASE(no_pinned_memory))
