#include "player.h"

#include "base/units.h"

#include <gpuctx/gpuctx.h>
#include <inttypes.h>
#include <string.h>

enum { DEFAULT_ALIGNMENT = 256 };

typedef struct traced_context {
    context_findings found;
    uint64_t birth; /* tells it from an earlier one with the same serial number */
    size_t live;
    gpuctx *on[TRACE_DEVICES];
} traced_context;

typedef struct traced_block {
    uint64_t id, context, context_birth;
    void *ptr;
    size_t bytes;
    int device;
    bool pinned;
} traced_block;

static gpuctx_status refuse(trace_player *player, const char *what, uint64_t id, const char *why)
{
    (void)snprintf(player->found.failure, sizeof player->found.failure, "%s %" PRIu64 " %s", what,
                   id, why);
    return GPUCTX_ERR_INVALID;
}

static gpuctx_status refuse_to_track(trace_player *player, const char *what, uint64_t id)
{
    return refuse(player, what, id, "cannot be tracked: this machine is out of memory");
}

static gpuctx_status find_context(trace_player *player, uint64_t serial, traced_context **context)
{
    *context = index_find(&player->contexts, serial);
    if (*context)
        return GPUCTX_OK;
    *context = index_add(&player->contexts, serial, sizeof **context);
    if (!*context)
        return refuse_to_track(player, "context", serial);
    (*context)->birth = ++player->contexts_made;
    return GPUCTX_OK;
}

static gpuctx_status stand_in(traced_context *context, int device, gpuctx **ctx)
{
    gpuctx_status status = GPUCTX_OK;
    if (!context->on[device])
        status = gpuctx_create(device, &context->on[device]);
    *ctx = context->on[device];
    return status;
}

static pool_findings *pool_of(trace_player *player, const traced_block *block)
{
    return block->pinned ? &player->found.pinned : &player->found.devices[block->device];
}

static void observe(trace_player *player, int device)
{
    gpuctx_stats stats = {.struct_size = sizeof stats};
    if (gpuctx_get_stats(device, &stats) != GPUCTX_OK)
        return;
    pool_findings *pool = &player->found.devices[device], *pinned = &player->found.pinned;
    pool->now.held = stats.held_bytes;
    pool->peak.held = gx_max(pool->peak.held, stats.held_peak);
    pinned->now.held = stats.pinned_held_bytes;
    pinned->peak.held = gx_max(pinned->peak.held, stats.pinned_held_bytes);
}

static gpuctx_status allocate(traced_context *context, size_t alignment, traced_block *block)
{
    gpuctx *ctx;
    if (context->found.serial == 0 && !block->pinned && alignment <= DEFAULT_ALIGNMENT) {
        gpuctx_status status = gpuctx_set_device(block->device);
        return status == GPUCTX_OK ? gpuctx_malloc_async(NULL, block->bytes, &block->ptr) : status;
    }
    gpuctx_status status = stand_in(context, block->device, &ctx);
    if (status != GPUCTX_OK)
        return status;
    if (block->pinned)
        return gpuctx_host_alloc(ctx, block->bytes, &block->ptr);
    if (alignment > DEFAULT_ALIGNMENT)
        return gpuctx_malloc_aligned(ctx, block->bytes, alignment, &block->ptr);
    return gpuctx_malloc(ctx, block->bytes, &block->ptr);
}

