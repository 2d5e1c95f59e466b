/* Takes the place of blas.c in a build without cuBLAS. */
#include "jobs.h"

static gpuctx_status refuse(void)
{
    return gpuctx_fail(
        GPUCTX_ERR_NO_DEVICE, 0,
        "ndarray: built without cuBLAS, so products run only with GPUCTX_BACKEND=host");
}

gpuctx_status nd_blas_create(gpuctx_stream stream, nd_blas **blas)
{
    (void)stream;
    (void)blas;
    return refuse();
}

gpuctx_status nd_blas_use_workspace(nd_blas *blas, void *workspace, size_t bytes)
{
    (void)blas;
    (void)workspace;
    (void)bytes;
    return refuse();
}

gpuctx_status nd_blas_product(nd_blas *blas, const nd_product *job)
{
    (void)blas;
    (void)job;
    return refuse();
}

void nd_blas_destroy(nd_blas *blas)
{
    (void)blas;
}
