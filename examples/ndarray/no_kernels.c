/* Takes the place of kernels.cu in a build without nvcc. */
#include "jobs.h"

static gpuctx_status refuse(gpuctx_stream stream, const void *job)
{
    (void)stream;
    (void)job;
    return gpuctx_fail(GPUCTX_ERR_NO_DEVICE, 0,
                       "ndarray: built without nvcc, so it runs only with GPUCTX_BACKEND=host");
}

gpuctx_status nd_cuda_reduce(gpuctx_stream stream, const nd_reduction *job)
{
    return refuse(stream, job);
}

gpuctx_status nd_cuda_map(gpuctx_stream stream, const nd_map *job)
{
    return refuse(stream, job);
}
