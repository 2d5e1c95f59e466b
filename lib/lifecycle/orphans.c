#include "lifecycle/orphans.h"

#include "lifecycle/release.h"

static gx_lock lock = GX_LOCK(GX_RANK_LEAF);
static gx_link orphans = {&orphans, &orphans};

static bool can_be_synced(gpuctx *ctx)
{
    if (!gx_device_unchanged(ctx->device, ctx->generation))
        return true;
    GX_LIST_FOR_EACH (link, &ctx->children)
        if (!can_be_synced(GX_CHILD_OF(link)))
            return false;
    return gx_stream_is_usable(ctx->device, ctx->streams.handles[GPUCTX_EXEC]) &&
           gx_stream_is_usable(ctx->device, ctx->streams.handles[GPUCTX_SPECIAL]);
}

static void end_or_keep(gpuctx *ctx, bool surely)
{
    if (surely || can_be_synced(ctx)) {
        gx_context_force_end(ctx);
        return;
    }
    ctx->thread = NULL;
    GX_LOCKED(&lock);
    gx_list_append(&orphans, &ctx->sibling);
}

void gx_context_end_or_orphan(gpuctx *ctx)
{
    /* The capture that is in the way may be its own. */
    if (!can_be_synced(ctx))
        gx_context_leave_behind(ctx);
    end_or_keep(ctx, false);
}

void gx_orphans_end(bool all)
{
    gx_link due = {&due, &due};
    gx_lock_take(&lock);
    gx_list_splice(&due, &orphans);
    gx_lock_drop(&lock);
    GX_LIST_FOR_EACH (link, &due) {
        gx_list_remove(link);
        end_or_keep(GX_CHILD_OF(link), all);
    }
}
