#include "op/replay_errors.h"

#include "op/error_slot.h"

/* Reading this many slots costs less than the fence which would show that they need no reading. */
enum { FEW_WATCHES = 8 };

struct gx_watch {
    _Alignas(uint64_t) gpuctx_error_slot kept;
    _Atomic unsigned references; /* of its context, the graph or the next watch, and a hand-over */
    _Atomic uint64_t list;       /* the id of its context's list, whether or not it is in that */
    atomic_bool listed;          /* its replays may still run, or their error is unread */
    atomic_bool has_slot;        /* changed under gx_error_readers */
    gx_watch *earlier;           /* until the hand-over */
    gx_owned *errors;            /* a share while it is listed */

    /* For its context's user. */
    gx_watch *next;
    bool fenced; /* the list's fence is behind its replays */
};

void gx_watch_drop(gx_watch *watch)
{
    if (watch && --watch->references == 0)
        free(watch);
}

static void claim_for(gpuctx *ctx, gx_watch *watch)
{
    gx_watched_errors *watched = &ctx->watched;
    if (!watched->id)
        watched->id = gx_context_next_mark(ctx);
    watch->list = watched->id;
    watch->fenced = false;
    watch->next = watched->first;
    watched->first = watch;
    watched->count++;
}

static void unlist(gx_watched_errors *watched, gx_watch **link)
{
    gx_watch *gone = *link;
    *link = gone->next;
    watched->count--;
    gone->listed = false;
    gx_owned_drop(gone->errors);
    gx_watch_drop(gone);
}

/* The slot first, because a hand-over fills `kept` before it empties that. */
static bool may_have_error(const gx_watch *watch, uint64_t grace_ns)
{
    return (watch->has_slot && gx_error_slot_is_raised(watch->errors->handle, grace_ns)) ||
           gx_error_slot_is_raised(&watch->kept, 0);
}

/* So that a context which never syncs reads only the slots of recent replays. */
static void forget_finished(gpuctx *ctx)
{
    gx_watched_errors *watched = &ctx->watched;
    GX_KEEP_ERROR();
    if (watched->count <= FEW_WATCHES ||
        (watched->fence && gx_fence_poll(watched->fence) != GPUCTX_OK))
        return;
    for (gx_watch **link = &watched->first; *link;) {
        if ((*link)->fenced && !may_have_error(*link, 0))
            unlist(watched, link);
        else
            link = &(*link)->next;
    }
    gx_fence_drop(watched->fence);
    watched->fence = NULL;
    if (watched->count <= FEW_WATCHES)
        return;
    for (gx_watch *each = watched->first; each; each = each->next)
        each->fenced = true;
    watched->fence = gx_lane_fence(ctx->streams.lanes[GPUCTX_EXEC], GX_NOW);
    gx_context_answer(ctx);
}

/* No replay is running. It may be a host function. */
static void take_slot_over(void *arg)
{
    gx_watch *watch = arg;
    gx_watch *earlier = watch->earlier;
    gx_lock_take(&gx_error_readers);
    if (earlier) {
        (void)gx_error_slot_move(&earlier->kept, watch->errors->handle);
        earlier->has_slot = false;
    }
    watch->has_slot = true;
    gx_lock_drop(&gx_error_readers);
    gx_watch_drop(earlier);
    gx_watch_drop(watch);
}

static gpuctx_status follow(gpuctx *ctx, gx_owned *errors, gx_fence *const *earlier,
                            gx_watch **last)
{
    gx_watch *made = malloc(sizeof *made);
    if (!made)
        return gx_fail_host_memory();
    *made = (gx_watch){.references = 2, .earlier = *last, .errors = errors};
    gx_code code = GX_SUCCESS;
    if (!*last || !(*last)->listed ||
        (earlier && (!*earlier || gx_fence_poll(*earlier) == GPUCTX_OK)))
        take_slot_over(made);
    else
        code = gx_driver.launch_host(ctx->streams.handles[GPUCTX_EXEC], take_slot_over, made);
    if (code == GX_SUCCESS)
        *last = made;
    else
        free(made);
    return gx_check(ctx->device, code, "taking a graph's error slot over");
}

gpuctx_status gx_replay_errors_watch(gpuctx *ctx, gx_owned *errors, gx_fence *const *earlier,
                                     gx_watch **last)
{
    if (!*last || (*last)->list != ctx->watched.id)
        GX_TRY(follow(ctx, errors, earlier, last));
    gx_watch *watch = *last;
    watch->fenced = false;
    if (watch->listed)
        return GPUCTX_OK;
    if (ctx->watched.count % FEW_WATCHES == 0)
        forget_finished(ctx);
    watch->references++;
    watch->listed = true;
    gx_owned_share(errors);
    claim_for(ctx, watch);
    return GPUCTX_OK;
}

/* As in any slot, a graph's first error hides its later ones. The oldest watch comes last. */
bool gx_replay_errors_take(gpuctx *ctx, uint64_t grace_ns, gpuctx_error_slot *error)
{
    forget_finished(ctx);
    const gx_owned *failed = NULL;
    for (gx_watch *each = ctx->watched.first; each; each = each->next) {
        if ((failed && each->errors != failed) || gx_likely(!may_have_error(each, grace_ns)))
            continue;
        GX_LOCKED(&gx_error_readers);
        if (gx_error_slot_move(error, each->has_slot ? each->errors->handle : &each->kept))
            failed = each->errors;
    }
    return failed != NULL;
}

void gx_replay_errors_hand_over(gpuctx *parent, gpuctx *child)
{
    for (gx_watch *first; (first = child->watched.first); claim_for(parent, first))
        child->watched.first = first->next;
    child->watched.count = 0;
}

void gx_watched_errors_release(gx_watched_errors *watched)
{
    while (watched->first)
        unlist(watched, &watched->first);
    gx_fence_drop(watched->fence);
    watched->fence = NULL;
}
