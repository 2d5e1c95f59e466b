/* Simple work on the exec stream. */
#include "context/blocks.h"
#include "context/capture.h"
#include "context/locate.h"
#include "context/streams.h"
#include "op/uses.h"

#include <gpuctx/memory.h>
#include <string.h>

gpuctx_status gpuctx_fill(gpuctx *ctx, void *dst, int byte, size_t bytes)
{
    GX_CONTEXT_CALL(ctx);
    if (bytes == 0)
        return GPUCTX_OK;
    GX_REQUIRE(dst);
    gx_location where;
    GX_TRY(gx_context_locate(ctx, "dst", dst, bytes, &where));
    if (where.kind == GX_PAGEABLE)
        return gx_fail(GPUCTX_ERR_INVALID, "`dst` (%p) is pageable host memory; use memset", dst);
    if (where.kind == GX_DEVICE && where.device != ctx->device->index)
        return gx_fail(GPUCTX_ERR_INVALID,
                       "`dst` (%p) is on device %d, but the context is on device %d", dst,
                       where.device, ctx->device->index);
    gpuctx_stream stream = NULL;
    gx_id capture = 0;
    GX_TRY(gx_context_stream(ctx, GPUCTX_EXEC, &stream));
    GX_TRY(gx_stream_capture(ctx->device, stream, &capture));
    GX_ON_DEVICE(ctx->device);
    if (capture && where.pooled)
        GX_TRY(gx_record_use(ctx->device, stream, dst));
    return gx_check(ctx->device, gx_driver.fill(dst, byte, bytes, stream), "filling memory");
}

gpuctx_status gpuctx_launch_host(gpuctx *ctx, void (*fn)(void *arg), void *arg)
{
    GX_CONTEXT_CALL(ctx);
    GX_REQUIRE(fn);
    gpuctx_stream stream = NULL;
    GX_TRY(gx_context_stream(ctx, GPUCTX_EXEC, &stream));
    GX_ON_DEVICE(ctx->device);
    return gx_check(ctx->device, gx_driver.launch_host(stream, fn, arg),
                    "queueing a host function");
}

gpuctx_status gpuctx_launch_host_copy(gpuctx *ctx, void (*fn)(void *args), const void *args,
                                      size_t bytes)
{
    GX_CONTEXT_CALL(ctx);
    GX_REQUIRE(fn);
    GX_REQUIRE(args || !bytes);
    void *copy = NULL;
    gx_graph_memory *graph = NULL;
    GX_TRY(gx_context_graph(ctx, &graph));
    /* A free during a capture needs host memory, so there the graph owns the copy from the start.
     */
    GX_TRY(graph && bytes ? gx_context_allocate_for_graph(ctx, graph, true, bytes, &copy)
                          : gpuctx_host_alloc(ctx, bytes, &copy));
    if (bytes)
        memcpy(copy, args, bytes);
    gpuctx_status status = gpuctx_launch_host(ctx, fn, copy);
    if (!graph)
        gx_context_free_surely(ctx, copy);
    return status;
}
