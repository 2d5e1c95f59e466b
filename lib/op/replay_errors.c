#include "op/replay_errors.h"

#include "op/error_slot.h"

/* Reading this many slots costs less than the fence which would show that they need no reading. */
enum { FEW_WATCHES = 8 };

struct gx_watch {
    _Alignas(uint64_t) gpuctx_error_slot kept;
    _Atomic unsigned references; /* of its context, the graph or the next watch, and a hand-over */
    _Atomic uint64_t list;       /* the id of its context's lists, whether or not it is in those */
    _Atomic size_t listings;     /* 0 once its replays are over, and their error is read */
    atomic_bool has_slot;        /* changed under gx_error_readers */
    gx_watch *earlier;           /* until the hand-over */
    gx_owned *errors;            /* a share while it is listed */

    /* For its context's user. */
    bool is_among_failed;
    gx_watch *next_failed;
};

/* The watches of launches in a row. So only the batches that the stream is at need reading. */
typedef struct gx_watch_batch {
    struct gx_watch_batch *next;
    gx_fence *fence; /* behind this one and all before it, and before the next; or NULL */
    bool inherited;
    size_t count;
    gx_watch *watches[FEW_WATCHES];
} batch;

void gx_watch_drop(gx_watch *watch)
{
    if (watch && --watch->references == 0)
        free(watch);
}

static uint64_t list_id(gpuctx *ctx)
{
    if (!ctx->watched.id)
        ctx->watched.id = gx_context_next_mark(ctx);
    return ctx->watched.id;
}

static void list(gx_watch *watch)
{
    if (watch->listings++)
        return;
    watch->references++;
    gx_owned_share(watch->errors);
}

static void unlist(gx_watch *watch)
{
    if (--watch->listings)
        return;
    gx_owned_drop(watch->errors);
    gx_watch_drop(watch);
}

/* The slot first, because a hand-over fills `kept` before it empties that. */
static bool may_have_error(const gx_watch *watch, uint64_t grace_ns)
{
    return (watch->has_slot && gx_error_slot_is_raised(watch->errors->handle, grace_ns)) ||
           gx_error_slot_is_raised(&watch->kept, 0);
}

static void add_failed(gx_watched_errors *watched, gx_watch *watch)
{
    watch->is_among_failed = true;
    watch->next_failed = watched->failed;
    watched->failed = watch;
}

static void remove_failed(gx_watch **link)
{
    gx_watch *gone = *link;
    *link = gone->next_failed;
    gone->is_among_failed = false;
    unlist(gone);
}

static void append(gx_watched_errors *watched, batch *added)
{
    added->next = NULL;
    *(watched->last ? &watched->last->next : &watched->first) = added;
    watched->last = added;
}

static batch *pop(gx_watched_errors *watched)
{
    batch *first = watched->first;
    if (!(watched->first = first->next))
        watched->last = NULL;
    watched->inherited -= first->inherited;
    gx_fence_drop(first->fence);
    first->fence = NULL;
    return first;
}

static void finish_first(gx_watched_errors *watched, bool keep_errors)
{
    batch *over = pop(watched);
    for (size_t i = 0; i < over->count; i++) {
        gx_watch *each = over->watches[i];
        if (keep_errors && !each->is_among_failed && may_have_error(each, 0))
            add_failed(watched, each);
        else
            unlist(each);
    }
    free(over);
}

/* Gives the first batch that is known not to have been reached, or NULL. */
static const batch *forget_finished(gx_watched_errors *watched)
{
    for (const batch *each = watched->first, *next; each; each = next) {
        next = each->next;
        if (!each->fence)
            continue;
        GX_KEEP_ERROR();
        gpuctx_status status = gx_fence_poll(each->fence);
        if (status != GPUCTX_OK)
            return status == GPUCTX_NOT_READY && !watched->inherited ? next : NULL;
        while (watched->first != next)
            finish_first(watched, true);
    }
    return NULL;
}

/* Without the fence, more is read until the next. */
static void fence_if_many(gpuctx *ctx)
{
    gx_watched_errors *watched = &ctx->watched;
    gpuctx_stream stream = ctx->streams.handles[GPUCTX_EXEC];
    gx_fence *fence = NULL;
    if (watched->unfenced < FEW_WATCHES || !stream)
        return;
    GX_KEEP_ERROR();
    if (gx_fence_owe(ctx->device, stream, &fence) != GPUCTX_OK ||
        gx_fence_pay(fence, stream) != GPUCTX_OK) {
        gx_fence_drop(fence);
        return;
    }
    watched->last->fence = fence;
    watched->unfenced = 0;
    (void)forget_finished(watched);
}

static bool is_in_open_batch(const gx_watched_errors *watched, const gx_watch *watch)
{
    const batch *last = watched->last;
    for (size_t i = 0; last && !last->fence && i < last->count; i++)
        if (last->watches[i] == watch)
            return true;
    return false;
}

