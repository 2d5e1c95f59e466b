/* The inside of a context.
 *
 * Each feature has a part of its own, which only that feature's files change. A part starts as all
 * zero. lifecycle/release.c lists the parts, to move and to release them. */
#ifndef GX_CONTEXT_STATE_H
#define GX_CONTEXT_STATE_H

#include "base/lifecycle.h"
#include "base/process.h"
#include "context/owned.h"
#include "device/stream_zero.h"
#include "pool/site.h"
#include "stores/caches.h"

#include <gpuctx/result.h>
#include <gpuctx/scratch.h>

/* The three public slots, then the tickets. */
enum { GX_TICKETS = GPUCTX_ALLOCATION + 1, GX_SLOTS };

typedef enum gx_role { GX_DEAD, GX_OF_THREAD, GX_EXPLICIT, GX_CHILD, GX_IDLE_CHILD } gx_role;

typedef struct gx_thread gx_thread;

/* A context's reference to a stream, or to the memory in a slot. */
typedef struct gx_share {
    gx_owned *owned;
    bool lent; /* by gpuctx_borrow */
} gx_share;

/* A slot's memory, if it can be handed out as it is. */
typedef struct gx_ready {
    void *ptr;
    size_t bytes;
    bool adopted;
} gx_ready;

/* context/blocks.c */
typedef struct gx_context_stores {
    gx_cache *cache;
    gx_pinned_frees *pinned_frees;
} gx_context_stores;

/* context/streams.c */
typedef struct gx_streams {
    _Atomic(gpuctx_stream) handles[2]; /* other threads read these */
    gx_id home_id;                     /* of its blocks; 0 until it is needed */
    gx_home *home;
    gx_share shares[2];
    gx_lane *lanes[2]; /* each with a promise */
    gx_fence *zeroed;  /* behind the last zeroing, for a special stream that is made later */
    gpuctx_event *order_event;
} gx_streams;

/* context/slots.c */
typedef struct gx_slots {
    gx_ready ready[GX_SLOTS];
    gx_share shares[GX_SLOTS];
    size_t pushed_bytes; /* of the temporaries that are cut from an adopted allocation slot */
} gx_slots;

/* context/capture.c: what the context has handed out in the capture of `graph`. */
typedef struct gx_capture {
    gx_graph_memory *graph;
    gx_ready ready[GX_SLOTS];
    bool keeps_errors;
    gx_id begun_here; /* the capture, if gpuctx_graph_begin began it */
} gx_capture;

/* context/open_ops.c */
typedef struct gx_open_ops {
    struct gx_open_op *open; /* oldest first */
    size_t count, capacity;
} gx_open_ops;

/* burst/: a held launch that CUDA has refused, until it is reported. */
typedef struct gx_refused_launch {
    gx_code code;
    char what[124];
} gx_refused_launch;

/* burst/burst.c. It stays through a release, and only the refusal moves. */
typedef struct gx_burst {
    bool used; /* one is open, or has left held launches or open ops behind */
    unsigned depth;
    unsigned calling;         /* functions that gpuctx_op_call is running */
    _Atomic unsigned signals; /* see burst/calls.h */
    uint64_t id;              /* of the outermost that is open; no other in the process has it */
    unsigned attachments_fetched;
    gx_refused_launch refusal;
} gx_burst;

/* burst/resident.c */
typedef struct gx_bodies {
    struct gx_resident *resident; /* made once it would have paid */
    unsigned credit;
    bool waited;         /* for a result, since the last body */
    uintptr_t file;      /* of that body: its resident kernel */
    uint64_t uses;       /* of its queue, just after it */
    uint64_t refused_in; /* a burst in which the mailbox or the kernel could not be had */
} gx_bodies;

/* op/temporaries.c */
typedef struct gx_temporaries {
    struct gx_frame *frames;
    size_t count, capacity;
} gx_temporaries;

/* op/results.c */
typedef struct gx_results {
    struct gx_result_entry *entries;
    uint32_t count, in_flight;
    uint32_t first_free, first_discarded; /* an index plus one */
} gx_results;

/* op/replay_errors.c: the graphs whose replays may still raise an error, or have an unread one. */
typedef struct gx_watched_errors {
    struct gx_watch_batch *first, *last;
    struct gx_watch *failed; /* whose replays have raised one and are over; newest first */
    size_t unfenced;         /* watches in the batches after the last fence */
    size_t inherited;        /* batches of children, which ran beside those before them */
    uint64_t id;             /* 0 until the first */
} gx_watched_errors;

/* op/uses.c: a block whose list of dependencies had that home, at that version. */
enum { GX_KNOWN_USES = 16 };

typedef struct gx_known_use {
    const gx_block *block;
    gx_id home;
    uint64_t version;
} gx_known_use;

/* order/event.c */
typedef struct gx_event_cache {
    struct {
        gpuctx_event *first;
        unsigned count;
    } of[2];
} gx_event_cache;

/* order/access.c */
typedef struct gx_accesses {
    struct gx_access *open;
    bool begun;
} gx_accesses;

/* copy/constants.c. Between ops, a visitor who has gx_contexts_lock may empty it. */
typedef struct gx_constants {
    _Atomic(gx_owned *) edition;
    size_t visible_bytes; /* of it, whose uploads come before the exec stream's next work */
} gx_constants;

/* copy/backlog.c */
enum { GX_BACKLOG_LAPS = 4 };

typedef struct gx_lap {
    size_t bytes;
    gx_fence *fences[2]; /* NULL for a stream that the context did not have */
} gx_lap;

typedef struct gx_backlog {
    size_t bytes; /* = unfenced_bytes + those of the laps */
    size_t unfenced_bytes;
    size_t lap_count;
    gx_lap laps[GX_BACKLOG_LAPS]; /* oldest first */
} gx_backlog;

