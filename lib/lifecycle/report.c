#include "lifecycle/report.h"

#include "base/lock.h"
#include "base/options.h"
#include "base/text.h"
#include "burst/order.h"
#include "context/affinity.h"
#include "context/context.h"
#include "heap/heaps.h"
#include "pool/controls.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct row {
    uint32_t serial;
    int device;
    const char *kind;
    char label[GPUCTX_MAX_LABEL + 1];
    size_t streams, blocks, block_bytes, scratch_bytes, cached_bytes, pinned_bytes;
} row;

/* Blocks of foreign streams and of contexts that have ended go in their device's `others`. */
typedef struct census {
    row *rows;
    size_t count;
    row others[GX_MAX_DEVICES];
} census;

static bool list_contexts(census *all)
{
    static const char *const kinds[] = {"ended", "thread", "explicit", "child", "idle child"};
    GX_LOCKED(&gx_contexts_lock);
    size_t count = 1;
    GX_LIST_FOR_EACH (link, &gx_contexts)
        count++;
    all->rows = calloc(count, sizeof *all->rows);
    if (!all->rows)
        return false;
    GX_LIST_FOR_EACH (link, &gx_contexts) {
        const gpuctx *ctx = GX_CONTAINER(link, gpuctx, link);
        row *added = &all->rows[all->count++];
        gx_role role = ctx->role; /* as an array index, gcc 12 would not load it atomically */
        *added = (row){.serial = ctx->serial, .device = ctx->device->index, .kind = kinds[role]};
        for (int kind = GPUCTX_EXEC; kind <= GPUCTX_SPECIAL; kind++)
            added->streams += ctx->streams.handles[kind] != NULL;
        memcpy(added->label, ctx->label, sizeof added->label);
    }
    return true;
}

static int compare_serial(const void *serial, const void *element)
{
    uint32_t wanted = *(const uint32_t *)serial;
    uint32_t found = ((const row *)element)->serial;
    return (wanted > found) - (wanted < found);
}

static row *row_of(census *all, uint32_t serial, int device)
{
    row *found = bsearch(&serial, all->rows, all->count, sizeof *all->rows, compare_serial);
    return found ? found : &all->others[device];
}

static void count_block(gx_block *block, uintptr_t owner, void *all)
{
    const gx_heap *heap = gx_owner_heap(owner);
    row *into = row_of(all, gx_peek(block->context), heap->device->index);
    size_t size = gx_peek(block->size);
    if (heap->pinned) {
        into->pinned_bytes += size;
    } else if (owner & GX_INTERNAL) {
        into->scratch_bytes += size;
    } else {
        into->blocks++;
        into->block_bytes += size;
    }
}

static void count_caches(gx_heap *heap, void *all)
{
    GX_LOCKED(&gx_stores_lock);
    GX_LIST_FOR_EACH (link, &heap->stores) {
        const gx_store *store = GX_STORE_OF(link);
        row_of(all, store->context, heap->device->index)->cached_bytes += gx_store_cached(store);
    }
}

static void add_row_json(gx_text *text, const row *r)
{
    gx_text_add(
        text,
        "\"blocks\": %zu, \"block_bytes\": %zu, \"scratch_bytes\": %zu, \"cached_bytes\": %zu, "
        "\"pinned_bytes\": %zu}",
        r->blocks, r->block_bytes, r->scratch_bytes, r->cached_bytes, r->pinned_bytes);
}

static void add_device_json(gx_text *text, const census *all, const gx_device *device,
                            const gpuctx_stats *stats)
{
    gx_text_add(text, "\n  {\"device\": %d, \"name\": ", device->index);
    gx_text_add_json(text, device->properties.name);
    gx_text_add(
        text,
        ", \"live_bytes\": %zu, \"live_peak\": %zu, \"held_bytes\": %zu, \"held_peak\": %zu, "
        "\"streams\": %zu, \"events\": %zu, \"contexts\": [",
        stats->live_bytes, stats->live_peak, stats->held_bytes, stats->held_peak, stats->streams,
        stats->events);
    const char *separator = "";
    for (const row *r = all->rows; r < all->rows + all->count; r++) {
        if (r->device != device->index)
            continue;
        gx_text_add(text, "%s\n    {\"id\": %u, \"kind\": \"%s\", \"label\": ", separator,
                    r->serial, r->kind);
        gx_text_add_json(text, r->label);
        gx_text_add(text, ", \"streams\": %zu, ", r->streams);
        add_row_json(text, r);
        separator = ",";
    }
    gx_burst_counts bursts = gx_bursts_count(device);
    gx_text_add(text,
                "],\n   \"bursts\": {\"graphs\": %zu, \"graph_launches\": %zu, "
                "\"plain_launches\": %zu, \"resident_ops\": %zu},\n   \"others\": {",
                bursts.graphs, bursts.in_graphs, bursts.plain, bursts.in_residents);
    add_row_json(text, &all->others[device->index]);
    gx_text_add(text, "}");
}

static void add_row_text(gx_text *text, const row *r)
{
    gx_text_add(text, ": %s in %zu blocks, scratch %s, cached %s, pinned %s\n",
                gx_size(r->block_bytes).text, r->blocks, gx_size(r->scratch_bytes).text,
                gx_size(r->cached_bytes).text, gx_size(r->pinned_bytes).text);
}

