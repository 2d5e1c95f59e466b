#include "copy/calls.h"

#include "context/blocks.h"
#include "pool/site.h"

void gx_block_give_back(gpuctx *ctx, void *block)
{
    if (ctx)
        gx_context_free_surely(ctx, block);
    else if (block)
        gx_free_internal(block);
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
