/* The ops: each describes its job, opens a gpuctx_op with what that needs, and launches it.
 * None touches the stream, so a burst can hold them all. */
#include "jobs.h"

static gpuctx_status launch_reduction(const gpuctx_op *op, const nd_reduction *job)
{
    return nd_on_host() ? nd_host_reduce(op, job) : nd_cuda_reduce((nd_target){.op = op}, job);
}

static gpuctx_status launch_map(const gpuctx_op *op, const nd_map *job)
{
    return nd_on_host() ? nd_host_map(op, job) : nd_cuda_map((nd_target){.op = op}, job);
}

gpuctx_status nd_end_op(const gpuctx_op *op, gpuctx_status launched, void *value, size_t bytes)
{
    return launched ? gpuctx_op_cancel(op, launched) : gpuctx_op_end(op, 0, value, bytes);
}

gpuctx_status nd_run_reduction(gpuctx *ctx, nd_reduction *job, void *value, size_t bytes)
{
    gpuctx_op op;
    gpuctx_status status = ctx ? GPUCTX_OK : gpuctx_current(&ctx);

    if (status || job->rows.length == 0)
        return status;
    nd_plan(job, gpuctx_multiprocessors(ctx));

    const unsigned wants = GPUCTX_OP_NO_STREAM | (value ? GPUCTX_OP_RESULT : 0) |
                           (job->kind == ND_ARGMAX ? GPUCTX_OP_ERRORS : 0);
    status =
        gpuctx_op_begin(ctx, nd_workspace_bytes(job), job->splits > 1 ? job->tiles : 0, wants, &op);
    if (status)
        return status;
    job->partials = op.workspace;
    job->tickets = op.tickets;
    job->errors = op.errors;
    if (value)
        job->output = nd_to_result(op.result);
    return nd_end_op(&op, launch_reduction(&op, job), value, bytes);
}

gpuctx_status nd_run_map(gpuctx *ctx, const nd_map *job)
{
    gpuctx_op op;

    if (job->walk.length == 0)
        return GPUCTX_OK;

    const gpuctx_status status = gpuctx_op_begin(ctx, 0, 0, GPUCTX_OP_NO_STREAM, &op);
    return status ? status : nd_end_op(&op, launch_map(&op, job), NULL, 0);
}

static gpuctx_status refuse_null_output(void)
{
    return gpuctx_fail(GPUCTX_ERR_INVALID, 0, "ndarray: the output is NULL");
}

static gpuctx_status queue_whole(gpuctx *ctx, nd_reduction_kind kind, const nd_array *x,
                                 const nd_array *y, nd_output output)
{
    nd_reduction job;

    if (!output.address && !output.result.slot)
        return refuse_null_output();

    const gpuctx_status status = nd_describe_whole(kind, x, y, output, &job);
    return status ? status : nd_run_reduction(ctx, &job, NULL, 0);
}

static gpuctx_status wait_for_whole(gpuctx *ctx, nd_reduction_kind kind, const nd_array *x,
                                    const nd_array *y, void *value, size_t bytes)
{
    nd_reduction job;

    if (!value)
        return refuse_null_output();

    const gpuctx_status status = nd_describe_whole(kind, x, y, (nd_output){0}, &job);
    return status ? status : nd_run_reduction(ctx, &job, value, bytes);
}

nd_output nd_to_result(gpuctx_result result)
{
    return (nd_output){.result = result};
}

nd_output nd_to_device(void *address)
{
    return (nd_output){.address = address};
}

gpuctx_status nd_sum(gpuctx *ctx, const nd_array *x, float *sum)
{
    return wait_for_whole(ctx, ND_SUM, x, NULL, sum, sizeof *sum);
}

gpuctx_status nd_dot(gpuctx *ctx, const nd_array *x, const nd_array *y, float *dot)
{
    return wait_for_whole(ctx, ND_DOT, x, y, dot, sizeof *dot);
}

gpuctx_status nd_argmax(gpuctx *ctx, const nd_array *x, nd_peak *peak)
{
    return wait_for_whole(ctx, ND_ARGMAX, x, NULL, peak, sizeof *peak);
}

