/* Actions on blocks, pinned memory, scratch, buffers, tables and the pool. */
#include "stress/stress.h"

#include <stdlib.h>
#include <string.h>

static bool replace_block(worker *w)
{
    block *b = &w->blocks[pick(w, BLOCKS_EACH)];
    if (b->ptr && pick(w, 2))
        block_verify(w, w->ctx, b);
    if (b->ptr)
        block_destroy(w, w->ctx, b);
    return block_create(w, w->ctx, b);
}

/* Drives the pool to its limit, so that it takes back the caches of the others. */
static bool exhaust_memory(worker *w)
{
    void *taken[64];
    size_t count = 0;
    while (count < TEST_COUNT(taken) &&
           GOT(gpuctx_malloc(w->ctx, (1 + count) * (512 << 10), &taken[count])))
        count++;
    bool ran_out = CHECK_THAT(count, <, TEST_COUNT(taken));
    while (count > 0)
        CHECK_OK(gpuctx_free(w->ctx, taken[--count]));
    return ran_out;
}

static bool upload_from_pinned(worker *w)
{
    block b;
    void *pinned;
    if (!block_create(w, w->ctx, &b))
        return false;
    bool done = GOT(gpuctx_host_alloc(w->ctx, b.bytes, &pinned));
    if (done) {
        memset(pinned, ++b.byte, b.bytes);
        CHECK_OK(gpuctx_order_streams(w->ctx, GPUCTX_SPECIAL));
        CHECK_OK(gpuctx_copy_on(w->ctx, GPUCTX_SPECIAL, b.ptr, pinned, b.bytes));
        CHECK_OK(gpuctx_host_free(w->ctx, pinned));
        CHECK_OK(gpuctx_order_streams(w->ctx, GPUCTX_EXEC));
        block_verify(w, w->ctx, &b);
    }
    block_destroy(w, w->ctx, &b);
    return done;
}

static bool use_scratch(worker *w)
{
    block b = {.bytes = test_random_size(&w->random, 1, MAX_BLOCK_BYTES),
               .device = gpuctx_device(w->ctx)};
    if (!GOT(gpuctx_scratch(w->ctx, pick(w, 2) ? GPUCTX_ALLOCATION : GPUCTX_SCALAR, b.bytes,
                            &b.ptr)))
        return false;
    block_fill(w, w->ctx, &b);
    return block_verify(w, w->ctx, &b);
}

static bool find_tickets_at_zero(worker *w)
{
    block reduction = {.bytes = GPUCTX_REDUCTION_TICKET_OFFSET + sizeof(unsigned)};
    unsigned *tickets;
    return GOT(gpuctx_scratch(w->ctx, GPUCTX_REDUCTION, 0, &reduction.ptr)) &&
           block_verify(w, w->ctx, &reduction) && GOT(gpuctx_tickets(w->ctx, 8, &tickets)) &&
           block_verify(w, w->ctx, &(block){.ptr = tickets, .bytes = 8 * sizeof *tickets});
}

static bool push_temporaries(worker *w)
{
    block pushed[3];
    gpuctx_mark mark;
    size_t count = 0;
    REQUIRE_OK(gpuctx_scratch_mark(w->ctx, &mark));
    for (; count < TEST_COUNT(pushed); count++) {
        pushed[count].device = gpuctx_device(w->ctx);
        pushed[count].bytes = test_random_size(&w->random, 1, MAX_BLOCK_BYTES);
        if (!GOT(gpuctx_scratch_push(w->ctx, pushed[count].bytes, &pushed[count].ptr)))
            break;
        block_fill(w, w->ctx, &pushed[count]);
    }
    if (count > 0)
        block_verify(w, w->ctx, &pushed[pick(w, count)]);
    CHECK_OK(gpuctx_scratch_pop(w->ctx, mark));
    return count == TEST_COUNT(pushed);
}

