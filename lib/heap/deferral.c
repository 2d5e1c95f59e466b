#include "heap/deferral.h"

#include "base/housekeeper.h"
#include "heap/pending.h"

static gx_lock lock = GX_LOCK(GX_RANK_HEAP);
static gx_waitlist chores = GX_WAITLIST(chores, &lock);
static gx_link due = {&due, &due};
static gx_link due_releases = {&due_releases, &due_releases};
static _Atomic size_t chore_count, due_release_count;
static _Atomic uint64_t last_number;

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
    if (!gx_waitlist_add(&chores, deferral))
        gx_list_append(&due, &deferral->link);
    gx_housekeeper_request();
}

static size_t most_bytes(const gx_deferral *deferral)
{
    if (deferral->kind == GX_OF_BLOCKS)
        return gx_blocks_bytes(deferral->blocks.list);
    return deferral->kind == GX_OF_CHORE ? gx_peek(*deferral->chore.most_bytes)
                                         : deferral->release.most_bytes;
}

void gx_deferral_submit(gx_deferral *deferral)
{
    GX_ASSERT(!deferral->awaited);
    gx_list_remove(&deferral->link);
    if (deferral->device && !deferral->number)
        deferral->number = ++last_number;
    if (!deferral->delayed_by)
        gx_dependencies_post(deferral->after);
    for (const gx_dependency *each = deferral->delayed_by ? deferral->delayed_by : deferral->after;
         each; each = each->next) {
        deferral->delayed_by = each;
        if (gx_graph_of(each) &&
            gx_graph_memory_delay(gx_graph_of(each), &deferral->link, most_bytes(deferral)))
            return;
    }
    deferral->delayed_by = NULL;
    if (deferral->kind == GX_OF_BLOCKS) {
        gx_pending_add(deferral);
    } else if (deferral->device) {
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

/* It cannot run under the lock that the chores do. */
static void set_aside(gx_deferral *release)
{
    release->device = NULL;
    GX_LOCKED(&lock);
    gx_list_remove(&release->link);
    gx_list_append(&due_releases, &release->link);
    due_release_count++;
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
        GX_ASSERT(deferral->device && !deferral->awaited);
        if (deferral->kind == GX_OF_RELEASE)
            set_aside(deferral);
        else if (!deferral->chore.run(deferral))
            continue;
        chore_count--;
    }
    GX_LOCKED(&lock);
    gx_list_splice(&due, &taken);
}

static bool runs_no_user_code(gx_link *link)
{
    const gx_deferral *deferral = GX_DEFERRAL_OF(link);
    return deferral->kind != GX_OF_RELEASE || deferral->release.is_plain;
}

static void take_due_releases(gx_reaping how, gx_link *taken)
{
    if (!due_release_count)
        return;
    GX_LOCKED(&lock);
    GX_LIST_FOR_EACH (link, &due_releases) {
        if (how == GX_REAP_MEMORY && !runs_no_user_code(link))
            continue;
        gx_list_remove(link);
        gx_list_append(taken, link);
        due_release_count--;
    }
}

void gx_deferrals_reap(gx_reaping how)
{
    bool all = how == GX_REAP_FOR_SHUTDOWN;
    for (gx_link freed = {&freed, &freed};; gx_deferrals_submit(&freed)) {
        run_chores(all);
        gx_graph_memory_close(all, how == GX_REAP_MEMORY ? runs_no_user_code : NULL, &freed);
        take_due_releases(how, &freed);
        if (gx_list_empty(&freed))
            return;
    }
}

bool gx_chores_exist(void)
{
    return chore_count > 0;
}

uint64_t gx_chores_horizon(void)
{
    return last_number;
}

gx_chores gx_chores_of(const gx_device *device, uint64_t horizon)
{
    gx_chores found = {0};
    GX_LOCKED(&running);
    GX_LOCKED(&lock);
    gx_link *const lists[] = {&chores.deferrals, &due};
    for (size_t i = 0; i < 2; i++)
        GX_LIST_FOR_EACH (link, lists[i]) {
            const gx_deferral *each = GX_DEFERRAL_OF(link);
            if (each->device != device || each->number > horizon)
                continue;
            bool stuck = gx_dependencies_are_stuck(each->after);
            found.bytes += most_bytes(each);
            found.stuck_bytes += stuck ? most_bytes(each) : 0;
            found.any_is_coming |= !stuck;
        }
    return found;
}
