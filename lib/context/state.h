/* The inside of a context. */
#ifndef GX_CONTEXT_STATE_H
#define GX_CONTEXT_STATE_H

#include "context/context.h"
#include "context/owned.h"
#include "pool/site.h"

#include <gpuctx/result.h>
#include <gpuctx/scratch.h>

/* The three slots, then the tickets. */
enum { GX_TICKETS = GPUCTX_ALLOCATION + 1, GX_BUFFERS };

typedef enum gx_role { GX_DEAD, GX_OF_THREAD, GX_EXPLICIT, GX_CHILD, GX_IDLE_CHILD } gx_role;

typedef struct gx_thread gx_thread;

/* A buffer that can be handed out as it is. */
typedef struct gx_ready {
    void *ptr;
    size_t bytes;
    bool adopted;
} gx_ready;

typedef struct gx_held {
    gx_owned *resource;
    bool lent; /* by gpuctx_borrow */
} gx_held;

/* What the context has handed out in the capture of `scope`. */
typedef struct gx_capture {
    gx_graph_memory *scope;
    gx_ready ready[GX_BUFFERS];
    uint64_t *result_slots;
    _Atomic(gx_owned *) errors; /* the graph's own slot, which the scope keeps */
    bool keeps_errors;
    gx_id begun_here; /* the capture, if gpuctx_graph_begin began it */
} gx_capture;

/* Everything that a release gives back and a move hands over. All zero is empty. */
typedef struct gx_holdings {
    _Atomic(gpuctx_stream) handles[2];
    gx_cache *cache;
    gx_pinned_frees *pinned_frees;
    gx_ready ready[GX_BUFFERS];
    gx_held streams[2], buffers[GX_BUFFERS];
    gx_fence *zeroed; /* behind the last zeroing, for a special stream that is made later */
    gpuctx_event *order_event;
    struct {
        gpuctx_event *first;
        unsigned count;
    } events[2];
    struct {
        struct gx_frame *frames;
        size_t count, capacity, adopted_bytes;
    } stack;
    struct {
        struct gx_result_entry *entries;
        uint32_t count, in_flight;
        uint32_t first_free, first_discarded; /* an index plus one */
    } results;
    struct {
        struct gx_deferred *first, *last;
        bool any_unfenced;
    } deferred;
    gx_capture capture;
    gx_id launcher;             /* what the graphs that were launched here know these holdings by */
    struct gx_replay *replays;  /* error slots of the graphs launched since the last sync */
    struct gx_access *accesses; /* between begin and end */
    bool in_access;
} gx_holdings;

struct gpuctx {
    /* Equal to gx_epoch while the warm paths may trust this context. */
    _Alignas(128) _Atomic uint64_t epoch;
    gx_driver_context driver_context;
    gx_id driver_id;
    gx_device *device;
    uint32_t serial;
    gx_holdings has;

    _Atomic gx_role role;
    _Atomic uint64_t generation;  /* of the device, when `has` was filled */
    _Atomic(gx_thread *) thread;  /* that owns it or has bound it */
    _Atomic(const void *) inside; /* in debug mode, the thread that is in a call */
    _Atomic(gx_owned *) errors;   /* children use their root's */
    uint32_t last_tag;
    gpuctx_mark last_mark;

    gpuctx *parent;
    gx_link children, idle_children, sibling;
    bool joining;

    /* Under gx_contexts_lock. */
    gx_link link;
    char label[GPUCTX_MAX_LABEL + 1];
};

extern pthread_mutex_t gx_contexts_lock;
extern gx_link gx_contexts;

/* The device must be open. */
gpuctx_status gx_context_create(gx_device *device, gx_role role, gpuctx **ctx);

/* For one that holds nothing. */
void gx_context_end(gpuctx *ctx);

void gx_context_set_label(gpuctx *ctx, const char *label);

/* Refuses a NULL, destroyed or released-child handle. */
gpuctx_status gx_context_check(const gpuctx *ctx, const char *name);

/* Opens the device, and drops what a reset has killed. */
gpuctx_status gx_context_revive(gpuctx *ctx);

/* As gx_context_enter, but leaves the device alone: for queries and for teardown. */
gpuctx_status gx_context_enter_passively(gx_context_call *call, gpuctx *ctx);

#define GX_PASSIVE_CALL(ctx)                                                                       \
    GX_CONTEXT_CALL_NAMED(__func__);                                                               \
    GX_TRY(gx_context_enter_passively(&gx_this_call, (ctx)))

static inline gpuctx_stream gx_context_handle(const gpuctx *ctx, gpuctx_stream_kind kind)
{
    return atomic_load_explicit(&ctx->has.handles[kind], memory_order_acquire);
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
    return !stream || gx_likely(gx_driver.capture_status(stream, &state) == GX_SUCCESS &&
                                state == GX_CAPTURE_NONE);
}

GX_WARM_PATH bool gx_warm_context_is_plain(const gpuctx *ctx)
{
    return gx_warm_context_is_alive(ctx) &&
           gx_stream_is_plain(gx_peek(ctx->has.handles[GPUCTX_EXEC])) &&
           gx_stream_is_plain(gx_peek(ctx->has.handles[GPUCTX_SPECIAL]));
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