static bool resize_buffer(worker *w)
{
    block b = {.bytes = test_random_size(&w->random, 1, MAX_BLOCK_BYTES / 2),
               .device = gpuctx_device(w->ctx)};
    gpuctx_buffer *buffer, *copy;
    gpuctx_memory_kind kind = pick(w, 4) ? GPUCTX_MEMORY_DEVICE : GPUCTX_MEMORY_PINNED;
    if (!GOT(gpuctx_buffer_create(w->ctx, kind, b.bytes, &buffer)))
        return false;
    b.ptr = gpuctx_buffer_data(buffer);
    block_fill(w, w->ctx, &b);
    bool done = GOT(gpuctx_buffer_resize(w->ctx, buffer, 2 * b.bytes));
    if (GOT(gpuctx_buffer_to_host(w->ctx, buffer, &copy))) {
        CHECK(all_bytes(gpuctx_buffer_data(copy), b.byte, b.bytes));
        CHECK_OK(gpuctx_buffer_release(w->ctx, copy));
    }
    CHECK_OK(gpuctx_buffer_release(w->ctx, buffer));
    return done;
}

static bool change_table(worker *w)
{
    static const char *const names[] = {"a", "b", "c"};
    gpuctx_table *table;
    if (!GOT(gpuctx_table_create(w->ctx, 2, &table)))
        return false;
    bool done = true;
    for (int byte = 1; byte <= 4 && done; byte++) {
        const char *name = names[pick(w, TEST_COUNT(names))];
        size_t bytes = test_random_size(&w->random, 1, 32 << 10);
        gpuctx_table_args args;
        gpuctx_descriptor at;
        memset(w->host, byte, bytes);
        done = GOT(gpuctx_table_set(w->ctx, table, name, w->host, bytes, 0)) &&
               GOT(gpuctx_table_get_args(w->ctx, table, &args)) &&
               GOT(gpuctx_table_find(w->ctx, table, name, &at)) &&
               block_verify(w, w->ctx,
                            &(block){(char *)args.buffers[at.buffer] + at.offset, bytes, byte,
                                     gpuctx_device(w->ctx)});
    }
    CHECK_OK(gpuctx_table_destroy(w->ctx, table));
    return done;
}

/* Its cache is taken away while it sleeps, or just as it wakes; its live block must not be. */
static bool sleep_past_idle_age(worker *w)
{
    block kept, freed;
    if (!block_create(w, w->ctx, &kept))
        return false;
    if (block_create(w, w->ctx, &freed))
        block_destroy(w, w->ctx, &freed);
    test_sleep_ms((double)(IDLE_AGE_MS + pick(w, 3 * IDLE_AGE_MS)));
    bool done = replace_block(w) && block_verify(w, w->ctx, &kept);
    block_destroy(w, w->ctx, &kept);
    return done;
}

static bool trim(worker *w)
{
    return CHECK_OK(gpuctx_trim((int)pick(w, (size_t)w->devices), pick(w, 2) * GX_PAGE_BYTES));
}

static bool report(worker *w)
{
    char *text;
    REQUIRE_OK(gpuctx_report(pick(w, 2) ? GPUCTX_TEXT : GPUCTX_JSON, &text));
    bool done = CHECK(strstr(text, "device") != NULL);
    free(text);
    return done;
}

const action memory_actions[] = {{"replace a block", 60, replace_block},
                                 {"exchange a block", 12, exchange_block},
                                 {"upload from pinned", 8, upload_from_pinned},
                                 {"use scratch", 8, use_scratch},
                                 {"find tickets at zero", 4, find_tickets_at_zero},
                                 {"push temporaries", 6, push_temporaries},
                                 {"resize a buffer", 4, resize_buffer},
                                 {"change a table", 2, change_table},
                                 {"sleep", 2, sleep_past_idle_age},
                                 {"trim", 1, trim},
                                 {"report", 1, report},
                                 {NULL, 0, NULL}};

const action tight_actions[] = {{"exhaust memory", 1, exhaust_memory}, {NULL, 0, NULL}};
