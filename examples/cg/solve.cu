/* The solver. It keeps nothing between calls, and any thread may call it. */
#include "solver.cuh"

#include "../common/example.h"

template <typename T> static T *push(gpuctx *ctx, size_t count)
{
    void *temporary;

    must(gpuctx_scratch_push(ctx, count * sizeof(T), &temporary));
    return static_cast<T *>(temporary);
}

void cg_solve(const cg_system &system)
{
    gpuctx *ctx;
    gpuctx_stream stream;
    gpuctx_mark mark;
    cg_workspace work;

    must(gpuctx_current(&ctx));
    must(gpuctx_exec_stream(ctx, &stream));
    must(gpuctx_scratch_mark(ctx, &mark));
    work.blocks = cg_blocks(system.size, gpuctx_multiprocessors(ctx));
    work.r = push<double>(ctx, system.size);
    work.p = push<double>(ctx, system.size);
    work.q = push<double>(ctx, system.size);
    work.scalars = push<cg_scalars>(ctx, 1);
    work.partials = push<double>(ctx, work.blocks);
    must(gpuctx_tickets(ctx, 1, &work.ticket));

    gpuctx_result at_start;
    must(gpuctx_result_create(ctx, &at_start));
    must(cg_queue_start(stream, system, work, at_start));

    /* A result made during the capture is the graph's, and has a new value after every replay. */
    gpuctx_graph *iteration;
    gpuctx_result after_iteration;
    must(gpuctx_graph_begin(ctx));
    must(gpuctx_result_create(ctx, &after_iteration));
    must(cg_queue_iteration(stream, system, work, after_iteration));
    must(gpuctx_graph_end(ctx, &iteration));

    double first;
    must(gpuctx_result_wait(ctx, at_start, &first, sizeof first));
    double squared_residual = first;
    for (int done = 0; cg_goes_on(done, squared_residual, first); done++) {
        must(gpuctx_graph_launch(ctx, iteration));
        must(gpuctx_result_wait(ctx, after_iteration, &squared_residual, sizeof squared_residual));
    }

    must(gpuctx_graph_destroy(iteration));
    must(gpuctx_scratch_pop(ctx, mark));
    must(gpuctx_sync(ctx));
}
