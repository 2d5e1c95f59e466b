/* The solver's twin on plain CUDA, at its best: a kept stream, a pinned scalar, and a pool that
 * keeps its memory. */
#include "solver.cuh"

#include "../common/example.h"
#include "../common/launch.cuh"

#define MUST_CUDA(call) must(from_cuda(call, #call))

cg_plain_solver::cg_plain_solver(int device)
{
    cudaMemPool_t pool;
    uint64_t keep_all = UINT64_MAX;

    MUST_CUDA(cudaSetDevice(device));
    MUST_CUDA(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device));
    MUST_CUDA(cudaDeviceGetDefaultMemPool(&pool, device));
    MUST_CUDA(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep_all));
    MUST_CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    MUST_CUDA(cudaMallocHost(&squared_residual, sizeof *squared_residual));
}

cg_plain_solver::~cg_plain_solver()
{
    MUST_CUDA(cudaFreeHost(squared_residual));
    MUST_CUDA(cudaStreamDestroy(stream));
}

void cg_plain_solver::queue_copy(const cg_workspace &work)
{
    MUST_CUDA(cudaMemcpyAsync(squared_residual, &work.scalars->squared_residual,
                              sizeof *squared_residual, cudaMemcpyDeviceToHost, stream));
}

cudaGraphExec_t cg_plain_solver::capture_iteration(const cg_system &system,
                                                   const cg_workspace &work)
{
    cudaGraph_t graph;
    cudaGraphExec_t iteration;

    MUST_CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    must(cg_queue_iteration(stream, system, work, {}));
    queue_copy(work);
    MUST_CUDA(cudaStreamEndCapture(stream, &graph));
    MUST_CUDA(cudaGraphInstantiate(&iteration, graph));
    MUST_CUDA(cudaGraphDestroy(graph));
    return iteration;
}

void cg_plain_solver::solve(const cg_system &system, bool as_graph)
{
    cg_workspace work;

    work.blocks = cg_blocks(system.size, multiprocessors);
    MUST_CUDA(cudaMallocAsync(&work.r, system.size * sizeof(double), stream));
    MUST_CUDA(cudaMallocAsync(&work.p, system.size * sizeof(double), stream));
    MUST_CUDA(cudaMallocAsync(&work.q, system.size * sizeof(double), stream));
    MUST_CUDA(cudaMallocAsync(&work.scalars, sizeof(cg_scalars), stream));
    MUST_CUDA(cudaMallocAsync(&work.partials, work.blocks * sizeof(double), stream));
    MUST_CUDA(cudaMallocAsync(&work.ticket, sizeof(unsigned), stream));
    MUST_CUDA(cudaMemsetAsync(work.ticket, 0, sizeof(unsigned), stream));

    must(cg_queue_start(stream, system, work, {}));
    queue_copy(work);
    cudaGraphExec_t iteration = as_graph ? capture_iteration(system, work) : nullptr;
    MUST_CUDA(cudaStreamSynchronize(stream));

    const double first = *squared_residual;
    for (int done = 0; cg_goes_on(done, *squared_residual, first); done++) {
        if (as_graph) {
            MUST_CUDA(cudaGraphLaunch(iteration, stream));
        } else {
            must(cg_queue_iteration(stream, system, work, {}));
            queue_copy(work);
        }
        MUST_CUDA(cudaStreamSynchronize(stream));
    }

    if (as_graph)
        MUST_CUDA(cudaGraphExecDestroy(iteration));
    void *const temporaries[] = {work.r, work.p, work.q, work.scalars, work.partials, work.ticket};
    for (void *temporary : temporaries)
        MUST_CUDA(cudaFreeAsync(temporary, stream));
}
