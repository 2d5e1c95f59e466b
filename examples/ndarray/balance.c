/* An eager program, with and without a burst: Sinkhorn's scaling of a positive matrix until each of
 * its rows and columns sums to 1. Every op writes a new array, and the host decides when to stop.
 */
#include "balance.h"

#include "../common/example.h"
#include "ndarray.h"

#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#define SIDE ((size_t)64)
#define ELEMENTS (SIDE * SIDE)
#define SWEEPS_TO_A_TEST 3
#define MOST_TESTS 100
#define TOLERANCE 1e-5F

enum { PLAIN, BURST, WAYS };

typedef struct race {
    int solves; /* in a round; the first round warms up */
    pthread_barrier_t barrier;
    atomic_int wrong;
    double seconds[WAYS]; /* thread 0 keeps the time */
} race;

static float *allocate(gpuctx *ctx, size_t length)
{
    void *data = NULL;

    must(gpuctx_malloc(ctx, length * sizeof(float), &data));
    return data;
}

/* Frees `matrix`, and gives one that sums to 1 along `axis`. */
static nd_array normalize(gpuctx *ctx, nd_array matrix, int axis)
{
    const nd_array sums = nd_vector(allocate(ctx, SIDE), SIDE);
    const nd_array divisors = nd_broadcast(sums, axis, SIDE);
    const nd_array scaled = nd_matrix(allocate(ctx, ELEMENTS), SIDE, SIDE);

    must(nd_sum_axis(ctx, &matrix, axis, &sums));
    must(nd_divide(ctx, &matrix, &divisors, &scaled));
    must(gpuctx_free(ctx, sums.data));
    must(gpuctx_free(ctx, matrix.data));
    return scaled;
}

/* The columns sum to 1, so the rows' sums have a mean of 1. */
static bool rows_are_even(gpuctx *ctx, const nd_array *matrix)
{
    const nd_array sums = nd_vector(allocate(ctx, SIDE), SIDE);
    nd_peak largest = {0};

    must(nd_sum_axis(ctx, matrix, 1, &sums));
    must(nd_argmax(ctx, &sums, &largest));
    must(gpuctx_free(ctx, sums.data));
    return largest.value < 1 + TOLERANCE;
}

static void balance(gpuctx *ctx, const float *input, float *answer)
{
    nd_array matrix = nd_matrix(allocate(ctx, ELEMENTS), SIDE, SIDE);
    int tests = 0;

    must(gpuctx_copy(ctx, matrix.data, input, ELEMENTS * sizeof(float)));
    do {
        for (int sweep = 0; sweep < SWEEPS_TO_A_TEST; sweep++)
            matrix = normalize(ctx, normalize(ctx, matrix, 1), 0);
    } while (!rows_are_even(ctx, &matrix) && ++tests < MOST_TESTS);
    must(gpuctx_copy(ctx, answer, matrix.data, ELEMENTS * sizeof(float)));
    must(gpuctx_free(ctx, matrix.data));
}

/* This is all that a program adds. */
static void balance_in_a_burst(gpuctx *ctx, const float *input, float *answer)
{
    must(gpuctx_burst_begin(ctx));
    balance(ctx, input, answer);
    must(gpuctx_burst_end(ctx, GPUCTX_OK));
}

static bool is_balanced_and_same(const float *plain, const float *burst)
{
    bool right = true;

    for (size_t i = 0; i < SIDE; i++) {
        double row = 0;
        double column = 0;
        for (size_t k = 0; k < SIDE; k++) {
            row += plain[i * SIDE + k];
            column += plain[k * SIDE + i];
            right &= plain[i * SIDE + k] == burst[i * SIDE + k];
        }
        right &= fmax(fabs(row - 1), fabs(column - 1)) < SIDE * TOLERANCE;
    }
    return right;
}

static void run_thread(int index, void *arg)
{
    race *all = arg;
    float *input = example_calloc(ELEMENTS, sizeof(float));
    float(*answers)[ELEMENTS] = example_calloc(WAYS, sizeof *answers);
    gpuctx *ctx = NULL;

    must(gpuctx_current(&ctx));
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < ELEMENTS; i++)
            input[i] = expf(16 * example_random((uint64_t)index, (size_t)round * ELEMENTS + i));
        for (int way = 0; way < WAYS; way++) {
            /* The clock starts between two barriers, so that no thread is ahead of it. */
            pthread_barrier_wait(&all->barrier);
            const double start = example_seconds();
            pthread_barrier_wait(&all->barrier);
            for (int solve = 0; solve < all->solves; solve++)
                (way == BURST ? balance_in_a_burst : balance)(ctx, input, answers[way]);
            pthread_barrier_wait(&all->barrier);
            if (index == 0)
                all->seconds[way] = (example_seconds() - start) / all->solves;
        }
        all->wrong += !is_balanced_and_same(answers[PLAIN], answers[BURST]);
    }
    free(answers);
    free(input);
}

static bool show_row(int threads)
{
    race all = {.solves = example_on_host() ? 1 : 50};

    pthread_barrier_init(&all.barrier, NULL, (unsigned)threads);
    example_run_threads(threads, run_thread, &all);
    pthread_barrier_destroy(&all.barrier);
    printf("%7d  %11.3f ms  %7.3f ms  %5.1f times  %s\n", threads, all.seconds[PLAIN] * 1e3,
           all.seconds[BURST] * 1e3, all.seconds[PLAIN] / all.seconds[BURST],
           all.wrong ? "WRONG" : "right, and the same");
    return !all.wrong;
}

bool balance_show(int most_threads)
{
    printf("\nAn eager program: each thread balances a %zu x %zu matrix%s\n\n", SIDE, SIDE,
           example_on_host() ? ". With no driver, a burst has nothing to save." : "");
    puts("threads  plain launches  in a burst      as fast  answers");

    const bool right = show_row(1);
    return (most_threads == 1 || show_row(most_threads)) && right;
}
