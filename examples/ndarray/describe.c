/* From arrays to jobs: checking shapes, merging axes, and sharing the work among blocks. */
#include "jobs.h"

#include <stdlib.h>

#define WARP_THREADS 32
#define BLOCKS_PER_MULTIPROCESSOR 4
#define MIN_ELEMENTS_PER_THREAD 32

static const nd_walk one_step = {.rank = 1, .length = 1, .shape = {1}};

static gpuctx_status check_view(const nd_array *array, const char *name)
{
    if (!array || array->rank < 0 || array->rank > ND_MAX_RANK)
        return gpuctx_fail(GPUCTX_ERR_INVALID, 0, "ndarray: %s is not a valid view", name);
    if (!array->data && nd_length(array) > 0)
        return gpuctx_fail(GPUCTX_ERR_INVALID, 0, "ndarray: %s has no data", name);
    return GPUCTX_OK;
}

/* `array` must have the shape of `x`. */
static gpuctx_status check_like(const nd_array *x, const nd_array *array, const char *name)
{
    gpuctx_status status = check_view(array, name);

    if (status)
        return status;
    if (array->rank != x->rank)
        return gpuctx_fail(GPUCTX_ERR_INVALID, 0, "ndarray: %s has %d axes, and needs %d", name,
                           array->rank, x->rank);
    for (int axis = 0; axis < x->rank; axis++)
        if (array->shape[axis] != x->shape[axis])
            return gpuctx_fail(GPUCTX_ERR_INVALID, 0,
                               "ndarray: axis %d of %s has length %zu, and needs %zu", axis, name,
                               array->shape[axis], x->shape[axis]);
    return GPUCTX_OK;
}

static gpuctx_status check_axis(const nd_array *x, int axis)
{
    if (axis < 0 || axis >= x->rank)
        return gpuctx_fail(GPUCTX_ERR_INVALID, 0, "ndarray: x has %d axes, so there is no axis %d",
                           x->rank, axis);
    return GPUCTX_OK;
}

/* Adds an axis inside those that the walk has. */
static void add_axis(nd_walk *walk, size_t length, const ptrdiff_t strides[ND_OPERANDS])
{
    int last = walk->rank - 1;
    bool continues = true;

    if (length == 1)
        return;
    for (int operand = 0; operand < ND_OPERANDS; operand++)
        continues &= walk->strides[last][operand] == strides[operand] * (ptrdiff_t)length;
    if (!continues && walk->length != 1) {
        last = walk->rank++;
        walk->shape[last] = 1;
    }
    walk->length *= length;
    walk->shape[last] *= length;
    for (int operand = 0; operand < ND_OPERANDS; operand++)
        walk->strides[last][operand] = strides[operand];
}

/* The arrays have one shape; `y` and `out` may be NULL. */
static void walk_arrays(const nd_array *x, const nd_array *y, const nd_array *out, nd_walk *walk)
{
    *walk = one_step;
    for (int axis = 0; axis < x->rank; axis++) {
        const ptrdiff_t strides[] = {x->strides[axis], y ? y->strides[axis] : 0,
                                     out ? out->strides[axis] : 0};
        add_axis(walk, x->shape[axis], strides);
    }
}

static nd_array without_axis(nd_array x, int axis)
{
    x.rank--;
    for (int later = axis; later < x.rank; later++) {
        x.shape[later] = x.shape[later + 1];
        x.strides[later] = x.strides[later + 1];
    }
    return x;
}

static void describe_along(nd_reduction_kind kind, const nd_array *x, int axis, const nd_array *out,
                           nd_reduction *job)
{
    const nd_array rows = without_axis(*x, axis);
    const ptrdiff_t strides[ND_OPERANDS] = {x->strides[axis]};

    *job = (nd_reduction){.kind = kind, .x = x->data, .inner = one_step};
    walk_arrays(&rows, NULL, out, &job->rows);
    add_axis(&job->inner, x->shape[axis], strides);
}

