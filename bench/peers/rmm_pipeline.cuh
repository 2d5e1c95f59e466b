/* examples/pipeline/pipeline.cuh on RMM: a stream for each thread, and one pool that never has to
 * grow. The pool is named in every call, because finding the current one takes a global lock. */
#ifndef BENCH_RMM_PIPELINE_CUH
#define BENCH_RMM_PIPELINE_CUH

#include "pipeline/problem.cuh"

#include <rmm/cuda_stream.hpp>
#include <rmm/device_scalar.hpp>
#include <rmm/device_uvector.hpp>
#include <rmm/exec_policy.hpp>
#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>

#include <cub/device/device_select.cuh>
#include <thrust/reduce.h>
#include <thrust/sort.h>

inline uint64_t sum_smaller_evens_on_rmm(const unsigned *values, int count)
{
    static rmm::mr::pool_memory_resource pool(rmm::mr::cuda_memory_resource(), size_t{1} << 30);
    thread_local const rmm::cuda_stream stream(rmm::cuda_stream::flags::non_blocking);
    rmm::device_uvector<unsigned> evens(static_cast<size_t>(count), stream, pool);
    rmm::device_scalar<int> found(stream, pool);
    size_t bytes = 0;
    cub::DeviceSelect::If(nullptr, bytes, values, evens.data(), found.data(), count, is_even());
    rmm::device_buffer workspace(bytes, stream, pool);
    RMM_CUDA_TRY(cub::DeviceSelect::If(workspace.data(), bytes, values, evens.data(), found.data(),
                                       count, is_even(), stream.value()));
    const int kept = found.value(stream);

    const rmm::exec_policy_nosync policy(stream, pool);
    thrust::sort(policy, evens.data(), evens.data() + kept);
    return thrust::reduce(policy, evens.data(), evens.data() + kept / 2, uint64_t{0});
}

#endif
