/* The jobs as CUDA kernels, and the small dense ones as bodies. */
#include "dense.cuh"

#include "../common/launch.cuh"

#include <gpuctx/body.hpp>

#include <algorithm>

template <unsigned THREADS = ND_BLOCK_THREADS, typename... Parameters, typename... Arguments>
static gpuctx_status start(nd_target target, void (*kernel)(Parameters...), dim3 grid,
                           const Arguments &...arguments)
{
    if (target.op)
        return gpuctxx::launch(*target.op, kernel, grid, THREADS, arguments...);
    return launch(kernel, grid, THREADS, target.stream, arguments...);
}

/* Merges the lanes of each row of the tile, which are `spacing` threads apart, into lane 0. */
static __device__ nd_partial merge_lanes(nd_reduction_kind kind, nd_partial part, unsigned lane,
                                         unsigned lanes, unsigned spacing)
{
    __shared__ nd_partial parts[ND_BLOCK_THREADS];

    for (unsigned half = lanes / 2; half > 0; half /= 2) {
        if (lane >= half && lane < 2 * half)
            parts[threadIdx.x] = part;
        __syncthreads();
        if (lane < half)
            part = nd_merge(kind, part, parts[threadIdx.x + half * spacing]);
    }
    return part;
}

template <nd_reduction_kind KIND>
static __global__ void __launch_bounds__(ND_BLOCK_THREADS) reduce_strided(const nd_reduction job)
{
    const unsigned tile_rows = ND_BLOCK_THREADS / job.lanes;
    const unsigned spacing = job.across_rows ? tile_rows : 1;
    const unsigned lane = threadIdx.x / spacing % job.lanes;
    const size_t row = size_t{blockIdx.x} * tile_rows +
                       (job.across_rows ? threadIdx.x % tile_rows : threadIdx.x / job.lanes);
    const bool has_row = row < job.rows.length;

    nd_partial part = nd_no_elements();
    if (has_row && job.inner.rank == 1)
        part = nd_reduce_split(KIND, 1, &job, row, blockIdx.y, lane, job.lanes);
    else if (has_row)
        part = nd_reduce_split(KIND, job.inner.rank, &job, row, blockIdx.y, lane, job.lanes);
    part = merge_lanes(KIND, part, lane, job.lanes, spacing);

    if (job.splits > 1) {
        if (has_row && lane == 0)
            job.partials[row * job.splits + blockIdx.y] = part;
        if (!gpuctx_last_block(&job.tickets[blockIdx.x], job.splits))
            return;
        if (has_row)
            part = nd_merge_splits(KIND, &job, row, lane, job.lanes);
        part = merge_lanes(KIND, part, lane, job.lanes, spacing);
    }
    if (has_row && lane == 0)
        nd_finish_row(KIND, &job, row, part);
}

template <nd_map_kind KIND, int RANK>
static __global__ void __launch_bounds__(ND_BLOCK_THREADS) map_strided(const nd_map job)
{
    const size_t threads = size_t{gridDim.x} * ND_BLOCK_THREADS;

    for (size_t i = size_t{blockIdx.x} * ND_BLOCK_THREADS + threadIdx.x; i < job.walk.length;
         i += threads)
        nd_map_element(KIND, RANK, &job, i);
}

using map_kernel = void (*)(nd_map);

template <nd_map_kind KIND>
constexpr map_kernel map_of_rank[ND_MAX_RANK] = {map_strided<KIND, 1>, map_strided<KIND, 2>,
                                                 map_strided<KIND, 3>, map_strided<KIND, 4>};

static bool is_dense(const nd_walk &walk, nd_operand operand, const float *data)
{
    return walk.rank == 1 && walk.strides[0][operand] == 1 &&
           reinterpret_cast<uintptr_t>(data) % sizeof(float4) == 0;
}

template <typename Body>
static __global__ void __launch_bounds__(GPUCTX_BODY_THREADS) as_kernel(const Body body)
{
    body();
}

