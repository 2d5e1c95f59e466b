/* Builds the system, runs the solves on their threads, and checks each solution on the CPU. */
#include "cg.h"
#include "solver.cuh"

#include "../common/example.h"

#include <atomic>
#include <math.h>
#include <optional>
#include <pthread.h>
#include <vector>

namespace
{

struct host_matrix {
    std::vector<int> row_starts, columns;
    std::vector<double> values;
};

struct timed_run {
    cg_way way;
    int device, solves;
    double *seconds;
    host_matrix matrix;
    cg_system shared; /* the matrix, with no b and no x */
    pthread_barrier_t barrier;
    std::atomic<int> wrong;
};

/* One implicit step of heat flow on a square plate. */
host_matrix stencil_matrix(int side)
{
    host_matrix matrix;
    const auto add = [&](bool inside, int column, double value) {
        if (inside) {
            matrix.columns.push_back(column);
            matrix.values.push_back(value);
        }
    };

    matrix.row_starts.push_back(0);
    for (int row = 0; row < side * side; row++) {
        add(row >= side, row - side, -1);
        add(row % side > 0, row - 1, -1);
        add(true, row, 4.01);
        add(row % side < side - 1, row + 1, -1);
        add(row < side * (side - 1), row + side, -1);
        matrix.row_starts.push_back(static_cast<int>(matrix.columns.size()));
    }
    return matrix;
}

bool is_solution(const host_matrix &matrix, const std::vector<double> &b,
                 const std::vector<double> &x)
{
    double squared_residual = 0;
    double squared_b = 0;

    for (size_t row = 0; row < b.size(); row++) {
        double residual = b[row];
        for (int entry = matrix.row_starts[row]; entry < matrix.row_starts[row + 1]; entry++)
            residual -= matrix.values[entry] * x[matrix.columns[entry]];
        squared_residual += residual * residual;
        squared_b += b[row] * b[row];
    }
    /* The solver's own residual drifts a little from the true one. */
    return sqrt(squared_residual / squared_b) <= 2 * CG_TOLERANCE;
}

template <typename T> T *upload(gpuctx *ctx, const std::vector<T> &host)
{
    void *device;

    must(gpuctx_malloc(ctx, host.size() * sizeof(T), &device));
    must(gpuctx_copy(ctx, device, host.data(), host.size() * sizeof(T)));
    return static_cast<T *>(device);
}

/* Solve number 0 warms up. The barriers keep set-up and teardown away from the timed ones. */
void time_solves(timed_run &run, cg_system system, const std::vector<double *> &solutions,
                 double *seconds)
{
    std::optional<cg_plain_solver> plain;

    if (run.way == CG_PLAIN_LAUNCHES || run.way == CG_PLAIN_GRAPH)
        plain.emplace(run.device);
    for (int solve = 0; solve <= run.solves; solve++) {
        if (solve <= 1)
            pthread_barrier_wait(&run.barrier);
        system.x = solutions[solve];

        const double start = example_seconds();
        if (plain)
            plain->solve(system, run.way == CG_PLAIN_GRAPH);
        else if (run.way == CG_GPUCTX_GRAPH)
            cg_solve_as_graph(system);
        else
            cg_solve(system);
        if (solve > 0)
            seconds[solve - 1] = example_seconds() - start;
    }
    pthread_barrier_wait(&run.barrier);
}

void run_thread(int index, void *arg)
{
    timed_run &run = *static_cast<timed_run *>(arg);
    cg_system system = run.shared;
    std::vector<double> b(system.size), x(system.size);
    std::vector<double *> solutions(run.solves + 1);
    gpuctx *ctx;

    must(gpuctx_set_device(run.device));
    must(gpuctx_current(&ctx));
    for (int row = 0; row < system.size; row++)
        b[row] = example_random(index, row);
    system.b = upload(ctx, b);
    for (double *&solution : solutions)
        solution = upload(ctx, x);
    must(gpuctx_sync(ctx));

    time_solves(run, system, solutions, run.seconds + index * run.solves);

    for (double *solution : solutions) {
        must(gpuctx_copy(ctx, x.data(), solution, x.size() * sizeof(double)));
        run.wrong += !is_solution(run.matrix, b, x);
        must(gpuctx_free(ctx, solution));
    }
    must(gpuctx_free(ctx, const_cast<double *>(system.b)));
}

} // namespace

int cg_time(cg_way way, int grid_side, int threads, int solves, double *seconds)
{
    gpuctx *ctx;

    must(gpuctx_current(&ctx));
    timed_run run = {way, gpuctx_device(ctx), solves, seconds, stencil_matrix(grid_side), {}, {},
                     0};
    int *row_starts = upload(ctx, run.matrix.row_starts);
    int *columns = upload(ctx, run.matrix.columns);
    double *values = upload(ctx, run.matrix.values);
    run.shared = {grid_side * grid_side, row_starts, columns, values, nullptr, nullptr};
    must(gpuctx_sync(ctx));

    pthread_barrier_init(&run.barrier, nullptr, threads);
    example_run_threads(threads, run_thread, &run);
    pthread_barrier_destroy(&run.barrier);

    must(gpuctx_free(ctx, row_starts));
    must(gpuctx_free(ctx, columns));
    must(gpuctx_free(ctx, values));
    return run.wrong;
}
