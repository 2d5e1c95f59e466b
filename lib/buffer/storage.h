/* The memory behind a buffer. Buffers that share it, and queued work that uses it, each have a
 * reference. */
#ifndef GX_BUFFER_STORAGE_H
#define GX_BUFFER_STORAGE_H

#include "context/blocks.h"

#include <gpuctx/buffer.h>

struct gpuctx_buffer {
    _Atomic size_t references;
    gx_owned *storage; /* never NULL */
    size_t size;
};

gpuctx_status gx_storage_alloc(gpuctx *ctx, gx_memory_kind kind, size_t bytes, gx_owned **storage);
gpuctx_status gx_storage_wrap(gpuctx *ctx, void *ptr, size_t bytes, gpuctx_ownership ownership,
                              const gpuctx_deleter *deleter, gx_owned **storage);

/* Refuses storage from before a shutdown or a reset. */
static inline gpuctx_status gx_storage_check(const gx_owned *storage)
{
    return gx_device_check_generation(storage->device, storage->generation, "buffer");
}

/* Keeps the memory for the work that `ctx` has queued or captured so far, whoever lets go last. */
gpuctx_status gx_storage_keep_for(gpuctx *ctx, gx_owned *storage);

/* Drops a reference after the work queued on `ctx`, which may be NULL; but not after a failure. */
gpuctx_status gx_storage_let_go(gpuctx *ctx, gx_owned *storage);

/* A buffer of `size` bytes that takes over the caller's reference, unless it fails. */
gpuctx_status gx_buffer_around(gx_owned *storage, size_t size, gpuctx_buffer **buffer);

/* Copies on the exec stream, and waits if `dst` is host memory. */
gpuctx_status gx_storage_copy(gpuctx *ctx, gx_owned *dst, gx_owned *src, size_t bytes);

#endif