gpuctx_status nd_queue_sum(gpuctx *ctx, const nd_array *x, nd_output output)
{
    return queue_whole(ctx, ND_SUM, x, NULL, output);
}

gpuctx_status nd_queue_dot(gpuctx *ctx, const nd_array *x, const nd_array *y, nd_output output)
{
    return queue_whole(ctx, ND_DOT, x, y, output);
}

gpuctx_status nd_queue_argmax(gpuctx *ctx, const nd_array *x, nd_output output)
{
    return queue_whole(ctx, ND_ARGMAX, x, NULL, output);
}

static gpuctx_status queue_axis(gpuctx *ctx, nd_reduction_kind kind, const nd_array *x,
                                const nd_array *y, int axis, const nd_array *out)
{
    nd_reduction job;
    const gpuctx_status status = nd_describe_axis(kind, x, y, axis, out, &job);

    return status ? status : nd_run_reduction(ctx, &job, NULL, 0);
}

gpuctx_status nd_sum_axis(gpuctx *ctx, const nd_array *x, int axis, const nd_array *out)
{
    return queue_axis(ctx, ND_SUM, x, NULL, axis, out);
}

gpuctx_status nd_dot_axis(gpuctx *ctx, const nd_array *x, const nd_array *y, int axis,
                          const nd_array *out)
{
    return queue_axis(ctx, ND_DOT, x, y, axis, out);
}

gpuctx_status nd_argmax_axis(gpuctx *ctx, const nd_array *x, int axis, const nd_array *out)
{
    return queue_axis(ctx, ND_PEAK_INDEX, x, NULL, axis, out);
}

/* The sums of the rows lie in this op's workspace, and an op inside it computes them. */
gpuctx_status nd_softmax(gpuctx *ctx, const nd_array *x, const nd_array *out)
{
    nd_reduction sums;
    nd_map normalize;
    gpuctx_op op;
    gpuctx_status status = nd_describe_softmax(x, out, &sums, &normalize);

    if (status || normalize.walk.length == 0 ||
        (status = gpuctx_op_begin(ctx, sums.rows.length * sizeof(nd_partial), 0,
                                  GPUCTX_OP_NO_STREAM, &op)))
        return status;
    sums.output = nd_to_device(op.workspace);
    normalize.exp_sums = op.workspace;
    status = nd_run_reduction(op.ctx, &sums, NULL, 0);
    return nd_end_op(&op, status ? status : launch_map(&op, &normalize), NULL, 0);
}

static gpuctx_status queue_map(gpuctx *ctx, nd_map_kind kind, float a, const nd_array *x, float b,
                               const nd_array *y, const nd_array *z, const nd_array *out)
{
    nd_map job;
    const gpuctx_status status = nd_describe_map(kind, a, x, b, y, z, out, &job);

    return status ? status : nd_run_map(ctx, &job);
}

gpuctx_status nd_axpby(gpuctx *ctx, float a, const nd_array *x, float b, const nd_array *y,
                       const nd_array *out)
{
    return queue_map(ctx, ND_AXPBY, a, x, b, y, NULL, out);
}

gpuctx_status nd_multiply(gpuctx *ctx, const nd_array *x, const nd_array *y, const nd_array *out)
{
    return queue_map(ctx, ND_MULTIPLY, 0, x, 0, y, NULL, out);
}

gpuctx_status nd_divide(gpuctx *ctx, const nd_array *x, const nd_array *y, const nd_array *out)
{
    return queue_map(ctx, ND_DIVIDE, 0, x, 0, y, NULL, out);
}

gpuctx_status nd_equal(gpuctx *ctx, const nd_array *x, const nd_array *y, const nd_array *out)
{
    return queue_map(ctx, ND_EQUAL, 0, x, 0, y, NULL, out);
}

gpuctx_status nd_multiply_add(gpuctx *ctx, float a, const nd_array *x, const nd_array *y,
                              const nd_array *z, const nd_array *out)
{
    return queue_map(ctx, ND_MULTIPLY_ADD, a, x, 0, y, z, out);
}
