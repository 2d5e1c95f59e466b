/* The ops: each describes its jobs, fetches what they need from the context, and queues them. */
#include "jobs.h"

#include <string.h>

static bool on_host_backend(void)
{
    const char *backend = "";

    return gpuctx_backend(&backend) == GPUCTX_OK && strcmp(backend, "host") == 0;
}

static gpuctx_status launch_reduction(gpuctx *ctx, const nd_reduction *job)
{
    gpuctx_stream stream = NULL;

    if (on_host_backend())
        return gpuctx_launch_host_copy(ctx, nd_host_reduce, job, sizeof *job);

    const gpuctx_status status = gpuctx_exec_stream(ctx, &stream);
    return status ? status : nd_cuda_reduce(stream, job);
}

static gpuctx_status queue_map(gpuctx *ctx, const nd_map *job)
{
    gpuctx_stream stream = NULL;

    if (job->walk.length == 0)
        return GPUCTX_OK;
    if (on_host_backend())
        return gpuctx_launch_host_copy(ctx, nd_host_map, job, sizeof *job);

    const gpuctx_status status = gpuctx_exec_stream(ctx, &stream);
    return status ? status : nd_cuda_map(stream, job);
}

/* Pops to `mark`, and gives the first failure. */
static gpuctx_status pop_after(gpuctx_status status, gpuctx *ctx, gpuctx_mark mark)
{
    const gpuctx_status popped = gpuctx_scratch_pop(ctx, mark);

    return status ? status : popped;
}

static gpuctx_status launch_split_reduction(gpuctx *ctx, nd_reduction *job)
{
    const size_t bytes = job->rows.length * job->splits * sizeof(nd_partial);
    gpuctx_mark mark = 0;
    gpuctx_status status = gpuctx_tickets(ctx, job->tiles, &job->tickets);

    if (status)
        return status;

    /* Other kernels on this context may keep a ticket in the reduction buffer: stay below it. */
    if (bytes <= GPUCTX_REDUCTION_TICKET_OFFSET) {
        status = gpuctx_scratch(ctx, GPUCTX_REDUCTION, bytes, (void **)&job->partials);
        return status ? status : launch_reduction(ctx, job);
    }

    status = gpuctx_scratch_mark(ctx, &mark);
    if (status)
        return status;
    status = gpuctx_scratch_push(ctx, bytes, (void **)&job->partials);
    return pop_after(status ? status : launch_reduction(ctx, job), ctx, mark);
}

static gpuctx_status queue_reduction(gpuctx *ctx, nd_reduction *job)
{
    if (job->rows.length == 0)
        return GPUCTX_OK;
    if (job->kind == ND_ARGMAX) {
        const gpuctx_status status = gpuctx_errors(ctx, &job->errors);
        if (status)
            return status;
    }
    nd_plan(job, gpuctx_multiprocessors(ctx));
    return job->splits == 1 ? launch_reduction(ctx, job) : launch_split_reduction(ctx, job);
}

static gpuctx_status queue_whole(gpuctx *ctx, nd_reduction_kind kind, const nd_array *x,
                                 const nd_array *y, nd_output output)
{
    nd_reduction job;
    const gpuctx_status status = nd_describe_whole(kind, x, y, output, &job);

    return status ? status : queue_reduction(ctx, &job);
}

static gpuctx_status wait_for_whole(gpuctx *ctx, nd_reduction_kind kind, const nd_array *x,
                                    const nd_array *y, void *value, size_t bytes)
{
    gpuctx_result result;

    if (!value)
        return gpuctx_fail(GPUCTX_ERR_INVALID, 0, "ndarray: the output is NULL");

    gpuctx_status status = gpuctx_result_create(ctx, &result);
    if (status)
        return status;
    status = queue_whole(ctx, kind, x, y, nd_to_result(result));
    if (status) {
        (void)gpuctx_result_discard(ctx, result);
        return status;
    }
    return gpuctx_result_wait(ctx, result, value, bytes);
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

gpuctx_status nd_sum_axis(gpuctx *ctx, const nd_array *x, int axis, const nd_array *out)
{
    nd_reduction job;
    const gpuctx_status status = nd_describe_sum_axis(x, axis, out, &job);

    return status ? status : queue_reduction(ctx, &job);
}

gpuctx_status nd_softmax(gpuctx *ctx, const nd_array *x, const nd_array *out)
{
    nd_reduction sums;
    nd_map normalize;
    gpuctx_mark mark = 0;
    gpuctx_status status = nd_describe_softmax(x, out, &sums, &normalize);

    if (status || normalize.walk.length == 0 || (status = gpuctx_scratch_mark(ctx, &mark)))
        return status;
    status = gpuctx_scratch_push(ctx, sums.rows.length * sizeof(nd_partial), &sums.output.address);
    normalize.exp_sums = sums.output.address;
    if (!status)
        status = queue_reduction(ctx, &sums);
    if (!status)
        status = queue_map(ctx, &normalize);
    return pop_after(status, ctx, mark);
}

gpuctx_status nd_axpby(gpuctx *ctx, float a, const nd_array *x, float b, const nd_array *y,
                       const nd_array *out)
{
    nd_map job;
    const gpuctx_status status = nd_describe_axpby(a, x, b, y, out, &job);

    return status ? status : queue_map(ctx, &job);
}
