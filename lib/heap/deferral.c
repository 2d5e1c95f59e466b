#include "heap/deferral.h"

#include "device/stream_zero.h"
#include "heap/pending.h"

gpuctx_status gx_deferral_fence(gx_deferral *deferral, gx_device *device,
                                const _Atomic(gpuctx_stream) streams[2])
{
    for (int i = 0; i < 2; i++) {
        gpuctx_stream stream = streams[i];
        gx_dependency work = {0};
        if (!stream)
            continue;
        if (!gx_stream_may_be_watched(device, stream))
            return GPUCTX_NOT_READY;
        gpuctx_status status = gx_fence_record_uncaptured(device, stream, &work.fence);
        /* A full device may have no room for an event, and this may be what would make some. */
        if (status == GPUCTX_ERR_NO_MEMORY && gx_stream_is_idle(device, stream))
            continue;
        GX_TRY(status);
        GX_TRY(gx_dependencies_push(&deferral->after, work));
    }
    deferral->fenced = true;
    return GPUCTX_OK;
}

void gx_deferral_submit(gx_deferral *deferral)
{
    GX_ASSERT(!deferral->release != !deferral->heap);
    gx_list_remove(&deferral->link);
    for (const gx_dependency *each = deferral->after; each; each = each->next)
        if (each->graph && gx_graph_memory_delay(each->graph, &deferral->link))
            return;
    if (deferral->heap) {
        gx_pending_add(deferral);
        return;
    }
    deferral->release(deferral->arg);
    (void)gx_deferral_cancel(deferral);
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
    gx_deferrals_submit(&due);
}