static void add_device_text(gx_text *text, const census *all, const gx_device *device,
                            const gpuctx_stats *stats)
{
    gx_text_add(text,
                "device %d (%s): live %s (peak %s), held %s (peak %s), %zu streams, %zu events\n",
                device->index, device->properties.name, gx_size(stats->live_bytes).text,
                gx_size(stats->live_peak).text, gx_size(stats->held_bytes).text,
                gx_size(stats->held_peak).text, stats->streams, stats->events);
    for (const row *r = all->rows; r < all->rows + all->count; r++) {
        if (r->device != device->index)
            continue;
        gx_text_add(text, "  context %u (%s)%s", r->serial, r->kind, *r->label ? " " : "");
        if (*r->label)
            gx_text_add_json(text, r->label);
        add_row_text(text, r);
    }
    gx_text_add(text, "  other streams and ended contexts");
    add_row_text(text, &all->others[device->index]);
    gx_burst_counts bursts = gx_bursts_count(device);
    if (bursts.in_graphs || bursts.plain)
        gx_text_add(text, "  bursts: %zu graphs kept; %zu launches through them, %zu plain\n",
                    bursts.graphs, bursts.in_graphs, bursts.plain);
    if (bursts.in_residents)
        gx_text_add(text, "  resident kernels: %zu ops with no launch\n", bursts.in_residents);
}

static void add_rank_json(gx_text *text, gx_local_rank found)
{
    if (found.valid)
        gx_text_add(text, "\"local_rank\": {\"rank\": %zu, ", found.rank);
    else
        gx_text_add(text, "\"local_rank\": {\"rank\": null, ");
    if (found.variable) {
        gx_text_add(text, "\"variable\": \"%s\", \"value\": ", found.variable);
        gx_text_add_json(text, found.text);
    } else {
        gx_text_add(text, "\"variable\": null, \"value\": null");
    }
    gx_text_add(text, "}, ");
}

static void add_rank_text(gx_text *text, gx_local_rank found)
{
    if (!found.variable) {
        gx_text_add(text, "local rank 0, as no launcher's variable is set\n");
    } else if (found.valid) {
        gx_text_add(text, "local rank %zu, from %s\n", found.rank, found.variable);
    } else {
        gx_text_add(text, "no local rank: %s is ", found.variable);
        gx_text_add_json(text, found.text);
        gx_text_add(text, ", which is not a rank\n");
    }
}

static void add_report(gx_text *text, const census *all, bool json)
{
    gpuctx_stats stats;
    gx_read_stats(gx_devices, &stats);
    if (json)
        gx_text_add(text,
                    "{\"version\": 1, \"backend\": \"%s\", \"pinned_live_bytes\": %zu, "
                    "\"pinned_held_bytes\": %zu, ",
                    gx_driver.name, stats.pinned_live_bytes, stats.pinned_held_bytes);
    else
        gx_text_add(text, "libgpuctx on backend %s: pinned memory live %s, held %s\n",
                    gx_driver.name, gx_size(stats.pinned_live_bytes).text,
                    gx_size(stats.pinned_held_bytes).text);
    if (gx_option_value(GX_OPT_AFFINITY) == GX_AFFINITY_LOCAL_RANK)
        (json ? add_rank_json : add_rank_text)(text, gx_read_local_rank());
    gx_text_add(text, "%s", json ? "\"devices\": [" : "");
    size_t listed = 0;
    for (const gx_device *device = gx_devices; device < gx_devices + gx_device_count; device++) {
        if (!device->context_id)
            continue;
        gx_read_stats(device, &stats);
        gx_text_add(text, "%s", json && listed++ ? "," : "");
        (json ? add_device_json : add_device_text)(text, all, device, &stats);
    }
    gx_text_add(text, "%s", json ? "]}\n" : "");
}

/* NULL if the host is out of memory. */
static char *make_report(bool json)
{
    census *all = calloc(1, sizeof *all);
    gx_text text = {.failed = !all || !list_contexts(all)};
    if (!text.failed) {
        gx_blocks_visit(false, count_block, all);
        GX_FOR_EACH_HEAP (heap)
            if (!heap->pinned)
                count_caches(heap, all);
        add_report(&text, all, json);
        free(all->rows);
    }
    free(all);
    if (!text.failed)
        return text.data;
    free(text.data);
    return NULL;
}

gpuctx_status gpuctx_report(gpuctx_format format, char **text)
{
    GX_LIBRARY_CALL();
    if ((unsigned)format > GPUCTX_JSON)
        return gx_fail(GPUCTX_ERR_INVALID, "%d is neither GPUCTX_TEXT nor GPUCTX_JSON",
                       (int)format);
    GX_REQUIRE(text);
    char *made = make_report(format == GPUCTX_JSON);
    if (!made)
        return gx_fail_host_memory();
    *text = made;
    return GPUCTX_OK;
}

void gx_report_at_exit(void)
{
    uint64_t mode = gx_option_value(GX_OPT_REPORT);
    char *text = mode == GX_REPORT_OFF ? NULL : make_report(mode == GX_REPORT_JSON);
    if (text)
        (void)fputs(text, stderr);
    free(text);
}
