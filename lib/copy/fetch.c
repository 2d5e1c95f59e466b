/* gpuctx_result_fetch: a token, and a copy to its pinned memory. */
#include "context/locate.h"
#include "context/streams.h"
#include "op/results.h"

#include <gpuctx/copy.h>

static gpuctx_status queue_fetch(gpuctx *ctx, const void *src, size_t bytes, gpuctx_result result)
{
    gpuctx_stream stream = NULL;
    GX_TRY(gx_context_stream(ctx, GPUCTX_EXEC, &stream));
    GX_TRY(gpuctx_copy(ctx, gx_slot_of(result)->fetched, src, bytes));
    return gx_result_follow_copy(ctx, result, stream);
}

gpuctx_status gpuctx_result_fetch(gpuctx *ctx, const void *src, size_t bytes, gpuctx_result *result)
{
    GX_CONTEXT_CALL(ctx);
    GX_REQUIRE(src);
    GX_REQUIRE(result);
    if (bytes == 0)
        return gx_fail(GPUCTX_ERR_INVALID, "`bytes` is 0; give the value's size");
    gx_location where;
    GX_TRY(gx_context_locate(ctx, "src", src, bytes, &where));
    if (where.kind == GX_PAGEABLE)
        return gx_fail(GPUCTX_ERR_INVALID,
                       "`src` (%p) is pageable host memory, which no kernel writes", src);
    gpuctx_result made;
    GX_TRY(gx_result_create_fetched(ctx, bytes, &made));
    gpuctx_status status = queue_fetch(ctx, src, bytes, made);
    if (status == GPUCTX_OK)
        *result = made;
    else
        gx_result_discard(ctx, made);
    return status;
}
