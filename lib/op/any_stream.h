/* The warm half of gpuctx_malloc_async, for the adapters. */
#ifndef GX_OP_ANY_STREAM_H
#define GX_OP_ANY_STREAM_H

#include "device/device.h"
#include "heap/block.h"

/* A framework's block; NULL unless the stream is of this device, and its cache has one. */
void *gx_try_malloc_async(const gx_device *device, gpuctx_stream stream, size_t bytes);

/* The same for gpuctx_free_async. False leaves the block as it is. */
bool gx_try_free_async(const gx_device *device, gpuctx_stream stream, void *ptr);

/* And for a free and a framework's allocation that cancel out, on a stream that may be gone after
 * any call. */
bool gx_try_reuse(const gx_device *device, gpuctx_stream stream, void *ptr, size_t bytes);

/* The general paths, for a stream that gx_caller_stream has admitted. */
gpuctx_status gx_malloc_async(gx_device *device, gpuctx_stream stream, size_t bytes, void **ptr);
gpuctx_status gx_free_async(gx_device *device, gpuctx_stream stream, gx_block *block);

#endif
