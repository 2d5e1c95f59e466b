/* The warm half of gpuctx_malloc_async, for the adapters. */
#ifndef GX_OP_ANY_STREAM_H
#define GX_OP_ANY_STREAM_H

#include "device/device.h"

/* NULL unless the stream is of this device, and its cache has a block. */
void *gx_try_malloc_async(const gx_device *device, gpuctx_stream stream, size_t bytes);

#endif