static gpuctx_status make_room(gpuctx *ctx)
{
    fence_if_many(ctx);
    const batch *last = ctx->watched.last;
    if (last && !last->fence && last->count < FEW_WATCHES)
        return GPUCTX_OK;
    batch *made = calloc(1, sizeof *made);
    if (!made)
        return gx_fail_host_memory();
    append(&ctx->watched, made);
    return GPUCTX_OK;
}

/* No replay is running. */
static void take_slot_over(gx_watch *watch)
{
    gx_watch *earlier = watch->earlier;
    gx_lock_take(&gx_error_readers);
    if (earlier) {
        (void)gx_error_slot_move(&earlier->kept, watch->errors->handle);
        earlier->has_slot = false;
    }
    watch->has_slot = true;
    gx_lock_drop(&gx_error_readers);
    gx_watch_drop(earlier);
}

static void take_slot_over_in_stream(void *watch)
{
    take_slot_over(watch);
    gx_watch_drop(watch);
}

static gpuctx_status follow(gpuctx *ctx, gx_owned *errors, gx_fence *const *earlier,
                            gx_watch **last)
{
    gx_watch *made = malloc(sizeof *made);
    if (!made)
        return gx_fail_host_memory();
    bool at_once = !*last || !(*last)->listings ||
                   (earlier && (!*earlier || gx_fence_poll(*earlier) == GPUCTX_OK));
    *made = (gx_watch){
        .references = at_once ? 1 : 2, .list = list_id(ctx), .earlier = *last, .errors = errors};
    gx_code code = GX_SUCCESS;
    if (at_once)
        take_slot_over(made);
    else
        code = gx_driver.launch_host(ctx->streams.handles[GPUCTX_EXEC], take_slot_over_in_stream,
                                     made);
    if (code == GX_SUCCESS)
        *last = made;
    else
        free(made);
    return gx_check(ctx->device, code, "taking a graph's error slot over");
}

gpuctx_status gx_replay_errors_watch(gpuctx *ctx, gx_owned *errors, gx_fence *const *earlier,
                                     gx_watch **last)
{
    gx_watched_errors *watched = &ctx->watched;
    if (is_in_open_batch(watched, *last))
        return GPUCTX_OK;
    GX_TRY(make_room(ctx));
    if (!*last || (*last)->list != watched->id)
        GX_TRY(follow(ctx, errors, earlier, last));
    list(*last);
    watched->last->watches[watched->last->count++] = *last;
    watched->unfenced++;
    return GPUCTX_OK;
}

static bool take_from(gx_watch *watch, uint64_t grace_ns, gpuctx_error_slot *error)
{
    if (gx_likely(!may_have_error(watch, grace_ns)))
        return false;
    GX_LOCKED(&gx_error_readers);
    return gx_error_slot_move(error, watch->has_slot ? watch->errors->handle : &watch->kept);
}

/* As in any slot, a graph's first error hides its later ones. */
bool gx_replay_errors_take(gpuctx *ctx, uint64_t grace_ns, gpuctx_error_slot *error)
{
    gx_watched_errors *watched = &ctx->watched;
    const batch *unreached = forget_finished(watched);
    const gx_owned *failed = NULL;
    for (gx_watch *each, **link = &watched->failed; (each = *link);) {
        if (failed && each->errors != failed) {
            link = &each->next_failed;
            continue;
        }
        if (take_from(each, grace_ns, error))
            failed = each->errors;
        remove_failed(link);
    }
    gpuctx_error_slot hidden;
    for (const batch *each = watched->first; each != unreached; each = each->next)
        for (size_t i = 0; i < each->count; i++) {
            gx_watch *watch = each->watches[i];
            if ((!failed || watch->errors == failed) &&
                take_from(watch, grace_ns, failed ? &hidden : error))
                failed = watch->errors;
        }
    return failed != NULL;
}

/* It turns the list round. */
static void move_failed(gx_watched_errors *to, gx_watched_errors *from)
{
    for (gx_watch *each; (each = from->failed);) {
        from->failed = each->next_failed;
        each->list = to->id;
        add_failed(to, each);
    }
}

void gx_replay_errors_hand_over(gpuctx *parent, gpuctx *child)
{
    if (!gx_watches_any(&child->watched))
        return;
    gx_watched_errors *watched = &parent->watched;
    gx_watched_errors oldest_first = {.id = list_id(parent)};
    move_failed(&oldest_first, &child->watched);
    move_failed(watched, &oldest_first);
    while (child->watched.first) {
        batch *moved = pop(&child->watched);
        for (size_t i = 0; i < moved->count; i++)
            moved->watches[i]->list = watched->id;
        moved->inherited = true;
        append(watched, moved);
        watched->inherited++;
        watched->unfenced += moved->count;
    }
    child->watched.unfenced = 0;
    fence_if_many(parent);
}

void gx_watched_errors_release(gx_watched_errors *watched)
{
    while (watched->first)
        finish_first(watched, false);
    while (watched->failed)
        remove_failed(&watched->failed);
    watched->unfenced = 0;
}
