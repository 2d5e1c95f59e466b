/* Lloyd's k-means, with ten ops to a wait, of which two are products. The host stops when the
 * centres have settled; the larger sizes take all MOST_STEPS. The input is the points, of which the
 * first few are also the first centres, and then the clusters' numbers. */
#include "program.h"

#include <math.h>

#define DIMENSIONS ((size_t)16)
#define CLUSTERS ((size_t)8)
#define MOST_STEPS 20
#define SETTLED 1e-4F /* the squared distance that all centres have moved */
#define BLOB_RADIUS 2

typedef struct state {
    nd_array points, numbers, centres;
} state;

static void pose(problem *task, uint64_t seed)
{
    float blobs[CLUSTERS * DIMENSIONS];
    for (size_t i = 0; i < CLUSTERS * DIMENSIONS; i++)
        blobs[i] = problem_noise(&seed);
    task->input = bench_calloc(task->elements + CLUSTERS, sizeof(float));
    for (size_t at = 0; at < task->elements; at += DIMENSIONS) {
        const float *blob = blobs + bench_random(&seed) % CLUSTERS * DIMENSIONS;
        for (size_t i = 0; i < DIMENSIONS; i++)
            task->input[at + i] = blob[i] + BLOB_RADIUS * problem_noise(&seed);
    }
    for (size_t i = 0; i < CLUSTERS; i++)
        task->input[task->elements + i] = (float)i;
    task->answer_length = CLUSTERS * DIMENSIONS;
}

/* The nearest centre c has the largest 2 x.c - c.c. */
static nd_array nearest_centres(runner *on, nd_array points, nd_array centres)
{
    nd_array squares = eager_reduce(on, ND_DOT, centres, centres, 1);
    nd_array scores = eager_matmul(on, 2, points, nd_swap_axes(centres, 0, 1));
    eager_replace(on, &scores,
                  eager_axpby(on, 1, scores, -1, nd_broadcast(squares, 0, points.shape[0])));
    nd_array labels = eager_reduce(on, ND_PEAK_INDEX, scores, scores, 1);
    eager_drop(on, scores);
    eager_drop(on, squares);
    return labels;
}

static nd_array means(runner *on, const state *now, nd_array labels)
{
    nd_array members = eager_binary(on, ND_EQUAL, nd_broadcast(labels, 1, CLUSTERS),
                                    nd_broadcast(now->numbers, 0, labels.shape[0]));
    nd_array sums = eager_matmul(on, 1, nd_swap_axes(members, 0, 1), now->points);
    nd_array counts = eager_reduce(on, ND_SUM, members, members, 0);
    nd_array centres = eager_binary(on, ND_DIVIDE, sums, nd_broadcast(counts, 1, DIMENSIONS));
    eager_drop(on, counts);
    eager_drop(on, sums);
    eager_drop(on, members);
    return centres;
}

static float step(runner *on, void *arg)
{
    state *now = arg;
    nd_array labels = nearest_centres(on, now->points, now->centres);
    nd_array centres = means(on, now, labels);
    nd_array moves = eager_axpby(on, 1, centres, -1, now->centres);
    float moved = eager_dot(on, moves, moves);
    eager_drop(on, moves);
    eager_drop(on, labels);
    eager_replace(on, &now->centres, centres);
    return moved;
}

static int solve(runner *on, const problem *task, float *answer)
{
    state now;
    now.points = eager_upload(on, nd_matrix(task->input, task->elements / DIMENSIONS, DIMENSIONS));
    now.numbers = eager_upload(on, nd_vector(task->input + task->elements, CLUSTERS));
    now.centres = eager_upload(on, nd_matrix(task->input, CLUSTERS, DIMENSIONS));
    int steps = 1;
    while (eager_step(on, step, &now, sizeof(now)) > SETTLED && steps < MOST_STEPS)
        steps++;
    eager_download(on, answer, now.centres);
    eager_drop(on, now.centres);
    eager_drop(on, now.numbers);
    eager_drop(on, now.points);
    return steps;
}

static size_t nearest_on_cpu(const float *point, const double *centres)
{
    size_t nearest = 0;
    double least = INFINITY;
    for (size_t cluster = 0; cluster < CLUSTERS; cluster++) {
        double distance = 0;
        for (size_t i = 0; i < DIMENSIONS; i++) {
            double gap = point[i] - centres[cluster * DIMENSIONS + i];
            distance += gap * gap;
        }
        nearest = distance < least ? cluster : nearest;
        least = distance < least ? distance : least;
    }
    return nearest;
}

static void expect(const problem *task, double *centres)
{
    for (size_t i = 0; i < CLUSTERS * DIMENSIONS; i++)
        centres[i] = task->input[i];
    for (int done = 0; done < task->steps; done++) {
        double sums[CLUSTERS][DIMENSIONS] = {{0}};
        double counts[CLUSTERS] = {0};
        for (size_t at = 0; at < task->elements; at += DIMENSIONS) {
            size_t cluster = nearest_on_cpu(task->input + at, centres);
            counts[cluster]++;
            for (size_t i = 0; i < DIMENSIONS; i++)
                sums[cluster][i] += task->input[at + i];
        }
        for (size_t i = 0; i < CLUSTERS * DIMENSIONS; i++)
            centres[i] = sums[i / DIMENSIONS][i % DIMENSIONS] / counts[i / DIMENSIONS];
    }
}

/* Rounding may give a point on a border to the other centre. */
const program kmeans = {pose, solve, expect, 5e-3};
