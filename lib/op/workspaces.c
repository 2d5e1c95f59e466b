#include "op/workspaces.h"

#include "base/lifecycle.h"
#include "burst/calls.h"
#include "context/blocks.h"
#include "context/capture.h"
#include "context/retry.h"
#include "context/streams.h"
#include "op/attachment.h"

#include <stdlib.h>

/* What NVIDIA advises for cuBLAS from Hopper on. */
#define WORKSPACE_BYTES (32 * GX_MIB)

static gx_lock lock = GX_LOCK(GX_RANK_LEAF);
static gx_link all = {&all, &all};

static gpuctx_status make_for_stream(gpuctx *ctx, void *user, void **block)
{
    (void)user;
    return gx_context_allocate_apart(ctx, 0, WORKSPACE_BYTES, block);
}

static void free_for_stream(void *block, void *user)
{
    (void)user;
    gx_free_internal(block, 0);
}

static const gpuctx_attachment_type of_stream = {
    .struct_size = sizeof of_stream, .create = make_for_stream, .destroy = free_for_stream};

bool gx_workspaces_trim(gx_device *device)
{
    bool any = false;
    for (gx_stream *stream; !device->sealed && (stream = gx_stream_take_having(device, &of_stream));
         any = true) {
        /* The calls that its bursts have captured know the address. */
        gx_lifecycle.end_queue(atomic_exchange(&stream->queue, NULL));
        gx_stream_end_attachment(stream, &of_stream);
        gx_stream_give(stream);
    }
    return any;
}

/* One workspace of some graphs. It is in its list, and so keeps that, while it has users. */
typedef struct part {
    gx_link link;
    gx_workspaces *of;
    gx_owned *block;
    uint64_t number; /* rises along the list */
    size_t users;    /* streams of captures */
} part;

static bool drop_user(part *used)
{
    GX_LOCKED(&lock);
    if (--used->users)
        return false;
    gx_list_remove(&used->link);
    if (gx_list_empty(&used->of->parts))
        gx_list_remove(&used->of->link);
    else
        used->of = NULL;
    return true;
}

static void leave(void *arg)
{
    part *used = arg;
    if (!drop_user(used))
        return;
    if (used->of)
        gx_fence_drop(used->of->replays.last);
    free(used->of);
    gx_owned_drop(used->block);
    free(used);
}

/* A group's id has its top bit set, so it is no stream's address. */
static uint64_t key_of(const gx_graph_memory *origin)
{
    if (!origin->by_hand)
        return 0;
    return origin->group ? origin->group->memory.capture : (uintptr_t)origin->key;
}

/* What the capture has joined, or may join; else NULL. */
static gx_workspaces *find(const gx_graph_memory *origin)
{
    GX_ASSERT(gx_holds(&lock));
    const uint64_t key = key_of(origin);
    if (origin->workspaces || !key)
        return origin->workspaces;
    GX_LIST_FOR_EACH (link, &all) {
        gx_workspaces *each = GX_CONTAINER(link, gx_workspaces, link);
        if (each->key == key && each->device == origin->device &&
            each->generation == origin->device->generation)
            return each;
    }
    return NULL;
}

static part *use(gx_graph_memory *origin, part *chosen)
{
    chosen->users++;
    origin->workspaces = chosen->of;
    origin->last_workspace = chosen->number;
    return chosen;
}

/* One on that device which no other stream of the capture has; or NULL. */
static part *use_old(gx_graph_memory *origin, const gx_device *device)
{
    GX_LOCKED(&lock);
    gx_workspaces *shared = find(origin);
    if (!shared)
        return NULL;
    GX_LIST_FOR_EACH (link, &shared->parts) {
        part *each = GX_CONTAINER(link, part, link);
        if (each->number > origin->last_workspace && each->block->device == device &&
            gx_owned_needs_release(each->block))
            return use(origin, each);
    }
    return NULL;
}

static gx_workspaces *make_list(const gx_graph_memory *origin)
{
    gx_workspaces *made = malloc(sizeof *made);
    if (!made)
        return NULL;
    *made = (gx_workspaces){.device = origin->device,
                            .generation = origin->device->generation,
                            .key = key_of(origin),
                            .replays = GX_REPLAY_ORDER};
    gx_list_init(&made->parts);
    gx_list_append(&all, &made->link);
    return made;
}

/* NULL if the host has no memory. */
static part *use_new(gx_graph_memory *origin, gx_owned *block)
{
    static uint64_t last_number;
    GX_LOCKED(&lock);
    part *made = malloc(sizeof *made);
    gx_workspaces *shared = find(origin);
    if (!made || !(shared || (shared = make_list(origin)))) {
        free(made);
        return NULL;
    }
    *made = (part){.of = shared, .block = gx_owned_share(block), .number = ++last_number};
    gx_list_append(&shared->parts, &made->link);
    return use(origin, made);
}

static gpuctx_status choose(gpuctx *ctx, gx_graph_memory *origin, part **chosen)
{
    if ((*chosen = use_old(origin, ctx->device)))
        return GPUCTX_OK;
    gx_owned *block __attribute__((cleanup(gx_owned_drop_variable))) = NULL;
    GX_TRY(gx_context_allocate_owned(ctx, false, WORKSPACE_BYTES, &block));
    return (*chosen = use_new(origin, block)) ? GPUCTX_OK : gx_fail_host_memory();
}

static gpuctx_status give_to_branch(gpuctx *ctx, gx_graph_memory *branch)
{
    gx_deferral *leaving = NULL;
    part *chosen = NULL;
    GX_TRY(gx_deferral_create(gx_of_release(leave, NULL, WORKSPACE_BYTES, true), &leaving));
    gpuctx_status status = choose(ctx, branch->origin, &chosen);
    if (!chosen) {
        gx_deferral_cancel(leaving);
        return status;
    }
    branch->workspace = chosen->block->handle;
    leaving->release.arg = chosen;
    if (!gx_graph_memory_delay(branch, &leaving->link, WORKSPACE_BYTES))
        gx_deferral_submit(leaving);
    return GPUCTX_OK;
}

static gpuctx_status find_workspace(gpuctx *ctx, void **ptr)
{
    gpuctx_stream exec = NULL;
    gx_id capture = 0;
    GX_TRY(gx_context_stream(ctx, GPUCTX_EXEC, &exec));
    /* What a burst captures is replayed on this stream alone. */
    if (!gx_calls_are_capturing(ctx))
        GX_TRY(gx_stream_capture(ctx->device, exec, &capture));
    if (!capture)
        return gx_attachment_of(ctx, &of_stream, ptr);
    gx_graph_memory *branch = NULL;
    GX_TRY(gx_context_graph(ctx, &branch));
    if (!branch->workspace)
        GX_TRY(give_to_branch(ctx, branch));
    *ptr = branch->workspace;
    return GPUCTX_OK;
}

gpuctx_status gpuctx_library_workspace(gpuctx *ctx, void **ptr, size_t *bytes)
{
    GX_RETRY_AFTER_CALLBACK(gpuctx_library_workspace(ctx, ptr, bytes), NULL);
    GX_CONTEXT_CALL(ctx);
    GX_REQUIRE(ptr);
    GX_REQUIRE(bytes);
    GX_TRY(find_workspace(ctx, ptr));
    *bytes = WORKSPACE_BYTES;
    return GPUCTX_OK;
}