gpuctx_status nd_describe_whole(nd_reduction_kind kind, const nd_array *x, const nd_array *y,
                                nd_output output, nd_reduction *job)
{
    gpuctx_status status = check_view(x, "x");

    if (!status && kind == ND_DOT)
        status = check_like(x, y, "y");
    if (status)
        return status;
    if (kind == ND_ARGMAX && nd_length(x) == 0)
        return gpuctx_fail(GPUCTX_ERR_INVALID, 0, "ndarray: an empty array has no largest element");

    if (kind != ND_DOT)
        y = x;
    *job = (nd_reduction){
        .kind = kind, .x = x->data, .y = y->data, .rows = one_step, .output = output};
    walk_arrays(x, y, NULL, &job->inner);
    return GPUCTX_OK;
}

gpuctx_status nd_describe_sum_axis(const nd_array *x, int axis, const nd_array *out,
                                   nd_reduction *job)
{
    gpuctx_status status = check_view(x, "x");

    if (status || (status = check_axis(x, axis)))
        return status;

    const nd_array rows = without_axis(*x, axis);
    status = check_like(&rows, out, "out");
    if (status)
        return status;
    describe_along(ND_SUM, x, axis, out, job);
    job->output = nd_to_device(out->data);
    return GPUCTX_OK;
}

gpuctx_status nd_describe_softmax(const nd_array *x, const nd_array *out, nd_reduction *sums,
                                  nd_map *normalize)
{
    gpuctx_status status = check_view(x, "x");

    if (status || (status = check_axis(x, 0)) || (status = check_like(x, out, "out")))
        return status;
    describe_along(ND_EXP_SUM, x, x->rank - 1, NULL, sums);
    *normalize = (nd_map){
        .kind = ND_NORMALIZE, .x = x->data, .out = out->data, .row_length = sums->inner.length};
    walk_arrays(x, NULL, out, &normalize->walk);
    return GPUCTX_OK;
}

gpuctx_status nd_describe_axpby(float a, const nd_array *x, float b, const nd_array *y,
                                const nd_array *out, nd_map *job)
{
    gpuctx_status status = check_view(x, "x");

    if (status || (status = check_like(x, y, "y")) || (status = check_like(x, out, "out")))
        return status;
    *job = (nd_map){.kind = ND_AXPBY, .x = x->data, .y = y->data, .out = out->data, .a = a, .b = b};
    walk_arrays(x, y, out, &job->walk);
    return GPUCTX_OK;
}

static unsigned round_up_to_power_of_two(size_t count, unsigned limit)
{
    unsigned power = 1;

    while (power < count && power < limit)
        power *= 2;
    return power;
}

static ptrdiff_t innermost_step(const nd_walk *walk)
{
    return labs(walk->strides[walk->rank - 1][ND_X]);
}

void nd_plan(nd_reduction *job, int multiprocessors)
{
    const size_t rows = job->rows.length;
    const size_t length = job->inner.length;

    job->across_rows = rows > 1 && innermost_step(&job->rows) < innermost_step(&job->inner);
    if (job->across_rows)
        job->lanes = ND_BLOCK_THREADS / round_up_to_power_of_two(rows, WARP_THREADS);
    else
        job->lanes = round_up_to_power_of_two(length / 4, ND_BLOCK_THREADS);

    const size_t tile_rows = ND_BLOCK_THREADS / job->lanes;
    const size_t worthwhile = length / ((size_t)job->lanes * MIN_ELEMENTS_PER_THREAD);
    job->tiles = (rows + tile_rows - 1) / tile_rows;
    job->splits = 1;
    if (worthwhile > 1 && rows > 0) {
        /* Rounded down, so that all the blocks are resident at once. */
        const size_t room = (size_t)multiprocessors * BLOCKS_PER_MULTIPROCESSOR / job->tiles;
        if (room > 1)
            job->splits = (unsigned)(room < worthwhile ? room : worthwhile);
    }
}
