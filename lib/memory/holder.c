#include "memory/holder.h"

#include "base/lock.h"
#include "base/wait.h"

/* Below this, taking a device cache back costs more than it saves. */
#define WORTH_TAKING GX_MIB

enum { JUST_NOW_NS = 1000000 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void gx_holder_attach(gx_holder *holder, gx_heap *heap, const gx_holder_ops *ops)
{
    gx_gate_init(&holder->gate);
    holder->heap = heap;
    holder->ops = ops;
    GX_LOCKED(&lock);
    gx_list_append(&heap->holders, &holder->link);
    holder->attached = true;
}

void gx_holder_set_stream(gx_holder *holder, gpuctx_stream_kind kind, gpuctx_stream stream)
{
    if (!holder->streams[kind]) {
        holder->streams[kind] = stream;
        return;
    }
    GX_LOCKED(&lock);
    holder->streams[kind] = stream;
}

void gx_holder_enter(gx_holder *holder)
{
    if (holder->shared)
        pthread_mutex_lock(holder->shared);
    else
        gx_gate_enter(&holder->gate);
}

void gx_holder_leave(gx_holder *holder)
{
    if (holder->shared)
        pthread_mutex_unlock(holder->shared);
    else
        gx_gate_leave(&holder->gate);
}

static void come_in(gx_holder *holder, bool visitor)
{
    if (visitor && !holder->shared)
        gx_gate_visit(&holder->gate);
    else
        gx_holder_enter(holder);
}

static void go_out(gx_holder *holder, bool visitor)
{
    if (visitor && !holder->shared)
        gx_gate_end_visit(&holder->gate);
    else
        gx_holder_leave(holder);
}

gpuctx_status gx_holder_fence(const gx_holder *holder, gx_batch *batch)
{
    for (int kind = GPUCTX_EXEC; kind <= GPUCTX_SPECIAL; kind++) {
        gpuctx_stream stream = holder->streams[kind];
        gx_hold hold = {0};
        if (!stream)
            continue;
        GX_TRY(gx_fence_record_uncaptured(holder->heap->device, stream, &hold.fence));
        GX_TRY(gx_holds_add(&batch->holds, hold));
    }
    return GPUCTX_OK;
}

gpuctx_status gx_holder_renew_fence(gx_holder *holder, gpuctx_stream stream)
{
    gx_fence *fence = holder->last_fence;
    if (fence && fence->references == 1) {
        fence->passed = false;
        return gx_event_record(fence, stream);
    }
    GX_TRY(gx_fence_record(holder->heap->device, stream, &holder->last_fence));
    gx_fence_drop(fence);
    return GPUCTX_OK;
}

/* The blocks leave before the fence is recorded, so it covers the free of every one of them. */
static gpuctx_status send_to_heap(gx_holder *holder, bool visitor, bool keep_small_pages)
{
    gx_batch *batch = NULL;
    GX_TRY(gx_batch_create(holder->heap, &batch));
    holder->heap->budget->in_transit++;
    come_in(holder, visitor);
    batch->blocks = holder->ops->drain(holder, keep_small_pages);
    gx_hold last = {.fence = holder->last_fence ? gx_fence_share(holder->last_fence) : NULL};
    go_out(holder, visitor);
    gpuctx_status status = last.fence ? gx_holds_add(&batch->holds, last) : GPUCTX_OK;
    if (status == GPUCTX_OK && batch->blocks)
        status = gx_holder_fence(holder, batch);
    if (status == GPUCTX_OK) {
        gx_poke(holder->sent_at, gx_now_ns());
        gx_batch_submit(batch);
    } else {
        gx_block *blocks = gx_batch_end(batch);
        come_in(holder, visitor);
        holder->ops->restore(holder, blocks);
        go_out(holder, visitor);
    }
    holder->heap->budget->in_transit--;
    return status;
}

bool gx_holder_sent_just_now(const gx_holder *holder)
{
    return gx_now_ns() - gx_peek(holder->sent_at) < JUST_NOW_NS;
}

gpuctx_status gx_holder_flush(gx_holder *holder, bool keep_small_pages)
{
    return send_to_heap(holder, false, keep_small_pages);
}

/* An owner that came back for what was taken is then left that much, so nothing bounces. */
static bool can_spare(const gx_holder *holder, size_t bytes, size_t in_use)
{
    return bytes > 4 * in_use && bytes > 2 * holder->needs &&
           (holder->heap->pinned || (bytes >= WORTH_TAKING && !gx_holder_sent_just_now(holder)));
}

gpuctx_status gx_holders_reclaim(gx_heap *heap, const gx_holder *asker, gx_reclaim how)
{
    bool gently = how == GX_RECLAIM_SPARE;
    GX_LOCKED(&lock);
    GX_LIST_FOR_EACH (link, &heap->holders) {
        gx_holder *holder = GX_CONTAINER(link, gx_holder, link);
        size_t in_use = 0;
        size_t bytes = holder->ops->bytes(holder, &in_use);
        if (!bytes || (gently && (holder == asker || !can_spare(holder, bytes, in_use))))
            continue;
        gpuctx_status status =
            send_to_heap(holder, true, how == GX_RECLAIM_MOST && holder == asker);
        if (status == GPUCTX_OK)
            holder->robbed_of = bytes;
        else if (status != GPUCTX_NOT_READY && status != GPUCTX_ERR_STATE)
            return status;
    }
    return GPUCTX_OK;
}

static long lesser(long a, long b)
{
    return a < b ? a : b;
}

/* Between two samples, one holder is taken to have been at its top while the others were at the
 * lower of their two readings. With one holder that is exact. */
static size_t sample(gx_heap *heap)
{
    long live = heap->live;
    long floor = lesser(live, heap->sampled_live);
    long rise = 0;
    heap->sampled_live = live;
    GX_LIST_FOR_EACH (link, &heap->holders) {
        gx_holder *holder = GX_CONTAINER(link, gx_holder, link);
        long now = gx_peek(holder->live);
        long low = lesser(now, holder->sampled);
        long high = atomic_exchange_explicit(&holder->high, now, memory_order_relaxed);
        holder->sampled = now;
        live += now;
        floor += low;
        rise = high - low > rise ? high - low : rise;
    }
    size_t sum = gx_min(live > 0 ? (size_t)live : 0, heap->held);
    size_t top = gx_min(floor + rise > 0 ? (size_t)(floor + rise) : 0, heap->held_peak);
    heap->live_peak = gx_max(heap->live_peak, gx_max(sum, top));
    return sum;
}

size_t gx_holders_sample(gx_heap *heap, size_t *peak)
{
    GX_LOCKED(&lock);
    size_t live = sample(heap);
    if (peak)
        *peak = heap->live_peak;
    return live;
}

static void unlink_holder(gx_holder *holder)
{
    gx_list_remove(&holder->link);
    holder->attached = false;
}

void gx_holder_detach(gx_holder *holder, void (*last_step)(gx_holder *holder))
{
    GX_LOCKED(&lock);
    if (!holder->attached)
        return;
    gx_heap *heap = holder->heap;
    if (!heap->pinned && holder->high > holder->sampled)
        (void)sample(heap);
    heap->live += holder->live;
    heap->sampled_live += holder->sampled;
    gx_heap_put_idle(heap, holder->ops->drain(holder, false));
    if (last_step)
        last_step(holder);
    unlink_holder(holder);
}

void gx_holders_detach(gx_heap *heap)
{
    GX_LOCKED(&lock);
    GX_LIST_FOR_EACH (link, &heap->holders)
        unlink_holder(GX_CONTAINER(link, gx_holder, link));
}

void gx_holders_visit(gx_heap *heap, void (*visit)(uint32_t context, size_t bytes, void *arg),
                      void *arg)
{
    GX_LOCKED(&lock);
    GX_LIST_FOR_EACH (link, &heap->holders) {
        const gx_holder *holder = GX_CONTAINER(link, gx_holder, link);
        size_t in_use = 0;
        visit(holder->context, holder->ops->bytes(holder, &in_use), arg);
    }
}
