/* Each rank takes its device by its local rank, and reduces its shard of one long vector there.
 * The ranks combine their results, and rank 0 checks them against the CPU. */
#include "../common/example.h"
#include "../ndarray/ndarray.h"

#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define SEED 7

typedef struct summary {
    double sums[2]; /* of the elements, and of their squares */
    struct {
        float value;
        int index;
    } peak; /* MPI_FLOAT_INT */
} summary;

static summary reduce_shard(gpuctx *ctx, size_t first, size_t length)
{
    float *host = NULL;
    float *device = NULL;
    float sum = 0;
    float squares = 0;
    nd_peak peak = {0, -INFINITY};

    must(gpuctx_host_alloc(ctx, length * sizeof *host, (void **)&host));
    for (size_t i = 0; i < length; i++)
        host[i] = example_random(SEED, first + i);
    must(gpuctx_malloc(ctx, length * sizeof *device, (void **)&device));
    must(gpuctx_copy(ctx, device, host, length * sizeof *host));
    must(gpuctx_host_free(ctx, host));

    const nd_array shard = nd_vector(device, length);
    must(nd_sum(ctx, &shard, &sum));
    must(nd_dot(ctx, &shard, &shard, &squares));
    if (length > 0)
        must(nd_argmax(ctx, &shard, &peak));
    must(gpuctx_free(ctx, device));
    return (summary){{sum, squares}, {peak.value, (int)(first + peak.index)}};
}

static bool agrees_with_cpu(const summary *got, int length)
{
    summary expected = {.peak = {-INFINITY, 0}};

    for (int i = 0; i < length; i++) {
        const float element = example_random(SEED, (uint64_t)i);
        expected.sums[0] += element;
        expected.sums[1] += (double)element * element;
        if (element > expected.peak.value) {
            expected.peak.value = element;
            expected.peak.index = i;
        }
    }
    return fabs(got->sums[0] - expected.sums[0]) <= 2e-5 * sqrt(expected.sums[1]) &&
           fabs(got->sums[1] - expected.sums[1]) <= 2e-6 * expected.sums[1] &&
           got->peak.value == expected.peak.value && got->peak.index == expected.peak.index;
}

int main(int argc, char **argv)
{
    const int length = example_argument(argc, argv, 1, 1000003, 1 << 30, "[ELEMENTS]");
    gpuctx *ctx = NULL;
    int rank = 0;
    int ranks = 0;
    summary whole = {.sums = {0}};
    bool right = true;

    /* Before MPI_Init, so that a CUDA-aware MPI finds the rank's device current. */
    must(gpuctx_set_option("affinity", "local-rank"));
    must(gpuctx_current(&ctx));

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    const size_t first = (size_t)length * (size_t)rank / (size_t)ranks;
    const size_t end = (size_t)length * (size_t)(rank + 1) / (size_t)ranks;
    const summary mine = reduce_shard(ctx, first, end - first);
    printf("rank %d: device %d, %zu elements\n", rank, gpuctx_device(ctx), end - first);
    fflush(stdout);

    MPI_Allreduce(mine.sums, whole.sums, 2, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    MPI_Allreduce(&mine.peak, &whole.peak, 1, MPI_FLOAT_INT, MPI_MAXLOC, MPI_COMM_WORLD);
    if (rank == 0) {
        right = agrees_with_cpu(&whole, length);
        printf("sum %.4f, norm %.4f, largest at %d: %s the CPU\n", whole.sums[0],
               sqrt(whole.sums[1]), whole.peak.index, right ? "agrees with" : "DIFFERS from");
    }

    MPI_Finalize();
    must(gpuctx_shutdown());
    return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
