#include "burst/calls.h"

#include "base/hash.h"
#include "base/wait.h"
#include "device/capture.h"
#include "device/guard.h"
#include "device/runtime.h"

#include <limits.h>
#include <stdlib.h>

/* A stream keeps so many captured calls. They are recycled with it, as its chains are. */
enum { CALLS = 64, SCRUBBED_BYTES = 32 << 10 };
#define CAPTURING UINT_MAX

typedef struct entry {
    gx_library_call call;      /* with its own copy of the key */
    gx_captured_call captured; /* all zero if the work cannot be repeated */
    uint64_t digest;           /* under option `debug` */
    uint32_t context;          /* the serial number of the one that it serves; 0 for any */
    uint64_t last_used;
    unsigned haste; /* under the queue's lock */
} entry;

typedef struct gx_calls {
    uint64_t hashes[CALLS];
    entry entries[CALLS];
    uint64_t clock;
} gx_calls;

typedef struct capture {
    gx_native_graph graph; /* NULL if the work cannot be repeated */
    uint64_t digest;
    uint32_t context;
    bool tried; /* else the next call may do better */
    bool done;  /* it has succeeded, and queued nothing here */
} capture;

static GX_THREAD_LOCAL bool capturing_here;

gpuctx_status gx_signal_begin(gpuctx *ctx, gpuctx **signalling)
{
    if (capturing_here)
        return gx_fail(GPUCTX_ERR_STATE, "a function of gpuctx_op_call only queues its own work");
    for (uint64_t start = 0;; gx_pause(gx_now_ns() - start)) {
        unsigned seen = ctx->burst.signals;
        while (seen != CAPTURING)
            if (atomic_compare_exchange_weak(&ctx->burst.signals, &seen, seen + 1)) {
                *signalling = ctx;
                return GPUCTX_OK;
            }
        start = start ? start : gx_now_ns();
    }
}

void gx_signal_end(gpuctx *const *signalling)
{
    if (*signalling)
        (*signalling)->burst.signals--;
}

bool gx_calls_are_capturing(const gpuctx *ctx)
{
    return ctx->burst.signals == CAPTURING;
}

static void end_calling(gpuctx *const *ctx)
{
    (*ctx)->burst.calling--;
}

static gpuctx_status invoke(gpuctx *ctx, const gx_library_call *call)
{
    GX_ON_DEVICE(ctx->device);
    gpuctx *calling __attribute__((cleanup(end_calling))) = ctx;
    calling->burst.calling++;
    return call->fn(ctx, gx_stream_handle(gx_context_handle(ctx, GPUCTX_EXEC)), call->key);
}

/* Padding in a kernel's arguments is whatever lay on the stack. */
__attribute__((noinline)) static void scrub_stack(void)
{
    char bytes[SCRUBBED_BYTES];
    explicit_bzero(bytes, sizeof bytes);
}

/* A call of ours that has noticed the capture has given its graph memory, or a token. */
static capture capture_on(gpuctx *ctx, gx_lane *lane, const gx_library_call *call)
{
    GX_KEEP_ERROR();
    capture made = {.tried = gx_capture_begin(lane) == GX_SUCCESS};
    if (!made.tried)
        return made;
    gx_id noticed_before = lane->capture;
    unsigned fetched_before = ctx->burst.attachments_fetched;
    if (gx_debug)
        scrub_stack();
    bool succeeded = invoke(ctx, call) == GPUCTX_OK;
    bool noticed = lane->capture != noticed_before;
    /* An attachment lasts as long as the stream. Any other handle may end with the thread. */
    made.context = ctx->burst.attachments_fetched != fetched_before ? 0 : ctx->serial;
    gx_native_graph graph = NULL;
    size_t nodes = 0;
    gx_code code = gx_capture_end(lane, &graph);
    if (code != GX_SUCCESS && gx_lane_is_capturing(lane))
        code = gx_capture_end(lane, &graph);
    bool repeats =
        code == GX_SUCCESS && succeeded && !noticed &&
        gx_driver.graph_examine(graph, &nodes, gx_debug ? &made.digest : NULL) == GX_SUCCESS;
    made.done = repeats && !nodes;
    made.graph = repeats && nodes ? graph : NULL;
    if (!made.graph)
        gx_graph_and_exec_destroy(graph, NULL, true);
    return made;
}

/* That thread may touch the stream again, if only in the free of a block that it has lent. */
static bool is_named_elsewhere(const gx_lane *lane)
{
    gpuctx_stream namer = lane->namer;
    return namer && namer != gx_stream_key(GX_STREAM_PER_THREAD);
}

static capture try_capture(gpuctx *ctx, const gx_library_call *call)
{
    gx_lane *lane = ctx->streams.lanes[GPUCTX_EXEC];
    unsigned nobody = 0;
    if (capturing_here || is_named_elsewhere(lane) ||
        !atomic_compare_exchange_strong(&ctx->burst.signals, &nobody, CAPTURING))
        return (capture){0};
    capturing_here = true;
    capture made = capture_on(ctx, lane, call);
    capturing_here = false;
    ctx->burst.signals = 0;
    return made;
}

