/* gpuctx_shutdown. */
#include "base/lock.h"
#include "base/options.h"
#include "base/trace.h"
#include "context/affinity.h"
#include "context/capture.h"
#include "context/thread.h"
#include "copy/constants.h"
#include "copy/helpers.h"
#include "device/whole_wait.h"
#include "heap/heaps.h"
#include "lifecycle/endings.h"
#include "lifecycle/orphans.h"
#include "op/unheard.h"
#include "order/access.h"
#include "pool/debug.h"
#include "pool/replays.h"

#include <gpuctx/library.h>

static gpuctx_status check_contexts(void)
{
    GX_LOCKED(&gx_contexts_lock);
    GX_LIST_FOR_EACH (link, &gx_contexts) {
        const gpuctx *ctx = GX_CONTAINER(link, gpuctx, link);
        gx_role role = ctx->role;
        if (role == GX_OF_THREAD && ctx->thread && ctx->thread != gx_this_thread)
            return gx_fail(
                GPUCTX_ERR_STATE,
                "another thread has context %u; let it exit, or call gpuctx_thread_release there",
                ctx->serial);
        if (role == GX_EXPLICIT || role == GX_CHILD)
            return gx_fail(GPUCTX_ERR_STATE, "context %u, from %s first", ctx->serial,
                           role == GX_CHILD ? "gpuctx_fork, still exists; join and release it"
                                            : "gpuctx_create, still exists; destroy it");
    }
    return GPUCTX_OK;
}

static gpuctx_status may_stop(void)
{
    GX_TRY(check_contexts());
    for (gx_device *each = gx_devices; each < gx_devices + gx_device_count; each++)
        if (each->context_id && gx_device_unchanged(each, each->generation) &&
            !gx_stream_is_usable(each, GX_STREAM_LEGACY))
            return gx_fail(GPUCTX_ERR_STATE,
                           "a blocking stream of device %d is capturing; end that first",
                           each->index);
    for (int i = 0; gx_this_thread && i < gx_device_count; i++) {
        gpuctx *ctx = gx_this_thread->own[i];
        if (ctx && !ctx->device->lost && gx_device_unchanged(ctx->device, ctx->generation)) {
            gpuctx_status status = gx_context_refuse_capture(ctx, "a shutdown");
            if (!ctx->device->lost)
                GX_TRY(status);
        }
    }
    return GPUCTX_OK;
}

/* Foreign streams and graphs may still use our memory, and unmapping waits for nothing. */
static void drain_device(gx_device *device)
{
    (void)gx_device_notice_reset(device);
    if (!device->context_id || device->lost)
        return;
    GX_ON_DEVICE_IF_POSSIBLE(device);
    GX_INSIST(gx_whole_wait(device));
}

static void finish_contexts(void)
{
    gx_thread_finish();
    gx_orphans_end(true);
}

static gpuctx_status stop(void)
{
    GX_PROFILE("shutdown");
    /* A warm call that starts from here on takes its slow path, and waits. */
    gx_epoch_advance();
    gx_housekeeper_stop();
    gpuctx_status status = gx_thread_last_error();
    finish_contexts();
    for (int i = 0; i < gx_device_count; i++)
        drain_device(&gx_devices[i]);

    /* Each of these may run the user's code, which may use the library again. */
    gx_owned_stop();
    gx_graphs_stop();
    for (int i = 0; i < gx_device_count; i++)
        gx_stream_pool_close(&gx_devices[i], true);
    finish_contexts();

    gx_housekeeper_stop();
    gx_unheard_print_all();
    gx_helpers_stop();
    gx_accesses_stop();
    gx_affinity_stop();
    gx_deferrals_reap(GX_REAP_FOR_SHUTDOWN);
    for (int i = 0; i < gx_device_count; i++)
        (void)gx_constants_trim(&gx_devices[i]);
    gpuctx_status checked = gx_debug ? gx_pools_check() : GPUCTX_OK;
    if (gx_debug)
        gx_debug_report_leaks();
    for (int i = 0; i < gx_device_count; i++)
        gx_device_empty(&gx_devices[i], true);
    gx_heaps_stop();
    gx_devices_stop();
    gx_driver.stop();
    gpuctx_status traced = gx_trace_stop();
    gx_options_stop();
    gx_epoch_advance();
    return traced ? traced : checked ? checked : status;
}

gpuctx_status gpuctx_shutdown(void)
{
    GX_NAME_CALL(__func__);
    return gx_runtime_stop(may_stop, stop);
}
