#include "data/blocks.h"

#include "memory/locate.h"

#include <gpuctx/memory.h>

void gx_device_block_free(gpuctx *ctx, void *block)
{
    if (block)
        (void)(ctx ? gpuctx_free(ctx, block) : gx_release_by_origin(block));
}

void gx_pinned_block_free(gpuctx *ctx, void *block)
{
    if (block)
        (void)gpuctx_host_free(ctx, block);
}

gpuctx_status gx_ending_enter(gx_context_call *call, gpuctx **ctx)
{
    if (*ctx) {
        gpuctx_status status = gx_context_enter(call, *ctx);
        if (status != GPUCTX_ERR_DEVICE_LOST)
            return status;
        *ctx = NULL;
        if (call->call.counter)
            return GPUCTX_OK;
    }
    gpuctx_status status = gx_call_enter_if_running(&call->call);
    return status == GPUCTX_NOT_READY ? GPUCTX_OK : status;
}
