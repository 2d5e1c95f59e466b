/* Running an op and checking it against a double-precision reference on the CPU. */
#ifndef ND_TRIAL_H
#define ND_TRIAL_H

#include "ndarray.h"

#include <stdbool.h>

/* The same random floats on the host and on the device. */
typedef struct sample {
    float *host, *device;
} sample;

sample sample_create(gpuctx *ctx, size_t length, uint64_t seed);
void sample_destroy(gpuctx *ctx, sample data);

/* The elements of a view of `data.device` in row-major order, which the caller frees. */
double *sample_gather(sample data, const nd_array *view);

typedef enum trial_op {
    TRIAL_SUM,
    TRIAL_DOT,
    TRIAL_ARGMAX,
    TRIAL_SUM_AXIS,
    TRIAL_SOFTMAX,
    TRIAL_OPS
} trial_op;

typedef struct trial {
    trial_op op;
    nd_array x, y;
    int axis;
    nd_array out; /* dense, with no data */
    double *expected, *tolerance;
    size_t expected_index;
} trial;

/* What one run gave: a scalar on the host, or an array on the device. */
typedef struct outcome {
    nd_peak scalar;
    float *array;
} outcome;

/* `x` and `y` are views of `data.device`. Only a dot reads `y`, and only an axis sum `axis`. */
trial trial_create(trial_op op, sample data, nd_array x, nd_array y, int axis);
void trial_destroy(trial *test);

outcome trial_run(gpuctx *ctx, const trial *test);

/* Ends the outcome. Prints the first difference, if there is one. */
bool trial_check(gpuctx *ctx, const trial *test, outcome got);

#endif
