/* The solver, in a burst and as a graph. It keeps nothing between calls, and any thread may call
 * it. */
#include "solver.cuh"

#include "../common/example.h"

template <typename T> static T *push(gpuctx *ctx, size_t count)
{
    void *temporary;

    must(gpuctx_scratch_push(ctx, count * sizeof(T), &temporary));
    return static_cast<T *>(temporary);
}

static cg_workspace push_workspace(gpuctx *ctx, int size)
{
    cg_workspace work;

    work.blocks = cg_blocks(size, gpuctx_multiprocessors(ctx));
    work.r = push<double>(ctx, size);
    work.p = push<double>(ctx, size);
    work.q = push<double>(ctx, size);
    work.scalars = push<cg_scalars>(ctx, 1);
    work.partials = push<double>(ctx, work.blocks);
    must(gpuctx_tickets(ctx, 1, &work.ticket));
    return work;
}

/* One op, which gives the squared residual. The wait for it starts the held launches. */
static double step(gpuctx *ctx, decltype(cg_launch_start) launch, const cg_system &system,
                   const cg_workspace &work)
{
    gpuctx_op op;
    double squared_residual;

    must(gpuctx_op_begin(ctx, 0, 0, GPUCTX_OP_RESULT | GPUCTX_OP_NO_STREAM, &op));
    must(launch(op, system, work));
    must(gpuctx_op_end(&op, 0, &squared_residual, sizeof squared_residual));
    return squared_residual;
}

/* The context keeps the iteration's graph, so the next solve has none to make. */
void cg_solve(const cg_system &system)
{
    gpuctx *ctx;
    gpuctx_mark mark;

    must(gpuctx_current(&ctx));
    must(gpuctx_scratch_mark(ctx, &mark));
    const cg_workspace work = push_workspace(ctx, system.size);

    must(gpuctx_burst_begin(ctx));
    const double first = step(ctx, cg_launch_start, system, work);
    double squared_residual = first;
    for (int done = 0; cg_goes_on(done, squared_residual, first); done++)
        squared_residual = step(ctx, cg_launch_iteration, system, work);
    must(gpuctx_burst_end(ctx, GPUCTX_OK));

    must(gpuctx_scratch_pop(ctx, mark));
    must(gpuctx_sync(ctx));
}

void cg_solve_as_graph(const cg_system &system)
{
    gpuctx *ctx;
    gpuctx_stream stream;
    gpuctx_mark mark;

    must(gpuctx_current(&ctx));
    must(gpuctx_exec_stream(ctx, &stream));
    must(gpuctx_scratch_mark(ctx, &mark));
    const cg_workspace work = push_workspace(ctx, system.size);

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
