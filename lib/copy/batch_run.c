/* Small pageable copies share a pinned block and, going to the host, a wait. Neighbours become one
 * transfer, equal items at a fixed distance one pitched transfer, and the rest one driver call. */
#include "copy/batch.h"

#include "copy/copy_list.h"
#include "copy/stage.h"

#include <string.h>

#define MOST_PACKED_GROUP (4 * GX_MIB)
enum { LEAST_ROWS = 8, LEAST_SCATTERED = 4, MOST_SCATTERED = 128 };

typedef gx_batch_entry entry;

typedef struct scattered {
    size_t count;
    void *dsts[MOST_SCATTERED], *srcs[MOST_SCATTERED];
    size_t sizes[MOST_SCATTERED];
} scattered;

static size_t bytes_of(const entry *e)
{
    return e->copy.dst.width;
}

static bool same_allocations(const entry *a, const entry *b)
{
    return a->copy.to.start == b->copy.to.start && a->copy.from.start == b->copy.from.start;
}

/* `packed` + `at` stands in for the pageable side. */
static gpuctx_copy_item transfer_of(const entry *e, char *packed, size_t at)
{
    return (gpuctx_copy_item){e->path == GX_PACKED_DOWN ? packed + at : e->copy.dst.start,
                              e->path == GX_PACKED_UP ? packed + at : e->copy.src.start,
                              bytes_of(e)};
}

/* The rows that the first of these entries make. */
static void find_rows(const entry *group, size_t count, char *packed, size_t at, gx_rows *dst,
                      gx_rows *src)
{
    gpuctx_copy_item first = transfer_of(group, packed, at);
    *dst = gx_row(first.dst, first.bytes);
    *src = gx_row(first.src, first.bytes);
    for (size_t row = 1; row < count; row++) {
        gpuctx_copy_item next = transfer_of(&group[row], packed, at + row * first.bytes);
        if (next.bytes != first.bytes || !same_allocations(group, &group[row]) ||
            (char *)next.dst < dst->start + first.bytes ||
            (const char *)next.src < src->start + first.bytes)
            return;
        size_t dst_offset = (size_t)((char *)next.dst - dst->start);
        size_t src_offset = (size_t)((const char *)next.src - src->start);
        if (row == 1) {
            dst->pitch = dst_offset;
            src->pitch = src_offset;
        }
        if (dst_offset != row * dst->pitch || src_offset != row * src->pitch)
            return;
        dst->height = src->height = row + 1;
    }
}

static gpuctx_status flush(const gx_queue *queue, scattered *rest)
{
    size_t count = rest->count;
    rest->count = 0;
    if (count >= LEAST_SCATTERED && !queue->capturing && !gx_is_default_stream(queue->stream))
        return gx_check(
            queue->device,
            gx_driver.copy_batch(rest->dsts, rest->srcs, rest->sizes, count, queue->stream),
            "a batch of copies");
    for (size_t i = 0; i < count; i++)
        GX_TRY(gx_queue_bytes(queue, rest->dsts[i], rest->srcs[i], rest->sizes[i]));
    return GPUCTX_OK;
}

/* The first entry, and those that carry on where it ends. Gives their number. */
static size_t add_neighbours(scattered *rest, const entry *group, size_t count, char *packed,
                             size_t at)
{
    gpuctx_copy_item run = transfer_of(group, packed, at);
    size_t taken = 1;
    for (; taken < count && same_allocations(group, &group[taken]); taken++) {
        gpuctx_copy_item next = transfer_of(&group[taken], packed, at + run.bytes);
        if (!gx_copy_item_extend(&run, next.dst, next.src, next.bytes))
            break;
    }
    rest->dsts[rest->count] = run.dst;
    rest->srcs[rest->count] = (void *)run.src;
    rest->sizes[rest->count++] = run.bytes;
    return taken;
}

static gpuctx_status send(const gx_queue *queue, const entry *group, size_t count, char *packed)
{
    scattered rest;
    rest.count = 0;
    for (size_t i = 0, at = 0; i < count;) {
        gx_rows dst;
        gx_rows src;
        find_rows(group + i, count - i, packed, at, &dst, &src);
        if (dst.height >= LEAST_ROWS) {
            GX_TRY(gx_queue_rows(queue, &dst, &src));
            i += dst.height;
            at += gx_rows_bytes(&dst);
            continue;
        }
        i += add_neighbours(&rest, group + i, count - i, packed, at);
        at += rest.sizes[rest.count - 1];
        if (rest.count == MOST_SCATTERED)
            GX_TRY(flush(queue, &rest));
    }
    return flush(queue, &rest);
}

static gpuctx_status upload(const gx_queue *queue, const entry *group, size_t count, char *packed)
{
    for (size_t i = 0, at = 0; group->path == GX_PACKED_UP && i < count;
         at += bytes_of(&group[i++]))
        memcpy(packed + at, group[i].copy.src.start, bytes_of(&group[i]));
    GX_TRY(send(queue, group, count, packed));
    for (size_t i = 0; i < count; i++)
        if (!i || !same_allocations(&group[i - 1], &group[i]))
            GX_TRY(gx_copy_keep_blocks(queue, &group[i].copy));
    return GPUCTX_OK;
}

static gpuctx_status download(const gx_queue *queue, const entry *group, size_t count, char *packed)
{
    GX_TRY(send(queue, group, count, packed));
    GX_TRY(gx_queue_wait(queue));
    for (size_t i = 0, at = 0; i < count; at += bytes_of(&group[i++]))
        memcpy(group[i].copy.dst.start, packed + at, bytes_of(&group[i]));
    return GPUCTX_OK;
}

static gpuctx_status run_group(const gx_queue *queue, const entry *group, size_t count,
                               size_t bytes)
{
    if (group->path == GX_DIRECT)
        return upload(queue, group, count, NULL);
    char *packed = NULL;
    bool up = group->path == GX_PACKED_UP;
    if (group->path != GX_ALONE)
        GX_TRY(gx_staging_take(queue, bytes, up, &packed));
    if (!packed) {
        for (size_t i = 0; i < count; i++)
            GX_TRY(gx_copy_run(queue, &group[i].copy));
        return GPUCTX_OK;
    }
    gpuctx_status status =
        up ? upload(queue, group, count, packed) : download(queue, group, count, packed);
    gx_staging_give(queue, packed, bytes, !up && status == GPUCTX_OK);
    return status;
}

gpuctx_status gx_batch_run(const gx_queue *queue, const entry *entries, size_t count)
{
    size_t most = gx_min(MOST_PACKED_GROUP, gx_staging_limit());
    for (const entry *first = entries, *end = first + count; first < end;) {
        size_t bytes = bytes_of(first);
        const entry *next = first + 1;
        for (; next < end && next->path == first->path && bytes + bytes_of(next) <= most; next++)
            bytes += bytes_of(next);
        GX_TRY(run_group(queue, first, (size_t)(next - first), bytes));
        first = next;
    }
    return GPUCTX_OK;
}