struct gpuctx {
    /* Equal to gx_epoch while the warm paths may trust this context. A warm allocation reads only
     * as far as the home, which is one cache line. */
    _Alignas(128) _Atomic uint64_t epoch;
    gx_driver_context driver_context;
    gx_id driver_id;
    uint32_t serial;

    gx_context_stores stores;
    gx_streams streams;
    gx_device *device;
    gx_slots slots;
    gx_capture capture;
    gx_link deferrals; /* context/defer.c */
    gx_open_ops ops;
    gx_burst burst;
    gx_constants constants;
    gx_biased_lock constants_lock;
    gx_temporaries temporaries;
    gx_results results;
    gx_watched_errors watched;
    gx_event_cache events;
    gx_accesses accesses;
    gx_backlog backlog;
    gx_bodies bodies;
    _Atomic(gx_owned *) error_slot; /* op/errors.c; children use their root's */
    atomic_bool published_twice;    /* op/results.c; likewise */

    _Atomic gx_role role;
    _Atomic uint64_t generation; /* of the device, when the parts were filled */
    _Atomic(gx_thread *) thread; /* that owns it or has bound it */
    _Atomic(pthread_t) inside;   /* under option `debug`, the thread that is in a call */
    bool captures_plainly;       /* it has done so, and its next streams start off limits */
    bool revived;                /* a call has come in since the epoch was last cleared */
    uint32_t last_tag;
    gpuctx_mark last_mark;
    gx_known_use known_uses[GX_KNOWN_USES];

    gpuctx *parent;
    gx_link children, idle_children, sibling;
    bool joining;

    /* Under gx_contexts_lock. */
    gx_link link;
    char label[GPUCTX_MAX_LABEL + 1];
};

/* The move of a part, or of a member, that no other thread reads and nothing points into. */
#define GX_MOVE(to, from) ((to) = (from), (from) = (__typeof__(from)){0})

#define GX_CHILD_OF(each) GX_CONTAINER(each, gpuctx, sibling)

static inline bool gx_share_is_adopted(const gx_share *share)
{
    return share->owned && (share->lent || !share->owned->made);
}

static inline gpuctx_stream gx_context_handle(const gpuctx *ctx, gpuctx_stream_kind kind)
{
    return atomic_load_explicit(&ctx->streams.handles[kind], memory_order_acquire);
}

static inline void gx_call_names_context(const gpuctx *ctx)
{
    for (gpuctx_stream_kind kind = GPUCTX_EXEC; GX_ASSERTING && kind <= GPUCTX_SPECIAL; kind++)
        if (gx_context_handle(ctx, kind))
            gx_call_names(gx_context_handle(ctx, kind));
}

/* Before the user gets the exec stream or anything that queues work on it, or the context loses it.
 */
static inline void gx_context_hands_out(gpuctx *ctx)
{
    if (gx_unlikely(ctx->burst.used))
        gx_lifecycle.stream_goes_out(ctx);
}

/* It stays cold meanwhile, so that its next call answers. */
static inline bool gx_context_is_asked(const gpuctx *ctx)
{
    gx_lane *const *lanes = ctx->streams.lanes;
    return (lanes[GPUCTX_EXEC] && lanes[GPUCTX_EXEC]->owes) ||
           (lanes[GPUCTX_SPECIAL] && lanes[GPUCTX_SPECIAL]->owes);
}

static inline void gx_context_answer(gpuctx *ctx)
{
    if (gx_likely(!gx_context_is_asked(ctx)))
        return;
    gx_cache_answer(ctx->stores.cache, ctx->streams.lanes[GPUCTX_EXEC]);
    gx_cache_answer(NULL, ctx->streams.lanes[GPUCTX_SPECIAL]);
}

/* Never 0. The serial number makes it mean nothing to another context. */
static inline gpuctx_mark gx_context_next_mark(gpuctx *ctx)
{
    return ((gpuctx_mark)ctx->serial << 40) + ++ctx->last_mark;
}

static inline gpuctx *gx_context_root(gpuctx *ctx)
{
    while (ctx->parent)
        ctx = ctx->parent;
    return ctx;
}

/* The tests of the warm paths, each including the one before: nothing has changed in the process
 * (warm), the device has not been reset (alive), and no stream is capturing (plain). */
static inline bool gx_context_is_warm(const gpuctx *ctx)
{
    return gx_likely(ctx && gx_peek(ctx->epoch) == gx_epoch_now());
}

GX_WARM_PATH bool gx_warm_context_is_alive(const gpuctx *ctx)
{
    gx_id id;
    return gx_likely(gx_driver.context_id(ctx->driver_context, &id) == GX_SUCCESS &&
                     id == ctx->driver_id);
}

GX_WARM_PATH bool gx_stream_is_plain(gpuctx_stream stream)
{
    int state;
    return gx_is_stream_zero(stream) ||
           gx_likely(gx_driver.capture_status(stream, &state) == GX_SUCCESS &&
                     state == GX_CAPTURE_NONE);
}

GX_WARM_PATH bool gx_warm_context_is_plain(const gpuctx *ctx)
{
    return gx_warm_context_is_alive(ctx) &&
           gx_stream_is_plain(gx_peek(ctx->streams.handles[GPUCTX_EXEC])) &&
           gx_stream_is_plain(gx_peek(ctx->streams.handles[GPUCTX_SPECIAL]));
}

GX_WARM_PATH bool gx_context_is_alive(const gpuctx *ctx)
{
    return gx_context_is_warm(ctx) && gx_warm_context_is_alive(ctx);
}

GX_WARM_PATH bool gx_context_is_plain(const gpuctx *ctx)
{
    return gx_context_is_warm(ctx) && gx_warm_context_is_plain(ctx);
}

#endif
