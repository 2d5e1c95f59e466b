/* Products on cuBLAS. */
#include "jobs.h"

#include <cublas_v2.h>
#include <stdlib.h>

struct nd_blas {
    cublasHandle_t handle;
};

static gpuctx_status describe(cublasStatus_t status, const char *what)
{
    if (status == CUBLAS_STATUS_SUCCESS)
        return GPUCTX_OK;
    return gpuctx_fail(status == CUBLAS_STATUS_ALLOC_FAILED ? GPUCTX_ERR_NO_MEMORY
                                                            : GPUCTX_ERR_CUDA,
                       (int)status, "ndarray: %s: %s", what, cublasGetStatusString(status));
}

static cublasStatus_t set_up(nd_blas *blas, gpuctx_stream stream)
{
    const cublasStatus_t status = blas ? cublasCreate(&blas->handle) : CUBLAS_STATUS_ALLOC_FAILED;

    return status ? status : cublasSetStream(blas->handle, stream);
}

gpuctx_status nd_blas_create(gpuctx_stream stream, nd_blas **blas)
{
    nd_blas *made = calloc(1, sizeof *made);
    const cublasStatus_t status = set_up(made, stream);

    if (status)
        nd_blas_destroy(made);
    else
        *blas = made;
    return describe(status, "making a cuBLAS handle");
}

gpuctx_status nd_blas_use_workspace(nd_blas *blas, void *workspace, size_t bytes)
{
    return describe(cublasSetWorkspace(blas->handle, workspace, bytes), "cublasSetWorkspace");
}

static cublasOperation_t operation(const nd_factor *factor)
{
    return factor->transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

/* cuBLAS reads a row-major matrix as its transpose, so the factors change places. */
gpuctx_status nd_blas_product(nd_blas *blas, const nd_product *job)
{
    const float zero = 0;

    return describe(cublasSgemm(blas->handle, operation(&job->y), operation(&job->x), job->columns,
                                job->rows, job->depth, &job->a, job->y.data, job->y.pitch,
                                job->x.data, job->x.pitch, &zero, job->out, job->out_pitch),
                    "cublasSgemm");
}

void nd_blas_destroy(nd_blas *blas)
{
    if (!blas)
        return;
    if (blas->handle)
        (void)cublasDestroy(blas->handle);
    free(blas);
}
