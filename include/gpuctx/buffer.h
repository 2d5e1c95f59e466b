/* Buffers: reference-counted handles to memory of any kind, ordered on the exec stream of the
 * context that each call names.
 *
 * Any thread may retain, release, read or transfer a buffer at any time; resizing and detaching
 * need it to themselves. One that outlives gpuctx_shutdown (GPUCTX_ERR_STATE) or a reset of its
 * device (GPUCTX_ERR_DEVICE_LOST) can only be released. A shutdown frees what it owns, except
 * pageable memory, and runs that deleter. A reset runs none. */
#ifndef GPUCTX_BUFFER_H
#define GPUCTX_BUFFER_H

#include <gpuctx/types.h>

GPUCTX_BEGIN_DECLS

/* Memory of one kind, with its size and who owns it. Each reference ends with
 * gpuctx_buffer_release. */
typedef struct gpuctx_buffer gpuctx_buffer;

/* A buffer with one reference and undefined contents, 256-byte aligned. Device and managed memory
 * are on the context's device. With zero bytes its address is NULL. */
GPUCTX_API gpuctx_status gpuctx_buffer_create(gpuctx *ctx, gpuctx_memory_kind kind, size_t bytes,
                                              gpuctx_buffer **buffer);

/* A buffer around the caller's memory, whose kind and device are worked out. A deleter goes with
 * GPUCTX_OWNED only; without one, owned memory is freed as by gpuctx_buffer_free_detached. A
 * context's scratch can only be borrowed. After a failure the memory is still the caller's. */
GPUCTX_API gpuctx_status gpuctx_buffer_wrap(gpuctx *ctx, void *ptr, size_t bytes,
                                            gpuctx_ownership ownership,
                                            const gpuctx_deleter *deleter, gpuctx_buffer **buffer);

/* Adds a reference. */
GPUCTX_API gpuctx_status gpuctx_buffer_retain(gpuctx_buffer *buffer);

/* Drops a reference. The memory is freed after the last one, and after the work that each releasing
 * context had queued. Device and pinned memory from the pools also waits for the context that
 * allocated it. A NULL `ctx`, as after gpuctx_shutdown, says that no other queued work uses this
 * reference. A NULL buffer does nothing. */
GPUCTX_API gpuctx_status gpuctx_buffer_release(gpuctx *ctx, gpuctx_buffer *buffer);

/* The address and the size; NULL and 0 for a NULL buffer. */
GPUCTX_API void *gpuctx_buffer_data(const gpuctx_buffer *buffer);
GPUCTX_API size_t gpuctx_buffer_size(const gpuctx_buffer *buffer);

/* What gpuctx_buffer_get_info gives. Set `struct_size` first. */
typedef struct gpuctx_buffer_info {
    size_t struct_size;
    void *host_address;    /* NULL for device memory */
    void *device_address;  /* NULL for pageable memory */
    size_t size, capacity; /* in bytes; a resize up to the capacity moves nothing */
    gpuctx_memory_kind kind;
    int device; /* -1 for pageable and pinned memory */
    gpuctx_ownership ownership;
} gpuctx_buffer_info;

/* Gives the buffer's addresses, size, kind and ownership. Touches no GPU. */
GPUCTX_API gpuctx_status gpuctx_buffer_get_info(const gpuctx_buffer *buffer,
                                                gpuctx_buffer_info *info);

/* Sets the size and keeps the contents; added bytes are undefined. Up to the capacity nothing
 * moves. Beyond it the buffer gets new memory of its kind, which it owns, and lets go of the old in
 * stream order. Growing blocks for pageable and pinned memory, so that the host can read it at
 * once, and needs a context of the buffer's device for the other kinds. */
GPUCTX_API gpuctx_status gpuctx_buffer_resize(gpuctx *ctx, gpuctx_buffer *buffer, size_t bytes);

/* Takes the memory out, and leaves the buffer empty and still to be released. A deleter is dropped
 * unrun. GPUCTX_ERR_STATE while another buffer shares the memory, or another reference, or the
 * queued work of a released one, may use it. */
GPUCTX_API gpuctx_status gpuctx_buffer_detach(gpuctx_buffer *buffer, void **ptr);

/* Frees detached memory by the call that matches its origin (gpuctx_free, gpuctx_host_free,
 * cudaFree, cudaFreeHost or free), after the work queued so far. A NULL `ptr` does nothing. */
GPUCTX_API gpuctx_status gpuctx_buffer_free_detached(gpuctx *ctx, void *ptr);

/* A new buffer with the contents of `src`, on the context's device or in pageable memory. The
 * second blocks until the data is there, waiting for this exec stream alone.
 * Managed memory is shared instead: the new buffer refers to the same bytes, which from option
 * `prefetch_threshold` up are advised and prefetched to that side where the device supports it
 * and the stream is not capturing. */
GPUCTX_API gpuctx_status gpuctx_buffer_to_device(gpuctx *ctx, const gpuctx_buffer *src,
                                                 gpuctx_buffer **buffer);
GPUCTX_API gpuctx_status gpuctx_buffer_to_host(gpuctx *ctx, const gpuctx_buffer *src,
                                               gpuctx_buffer **buffer);

/* Copies the smaller of the two sizes, in any direction, and gives it in `copied`, which may be
 * NULL. Blocks until the data is there if `dst` is pageable or pinned. Between buffers at one
 * address nothing moves. */
GPUCTX_API gpuctx_status gpuctx_buffer_copy(gpuctx *ctx, gpuctx_buffer *dst,
                                            const gpuctx_buffer *src, size_t *copied);

GPUCTX_END_DECLS

#endif
