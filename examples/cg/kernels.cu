/* An iteration is three kernels. Its two dot products are fused into the first two. */
#include "solver.cuh"

#include "../common/block_sum.cuh"
#include "../common/launch.cuh"

#include <gpuctx/burst.hpp>

#include <algorithm>

constexpr unsigned THREADS = 256;

static __device__ int first_row()
{
    return static_cast<int>(blockIdx.x * THREADS + threadIdx.x);
}

static __device__ int row_step()
{
    return static_cast<int>(gridDim.x * THREADS);
}

static __device__ void report(const cg_workspace &work, gpuctx_result result, double squares)
{
    work.scalars->squared_residual = squares;
    if (result.slot)
        gpuctx_kernel_publish(result, squares);
}

static __global__ void start(cg_system system, cg_workspace work, gpuctx_result result)
{
    double squares = 0;

    for (int row = first_row(); row < system.size; row += row_step()) {
        const double b = system.b[row];
        system.x[row] = 0;
        work.r[row] = work.p[row] = b;
        squares += b * b;
    }
    if (grid_sum<THREADS>(&squares, work.partials, work.ticket))
        report(work, result, squares);
}

static __global__ void multiply(cg_system system, cg_workspace work)
{
    double curvature = 0;

    for (int row = first_row(); row < system.size; row += row_step()) {
        double q = 0;
        for (int entry = system.row_starts[row]; entry < system.row_starts[row + 1]; entry++)
            q += system.values[entry] * work.p[system.columns[entry]];
        work.q[row] = q;
        curvature += work.p[row] * q;
    }
    if (grid_sum<THREADS>(&curvature, work.partials, work.ticket))
        work.scalars->alpha = work.scalars->squared_residual / curvature;
}

static __global__ void descend(cg_system system, cg_workspace work, gpuctx_result result)
{
    const double alpha = work.scalars->alpha;
    double squares = 0;

    for (int row = first_row(); row < system.size; row += row_step()) {
        const double r = work.r[row] - alpha * work.q[row];
        system.x[row] += alpha * work.p[row];
        work.r[row] = r;
        squares += r * r;
    }
    if (grid_sum<THREADS>(&squares, work.partials, work.ticket)) {
        work.scalars->beta = squares / work.scalars->squared_residual;
        report(work, result, squares);
    }
}

static __global__ void turn(int size, cg_workspace work)
{
    const double beta = work.scalars->beta;

    for (int row = first_row(); row < size; row += row_step())
        work.p[row] = work.r[row] + beta * work.p[row];
}

unsigned cg_blocks(int size, int multiprocessors)
{
    return std::min<unsigned>((size + THREADS - 1) / THREADS, 4 * multiprocessors);
}

gpuctx_status cg_queue_start(cudaStream_t stream, const cg_system &system, const cg_workspace &work,
                             gpuctx_result result)
{
    return launch(start, work.blocks, THREADS, stream, system, work, result);
}

gpuctx_status cg_queue_iteration(cudaStream_t stream, const cg_system &system,
                                 const cg_workspace &work, gpuctx_result result)
{
    gpuctx_status status = launch(multiply, work.blocks, THREADS, stream, system, work);

    if (!status)
        status = launch(descend, work.blocks, THREADS, stream, system, work, result);
    if (!status)
        status = launch(turn, work.blocks, THREADS, stream, system.size, work);
    return status;
}

gpuctx_status cg_launch_start(const gpuctx_op &op, const cg_system &system,
                              const cg_workspace &work)
{
    return gpuctxx::launch(op, start, work.blocks, THREADS, system, work, op.result);
}

gpuctx_status cg_launch_iteration(const gpuctx_op &op, const cg_system &system,
                                  const cg_workspace &work)
{
    gpuctx_status status = gpuctxx::launch(op, multiply, work.blocks, THREADS, system, work);

    if (!status)
        status = gpuctxx::launch(op, descend, work.blocks, THREADS, system, work, op.result);
    if (!status)
        status = gpuctxx::launch(op, turn, work.blocks, THREADS, system.size, work);
    return status;
}
