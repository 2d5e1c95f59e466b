/* A copy between two arrays that DLPack describes, one on the host and one on a GPU. */
#ifndef GX_NATIVE_COPY_H
#define GX_NATIVE_COPY_H

#include <gpuctx/types.h>

/* The layout of DLPack's DLTensor. gpuctx/_copy.py has it too. */
typedef struct gx_tensor {
    char *data;
    int32_t place, device; /* a device of -1 is the one that `data` is on */
    int32_t axes;
    uint8_t type, bits;
    uint16_t lanes;
    const int64_t *shape, *strides; /* in elements; no strides means packed, in C's order */
    uint64_t byte_offset;
} gx_tensor;

enum { GX_WRONG_PLACES = -1, GX_WRONG_TYPES = -2, GX_WRONG_SHAPES = -3, GX_WRONG_STRIDES = -4 };

/* Gives one of those, or a gpuctx_status. */
int gx_copy_arrays(const gx_tensor *dst, const gx_tensor *src, gpuctx_stream stream);

#endif
