/* The reference shares no indexing and no arithmetic with the ops. */
#include "trial.h"

#include "../common/example.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* Rounding in a float sum grows with the root of the terms' squares. This much of that is allowed,
 * which is far less than one missing term. */
#define RELATIVE_ERROR 2e-5

static const char *const op_names[] = {"sum", "dot", "argmax", "sum along an axis", "softmax"};

sample sample_create(gpuctx *ctx, size_t length, uint64_t seed)
{
    sample data = {.host = example_calloc(length, sizeof(float))};

    for (size_t i = 0; i < length; i++)
        data.host[i] = example_random(seed, i);
    must(gpuctx_malloc(ctx, length * sizeof(float), (void **)&data.device));
    must(gpuctx_copy(ctx, data.device, data.host, length * sizeof(float)));
    return data;
}

void sample_destroy(gpuctx *ctx, sample data)
{
    must(gpuctx_free(ctx, data.device));
    free(data.host);
}

double *sample_gather(sample data, const nd_array *view)
{
    const size_t length = nd_length(view);
    double *elements = example_calloc(length, sizeof *elements);
    size_t place[ND_MAX_RANK] = {0};

    for (size_t i = 0; i < length; i++) {
        ptrdiff_t offset = view->data - data.device;
        for (int axis = 0; axis < view->rank; axis++)
            offset += (ptrdiff_t)place[axis] * view->strides[axis];
        elements[i] = data.host[offset];
        for (int axis = view->rank - 1; axis >= 0 && ++place[axis] == view->shape[axis]; axis--)
            place[axis] = 0;
    }
    return elements;
}

/* Output i sums `count` terms that are `step` apart. */
static void expect_sums(trial *test, const double *terms, size_t count, size_t step)
{
    for (size_t i = 0; i < nd_length(&test->out); i++) {
        double squares = 0;
        for (size_t k = 0; k < count; k++) {
            const double term = terms[(i / step * count + k) * step + i % step];
            test->expected[i] += term;
            squares += term * term;
        }
        test->tolerance[i] = RELATIVE_ERROR * (sqrt(squares) + fabs(test->expected[i]) / 10);
    }
}

static void expect_peak(trial *test, const double *x, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (x[i] > x[test->expected_index])
            test->expected_index = i;
    test->expected[0] = x[test->expected_index];
}

static void expect_softmax(trial *test, const double *x, size_t length)
{
    const size_t columns = test->x.shape[test->x.rank - 1];

    for (size_t row = 0; row < length; row += columns) {
        double total = 0;
        for (size_t i = row; i < row + columns; i++)
            total += exp(x[i]);
        for (size_t i = row; i < row + columns; i++) {
            test->expected[i] = exp(x[i]) / total;
            test->tolerance[i] = RELATIVE_ERROR * test->expected[i];
        }
    }
}

static bool gives_array(trial_op op)
{
    return op == TRIAL_SUM_AXIS || op == TRIAL_SOFTMAX;
}

static nd_array output_view(trial_op op, const nd_array *x, int summed_axis)
{
    size_t shape[ND_MAX_RANK] = {0};
    int rank = 0;

    for (int axis = 0; gives_array(op) && axis < x->rank; axis++)
        if (op == TRIAL_SOFTMAX || axis != summed_axis)
            shape[rank++] = x->shape[axis];
    return nd_dense(NULL, rank, shape);
}

trial trial_create(trial_op op, sample data, nd_array x, nd_array y, int axis)
{
    trial test = {.op = op, .x = x, .y = y, .axis = axis, .out = output_view(op, &x, axis)};
    const size_t length = nd_length(&x);
    double *terms = sample_gather(data, &x);

    test.expected = example_calloc(nd_length(&test.out), sizeof(double));
    test.tolerance = example_calloc(nd_length(&test.out), sizeof(double));
    if (op == TRIAL_DOT) {
        double *factors = sample_gather(data, &y);
        for (size_t i = 0; i < length; i++)
            terms[i] *= factors[i];
        free(factors);
    }

    if (op == TRIAL_ARGMAX)
        expect_peak(&test, terms, length);
    else if (op == TRIAL_SOFTMAX)
        expect_softmax(&test, terms, length);
    else if (op == TRIAL_SUM_AXIS)
        expect_sums(&test, terms, x.shape[axis],
                    (size_t)nd_dense(NULL, x.rank, x.shape).strides[axis]);
    else
        expect_sums(&test, terms, length, 1);
    free(terms);
    return test;
}

void trial_destroy(trial *test)
{
    free(test->expected);
    free(test->tolerance);
}

outcome trial_run(gpuctx *ctx, const trial *test)
{
    outcome got = {.array = NULL};
    nd_array out = test->out;

    if (gives_array(test->op)) {
        must(gpuctx_malloc(ctx, nd_length(&out) * sizeof(float), (void **)&got.array));
        out.data = got.array;
    }
    if (test->op == TRIAL_SUM)
        must(nd_sum(ctx, &test->x, &got.scalar.value));
    else if (test->op == TRIAL_DOT)
        must(nd_dot(ctx, &test->x, &test->y, &got.scalar.value));
    else if (test->op == TRIAL_ARGMAX)
        must(nd_argmax(ctx, &test->x, &got.scalar));
    else if (test->op == TRIAL_SUM_AXIS)
        must(nd_sum_axis(ctx, &test->x, test->axis, &out));
    else
        must(nd_softmax(ctx, &test->x, &out));
    return got;
}

bool trial_check(gpuctx *ctx, const trial *test, outcome got)
{
    const size_t length = nd_length(&test->out);
    float *values = example_calloc(length, sizeof *values);
    bool right = got.scalar.index == test->expected_index;

    values[0] = got.scalar.value;
    if (got.array) {
        must(gpuctx_copy(ctx, values, got.array, length * sizeof *values));
        must(gpuctx_free(ctx, got.array));
    }

    if (!right)
        fprintf(stderr, "argmax: index %zu, expected %zu\n", got.scalar.index,
                test->expected_index);
    for (size_t i = 0; right && i < length; i++) {
        right = fabs(values[i] - test->expected[i]) <= test->tolerance[i];
        if (!right)
            fprintf(stderr, "%s of %zu elements: output %zu is %.9g, expected %.9g\n",
                    op_names[test->op], nd_length(&test->x), i, values[i], test->expected[i]);
    }
    free(values);
    return right;
}
