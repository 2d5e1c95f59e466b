/* Ordering work between streams and contexts. None of these waits for the device. */
#ifndef GPUCTX_ORDER_H
#define GPUCTX_ORDER_H

#include <gpuctx/types.h>

GPUCTX_BEGIN_DECLS

/* Orders the context's stream `waiter` after the work queued so far on its other stream. */
GPUCTX_API gpuctx_status gpuctx_order_streams(gpuctx *ctx, gpuctx_stream_kind waiter);

/* Orders the exec stream of `waiter` after the work queued so far on that of `signaller`, on any
 * device. Another thread may be queueing work on `signaller`, but not releasing it, replacing its
 * stream, or beginning or ending a capture there. Waiting for a capturing context joins its
 * capture, and the waiter's thread may not exit before that ends. A capturing context that waits
 * for one outside its capture is refused. */
GPUCTX_API gpuctx_status gpuctx_wait(gpuctx *waiter, gpuctx *signaller);

/* `count` contexts on the parent's device, each with its own streams and scratch. Their exec
 * streams are ordered after the parent's; a special stream follows by gpuctx_order_streams, as in
 * any context. They belong to the parent, and end with GPUCTX_JOIN_RELEASE. */
GPUCTX_API gpuctx_status gpuctx_fork(gpuctx *parent, size_t count, gpuctx **children);

/* What becomes of the children after gpuctx_join. */
typedef enum gpuctx_join_mode {
    GPUCTX_JOIN_RELEASE, /* the children end, with their unread results */
    GPUCTX_JOIN_REFORK,  /* they stay, ordered after the parent again */
    GPUCTX_JOIN_KEEP     /* they stay as they are */
} gpuctx_join_mode;

/* Orders the parent's exec stream after both streams of each child. */
GPUCTX_API gpuctx_status gpuctx_join(gpuctx *parent, size_t count, gpuctx *const *children,
                                     gpuctx_join_mode mode);

/* What an op does to an object. Reads may overlap each other, and a write overlaps nothing. */
typedef enum gpuctx_access { GPUCTX_READ = 1, GPUCTX_WRITE, GPUCTX_READ_WRITE } gpuctx_access;

/* `object` is any non-NULL key, usually a buffer's address. It is never dereferenced. If it lies
 * in a block of the pools, a free of that block from anywhere waits for what the op has queued. */
typedef struct gpuctx_intent {
    const void *object;
    gpuctx_access access;
} gpuctx_intent;

/* Declares all that the next op touches, and orders the exec stream to match: a read comes after
 * the last write, a write after every earlier access. While another thread is between begin and end
 * with a conflicting intent, this waits for its end; on the same thread that is GPUCTX_ERR_STATE,
 * as is a second begin on one context. A call gives way to earlier ones that it conflicts with,
 * for up to a second. */
GPUCTX_API gpuctx_status gpuctx_access_begin(gpuctx *ctx, size_t count,
                                             const gpuctx_intent *intents);

/* Says that the declared work is queued. */
GPUCTX_API gpuctx_status gpuctx_access_end(gpuctx *ctx);

/* Frees the object's record, if it has one. GPUCTX_ERR_STATE between a begin and its end. */
GPUCTX_API gpuctx_status gpuctx_access_forget(const void *object);

GPUCTX_END_DECLS

#endif
