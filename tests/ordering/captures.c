#include "ordering/captures.h"

#include <string.h>

void capture_begin(capture *graph, gpuctx *ctx)
{
    if (graph->plain)
        test_capture_begin(test_exec(ctx), GX_MODE_GLOBAL);
    else
        REQUIRE_OK(gpuctx_graph_begin(ctx));
}

void capture_end(capture *graph, gpuctx *ctx)
{
    if (graph->plain)
        REQUIRE(CHECK_THAT(test_capture_end(test_exec(ctx), &graph->native), ==, GX_SUCCESS));
    else
        REQUIRE_OK(gpuctx_graph_end(ctx, &graph->ours));
}

void capture_replay(capture *graph, gpuctx *ctx)
{
    if (graph->plain)
        test_graph_launch(&graph->native, test_exec(ctx));
    else
        REQUIRE_OK(gpuctx_graph_launch(ctx, graph->ours));
}

void capture_destroy(capture *graph)
{
    if (graph->plain)
        test_graph_destroy(&graph->native);
    else
        CHECK_OK(gpuctx_graph_destroy(graph->ours));
}

ports *ports_create(gpuctx *ctx)
{
    return memset(pinned_block(ctx, sizeof(ports)), 0, sizeof(ports));
}

void relay(gpuctx *ctx, ports *io, void *via)
{
    CHECK_OK(gpuctx_copy(ctx, via, io->in, PORT_BYTES));
    CHECK_OK(gpuctx_copy(ctx, io->out, via, PORT_BYTES));
}

bool replay_relays(capture *graph, gpuctx *ctx, ports *io)
{
    memset(io->in, io->in[0] + 1, PORT_BYTES);
    capture_replay(graph, ctx);
    return CHECK_OK(gpuctx_sync(ctx)) && memcmp(io->in, io->out, PORT_BYTES) == 0;
}
