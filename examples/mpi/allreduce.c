/* Each rank has a vector on its GPU, and NCCL adds them up on the context's stream, in buffers that
 * it has registered. MPI only introduces the ranks. Each checks the sum against the CPU. */
#include "../common/example.h"

#include <math.h>
#include <mpi.h>
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct registered {
    float *data;
    void *registration;
} registered;

static void must_nccl(ncclResult_t result, const char *what)
{
    if (result != ncclSuccess)
        die("%s: %s. %s", what, ncclGetErrorString(result), ncclGetLastError(NULL));
}

/* NCCL takes the current device, which gpuctx_current has chosen. */
static ncclComm_t join_ranks(int rank, int ranks)
{
    ncclUniqueId id = {{0}};
    ncclComm_t comm = NULL;

    if (rank == 0)
        must_nccl(ncclGetUniqueId(&id), "ncclGetUniqueId");
    MPI_Bcast(&id, (int)sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
    must_nccl(ncclCommInitRank(&comm, ranks, id, rank), "ncclCommInitRank");
    return comm;
}

static registered allocate_registered(gpuctx *ctx, ncclComm_t comm, size_t bytes)
{
    registered buffer = {NULL, NULL};

    must(gpuctx_malloc_exportable(ctx, bytes, (void **)&buffer.data));
    must_nccl(ncclCommRegister(comm, buffer.data, bytes, &buffer.registration), "ncclCommRegister");
    return buffer;
}

/* Deregistering is not ordered on a stream, so the collectives that use the buffer end first. */
static void free_registered(gpuctx *ctx, ncclComm_t comm, registered buffer)
{
    must(gpuctx_sync(ctx));
    must_nccl(ncclCommDeregister(comm, buffer.registration), "ncclCommDeregister");
    must(gpuctx_free(ctx, buffer.data));
}

/* Replaces `values` by their sums over all ranks. One stream orders all the steps. */
static void add_up(gpuctx *ctx, ncclComm_t comm, float *values, size_t length)
{
    const size_t bytes = length * sizeof *values;
    const registered mine = allocate_registered(ctx, comm, bytes);
    const registered sums = allocate_registered(ctx, comm, bytes);
    gpuctx_stream stream = NULL;

    must(gpuctx_exec_stream(ctx, &stream));
    must(gpuctx_copy(ctx, mine.data, values, bytes));
    must_nccl(ncclAllReduce(mine.data, sums.data, length, ncclFloat, ncclSum, comm, stream),
              "ncclAllReduce");
    must(gpuctx_copy(ctx, values, sums.data, bytes));
    free_registered(ctx, comm, mine);
    free_registered(ctx, comm, sums);
}

static bool agrees_with_cpu(const float *sums, size_t length, int ranks)
{
    for (size_t i = 0; i < length; i++) {
        double expected = 0;
        for (int rank = 0; rank < ranks; rank++)
            expected += example_random((uint64_t)rank, i);
        if (!(fabs(sums[i] - expected) <= 1e-6 * ranks))
            return false;
    }
    return true;
}

int main(int argc, char **argv)
{
    const size_t length = (size_t)example_argument(argc, argv, 1, 1000003, 1 << 30, "[ELEMENTS]");
    gpuctx *ctx = NULL;
    int rank = 0;
    int ranks = 0;

    must(gpuctx_set_option("affinity", "local-rank"));
    example_needs_gpu();
    must(gpuctx_current(&ctx));

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    ncclComm_t comm = join_ranks(rank, ranks);

    float *values = example_calloc(length, sizeof *values);
    for (size_t i = 0; i < length; i++)
        values[i] = example_random((uint64_t)rank, i);
    add_up(ctx, comm, values, length);
    const bool right = agrees_with_cpu(values, length, ranks);
    printf("rank %d of %d: device %d, %zu sums: %s the CPU\n", rank, ranks, gpuctx_device(ctx),
           length, right ? "agrees with" : "DIFFERS from");
    free(values);

    must_nccl(ncclCommDestroy(comm), "ncclCommDestroy");
    MPI_Finalize();
    must(gpuctx_shutdown());
    return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
