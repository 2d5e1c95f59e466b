#include "op/workspaces.h"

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

static bool drop_reference(gx_workspaces *shared)
{
    GX_LOCKED(&lock);
    if (--shared->references)
        return false;
    gx_list_remove(&shared->link);
    return true;
}

static void leave(void *workspaces)
{
    gx_workspaces *shared = workspaces;
    if (!drop_reference(shared))
        return;
    for (size_t i = 0; i < shared->count; i++)
        gx_owned_drop(shared->blocks[i]);
    gx_fence_drop(shared->last_replay);
    free(shared->blocks);
    free(shared);
}

/* A group's id has its top bit set, so it is no stream's address. */
static uint64_t key_of(const gx_graph_memory *origin)
{
    if (!origin->by_hand)
        return 0;
    return origin->group ? origin->group->memory.capture : (uintptr_t)origin->key;
}

static gx_workspaces *find_or_make(gx_device *device, uint64_t key)
{
    GX_ASSERT(gx_holds(&lock));
    GX_LIST_FOR_EACH (link, &all) {
        gx_workspaces *each = GX_CONTAINER(link, gx_workspaces, link);
        if (key && each->key == key && each->device == device &&
            each->generation == device->generation)
            return each;
    }
    gx_workspaces *made = malloc(sizeof *made);
    if (!made)
        return NULL;
    *made = (gx_workspaces){.device = device,
                            .generation = device->generation,
                            .key = key,
                            .replay_lock = GX_LOCK(GX_RANK_INNER_FEATURE)};
    gx_list_append(&all, &made->link);
    return made;
}

/* NULL if another thread of the capture came first, or the host has no memory. */
static gx_workspaces *add_reference(gx_graph_memory *origin)
{
    GX_LOCKED(&lock);
    gx_workspaces *shared =
        origin->workspaces ? NULL : find_or_make(origin->device, key_of(origin));
    if (shared) {
        shared->references++;
        origin->workspaces = shared;
    }
    return shared;
}

static gpuctx_status join(gx_graph_memory *origin)
{
    gx_deferral *leaving = NULL;
    GX_TRY(gx_deferral_create(gx_of_release(leave, NULL, 0, true), &leaving));
    if (!(leaving->release.arg = add_reference(origin)))
        gx_deferral_cancel(leaving);
    else if (!gx_graph_memory_delay(origin, &leaving->link, 0))
        gx_deferral_submit(leaving);
    return origin->workspaces ? GPUCTX_OK : gx_fail_host_memory();
}

/* A share of one on that device which no other stream of the capture has; or NULL. */
static gx_owned *take_next(gx_graph_memory *origin, const gx_device *device)
{
    GX_LOCKED(&lock);
    const gx_workspaces *shared = origin->workspaces;
    while (origin->workspaces_passed < shared->count) {
        gx_owned *block = shared->blocks[origin->workspaces_passed++];
        if (block->device == device && gx_owned_needs_release(block))
            return gx_owned_share(block);
    }
    return NULL;
}

/* For later captures. If the host has no room for that, they make their own. */
static void offer(gx_graph_memory *origin, gx_owned *block)
{
    GX_LOCKED(&lock);
    gx_workspaces *shared = origin->workspaces;
    gx_owned **blocks = realloc(shared->blocks, (shared->count + 1) * sizeof(gx_owned *));
    if (!blocks)
        return;
    shared->blocks = blocks;
    blocks[shared->count++] = gx_owned_share(block);
    origin->workspaces_passed = shared->count;
}

static gpuctx_status give_to_branch(gpuctx *ctx, gx_graph_memory *branch)
{
    GX_TRY(join(branch->origin));
    gx_owned *block __attribute__((cleanup(gx_owned_drop_variable))) =
        take_next(branch->origin, ctx->device);
    if (!block) {
        GX_TRY(gx_context_allocate_owned(ctx, false, WORKSPACE_BYTES, &block));
        offer(branch->origin, block);
    }
    GX_TRY(gx_keep_for_graph(branch, block));
    branch->workspace = block->handle;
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
