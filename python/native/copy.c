#include "copy.h"

#include <gpuctx/gpuctx.h>
#include <stdbool.h>

enum { ON_CPU = 1, ON_CUDA = 2, PINNED = 3, MANAGED = 13, MOST_AXES = 64 };

typedef struct axis {
    int64_t extent, dst_step, src_step; /* the steps are in elements */
} axis;

typedef struct axis_set {
    axis each[MOST_AXES];
    int count;
} axis_set;

static bool is_on_host(const gx_tensor *array)
{
    return array->place == ON_CPU || array->place == PINNED;
}

static bool is_on_gpu(const gx_tensor *array)
{
    return array->place == ON_CUDA || array->place == MANAGED;
}

static int compare(const gx_tensor *dst, const gx_tensor *src)
{
    if (!(is_on_host(dst) && is_on_gpu(src)) && !(is_on_gpu(dst) && is_on_host(src)))
        return GX_WRONG_PLACES;
    if (dst->type != src->type || dst->bits != src->bits || dst->lanes != src->lanes ||
        dst->bits * dst->lanes % 8)
        return GX_WRONG_TYPES;
    if (dst->axes != src->axes || dst->axes > MOST_AXES)
        return GX_WRONG_SHAPES;
    for (int i = 0; i < dst->axes; i++)
        if (dst->shape[i] != src->shape[i])
            return GX_WRONG_SHAPES;
    return 0;
}

/* Collects those that are longer than 1. False if the arrays are empty. */
static bool collect_axes(const gx_tensor *dst, const gx_tensor *src, axis_set *set)
{
    int64_t packed = 1;
    set->count = 0;
    for (int i = dst->axes - 1; i >= 0; packed *= dst->shape[i--])
        if (dst->shape[i] > 1)
            set->each[set->count++] = (axis){dst->shape[i], dst->strides ? dst->strides[i] : packed,
                                             src->strides ? src->strides[i] : packed};
    return packed != 0;
}

/* Takes out the axes that go on where these steps end, in both arrays, and joins them into one. */
static axis join(axis_set *set, int64_t dst_step, int64_t src_step)
{
    axis joined = {1, dst_step, src_step};
    for (int i = 0; i < set->count; i++) {
        const axis *next = &set->each[i];
        if (next->dst_step == dst_step * joined.extent &&
            next->src_step == src_step * joined.extent) {
            joined.extent *= next->extent;
            set->each[i] = set->each[--set->count];
            i = -1;
        }
    }
    return joined;
}

/* The axis from row to row. False unless that covers all the rest, and rows lie apart. */
static bool find_rows(axis_set *set, int64_t width, axis *rows)
{
    axis nearest = {1, width, width};
    for (int i = 0; i < set->count; i++)
        if (i == 0 || set->each[i].dst_step < nearest.dst_step)
            nearest = set->each[i];
    *rows = join(set, nearest.dst_step, nearest.src_step);
    return !set->count && rows->dst_step >= width && rows->src_step >= width;
}

static gpuctx_status device_of(const gx_tensor *array, int *device)
{
    gpuctx_pointer_info info = {.struct_size = sizeof info, .device = array->device};
    gpuctx_status status =
        array->device < 0 ? gpuctx_get_pointer_info(array->data, &info) : GPUCTX_OK;
    *device = info.device;
    return status;
}

int gx_copy_arrays(const gx_tensor *dst, const gx_tensor *src, gpuctx_stream stream)
{
    axis_set set;
    int mismatch = compare(dst, src);
    if (mismatch || !collect_axes(dst, src, &set))
        return mismatch;
    int64_t width = join(&set, 1, 1).extent;
    axis rows;
    if (!find_rows(&set, width, &rows))
        return GX_WRONG_STRIDES;
    int device = 0;
    gpuctx_status status = device_of(is_on_gpu(dst) ? dst : src, &device);
    size_t element = (size_t)dst->bits * dst->lanes / 8;
    if (status == GPUCTX_OK)
        status = gpuctx_adapter_copy(device, stream, dst->data + dst->byte_offset,
                                     (size_t)rows.dst_step * element, src->data + src->byte_offset,
                                     (size_t)rows.src_step * element, (size_t)width * element,
                                     (size_t)rows.extent);
    return (int)status;
}