static gpuctx_status play_alloc(trace_player *player, traced_context *context,
                                const trace_record *record)
{
    if (index_find(&player->blocks, record->id))
        return refuse(player, "block", record->id, "is allocated while it is still live");
    traced_block *block = index_add(&player->blocks, record->id, sizeof *block);
    if (!block)
        return refuse_to_track(player, "block", record->id);
    *block = (traced_block){.id = record->id,
                            .context = record->context,
                            .context_birth = context->birth,
                            .bytes = record->bytes,
                            .device = (int)record->device,
                            .pinned = record->kind == RECORD_PINNED};
    pool_findings *pool = pool_of(player, block);
    pool->used = true;
    gpuctx_status status = allocate(context, record->alignment, block);
    if (status != GPUCTX_OK) {
        index_remove(&player->blocks, block);
        return status;
    }
    player->found.allocations++;
    pool->now.live += block->bytes;
    pool->peak.live = gx_max(pool->peak.live, pool->now.live);
    context->live += block->pinned ? 0 : block->bytes;
    context->found.peak = gx_max(context->found.peak, context->live);
    observe(player, block->device);
    return GPUCTX_OK;
}

static gpuctx_status release(traced_context *context, const traced_block *block)
{
    if (context->found.serial == 0)
        return block->pinned ? gpuctx_host_free(NULL, block->ptr)
                             : gpuctx_free_async(NULL, block->ptr);
    gpuctx *ctx;
    gpuctx_status status = stand_in(context, block->device, &ctx);
    if (status != GPUCTX_OK)
        return status;
    return block->pinned ? gpuctx_host_free(ctx, block->ptr) : gpuctx_free(ctx, block->ptr);
}

static gpuctx_status play_free(trace_player *player, traced_context *context, uint64_t id)
{
    traced_block *block = index_find(&player->blocks, id);
    if (!block)
        return refuse(player, "block", id, "is freed, but is not live");
    gpuctx_status status = release(context, block);
    if (status != GPUCTX_OK)
        return status;
    player->found.frees++;
    pool_of(player, block)->now.live -= block->bytes;
    traced_context *origin = index_find(&player->contexts, block->context);
    if (origin && origin->birth == block->context_birth && !block->pinned)
        origin->live -= block->bytes;
    observe(player, block->device);
    index_remove(&player->blocks, block);
    return GPUCTX_OK;
}

static void end_context(trace_player *player, traced_context *context)
{
    for (int device = 0; device < TRACE_DEVICES; device++)
        if (context->on[device])
            (void)gpuctx_destroy(context->on[device]);
    findings_add_context(&player->found, &context->found);
    index_remove(&player->contexts, context);
}

void player_finish(trace_player *player)
{
    for (traced_block *block; (block = index_any(&player->blocks));) {
        /* With option `debug`, shutdown would report it as a leak of ours. */
        (void)release(&(traced_context){0}, block);
        index_remove(&player->blocks, block);
    }
    for (traced_context *context; (context = index_any(&player->contexts));)
        end_context(player, context);
    (void)gpuctx_shutdown();
}

static void start_again(trace_player *player)
{
    player_finish(player);
    for (int device = 0; device < TRACE_DEVICES; device++)
        player->found.devices[device].now = (usage){0};
    player->found.pinned.now = (usage){0};
}

static gpuctx_status dispatch(trace_player *player, const trace_record *record)
{
    if (player->run_ended)
        start_again(player);
    player->run_ended = record->kind == RECORD_END;
    if (player->run_ended)
        return GPUCTX_OK;
    traced_context *context;
    gpuctx_status status = find_context(player, record->context, &context);
    if (status != GPUCTX_OK)
        return status;
    switch (record->kind) {
    case RECORD_FREE:
        return play_free(player, context, record->id);
    case RECORD_LABEL:
        memcpy(context->found.label, record->label, sizeof record->label);
        return GPUCTX_OK;
    case RECORD_CONTEXT_END:
        end_context(player, context);
        return GPUCTX_OK;
    default:
        return play_alloc(player, context, record);
    }
}

gpuctx_status player_play(trace_player *player, const trace_record *record)
{
    findings *found = &player->found;
    gpuctx_status status = dispatch(player, record);
    if (status == GPUCTX_OK) {
        found->records++;
        findings_add_point(found);
    } else if (!found->failure[0]) {
        (void)snprintf(found->failure, sizeof found->failure, "%s", gpuctx_last_error());
    }
    return status;
}
