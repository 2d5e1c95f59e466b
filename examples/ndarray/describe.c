/* From arrays to jobs: checking shapes, merging axes, and sharing the work among blocks. */
#include "jobs.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define WARP_THREADS 32
#define BLOCKS_PER_MULTIPROCESSOR 4
#define MIN_ELEMENTS_PER_THREAD 32
#define MOST_FLOAT_PLACES (1 << 24)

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

/* The arrays have one shape; all but `x` may be NULL. */
static void walk_arrays(const nd_array *x, const nd_array *y, const nd_array *z,
                        const nd_array *out, nd_walk *walk)
{
    *walk = one_step;
    for (int axis = 0; axis < x->rank; axis++) {
        const ptrdiff_t strides[] = {x->strides[axis], y ? y->strides[axis] : 0,
                                     z ? z->strides[axis] : 0, out ? out->strides[axis] : 0};
        add_axis(walk, x->shape[axis], strides);
    }
}

/* Also for an empty axis, which has no place to select. */
static nd_array without_axis(nd_array x, int axis)
{
    x.shape[axis] = 1;
    return nd_select(x, axis, 0);
}

static void describe_along(nd_reduction_kind kind, const nd_array *x, const nd_array *y, int axis,
                           const nd_array *out, nd_reduction *job)
{
    const nd_array x_rows = without_axis(*x, axis);
    const nd_array y_rows = without_axis(*y, axis);
    const ptrdiff_t strides[ND_OPERANDS] = {x->strides[axis], y->strides[axis]};

    *job = (nd_reduction){.kind = kind, .x = x->data, .y = y->data, .inner = one_step};
    walk_arrays(&x_rows, &y_rows, NULL, out, &job->rows);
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
    walk_arrays(x, y, NULL, NULL, &job->inner);
    return GPUCTX_OK;
}

gpuctx_status nd_describe_axis(nd_reduction_kind kind, const nd_array *x, const nd_array *y,
                               int axis, const nd_array *out, nd_reduction *job)
{
    gpuctx_status status = check_view(x, "x");

    if (kind != ND_DOT)
        y = x;
    if (status || (status = check_axis(x, axis)) || (status = check_like(x, y, "y")))
        return status;
    if (kind == ND_PEAK_INDEX && (x->shape[axis] == 0 || x->shape[axis] > MOST_FLOAT_PLACES))
        return gpuctx_fail(GPUCTX_ERR_INVALID, 0,
                           "ndarray: an argmax needs an axis of 1 to %d places, not %zu",
                           MOST_FLOAT_PLACES, x->shape[axis]);

    const nd_array rows = without_axis(*x, axis);
    status = check_like(&rows, out, "out");
    if (status)
        return status;
    describe_along(kind, x, y, axis, out, job);
    job->output = nd_to_device(out->data);
    return GPUCTX_OK;
}

gpuctx_status nd_describe_softmax(const nd_array *x, const nd_array *out, nd_reduction *sums,
                                  nd_map *normalize)
{
    gpuctx_status status = check_view(x, "x");

    if (status || (status = check_axis(x, 0)) || (status = check_like(x, out, "out")))
        return status;
    describe_along(ND_EXP_SUM, x, x, x->rank - 1, NULL, sums);
    *normalize = (nd_map){
        .kind = ND_NORMALIZE, .x = x->data, .out = out->data, .row_length = sums->inner.length};
    walk_arrays(x, NULL, NULL, out, &normalize->walk);
    return GPUCTX_OK;
}

gpuctx_status nd_describe_map(nd_map_kind kind, float a, const nd_array *x, float b,
                              const nd_array *y, const nd_array *z, const nd_array *out,
                              nd_map *job)
{
    gpuctx_status status = check_view(x, "x");

    if (kind != ND_MULTIPLY_ADD)
        z = x;
    if (status || (status = check_like(x, y, "y")) || (status = check_like(x, z, "z")) ||
        (status = check_like(x, out, "out")))
        return status;
    *job = (nd_map){
        .kind = kind, .x = x->data, .y = y->data, .z = z->data, .out = out->data, .a = a, .b = b};
    walk_arrays(x, y, z, out, &job->walk);
    return GPUCTX_OK;
}

/* The distance between places of axis `outer`, if the other axis has no gaps; else 0. */
static int pitch_along(const nd_array *matrix, int outer)
{
    const ptrdiff_t width = (ptrdiff_t)matrix->shape[1 - outer];
    const ptrdiff_t pitch = matrix->shape[outer] > 1 ? matrix->strides[outer] : width;

    if (width == 0)
        return 1;
    return (width == 1 || matrix->strides[1 - outer] == 1) && pitch >= width && pitch <= INT_MAX
               ? (int)pitch
               : 0;
}

static gpuctx_status describe_factor(const nd_array *matrix, const char *name, nd_factor *factor)
{
    const gpuctx_status status = check_view(matrix, name);

    if (status)
        return status;
    if (matrix->rank != 2 || matrix->shape[0] > INT_MAX || matrix->shape[1] > INT_MAX)
        return gpuctx_fail(GPUCTX_ERR_INVALID, 0, "ndarray: %s needs 2 axes, each below 2^31",
                           name);
    factor->data = matrix->data;
    factor->transposed = !pitch_along(matrix, 0);
    factor->pitch = pitch_along(matrix, factor->transposed);
    if (!factor->pitch)
        return gpuctx_fail(GPUCTX_ERR_INVALID, 0,
                           "ndarray: neither the rows nor the columns of %s are dense", name);
    return GPUCTX_OK;
}

gpuctx_status nd_describe_product(float a, const nd_array *x, const nd_array *y,
                                  const nd_array *out, nd_product *job)
{
    nd_factor result = {0};

    memset(job, 0, sizeof *job);

    gpuctx_status status = describe_factor(x, "x", &job->x);
    if (status || (status = describe_factor(y, "y", &job->y)) ||
        (status = describe_factor(out, "out", &result)))
        return status;
    if (x->shape[1] != y->shape[0] || out->shape[0] != x->shape[0] || out->shape[1] != y->shape[1])
        return gpuctx_fail(
            GPUCTX_ERR_INVALID, 0, "ndarray: %zu x %zu times %zu x %zu does not give %zu x %zu",
            x->shape[0], x->shape[1], y->shape[0], y->shape[1], out->shape[0], out->shape[1]);
    if (result.transposed)
        return gpuctx_fail(GPUCTX_ERR_INVALID, 0, "ndarray: the rows of out are not dense");
    job->out = out->data;
    job->out_pitch = result.pitch;
    job->rows = (int)x->shape[0];
    job->columns = (int)y->shape[1];
    job->depth = (int)x->shape[1];
    job->a = a;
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

size_t nd_workspace_bytes(const nd_reduction *job)
{
    return job->splits > 1 ? job->rows.length * job->splits * sizeof(nd_partial) : 0;
}
