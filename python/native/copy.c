/* A copy between two arrays that DLPack describes, one on the host and one on a GPU. */
#include <gpuctx/gpuctx.h>
#include <stdbool.h>

/* The layout of DLPack's DLTensor. gpuctx/_copy.py has it too, and the mismatches. */
typedef struct tensor {
    char *data;
    int32_t place, device; /* a device of -1 is the one that `data` is on */
    int32_t axes;
    uint8_t type, bits;
    uint16_t lanes;
    const int64_t *shape, *strides; /* in elements; no strides means packed, in C's order */
    uint64_t byte_offset;
} tensor;

enum { ON_CPU = 1, ON_CUDA = 2, PINNED = 3, MANAGED = 13, MOST_AXES = 64 };
enum { WRONG_PLACES = -1, WRONG_TYPES = -2, WRONG_SHAPES = -3, WRONG_STRIDES = -4 };

typedef struct axis {
    int64_t extent, dst_step, src_step; /* the steps are in elements */
} axis;

typedef struct axis_set {
    axis each[MOST_AXES];
    int count;
} axis_set;

static bool is_on_host(const tensor *array)
{
    return array->place == ON_CPU || array->place == PINNED;
}

static bool is_on_gpu(const tensor *array)
{
    return array->place == ON_CUDA || array->place == MANAGED;
}

static int compare(const tensor *dst, const tensor *src)
{
    if (!(is_on_host(dst) && is_on_gpu(src)) && !(is_on_gpu(dst) && is_on_host(src)))
        return WRONG_PLACES;
    if (dst->type != src->type || dst->bits != src->bits || dst->lanes != src->lanes ||
        dst->bits * dst->lanes % 8)
        return WRONG_TYPES;
    if (dst->axes != src->axes || dst->axes > MOST_AXES)
        return WRONG_SHAPES;
    for (int i = 0; i < dst->axes; i++)
        if (dst->shape[i] != src->shape[i])
            return WRONG_SHAPES;
    return 0;
}

/* Collects those that are longer than 1. False if the arrays are empty. */
static bool collect_axes(const tensor *dst, const tensor *src, axis_set *set)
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

static gpuctx_status device_of(const tensor *array, int *device)
{
    gpuctx_pointer_info info = {.struct_size = sizeof info, .device = array->device};
    gpuctx_status status =
        array->device < 0 ? gpuctx_get_pointer_info(array->data, &info) : GPUCTX_OK;
    *device = info.device;
    return status;
}

/* Gives a mismatch, or a gpuctx_status. */
GPUCTX_API int gx_copy_arrays(const tensor *dst, const tensor *src, gpuctx_stream stream)
{
    axis_set set;
    int mismatch = compare(dst, src);
    if (mismatch || !collect_axes(dst, src, &set))
        return mismatch;
    int64_t width = join(&set, 1, 1).extent;
    axis rows;
    if (!find_rows(&set, width, &rows))
        return WRONG_STRIDES;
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
