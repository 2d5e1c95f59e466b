/* Checking a batch of copies, and putting it in order. */
#include "copy/batch.h"

#include "copy/stage.h"
#include "copy/transfers.h"

#include <gpuctx/library.h>
#include <stdlib.h>
#include <string.h>

#define MOST_PACKED_ITEM (256 * GX_KIB)

typedef gx_batch_entry entry;

typedef struct batch {
    gx_queue queue;
    entry *entries;
    size_t count;
} batch;

static gx_batch_path choose_path(const gx_copy *copy)
{
    if (gx_copy_direction(copy) == GPUCTX_HOST_TO_HOST || copy->needs_peer_call)
        return GX_ALONE;
    if (copy->from.kind != GX_PAGEABLE && copy->to.kind != GX_PAGEABLE)
        return GX_DIRECT;
    if (copy->dst.width > gx_min(MOST_PACKED_ITEM, gx_staging_limit()))
        return GX_ALONE;
    return copy->from.kind == GX_PAGEABLE ? GX_PACKED_UP : GX_PACKED_DOWN;
}

static gpuctx_status blame(gpuctx_status status, size_t item)
{
    const char *cause = strstr(gpuctx_last_error(), ": ");
    return gx_fail_code(status, gpuctx_last_code(), "item %zu%s", item, cause ? cause : "");
}

static gpuctx_status collect(batch *b, size_t count, const gpuctx_copy_item *items)
{
    for (size_t i = 0; i < count; i++) {
        if (!items[i].bytes)
            continue;
        entry *e = &b->entries[b->count];
        e->copy.dst = gx_row(items[i].dst, items[i].bytes);
        e->copy.src = gx_row(items[i].src, items[i].bytes);
        gpuctx_status status = gx_copy_check(&b->queue, &e->copy);
        if (status != GPUCTX_OK)
            return blame(status, i);
        e->item = i;
        e->path = choose_path(&e->copy);
        b->count++;
    }
    return GPUCTX_OK;
}

static int compare_addresses(const void *a, const void *b)
{
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

static int by_destination(const void *left, const void *right)
{
    const entry *a = left;
    const entry *b = right;
    return compare_addresses(a->copy.dst.start, b->copy.dst.start);
}

static int by_path_and_device_address(const void *left, const void *right)
{
    const entry *a = left;
    const entry *b = right;
    if (a->path != b->path)
        return (int)a->path - (int)b->path;
    return a->path == GX_PACKED_DOWN ? compare_addresses(a->copy.src.start, b->copy.src.start)
                                     : by_destination(a, b);
}

static void sort(const batch *b, int (*compare)(const void *, const void *))
{
    for (size_t i = 1; i < b->count; i++)
        if (compare(&b->entries[i - 1], &b->entries[i]) > 0) {
            qsort(b->entries, b->count, sizeof *b->entries, compare);
            return;
        }
}

/* For a binary search among destinations that are sorted and apart. */
static int compare_range(const void *range, const void *element)
{
    const gx_rows *rows = range;
    const gx_rows *dst = &((const entry *)element)->copy.dst;
    return gx_rows_overlap(rows, dst) ? 0 : compare_addresses(rows->start, dst->start);
}

static gpuctx_status refuse_overlap(const entry *writer, const entry *other, const char *side)
{
    return gx_fail(GPUCTX_ERR_INVALID, "`dst` of item %zu overlaps `%s` of item %zu", writer->item,
                   side, other->item);
}

static gpuctx_status check_overlaps(const batch *b)
{
    sort(b, by_destination);
    for (size_t i = 1; i < b->count; i++)
        if (gx_rows_overlap(&b->entries[i - 1].copy.dst, &b->entries[i].copy.dst))
            return refuse_overlap(&b->entries[i - 1], &b->entries[i], "dst");
    for (size_t i = 0; i < b->count; i++) {
        const entry *writer =
            bsearch(&b->entries[i].copy.src, b->entries, b->count, sizeof(entry), compare_range);
        if (writer)
            return refuse_overlap(writer, &b->entries[i], "src");
    }
    return GPUCTX_OK;
}

static void count_transfers(const batch *b)
{
    size_t bytes[GX_DIRECTIONS] = {0};
    for (size_t i = 0; i < b->count; i++)
        bytes[gx_copy_direction(&b->entries[i].copy)] += b->entries[i].copy.dst.width;
    for (int direction = 0; direction < GX_DIRECTIONS; direction++)
        if (bytes[direction])
            gx_transfer_count(&b->queue, (gpuctx_direction)direction, bytes[direction]);
}

static gpuctx_status check_and_run(batch *b, size_t count, const gpuctx_copy_item *items)
{
    GX_TRY(collect(b, count, items));
    GX_TRY(check_overlaps(b));
    GX_ON_DEVICE(b->queue.device);
    sort(b, by_path_and_device_address);
    GX_TRY(gx_batch_run(&b->queue, b->entries, b->count));
    count_transfers(b);
    return GPUCTX_OK;
}

gpuctx_status gpuctx_copy_batch(gpuctx *ctx, gpuctx_stream_kind stream, size_t count,
                                const gpuctx_copy_item *items)
{
    GX_CONTEXT_CALL(ctx);
    batch b = {0};
    GX_TRY(gx_queue_open(ctx, stream, &b.queue));
    if (!count)
        return GPUCTX_OK;
    GX_REQUIRE(items);
    if (count > PTRDIFF_MAX / sizeof(entry))
        return gx_fail(GPUCTX_ERR_INVALID, "`count` is %zu, more than memory can hold", count);
    b.entries = calloc(count, sizeof(entry));
    if (!b.entries)
        return gx_fail_host_memory();
    gpuctx_status status = check_and_run(&b, count, items);
    free(b.entries);
    return status;
}
