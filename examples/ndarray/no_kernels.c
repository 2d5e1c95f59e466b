/* Takes the place of kernels.cu in a build without nvcc. */
#include "jobs.h"

static gpuctx_status refuse(nd_target target, const void *job)
{
    (void)target;
    (void)job;
    return gpuctx_fail(GPUCTX_ERR_NO_DEVICE, 0,
                       "ndarray: built without nvcc, so it runs only with GPUCTX_BACKEND=host");
}

gpuctx_status nd_cuda_reduce(nd_target target, const nd_reduction *job)
{
    return refuse(target, job);
}

gpuctx_status nd_cuda_map(nd_target target, const nd_map *job)
{
    return refuse(target, job);
}
