/* What a thread has: its contexts, its binding and its caches. */
#ifndef GX_CONTEXT_THREAD_H
#define GX_CONTEXT_THREAD_H

#include "context/context.h"

struct gx_thread {
    gpuctx *bound;
    gpuctx *recent; /* of `own` */
    uint64_t pinned_epoch;
    gx_cache *recent_pinned;
    gx_device *placed; /* by option `affinity` */
    gpuctx *own[GX_MAX_DEVICES];
    /* Idle host memory is in no stream's order, so these belong to the thread, not to a context. */
    gx_cache *pinned[GX_MAX_DEVICES];
};

extern GX_THREAD_LOCAL gx_thread *gx_this_thread;

gpuctx_status gx_thread_need(gx_thread **thread);

/* The thread's current device, opened. One that has none is given one, which becomes current. */
gpuctx_status gx_thread_device(gx_device **device);

/* The thread's own context on a device, which need not be current. */
gpuctx_status gx_thread_context(gx_device *device, gpuctx **ctx);

/* The home that the thread's next own context will have. It calls no driver. */
gpuctx_status gx_thread_next_home(gx_id *id);

gpuctx_status gx_thread_pinned_cache(gx_device *device, gx_cache **cache);

/* This thread, if its pinned caches can be used as they are; else NULL. */
static inline gx_thread *gx_warm_thread(void)
{
    gx_thread *thread = gx_this_thread;
    return gx_likely(thread && thread->pinned_epoch == gx_epoch_now()) ? thread : NULL;
}

/* What gpuctx_current gives, if that is warm; else NULL. */
GX_WARM_PATH gpuctx *gx_warm_current(void)
{
    const gx_thread *thread = gx_this_thread;
    if (gx_unlikely(!thread))
        return NULL;
    gpuctx *found = thread->bound ? thread->bound : thread->recent;
    gx_driver_context current;
    if (gx_context_is_warm(found) &&
        (thread->bound || gx_likely(gx_driver.context_get_current(&current) == GX_SUCCESS &&
                                    current == found->driver_context)))
        return found;
    return NULL;
}

/* Unbinds `ctx` if this thread has bound it. */
void gx_thread_unbind(gpuctx *ctx);

/* GPUCTX_ERR_STATE if another thread has bound or owns it. */
gpuctx_status gx_thread_check_not_elsewhere(const gpuctx *ctx);

/* For the calling thread, once it has no context. */
void gx_thread_end(gx_thread *thread);

#endif
