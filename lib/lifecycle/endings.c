/* The steps of what the lower folders notice: a thread's exit, a reset, and the process's exit. */
#include "lifecycle/endings.h"

#include "adapters/peers.h"
#include "base/lifecycle.h"
#include "base/lock.h"
#include "base/trace.h"
#include "base/wait.h"
#include "burst/burst.h"
#include "burst/order.h"
#include "context/capture.h"
#include "context/thread.h"
#include "copy/constants.h"
#include "device/whole_wait.h"
#include "device/witness.h"
#include "heap/heaps.h"
#include "lifecycle/ageing.h"
#include "lifecycle/orphans.h"
#include "lifecycle/release.h"
#include "lifecycle/report.h"
#include "op/unheard.h"
#include "op/workspaces.h"
#include "order/access.h"
#include "pool/controls.h"
#include "pool/give_back.h"

#include <gpuctx/context.h>

void gx_thread_finish(void)
{
    gx_thread *thread = gx_this_thread;
    if (!thread)
        return;
    /* A child in its parent's capture has no work to wait for, and the capture goes on. */
    if (thread->bound && gx_context_in_parents_capture(thread->bound))
        gx_access_abandon(thread->bound);
    else if (thread->bound && thread->bound->role != GX_OF_THREAD)
        gx_context_leave_behind(thread->bound);
    if (thread->bound)
        gx_thread_unbind(thread->bound);
    /* A deleter may ask for the current context, and so make a new one. */
    for (int i = 0; i < GX_MAX_DEVICES; i++) {
        gpuctx *ctx = thread->own[i];
        if (!ctx)
            continue;
        thread->own[i] = thread->recent = NULL;
        gx_context_end_or_orphan(ctx);
        i = -1;
    }
    gx_thread_end(thread);
}

gpuctx_status gx_thread_last_error(void)
{
    for (int i = 0; gx_this_thread && i < gx_device_count; i++) {
        gpuctx *ctx = gx_this_thread->own[i];
        if (!ctx || !gx_device_unchanged(ctx->device, ctx->generation))
            continue;
        gx_context_leave_behind(ctx);
        GX_TRY(gx_context_last_error(ctx));
    }
    return GPUCTX_OK;
}

/* In a forked child and during exit the call is refused, and all is left to the system. */
static gpuctx_status finish_exiting_thread(void)
{
    GX_NAME_CALL("thread exit");
    GX_PASSIVE_CALL();
    gx_orphans_end(false);
    gx_thread_finish();
    return GPUCTX_OK;
}

gpuctx_status gpuctx_thread_release(void)
{
    GX_PASSIVE_CALL();
    GX_NO_CANCEL();
    gx_thread *thread = gx_this_thread;
    if (!thread || !gx_this_call.counter)
        return GPUCTX_OK;
    if (gx_call_name != __func__)
        return gx_fail(GPUCTX_ERR_STATE,
                       "a callback cannot end the contexts of the call that runs it");
    for (int i = 0; i < gx_device_count; i++) {
        gpuctx *ctx = thread->own[i];
        if (ctx && gx_device_unchanged(ctx->device, ctx->generation))
            GX_TRY(gx_context_come_to_rest(ctx));
    }
    if (thread->bound)
        gx_thread_unbind(thread->bound);
    gpuctx_status status = gx_thread_last_error();
    GX_KEEP_ERROR();
    gx_thread_finish();
    return status;
}

static void thread_exits(void *thread)
{
    (void)thread;
    GX_NO_CANCEL();
    (void)finish_exiting_thread();
}

void gx_device_empty(gx_device *device, bool handles_alive)
{
    for (int pinned = 0; pinned < 2; pinned++) {
        gx_heap *heap = gx_heap_if_made(device->index, pinned);
        if (!heap)
            continue;
        GX_LOCKED(&heap->budget->lock);
        gx_lock_take(&heap->upkeep);
        gx_stores_abandon(heap);
        gx_heap_close(heap, handles_alive);
        gx_lock_drop(&heap->upkeep);
    }
    gx_lanes_close(device, handles_alive);
    gx_witnesses_close(device, handles_alive);
    gx_whole_wait_close(device, handles_alive);
    gx_stream_pool_close(device, handles_alive);
    gx_event_pool_close(device, handles_alive);
}

/* Each context then finds at its next call that it is stale, and is emptied. */
static void device_was_reset(gx_device *device)
{
    gx_device_empty(device, false);
    gx_device_close(device);
    gx_epoch_advance();
}

/* The driver is about to be torn down, so nothing here may call it. */
static void process_exits(void)
{
    gx_calls_wait_briefly();
    gx_housekeeper_stop();
    if (!gx_running_backend())
        return;
    gx_unheard_print_all();
    gx_report_at_exit();
    (void)gx_trace_stop();
}

static bool drop_unused(gx_device *device)
{
    const bool had_constants = gx_constants_trim(device);
    return gx_workspaces_trim(device) || had_constants;
}

const gx_lifecycle_table gx_lifecycle = {
    .backend_started = gx_bursts_install,
    .device_opened = gx_frameworks_welcome,
    .device_was_reset = device_was_reset,
    .context_is_stale = gx_context_empty,
    .stream_goes_out = gx_burst_give_stream_out,
    .end_queue = gx_burst_end_queue,
    .start_held = gx_bursts_start,
    .thread_exits = thread_exits,
    .process_exits = process_exits,
    .limit_changed = gx_pools_obey_limits,
    .drop_unused = drop_unused,
    .memory_ages = gx_pools_age,
    .give_back_idle = gx_pool_make_room,
};
