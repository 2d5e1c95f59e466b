/* Memory or a stream, with who releases it and how. Contexts, buffers, graphs and deferrals share
 * it, and the last to let go, after its own work, releases it. */
#ifndef GX_CONTEXT_OWNED_H
#define GX_CONTEXT_OWNED_H

#include "base/list.h"
#include "device/stream_pool.h"
#include "heap/deferral.h"

typedef struct gx_owned {
    _Atomic size_t references;
    gx_device *device; /* for host memory, that of the context which made it */
    uint64_t generation;
    void *handle; /* the memory's address, or the stream */
    gpuctx_ownership ownership;
    gpuctx_deleter deleter;
    bool made; /* by the library for a context, and not adopted */

    gx_stream *stream; /* NULL for memory, which has the rest */
    size_t bytes;
    gx_memory_kind kind;
    void *device_address;
    bool pooled, zeroed;
    bool enlisted;
    gx_link for_shutdown;
} gx_owned;

gpuctx_status gx_check_ownership(gpuctx_ownership ownership, const gpuctx_deleter *deleter);

/* A copy of `model` with one reference, in its device's generation. After a failure nothing is
 * released. */
gpuctx_status gx_owned_create(gx_owned model, gx_owned **owned);

/* What a block is that the library has allocated for a context. */
static inline gx_owned gx_owned_block(gx_device *device, bool pinned, void *ptr, size_t bytes)
{
    return (gx_owned){.device = device,
                      .handle = ptr,
                      .ownership = GPUCTX_OWNED,
                      .made = true,
                      .bytes = bytes,
                      .kind = pinned ? GX_PINNED : GX_DEVICE,
                      .pooled = true};
}

static inline bool gx_owned_returns_to_pool(const gx_owned *owned)
{
    return owned->ownership == GPUCTX_OWNED && owned->pooled && !owned->deleter.release;
}

/* Whether it is ours to release, and no reset or shutdown has done that. */
bool gx_owned_needs_release(const gx_owned *owned);

static inline gx_owned *gx_owned_share(gx_owned *owned)
{
    owned->references++;
    return owned;
}

/* The caller's work on it is done, and no lock is held. NULL does nothing. */
void gx_owned_drop(void *owned);

/* A deferral that drops one share. */
static inline gx_deferral gx_of_share(gx_owned *owned)
{
    return gx_of_release(gx_owned_drop, owned, owned->bytes, gx_owned_returns_to_pool(owned));
}

/* For a variable's clean-up. */
static inline void gx_owned_drop_variable(gx_owned *const *owned)
{
    gx_owned_drop(*owned);
}

/* Forgets the memory without releasing it. */
void gx_owned_disown(gx_owned *owned);

/* Has shutdown release the memory, if it is the driver's and its buffer is still there. */
void gx_owned_enlist(gx_owned *owned);
void gx_owned_stop(void);

#endif
