/* The pipeline on libgpuctx and on RMM. Both are compiled here, with the CCCL that RMM brings, so
 * that they launch the same kernels. */
#include "pipeline.h"

#include "pipeline/pipeline.cuh"
#include "rmm_pipeline.cuh"

#include <rmm/mr/pinned_host_memory_resource.hpp>

/* RMM tuned beyond the same code: each thread keeps a pinned count, which CUB writes directly. That
 * saves a block and a copy. */
static uint64_t sum_with_pinned_count(const unsigned *values, int count)
{
    static rmm::mr::pool_memory_resource pool(rmm::mr::cuda_memory_resource(), size_t{1} << 30);
    thread_local const rmm::cuda_stream stream(rmm::cuda_stream::flags::non_blocking);
    thread_local rmm::device_scalar<int> found(stream, rmm::mr::pinned_host_memory_resource());
    rmm::device_uvector<unsigned> evens(static_cast<size_t>(count), stream, pool);
    size_t bytes = 0;
    cub::DeviceSelect::If(nullptr, bytes, values, evens.data(), found.data(), count, is_even());
    rmm::device_buffer workspace(bytes, stream, pool);
    RMM_CUDA_TRY(cub::DeviceSelect::If(workspace.data(), bytes, values, evens.data(), found.data(),
                                       count, is_even(), stream.value()));
    stream.synchronize();
    const int kept = *found.data();

    const rmm::exec_policy_nosync policy(stream, pool);
    thrust::sort(policy, evens.data(), evens.data() + kept);
    return thrust::reduce(policy, evens.data(), evens.data() + kept / 2, uint64_t{0});
}

static uint64_t pose(unsigned *values, int count, unsigned seed)
{
    const std::vector<unsigned> made = random_values(count, seed);
    std::copy(made.begin(), made.end(), values);
    return sum_smaller_evens_on_cpu(made);
}

const bench_pipeline bench_pipelines = {
    pose, {sum_smaller_evens, sum_smaller_evens_on_rmm, sum_with_pinned_count}};