static void clear(entry *gone, bool handles_alive)
{
    gx_graph_and_exec_destroy(gone->captured.graph, gone->captured.exec, handles_alive);
    free((void *)gone->call.key);
}

void gx_calls_release(gx_calls *calls, bool handles_alive)
{
    for (size_t i = 0; calls && i < CALLS; i++)
        clear(&calls->entries[i], handles_alive);
    free(calls);
}

static entry *find(const gpuctx *ctx, gx_calls *calls, uint64_t hash, const gx_library_call *call)
{
    for (size_t i = 0; calls && i < CALLS; i++) {
        entry *each = &calls->entries[i];
        if (calls->hashes[i] == hash && each->call.fn == call->fn &&
            (!each->context || each->context == ctx->serial) && each->call.bytes == call->bytes &&
            (!call->bytes || memcmp(each->call.key, call->key, call->bytes) == 0)) {
            each->last_used = ++calls->clock;
            return each;
        }
    }
    return NULL;
}

/* Takes over the graph. The queue is empty, so nothing has the entry that this replaces. */
static entry *add(gx_launch_queue *queue, uint64_t hash, const gx_library_call *call,
                  const capture *made)
{
    gx_calls *calls = queue->calls ? queue->calls : (queue->calls = calloc(1, sizeof *calls));
    void *key = calls ? malloc(call->bytes + 1) : NULL;
    gx_native_exec exec = NULL;
    if (!key || (made->graph && gx_driver.graph_instantiate(made->graph, &exec) != GX_SUCCESS)) {
        gx_graph_and_exec_destroy(made->graph, NULL, true);
        free(key);
        return NULL;
    }
    if (call->bytes)
        memcpy(key, call->key, call->bytes);
    entry *oldest = calls->entries;
    for (entry *each = oldest; each < calls->entries + CALLS; each++)
        if (each->last_used < oldest->last_used)
            oldest = each;
    GX_LOCKED(queue->lock);
    GX_ASSERT(!queue->held.count);
    queue->captured_calls =
        queue->captured_calls + (exec != NULL) - (oldest->captured.exec != NULL);
    clear(oldest, true);
    gx_id id = ++calls->clock;
    *oldest = (entry){.call = {call->fn, key, call->bytes},
                      .captured = {exec ? id : 0, made->graph, exec},
                      .digest = made->digest,
                      .context = made->context,
                      .last_used = id};
    calls->hashes[oldest - calls->entries] = hash;
    return oldest;
}

static bool hold(gx_launch_queue *queue, entry *kept)
{
    GX_LOCKED(queue->lock);
    return kept && kept->captured.id && gx_queue_hold(queue, NULL, &kept->captured, &kept->haste);
}

/* Each context counts for itself, so that its first call, which may make a handle, is a plain one.
 */
static bool is_worth_capturing(const gpuctx *ctx, gx_launch_queue *queue, uint64_t hash)
{
    GX_LOCKED(queue->lock);
    return !is_named_elsewhere(ctx->streams.lanes[GPUCTX_EXEC]) &&
           gx_chains_may_add(&queue->chains, hash + ctx->serial, gx_queue_least_times(queue));
}

static gpuctx_status call_plainly(gpuctx *ctx, const gx_library_call *call)
{
    gx_launch_queue *queue = gx_burst_queue_if_made(ctx);
    if (queue) {
        GX_LOCKED(queue->lock);
        gx_queue_hand_over(queue);
        gx_queue_count_plain(queue);
    }
    return invoke(ctx, call);
}

static gpuctx_status run_checking_key(gpuctx *ctx, gx_launch_queue *queue, entry *kept,
                                      const gx_library_call *call)
{
    GX_ON_DEVICE(ctx->device);
    capture again = try_capture(ctx, call);
    gx_graph_and_exec_destroy(again.graph, NULL, true);
    if ((again.graph || again.done) && again.digest != kept->digest)
        return gx_fail(GPUCTX_ERR_INVALID,
                       "the function has queued other work than it did for the same key; put every "
                       "address, size, scalar and mode that it reads in the key, by value");
    return again.graph && hold(queue, kept) ? GPUCTX_OK : call_plainly(ctx, call);
}

gpuctx_status gx_calls_run(gpuctx *ctx, gx_launch_queue *queue, const gx_library_call *call)
{
    if (!queue)
        return call_plainly(ctx, call);
    uint64_t hash = gx_hash_next((uintptr_t)call->fn, gx_hash(call->key, call->bytes));
    entry *kept = find(ctx, queue->calls, hash, call);
    if (kept && kept->captured.id && gx_debug)
        return run_checking_key(ctx, queue, kept, call);
    if (!kept && is_worth_capturing(ctx, queue, hash)) {
        GX_ON_DEVICE(ctx->device);
        capture made = try_capture(ctx, call);
        kept = made.tried ? add(queue, hash, call, &made) : NULL;
        if (made.done)
            return GPUCTX_OK;
    }
    return hold(queue, kept) ? GPUCTX_OK : call_plainly(ctx, call);
}
