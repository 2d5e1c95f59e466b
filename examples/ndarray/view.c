/* Views of device memory. None of these touches the data. */
#include "ndarray.h"

#include <stdbool.h>

static const nd_array bad_view = {.rank = -1};

static bool has_axis(const nd_array *x, int axis)
{
    return axis >= 0 && axis < x->rank && axis < ND_MAX_RANK;
}

nd_array nd_dense(float *data, int rank, const size_t *shape)
{
    if (rank < 0 || rank > ND_MAX_RANK || (rank > 0 && !shape))
        return bad_view;

    nd_array x = {.rank = rank};
    size_t stride = 1;
    x.data = data;
    for (int axis = rank - 1; axis >= 0; axis--) {
        x.shape[axis] = shape[axis];
        x.strides[axis] = (ptrdiff_t)stride;
        if (__builtin_mul_overflow(stride, shape[axis], &stride) ||
            stride > PTRDIFF_MAX / sizeof(float))
            return bad_view;
    }
    return x;
}

nd_array nd_vector(float *data, size_t length)
{
    return nd_dense(data, 1, &length);
}

nd_array nd_matrix(float *data, size_t rows, size_t columns)
{
    const size_t shape[] = {rows, columns};

    return nd_dense(data, 2, shape);
}

nd_array nd_swap_axes(nd_array x, int first, int second)
{
    if (!has_axis(&x, first) || !has_axis(&x, second))
        return bad_view;

    nd_array swapped = x;
    swapped.shape[first] = x.shape[second];
    swapped.shape[second] = x.shape[first];
    swapped.strides[first] = x.strides[second];
    swapped.strides[second] = x.strides[first];
    return swapped;
}

nd_array nd_slice(nd_array x, int axis, size_t start, size_t count, ptrdiff_t step)
{
    if (!has_axis(&x, axis))
        return bad_view;

    if (count > 0) {
        size_t last = 0;
        ptrdiff_t reach = 0;
        if (__builtin_mul_overflow(count - 1, step, &reach) ||
            __builtin_add_overflow(start, reach, &last) || start >= x.shape[axis] ||
            last >= x.shape[axis])
            return bad_view;
        if (x.data)
            x.data += (ptrdiff_t)start * x.strides[axis];
    }
    x.shape[axis] = count;
    if (count > 1)
        x.strides[axis] *= step;
    return x;
}

nd_array nd_broadcast(nd_array x, int axis, size_t count)
{
    size_t length = 0;

    if (axis < 0 || axis > x.rank || x.rank >= ND_MAX_RANK ||
        __builtin_mul_overflow(nd_length(&x), count, &length))
        return bad_view;

    for (int later = x.rank++; later > axis; later--) {
        x.shape[later] = x.shape[later - 1];
        x.strides[later] = x.strides[later - 1];
    }
    x.shape[axis] = count;
    x.strides[axis] = 0;
    return x;
}

nd_array nd_select(nd_array x, int axis, size_t index)
{
    x = nd_slice(x, axis, index, 1, 1);
    if (!has_axis(&x, axis))
        return bad_view;

    x.rank--;
    for (int later = axis; later < x.rank; later++) {
        x.shape[later] = x.shape[later + 1];
        x.strides[later] = x.strides[later + 1];
    }
    return x;
}

size_t nd_length(const nd_array *x)
{
    size_t length = 1;

    if (x->rank < 0 || x->rank > ND_MAX_RANK)
        return 0;
    for (int axis = 0; axis < x->rank; axis++)
        length *= x->shape[axis];
    return length;
}
