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

/* Gives every request the same memory: this pipeline has one temporary at a time. */
struct kept_storage {
    using value_type = char;
    static constexpr size_t BYTES = size_t{16} << 20;

    char *memory;

    char *allocate(size_t bytes) const
    {
        RMM_EXPECTS(bytes <= BYTES, "the kept storage is too small");
        return memory;
    }

    void deallocate(char *, size_t) const
    {
    }
};

/* The floor of the same code: each thread keeps all its memory, so no allocator runs. */
static uint64_t sum_with_no_allocator(const unsigned *values, int count)
{
    thread_local const rmm::cuda_stream stream(rmm::cuda_stream::flags::non_blocking);
    thread_local rmm::device_uvector<unsigned> evens(kept_storage::BYTES / sizeof(unsigned),
                                                     stream);
    thread_local rmm::device_uvector<char> storage(kept_storage::BYTES, stream);
    thread_local rmm::device_scalar<int> found(stream);
    thread_local rmm::device_scalar<int> kept(stream, rmm::mr::pinned_host_memory_resource());
    RMM_EXPECTS(static_cast<size_t>(count) <= evens.size(), "the kept storage is too small");
    size_t bytes = storage.size();
    RMM_CUDA_TRY(cub::DeviceSelect::If(storage.data(), bytes, values, evens.data(), found.data(),
                                       count, is_even(), stream.value()));
    RMM_CUDA_TRY(cudaMemcpyAsync(kept.data(), found.data(), sizeof(int), cudaMemcpyDeviceToHost,
                                 stream.value()));
    stream.synchronize();

    const auto policy = thrust::cuda::par_nosync(kept_storage{storage.data()}).on(stream.value());
    thrust::sort(policy, evens.data(), evens.data() + *kept.data());
    return thrust::reduce(policy, evens.data(), evens.data() + *kept.data() / 2, uint64_t{0});
}

static uint64_t pose(unsigned *values, int count, unsigned seed)
{
    const std::vector<unsigned> made = random_values(count, seed);
    std::copy(made.begin(), made.end(), values);
    return sum_smaller_evens_on_cpu(made);
}

const bench_pipeline bench_pipelines = {
    pose,
    {sum_smaller_evens, sum_smaller_evens_on_rmm, sum_with_pinned_count, sum_with_no_allocator}};
