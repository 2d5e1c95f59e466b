/* Kernels that add the size of the cluster that they run in. */
#ifndef TEST_CLUSTERS_CUH
#define TEST_CLUSTERS_CUH

#include "support/support.h"

#include <cuda_runtime.h>

#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 900
#define CLUSTER_OF(blocks) __cluster_dims__(blocks, 1, 1)
#else
#define CLUSTER_OF(blocks)
#endif

template <unsigned SIZE> static __global__ void CLUSTER_OF(SIZE) add_own_cluster(float *x)
{
#if __CUDA_ARCH__ >= 900
    if (blockIdx.x == 0)
        *x += static_cast<float>(__clusterSizeInBlocks());
#else
    *x = -1;
#endif
}

static __global__ void add_no_cluster(float *x)
{
#if __CUDA_ARCH__ >= 900
    if (blockIdx.x == 0)
        *x += static_cast<float>(__clusterSizeInBlocks());
#else
    *x = -1;
#endif
}

static inline void needs_clusters()
{
    cudaFuncAttributes compiled{};
    REQUIRE(cudaFuncGetAttributes(&compiled, add_no_cluster) == cudaSuccess);
    if (compiled.ptxVersion < 90)
        test_skip("clusters need a build for sm_90");
}

#endif
