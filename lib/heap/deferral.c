#include "heap/deferral.h"

#include "base/housekeeper.h"
#include "base/lock.h"
#include "heap/backings.h"
#include "heap/pending.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static gx_link parked = {&parked, &parked};
static atomic_bool any_parked;

gpuctx_status gx_deferral_fence(gx_deferral *deferral, gx_device *device,
                                const _Atomic(gpuctx_stream) streams[2])
{
    for (int i = 0; i < 2; i++) {
        gpuctx_stream stream = streams[i];
        gx_dependency work = {0};
        if (!stream)
            continue;
        GX_TRY(gx_fence_unless_idle(device, stream, &work.fence));
        if (work.fence)
            GX_TRY(gx_dependencies_push(&deferral->after, work));
    }
    deferral->fenced = true;
    return GPUCTX_OK;
}

static gx_origin first_unfenced(const gx_deferral *deferral)
{
    const gx_dependency *each = deferral->after;
    while (each && !each->use.origin)
        each = each->next;
    return each ? each->use.origin : 0;
}

static void lead(gx_deferral *deferral)
{
    gx_list_append(&parked, &deferral->link);
    any_parked = true;
}

/* Those that wait for one origin queue behind a leader, so that a look costs the same for many. */
static void park(gx_deferral *deferral)
{
    deferral->origin = first_unfenced(deferral);
    gx_list_init(&deferral->behind);
    GX_LOCKED(&lock);
    GX_LIST_FOR_EACH (link, &parked)
        if (deferral->origin && GX_DEFERRAL_OF(link)->origin == deferral->origin) {
            gx_list_append(&GX_DEFERRAL_OF(link)->behind, &deferral->link);
            return;
        }
    lead(deferral);
}

static void take_leaders(gx_link *leaders)
{
    GX_LOCKED(&lock);
    gx_list_splice(leaders, &parked);
    any_parked = false;
}

static bool must_stay_parked(gx_deferral *leader)
{
    return !leader->heap->dead && !gx_dependencies_fence_origins(leader->after) &&
           first_unfenced(leader) == leader->origin;
}

static void take_parked(bool all, gx_link *due)
{
    gx_link leaders = {&leaders, &leaders};
    if (gx_peek(any_parked))
        take_leaders(&leaders);
    GX_LIST_FOR_EACH (link, &leaders) {
        gx_list_remove(link);
        if (!all && must_stay_parked(GX_DEFERRAL_OF(link))) {
            GX_LOCKED(&lock);
            lead(GX_DEFERRAL_OF(link));
            continue;
        }
        gx_list_append(due, link);
        gx_list_splice(due, &GX_DEFERRAL_OF(link)->behind);
    }
}

bool gx_deferrals_are_parked(void)
{
    return any_parked;
}

/* It may not be pending, where a stream could take it. So it is parked until its fences pass. */
static void release_exported(gx_deferral *deferral)
{
    GX_KEEP_ERROR();
    gx_heap *heap = deferral->heap;
    if (!deferral->leaving_bytes)
        heap->exports_leaving += deferral->leaving_bytes = gx_blocks_bytes(deferral->blocks);
    if (gx_dependencies_poll(deferral->after) != GPUCTX_OK) {
        park(deferral);
        gx_housekeeper_request();
        return;
    }
    size_t bytes = deferral->leaving_bytes;
    gx_pages_release_exported(heap, gx_deferral_cancel(deferral));
    heap->exports_leaving -= bytes;
}

void gx_deferral_submit(gx_deferral *deferral)
{
    GX_ASSERT(!deferral->release != !deferral->heap);
    gx_list_remove(&deferral->link);
    gx_heap *heap = deferral->heap;
    bool fenced = !heap || heap->dead || gx_dependencies_fence_origins(deferral->after);
    /* No request may wait for a capture to end, as it would for blocks in transit. */
    if (!fenced && gx_state_of(deferral->blocks) == GX_IN_TRANSIT)
        gx_heap_retain(heap, deferral->blocks);
    for (const gx_dependency *each = deferral->after; each; each = each->next)
        if (each->graph && gx_graph_memory_delay(each->graph, &deferral->link))
            return;
    if (!fenced) {
        park(deferral);
        gx_housekeeper_request();
    } else if (heap && deferral->exported) {
        release_exported(deferral);
    } else if (heap) {
        gx_pending_add(deferral);
    } else {
        deferral->release(deferral->arg);
        (void)gx_deferral_cancel(deferral);
    }
}

void gx_deferrals_submit(gx_link *list)
{
    /* A release may add to the list, behind work that is not done. */
    gx_link due = {&due, &due};
    gx_list_splice(&due, list);
    GX_LIST_FOR_EACH (link, &due)
        gx_deferral_submit(GX_DEFERRAL_OF(link));
}

void gx_deferrals_pass_graphs(bool all)
{
    gx_link due = {&due, &due};
    gx_graph_memory_close(all, &due);
    take_parked(false, &due);
    gx_deferrals_submit(&due);
}

static bool has_blocks(gx_link *deferral)
{
    return GX_DEFERRAL_OF(deferral)->heap;
}

void gx_deferrals_pass_graph_blocks(void)
{
    gx_link due = {&due, &due};
    gx_graph_memory_close_partly(has_blocks, &due);
    take_parked(false, &due);
    gx_deferrals_submit(&due);
}

void gx_deferrals_stop(void)
{
    gx_deferrals_pass_graphs(true);
    gx_link due = {&due, &due};
    take_parked(true, &due);
    GX_LIST_FOR_EACH (link, &due) {
        gx_list_remove(link);
        gx_pending_add(GX_DEFERRAL_OF(link));
    }
}
