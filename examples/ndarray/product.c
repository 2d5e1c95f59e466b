/* The matrix product, as a library call that can join a burst. It has a file of its own, so that a
 * program which never calls it links without cuBLAS. */
#include "jobs.h"

static gpuctx_status create_blas(gpuctx *ctx, void *user, void **object)
{
    gpuctx_stream stream = NULL;
    const gpuctx_status status = gpuctx_exec_stream(ctx, &stream);

    (void)user;
    return status ? status : nd_blas_create(stream, (nd_blas **)object);
}

static void destroy_blas(void *object, void *user)
{
    (void)user;
    nd_blas_destroy(object);
}

/* An attachment stays with its stream, so it is bound to that only once. */
static const gpuctx_attachment_type blas_type = {
    .struct_size = sizeof blas_type, .create = create_blas, .destroy = destroy_blas};

/* The attachment is fetched here, because fetching it outside would start the held launches. */
static gpuctx_status call_blas(gpuctx *ctx, gpuctx_stream stream, const void *job)
{
    void *blas = NULL;
    void *workspace = NULL;
    size_t bytes = 0;
    gpuctx_status status = gpuctx_attachment(ctx, &blas_type, &blas);

    (void)stream;
    if (!status) /* each time, because a capture has another */
        status = gpuctx_library_workspace(ctx, &workspace, &bytes);
    if (!status)
        status = nd_blas_use_workspace(blas, workspace, bytes);
    return status ? status : nd_blas_product(blas, job);
}

gpuctx_status nd_run_product(gpuctx *ctx, const nd_product *job)
{
    gpuctx_op op;

    if (job->rows == 0 || job->columns == 0)
        return GPUCTX_OK;

    gpuctx_status status = gpuctx_op_begin(ctx, 0, 0, GPUCTX_OP_NO_STREAM, &op);
    if (status)
        return status;
    status =
        nd_on_host() ? nd_host_product(&op, job) : gpuctx_op_call(&op, call_blas, job, sizeof *job);
    return nd_end_op(&op, status, NULL, 0);
}

gpuctx_status nd_matmul(gpuctx *ctx, float a, const nd_array *x, const nd_array *y,
                        const nd_array *out)
{
    nd_product job;
    const gpuctx_status status = nd_describe_product(a, x, y, out, &job);

    return status ? status : nd_run_product(ctx, &job);
}
