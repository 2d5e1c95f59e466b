#include "heap/deferral.h"

#include "base/housekeeper.h"
#include "heap/pending.h"

static gx_lock lock = GX_LOCK(GX_RANK_HEAP);
static gx_waitlist chores = GX_WAITLIST(chores, &lock);
static gx_link due = {&due, &due};
static _Atomic size_t chore_count, chore_bytes[GX_MAX_DEVICES];

/* So that nobody returns from a reaping while a chore that was due is still running. */
static gx_lock running = GX_LOCK(GX_RANK_FEATURE);

gpuctx_status gx_deferral_create_in(size_t bytes, gx_deferral model, size_t fences,
                                    gx_deferral **deferral)
{
    GX_ASSERT(!fences || !model.after);
    gx_deferral *made = malloc(bytes);
    if (!made)
        return gx_fail_host_memory();
    *made = model;
    gx_list_init(&made->link);
    for (; fences; fences--)
        if (gx_dependencies_push(&made->after, gx_on_fence(NULL)) != GPUCTX_OK) {
            gx_deferral_cancel(made);
            return GPUCTX_ERR_NO_MEMORY;
        }
    *deferral = made;
    return GPUCTX_OK;
}

gpuctx_status gx_deferral_fence(gx_deferral *deferral, gx_lane *const lanes[2])
{
    GX_TRY(gx_dependencies_add_lanes(&deferral->after, lanes));
    gx_lanes_answer(lanes);
    return GPUCTX_OK;
}

static void add_chore(gx_deferral *deferral)
{
    GX_LOCKED(&lock);
    chore_count++;
    chore_bytes[deferral->chore.device->index] += deferral->chore.most_bytes;
    if (!gx_waitlist_add(&chores, deferral))
        gx_list_append(&due, &deferral->link);
    gx_housekeeper_request();
}

void gx_deferral_submit(gx_deferral *deferral)
{
    GX_ASSERT(!deferral->awaited);
    gx_list_remove(&deferral->link);
    if (!deferral->delayed_by)
        gx_dependencies_post(deferral->after);
    for (const gx_dependency *each = deferral->delayed_by ? deferral->delayed_by : deferral->after;
         each; each = each->next) {
        deferral->delayed_by = each;
        if (gx_graph_of(each) && gx_graph_memory_delay(gx_graph_of(each), &deferral->link))
            return;
    }
    deferral->delayed_by = NULL;
    if (deferral->kind == GX_OF_BLOCKS) {
        gx_pending_add(deferral);
    } else if (deferral->kind == GX_OF_CHORE) {
        add_chore(deferral);
    } else {
        GX_ASSERT(gx_holds_none_from(GX_RANK_FEATURE));
        deferral->release.run(deferral->release.arg);
        gx_deferral_cancel(deferral);
    }
}

void gx_deferrals_submit(gx_link *list)
{
    /* A release may add to the list, behind work that is not done. */
    gx_link taken = {&taken, &taken};
    gx_list_splice(&taken, list);
    GX_LIST_FOR_EACH (link, &taken)
        gx_deferral_submit(GX_DEFERRAL_OF(link));
}

static void take_due(bool all, gx_link *taken)
{
    GX_LOCKED(&lock);
    gx_list_splice(taken, &due);
    if (all)
        gx_waitlist_empty(&chores, taken);
    (void)gx_waitlist_poll(&chores, SIZE_MAX, SIZE_MAX, taken);
}

static void run_chores(bool all)
{
    if (!chore_count)
        return;
    GX_KEEP_ERROR();
    GX_LOCKED(&running);
    gx_link taken = {&taken, &taken};
    take_due(all, &taken);
    GX_LIST_FOR_EACH (link, &taken) {
        gx_deferral *deferral = GX_DEFERRAL_OF(link);
        GX_ASSERT(deferral->kind == GX_OF_CHORE && !deferral->awaited);
        _Atomic size_t *of_device = &chore_bytes[deferral->chore.device->index];
        size_t bytes = deferral->chore.most_bytes;
        if (deferral->chore.run(deferral)) {
            *of_device -= bytes;
            chore_count--;
        }
    }
    GX_LOCKED(&lock);
    gx_list_splice(&due, &taken);
}

static bool runs_no_user_code(gx_link *deferral)
{
    return GX_DEFERRAL_OF(deferral)->kind != GX_OF_RELEASE;
}

void gx_deferrals_reap(gx_reaping how)
{
    bool all = how == GX_REAP_FOR_SHUTDOWN;
    gx_link freed = {&freed, &freed};
    run_chores(all);
    gx_graph_memory_close(all, how == GX_REAP_MEMORY ? runs_no_user_code : NULL, &freed);
    if (gx_list_empty(&freed))
        return;
    gx_deferrals_submit(&freed);
    run_chores(all);
}

size_t gx_chores_bytes(const gx_device *device)
{
    return chore_bytes[device->index];
}

size_t gx_chores_stuck_bytes(const gx_device *device)
{
    size_t bytes = 0;
    GX_LOCKED(&lock);
    GX_LIST_FOR_EACH (link, &chores.deferrals) {
        const gx_deferral *each = GX_DEFERRAL_OF(link);
        if (each->chore.device == device && gx_dependencies_are_stuck(each->after))
            bytes += each->chore.most_bytes;
    }
    return bytes;
}
