#include "copy/edition.h"

#include "base/hash.h"
#include "context/blocks.h"

#include <string.h>

enum { ALIGNMENT = 16 };

/* The entry with these bytes, or the empty place where it would be. */
static uint64_t look_up(const gx_edition *edition, const void *data, size_t bytes, size_t *place)
{
    for (*place = gx_hash(data, bytes) & edition->mask;; *place = (*place + 1) & edition->mask) {
        uint64_t entry = atomic_load_explicit(&edition->entries[*place], memory_order_acquire);
        if (!entry ||
            (entry >> 32 == bytes && memcmp(edition->on_host + (uint32_t)entry, data, bytes) == 0))
            return entry;
    }
}

size_t gx_edition_find(const gx_edition *edition, const void *data, size_t bytes)
{
    size_t place = 0;
    uint64_t entry = look_up(edition, data, bytes, &place);
    return entry ? (uint32_t)entry : GX_NO_CONSTANT;
}

static gpuctx_status upload(gx_edition *edition, size_t offset, size_t bytes)
{
    gx_device *device = edition->stream->device;
    gpuctx_stream stream = edition->stream->handle;
    GX_ON_DEVICE(device);
    gx_call_names(stream);
    gx_code code =
        gx_driver.copy(edition->on_device + offset, edition->on_host + offset, bytes, stream);
    GX_TRY(gx_check(device, code, "uploading a constant"));
    gx_fence *fence = NULL;
    gpuctx_status status = gx_fence_record(device, stream, &fence);
    if (status != GPUCTX_OK) {
        GX_INSIST(gx_driver.stream_sync(stream)); /* the next constant will lie here */
        return status;
    }
    gx_fence_drop(edition->uploaded);
    edition->uploaded = fence;
    return GPUCTX_OK;
}

gpuctx_status gx_edition_place(gx_edition *edition, const void *data, size_t bytes,
                               gx_placement *placed)
{
    GX_LOCKED(&edition->lock);
    size_t place = 0;
    uint64_t entry = look_up(edition, data, bytes, &place);
    *placed = (gx_placement){.offset = GX_NO_CONSTANT};
    if (!entry) {
        size_t offset = gx_round_up(edition->used, ALIGNMENT);
        if (offset + bytes > edition->capacity)
            return GPUCTX_OK;
        memcpy(edition->on_host + offset, data, bytes);
        GX_TRY(upload(edition, offset, bytes));
        edition->used = offset + bytes;
        entry = (uint64_t)bytes << 32 | offset;
        atomic_store_explicit(&edition->entries[place], entry, memory_order_release);
        placed->is_new = true;
    }
    placed->offset = (uint32_t)entry;
    placed->used = edition->used;
    placed->uploaded = gx_fence_share(edition->uploaded);
    return GPUCTX_OK;
}

/* Its users have waited for its uploads, unless one of them failed half-way. */
static void end_edition(void *resource, void *unused)
{
    (void)unused;
    gx_edition *edition = resource;
    GX_KEEP_ERROR();
    if (edition->uploaded && gx_fence_poll(edition->uploaded) != GPUCTX_OK)
        (void)gx_event_await(edition->uploaded, "uploading a constant");
    gx_fence_drop(edition->uploaded);
    if (edition->stream)
        gx_stream_give(edition->stream);
    gx_owned_drop(edition->blocks[false]);
    gx_owned_drop(edition->blocks[true]);
    free(edition->entries);
    free(edition);
}

static gpuctx_status furnish(gpuctx *ctx, gx_edition *edition)
{
    size_t places = 1;
    while (places < 2 * (edition->capacity / ALIGNMENT + 1))
        places *= 2;
    edition->mask = places - 1;
    if (!(edition->entries = calloc(places, sizeof *edition->entries)))
        return gx_fail_host_memory();
    for (int pinned = 0; pinned < 2; pinned++)
        GX_TRY(gx_context_allocate_owned(ctx, pinned, edition->capacity, &edition->blocks[pinned]));
    edition->on_device = edition->blocks[false]->handle;
    edition->on_host = edition->blocks[true]->handle;
    return gx_stream_take(ctx->device, GPUCTX_SPECIAL, false, &edition->stream);
}

gpuctx_status gx_edition_create(gpuctx *ctx, size_t capacity, gx_owned **owned)
{
    gx_owned *made __attribute__((cleanup(gx_owned_drop_variable))) = NULL;
    gx_owned model = {.device = ctx->device,
                      .ownership = GPUCTX_OWNED,
                      .deleter = {end_edition},
                      .bytes = capacity};
    GX_TRY(gx_owned_create(model, &made));
    gx_edition *edition = made->handle = calloc(1, sizeof *edition);
    if (!edition)
        return gx_fail_host_memory();
    edition->capacity = capacity;
    edition->lock = (gx_lock)GX_LOCK(GX_RANK_FEATURE);
    GX_TRY(furnish(ctx, edition));
    GX_MOVE(*owned, made);
    return GPUCTX_OK;
}
