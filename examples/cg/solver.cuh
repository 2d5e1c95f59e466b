/* What the solvers share: the system, the working memory, and the kernels. */
#ifndef CG_SOLVER_CUH
#define CG_SOLVER_CUH

#include <gpuctx/gpuctx.h>

#include <cuda_runtime.h>

constexpr double CG_TOLERANCE = 1e-8; /* of the residual's norm, over that of b */
constexpr int CG_MAX_ITERATIONS = 2000;

/* A x = b in device memory, with A in compressed rows. */
struct cg_system {
    int size;
    const int *row_starts, *columns;
    const double *values, *b;
    double *x;
};

struct cg_scalars {
    double squared_residual, alpha, beta;
};

struct cg_workspace {
    double *r, *p, *q; /* `size` each */
    cg_scalars *scalars;
    unsigned blocks;  /* from cg_blocks */
    double *partials; /* one for each block */
    unsigned *ticket;
};

unsigned cg_blocks(int size, int multiprocessors);

/* Each leaves the squared residual in the scalars, and publishes it unless `result` is empty. */
gpuctx_status cg_queue_start(cudaStream_t stream, const cg_system &system, const cg_workspace &work,
                             gpuctx_result result);
gpuctx_status cg_queue_iteration(cudaStream_t stream, const cg_system &system,
                                 const cg_workspace &work, gpuctx_result result);

/* The same through the library, so that a burst can hold them. Each publishes the op's result. */
gpuctx_status cg_launch_start(const gpuctx_op &op, const cg_system &system,
                              const cg_workspace &work);
gpuctx_status cg_launch_iteration(const gpuctx_op &op, const cg_system &system,
                                  const cg_workspace &work);

inline bool cg_goes_on(int iterations, double squared_residual, double first_squared_residual)
{
    return iterations < CG_MAX_ITERATIONS &&
           squared_residual > CG_TOLERANCE * CG_TOLERANCE * first_squared_residual;
}

/* Both return when the solution is in system.x. */
void cg_solve(const cg_system &system);
void cg_solve_as_graph(const cg_system &system);

/* The same on plain CUDA, which needs an object for what a thread keeps between solves. */
class cg_plain_solver
{
  public:
    explicit cg_plain_solver(int device);
    cg_plain_solver(const cg_plain_solver &) = delete;
    ~cg_plain_solver();
    void solve(const cg_system &system, bool as_graph);

  private:
    void queue_copy(const cg_workspace &work);
    cudaGraphExec_t capture_iteration(const cg_system &system, const cg_workspace &work);

    int multiprocessors;
    cudaStream_t stream;
    double *squared_residual; /* pinned */
};

#endif
