/* The memory behind a buffer. Buffers that share it, and queued work that uses it, each hold it. */
#ifndef GX_BUFFER_STORAGE_H
#define GX_BUFFER_STORAGE_H

#include "base/list.h"
#include "context/context.h"

#include <gpuctx/buffer.h>

typedef struct gx_storage {
    _Atomic size_t holds;
    void *ptr, *device_address;
    size_t capacity;
    gx_memory_kind kind;
    bool pooled;
    gpuctx_ownership ownership;
    gpuctx_deleter deleter;
    gx_device *device; /* for host memory, that of the context which made it */
    uint64_t generation;
    gx_link for_shutdown;
} gx_storage;

struct gpuctx_buffer {
    _Atomic size_t references;
    gx_storage *storage; /* never NULL */
    size_t size;
};

/* Each gives storage with one hold. */
gpuctx_status gx_storage_alloc(gpuctx *ctx, gx_memory_kind kind, size_t bytes,
                               gx_storage **storage);
gpuctx_status gx_storage_wrap(gpuctx *ctx, void *ptr, size_t bytes, gpuctx_ownership ownership,
                              const gpuctx_deleter *deleter, gx_storage **storage);

/* Refuses storage from before a shutdown or a reset. */
static inline gpuctx_status gx_storage_check(const gx_storage *storage)
{
    return gx_device_check_generation(storage->device, storage->generation, "buffer");
}

/* Keeps the memory for the work that `ctx` has queued or captured so far, whoever lets go last. */
gpuctx_status gx_storage_keep_for(gpuctx *ctx, gx_storage *storage);

/* Drops a hold. If it is the last, a pool block is freed in the order of `ctx`, which may be NULL,
 * and other memory at once. */
void gx_storage_drop(gpuctx *ctx, gx_storage *storage);

/* Drops a hold after the work queued on `ctx`, which may be NULL. After a failure it is still held.
 */
gpuctx_status gx_storage_let_go(gpuctx *ctx, gx_storage *storage);

/* Makes it empty, without freeing the memory. */
void gx_storage_disown(gx_storage *storage);

/* A buffer of `size` bytes that takes over the caller's hold, unless it fails. */
gpuctx_status gx_buffer_around(gx_storage *storage, size_t size, gpuctx_buffer **buffer);

/* Copies on the exec stream, and waits if `dst` is host memory. */
gpuctx_status gx_storage_copy(gpuctx *ctx, gx_storage *dst, gx_storage *src, size_t bytes);

#endif