template <bool DOT> static gpuctx_status launch_dense(nd_target target, const nd_reduction *job)
{
    const small_total<DOT> body = {job->x, job->y, job->inner.length, job->output};

    if (job->splits == 1 && target.op && !job->as_kernel)
        return gpuctxx::run(*target.op, 1, body);
    if (job->splits == 1)
        return start<GPUCTX_BODY_THREADS>(target, as_kernel<small_total<DOT>>, 1, body);
    return start(target, dense_in_many_blocks<DOT>, job->splits, job->x, job->y, job->inner.length,
                 job->output, reinterpret_cast<float *>(job->partials), job->tickets);
}

gpuctx_status nd_cuda_reduce(nd_target target, const nd_reduction *job)
{
    static void (*const kernels[])(nd_reduction) = {
        reduce_strided<ND_SUM>, reduce_strided<ND_DOT>, reduce_strided<ND_ARGMAX>,
        reduce_strided<ND_EXP_SUM>, reduce_strided<ND_PEAK_INDEX>};

    const bool is_one_dense_row = job->rows.length == 1 && is_dense(job->inner, ND_X, job->x);

    if (job->kind == ND_SUM && is_one_dense_row)
        return launch_dense<false>(target, job);
    if (job->kind == ND_DOT && is_one_dense_row && is_dense(job->inner, ND_Y, job->y))
        return launch_dense<true>(target, job);
    if (job->tiles > INT32_MAX)
        return gpuctx_fail(GPUCTX_ERR_INVALID, 0, "ndarray: %zu rows are too many for one grid",
                           job->rows.length);
    return start(target, kernels[job->kind], dim3(static_cast<unsigned>(job->tiles), job->splits),
                 *job);
}

template <nd_map_kind KIND> static gpuctx_status run_map(const gpuctx_op &op, const nd_map *job)
{
    const auto length = static_cast<unsigned>(job->walk.length);

    return gpuctxx::run(op, 1,
                        small_map<KIND>{job->x, job->y, job->z, job->out, length, job->a, job->b});
}

/* A graph has no launch to save, and is faster with many blocks. */
static bool suits_a_body(const gpuctx_op &op, const nd_map *job)
{
    const nd_walk &walk = job->walk;
    int capturing = 0;

    return !job->as_kernel && job->kind != ND_NORMALIZE &&
           walk.length <= GPUCTX_ONE_BLOCK_ELEMENTS && is_dense(walk, ND_X, job->x) &&
           is_dense(walk, ND_Y, job->y) && is_dense(walk, ND_Z, job->z) &&
           is_dense(walk, ND_OUT, job->out) &&
           gpuctx_is_capturing(op.ctx, &capturing) == GPUCTX_OK && !capturing;
}

gpuctx_status nd_cuda_map(nd_target target, const nd_map *job)
{
    static const map_kernel *const kernels[] = {
        map_of_rank<ND_AXPBY>, map_of_rank<ND_MULTIPLY>,     map_of_rank<ND_DIVIDE>,
        map_of_rank<ND_EQUAL>, map_of_rank<ND_MULTIPLY_ADD>, map_of_rank<ND_NORMALIZE>};
    static gpuctx_status (*const bodies[])(const gpuctx_op &, const nd_map *) = {
        run_map<ND_AXPBY>, run_map<ND_MULTIPLY>, run_map<ND_DIVIDE>, run_map<ND_EQUAL>,
        run_map<ND_MULTIPLY_ADD>};
    constexpr size_t most_blocks = 1 << 14;
    const size_t blocks = (job->walk.length + ND_BLOCK_THREADS - 1) / ND_BLOCK_THREADS;

    if (target.op && suits_a_body(*target.op, job))
        return bodies[job->kind](*target.op, job);
    return start(target, kernels[job->kind][job->walk.rank - 1],
                 static_cast<unsigned>(std::min(blocks, most_blocks)), *job);
}
