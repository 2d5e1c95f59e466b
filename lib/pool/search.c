/* Where a block comes from. A request takes the first of these that serves it:
 *
 *  1. Its own cache, which has failed by the time that it comes here.
 *  2. Idle memory, including blocks from other streams whose work has finished.
 *  3. Memory that only its own stream's work still uses. A large block takes this first if it fits
 *     better.
 *  4. Other caches whose work is known to be done. Busy ones are asked, for later requests.
 *  5. New memory from the driver.
 *
 * At the limit, or on a full device, it goes on unless the live blocks alone leave no room:
 *
 *  6. Every cache, those of silent threads too. The blocks of a capturing stream must wait.
 *  7. Idle pieces, moved to where they are needed.
 *  8. Memory that another stream still uses. The asker's stream waits for that; the host does not.
 *  9. New memory, in return for idle pieces or device slabs, if that would be enough.
 * 10. Freed memory that is still on its way, where it is scattered or the block is for a graph. The
 *     host waits, and starts again from step 2.
 * 11. Steps 6 to 10 again, now with the gaps between small blocks. Then a wait for the whole
 *     device, for streams that are off limits (device/capture.h).
 * 12. Constants and workspaces that nobody has, and the blocks that frameworks hold back.
 *
 * Then the request fails, and context/retry.h runs the user's callback. */
#include "pool/search.h"

#include "base/process.h"
#include "base/wait.h"
#include "device/guard.h"
#include "device/last_resort.h"
#include "heap/backings.h"
#include "heap/growth.h"
#include "heap/heaps.h"
#include "heap/idle.h"
#include "heap/pending.h"
#include "pool/oom.h"
#include "pool/pinned_wait.h"
#include "stores/reclaim.h"

/* How long a request waits before it first keeps the others out. */
enum { FIRST_TURN_AFTER_NS = 20000000 };

/* Growing takes about as long as polling this many busy streams twice. */
enum { BUSY_STREAMS_POLLED = 16 };

gpuctx_status gx_check_size(size_t bytes)
{
    if (bytes > SIZE_MAX / 2)
        return gx_fail(GPUCTX_ERR_INVALID, "a size of %zu bytes overflows; is it negative?", bytes);
    if (bytes > GX_MAX_BLOCK)
        return gx_fail(GPUCTX_ERR_NO_MEMORY, "%s (%zu bytes) is more than any device or host has",
                       gx_size(bytes).text, bytes);
    return GPUCTX_OK;
}

typedef struct search {
    gx_heap *heap;
    gx_store *asker;
    gx_request request;
    gx_block *block;
    bool keep_gaps;   /* in step 6 */
    size_t shortfall; /* what the driver would need back before it gave enough */
    size_t idle_seen; /* at the last look */
    bool coming;      /* freed memory was seen on its way to being idle */
} search;

/* A step runs under the budget's lock. It finds a block, or leaves it to the next step, or gives
 * GPUCTX_NOT_READY if the host must wait. */
typedef gpuctx_status (*step)(search *s);

static gpuctx_status order_after(search *s, const gx_dependency *fences)
{
    for (; fences; fences = fences->next)
        GX_TRY(gx_fence_order(fences->on_fence.fence, s->heap->device, s->request.stream));
    /* What the request does not need of the run stays in the asker's cache, behind these waits. */
    gx_store_enter(s->asker);
    gx_store_note_turn(s->asker);
    gx_store_leave(s->asker);
    return gx_lane_cover(s->asker->lanes[GPUCTX_EXEC]);
}

static gpuctx_status take_run(search *s, gx_run_choice choice)
{
    if (!s->request.stream || !gx_peek(s->heap->pending) ||
        !gx_stream_is_usable(s->heap->device, s->request.stream))
        return GPUCTX_OK;
    GX_ASSERT(s->asker && s->asker->lanes[GPUCTX_EXEC]->stream == s->request.stream);
    gx_deferral *run = NULL;
    GX_TRY(gx_deferral_create(gx_of_blocks(s->heap, NULL), &run));
    gpuctx_status status = gx_pending_take_run(s->heap, &s->request, choice, run);
    if (run->blocks.list && (status = order_after(s, run->after)) != GPUCTX_OK) {
        gx_deferral_submit(run);
        return status;
    }
    s->block = run->blocks.list;
    gx_deferral_cancel(run);
    return status;
}

static gpuctx_status poll_and_take_idle(search *s, size_t most_busy)
{
    GX_FOR_EACH_SHARING (each, s->heap)
        GX_TRY(gx_pending_poll(each, SIZE_MAX, most_busy));
    return gx_heap_take_idle(s->heap, &s->request, &s->block);
}

static gpuctx_status take_idle(search *s)
{
    return poll_and_take_idle(s, BUSY_STREAMS_POLLED);
}

static gpuctx_status take_own_pending(search *s)
{
    return take_run(s, GX_OWN_RUN);
}

/* What it has to ask for comes too late for this request, and serves a later one. */
static gpuctx_status take_unneeded_caches(search *s)
{
    gx_reclaim_unneeded(s->heap, s->asker, s->request.size);
    gx_lanes_answer(s->request.named);
    GX_TRY(take_idle(s));
    if (!s->block)
        GX_TRY(take_own_pending(s));
    if (!s->block && gx_peek(s->heap->pending))
        (void)gx_lanes_ask();
    return GPUCTX_OK;
}

static gpuctx_status grow_up_to(search *s, size_t limit, bool let_others_in)
{
    if (s->block || s->heap->device->sealed)
        return GPUCTX_OK;
    gx_grown grown;
    gpuctx_status status = gx_heap_grow(s->heap, &s->request, limit, let_others_in, &grown);
    s->block = grown.block;
    s->shortfall = grown.shortfall;
    return status;
}

/* So that a request that will be refused gives nothing away. */
static gpuctx_status could_trade(search *s, bool slabs_too, bool *could)
{
    *could = !s->block && !s->heap->device->sealed;
    return *could && !s->heap->pinned
               ? gx_heap_could_trade(s->heap, &s->request, s->shortfall, slabs_too, could)
               : GPUCTX_OK;
}

static gpuctx_status grow(search *s)
{
    if (!gx_is_cacheable(s->heap->pinned, s->request.size) && !s->request.no_wait)
        GX_TRY(gx_pinned_wait(s->heap, &s->request, &s->block));
    if (s->block || s->heap->budget->shortage)
        return GPUCTX_OK;
    /* A pool that must grow is usually at a peak, which may be over before anyone looks. */
    if (!s->heap->pinned)
        (void)gx_stores_sample(s->heap, NULL);
    /* New pieces stand in for the idle ones that any other request would have used. */
    bool trades = s->request.fresh && !s->request.fresh->imported;
    if (trades)
        GX_TRY(could_trade(s, false, &trades));
    if (trades)
        GX_TRY(gx_pages_release(s->heap, s->request.size, SIZE_MAX));
    /* What a small block brings serves the others who wait, and each would get as much again. */
    bool let_others_in = s->request.size > gx_largest_class(s->heap->pinned);
    return s->request.size <= s->heap->capacity
               ? grow_up_to(s, gx_heap_limit(s->heap), let_others_in)
               : GPUCTX_OK;
}

static bool is_coming(gx_heap *heap, bool with_pending)
{
    bool coming = false;
    GX_FOR_EACH_SHARING (each, heap) {
        GX_LOCKED(&each->lock);
        coming |= each->arriving || each->in_transit ||
                  (with_pending && gx_pending_is_coming(each, UINT64_MAX));
    }
    return coming;
}

static gpuctx_status take_all_caches(search *s)
{
    /* A refill from before the shortage may land in a cache after that has been emptied. */
    s->coming = is_coming(s->heap, false);
    s->request.refill = s->request.tail_start = s->request.tail_end = 0;
    GX_FOR_EACH_SHARING (each, s->heap)
        gx_reclaim(each, NULL, s->keep_gaps);
    gx_lanes_answer(s->request.named);
    (void)gx_lanes_insist(0);
    return poll_and_take_idle(s, SIZE_MAX);
}

static gpuctx_status release_shortfall(search *s, size_t held_before, bool slabs_too)
{
    GX_FOR_EACH_SHARING (each, s->heap) {
        if (!gx_device_unchanged(each->device, each->generation))
            continue;
        size_t released = gx_excess(held_before, s->heap->budget->held);
        GX_TRY(gx_pages_release(each, gx_excess(s->shortfall, released), SIZE_MAX));
        released = gx_excess(held_before, s->heap->budget->held);
        if (slabs_too && released < s->shortfall)
            GX_TRY(gx_slabs_release(each, s->shortfall - released));
    }
    return GPUCTX_OK;
}

static gpuctx_status trade_idle(search *s, bool slabs_too)
{
    /* The shortfall may be out of date, so a first release of nothing is no reason to stop. */
    GX_TRY(grow_up_to(s, gx_heap_limit(s->heap), false));
    bool could = false;
    GX_TRY(could_trade(s, slabs_too, &could));
    for (size_t before = SIZE_MAX; could && !s->block && s->heap->budget->held < before;) {
        before = s->heap->budget->held;
        GX_TRY(release_shortfall(s, before, slabs_too));
        GX_TRY(grow_up_to(s, gx_heap_limit(s->heap), false));
    }
    return GPUCTX_OK;
}

static gpuctx_status move_pieces(search *s)
{
    bool has_enough = s->heap->maps_pieces && s->heap->idle.bytes >= s->request.size;
    return has_enough ? trade_idle(s, false) : GPUCTX_OK;
}

static gpuctx_status take_pending(search *s)
{
    GX_TRY(take_own_pending(s));
    return s->block ? GPUCTX_OK : take_run(s, GX_ANY_RUN);
}

/* Memory that live blocks keep from going back must not make a pinned request fail. */
static gpuctx_status pass_pinned_limit(search *s)
{
    if (s->request.no_wait)
        return GPUCTX_NOT_READY;
    return grow_up_to(s, s->heap->budget->held + 2 * s->request.size + GX_PAGE_BYTES, false);
}

static gpuctx_status give_back_and_grow(search *s)
{
    gx_heap *heap = s->heap;
    /* Counted before the last look, so that what lands in between is not missed. */
    s->idle_seen = heap->idle.bytes;
    s->coming |= is_coming(heap, true);
    GX_TRY(gx_heap_take_idle(heap, &s->request, &s->block));
    if (s->coming && s->request.no_wait && !s->block)
        return GPUCTX_NOT_READY;
    /* Freeing a slab waits for the whole device, so waiting for what is coming is never worse. A
     * pinned one never goes: the device may be in a collective that waits for this thread. */
    GX_TRY(trade_idle(s, !s->coming && !heap->pinned));
    return heap->pinned && !s->block && !s->coming ? pass_pinned_limit(s) : GPUCTX_OK;
}

static gpuctx_status await_freed(search *s)
{
    bool last_chance = !s->coming && !s->keep_gaps && !s->heap->pinned && !s->request.optional &&
                       !s->heap->device->sealed && s->heap->pending;
    bool waits = s->coming || (last_chance && (s->request.no_wait || gx_lanes_insist(UINT64_MAX)));
    /* A fence that was stuck may just have been recorded. */
    waits |= last_chance && is_coming(s->heap, true);
    return waits || s->heap->idle.bytes > s->idle_seen ? GPUCTX_NOT_READY : GPUCTX_OK;
}

static const step usual_steps[] = {
    take_idle,            /* 2 */
    take_own_pending,     /* 3 */
    take_unneeded_caches, /* 4 */
    grow,                 /* 5 */
    NULL,
};

static const step shortage_steps[] = {
    take_all_caches,    /* 6 */
    move_pieces,        /* 7 */
    take_pending,       /* 8 */
    give_back_and_grow, /* 9 */
    await_freed,        /* 10 */
    NULL,
};

static gpuctx_status follow(search *s, const step *steps)
{
    for (; *steps && !s->block; steps++) {
        GX_ASSERT(gx_holds(&s->heap->budget->lock) && gx_holds_none_from(GX_RANK_UPKEEP));
        GX_TRY((*steps)(s));
    }
    GX_ASSERT(!s->block || gx_state_of(s->block) == GX_IN_TRANSIT);
    return GPUCTX_OK;
}

/* The gaps between a cache's small blocks go last: large blocks would fill them, and small ones
 * would then scatter over pages that could no longer move. */
static gpuctx_status follow_shortage_steps(search *s)
{
    if (!s->heap->pinned) {
        s->keep_gaps = true;
        GX_TRY(follow(s, shortage_steps));
    }
    s->keep_gaps = false;
    return follow(s, shortage_steps); /* 11 */
}

/* Whether the request would be too much even if every free byte could be used. */
static bool hopeless(const search *s)
{
    return gx_live_in_budget(s->heap) + s->request.size >
           gx_min(gx_heap_limit(s->heap), s->heap->capacity);
}

static gpuctx_status await_other_shortage(const search *s)
{
    gx_budget *budget = s->heap->budget;
    while (budget->shortage && !s->request.no_wait)
        gx_cond_wait(&budget->shortage_over, &budget->lock);
    return budget->shortage ? GPUCTX_NOT_READY : GPUCTX_OK;
}

/* For `turn_ns` it does its waiting here, where no other request can take what comes back. */
static gpuctx_status recover(search *s, uint64_t turn_ns)
{
    GX_PROFILE("recover memory");
    gx_budget *budget = s->heap->budget;
    GX_ASSERT(gx_holds(&budget->lock) && !budget->shortage);
    budget->shortage = true;
    uint64_t start = gx_now_ns();
    gpuctx_status status = follow_shortage_steps(s);
    for (uint64_t waited; status == GPUCTX_NOT_READY && (waited = gx_now_ns() - start) < turn_ns;) {
        /* So that a request that will not wait is told so at once. */
        gx_lock_drop(&budget->lock);
        gx_pause(waited);
        gx_lock_take(&budget->lock);
        status = follow_shortage_steps(s);
    }
    budget->shortage = false;
    pthread_cond_broadcast(&budget->shortage_over);
    return status;
}

static gpuctx_status follow_all_steps(search *s, uint64_t turn_ns)
{
    GX_LOCKED(&s->heap->budget->lock);
    GX_TRY(await_other_shortage(s));
    if (gx_heap_over_limit(s->heap)) {
        s->request.refill = 0;
        if (hopeless(s))
            return GPUCTX_OK;
    }
    GX_TRY(follow(s, usual_steps));
    if (s->block)
        return GPUCTX_OK;
    GX_TRY(await_other_shortage(s));
    return hopeless(s) ? GPUCTX_OK : recover(s, turn_ns);
}

static gpuctx_status reap_and_search(search *s, uint64_t turn_ns)
{
    gx_deferrals_reap(GX_REAP_ALL);
    return follow_all_steps(s, turn_ns);
}

static bool would_serve(const search *s, size_t leaving)
{
    size_t most = gx_min(gx_heap_limit(s->heap), s->heap->capacity);
    return leaving && s->request.size <= most &&
           gx_live_in_budget(s->heap) + s->request.size <= most + leaving;
}

/* GPUCTX_OK with no block if only the user could make room.
 *
 * A destroyed graph's memory, and a freed exported block, count as live until their work is done.
 * The request waits only for those up to its `horizon`, or a thread that keeps updating a graph
 * would hold it up for ever. That is 0 until a search has failed. */
static gpuctx_status try_once(search *s, uint64_t turn_ns, uint64_t *horizon)
{
    gx_device *device = s->heap->device;
    if (!*horizon) {
        const search start = *s;
        bool any = gx_chores_exist();
        GX_TRY(reap_and_search(s, turn_ns));
        if (s->block || !any)
            return GPUCTX_OK;
        *horizon = gx_chores_horizon();
        *s = start;
    }
    /* Read first, so that what goes during this try earns another. */
    size_t leaving = gx_chores_of(device, *horizon).bytes;
    GX_TRY(reap_and_search(s, turn_ns));
    if (s->block || !would_serve(s, leaving))
        return GPUCTX_OK;
    gx_lanes_answer(s->request.named);
    (void)gx_lanes_insist(s->request.no_wait || s->heap->pinned ? 0 : UINT64_MAX);
    size_t stuck = gx_chores_of(device, *horizon).stuck_bytes;
    return would_serve(s, gx_excess(leaving, stuck)) ? GPUCTX_NOT_READY : GPUCTX_OK;
}

/* Without the budget's lock. A block that is placed by itself is worth a poll, which may bring a
 * better hole. If its stream took only idle ones, a lagging stream's frees would soon lie all over
 * the pool, and two such streams would hold half as much again. */
static gpuctx_status look_quickly(search *s, gx_block **block)
{
    if (!s->request.refill && !gx_heap_over_limit(s->heap)) {
        GX_TRY(gx_pending_poll(s->heap, GX_QUICK_POLL, GX_QUICK_POLL));
        GX_TRY(take_run(s, GX_OWN_RUN_IF_BEST));
    }
    *block = s->block;
    return *block ? GPUCTX_OK : gx_heap_try_idle(s->heap, &s->request, block);
}

gpuctx_status gx_search(gx_heap *heap, gx_store *asker, const gx_request *request, gx_block **block)
{
    GX_ASSERT(gx_holds_none_from(GX_RANK_FEATURE));
    GX_NO_CANCEL();
    *block = NULL;
    GX_TRY(look_quickly(&(search){.heap = heap, .asker = asker, .request = *request}, block));
    if (*block)
        return GPUCTX_OK;
    uint64_t horizon = 0;
    for (uint64_t waited = 0, next_turn = FIRST_TURN_AFTER_NS, start = gx_now_ns();;) {
        /* Under steady traffic something is always pending, and others take it as it lands. Turns
         * grow until one outlasts their queued work, yet take only a third of the wait. */
        uint64_t turn_ns = waited > next_turn ? waited / 2 : 0;
        next_turn = turn_ns ? 4 * waited : next_turn;
        search s = {.heap = heap, .asker = asker, .request = *request};
        gpuctx_status status = try_once(&s, turn_ns, &horizon);
        bool must_wait = status == GPUCTX_NOT_READY;
        *block = s.block;
        if (s.block || (must_wait ? request->no_wait : status != GPUCTX_OK))
            return status;
        waited = gx_now_ns() - start;
        GX_TRY(gx_process_check());
        GX_TRY(gx_check(heap->device, heap->device->lost, "earlier work"));
        if (heap->device->sealed && (!must_wait || waited > GX_FENCE_GRACE_NS))
            return gx_fail_sealed(heap, request->size);
        if (must_wait)
            gx_device_pauser(heap->device)(waited);
        else if (request->optional)
            return GPUCTX_OK;
        else if (!gx_lifecycle.drop_unused(heap->device) &&
                 (heap->pinned || !gx_reclaimer_run(heap->device))) /* 12 */
            return s.shortfall == GX_SHORT_OF_ADDRESSES
                       ? gx_fail_out_of_addresses(heap, request->size)
                       : gx_fail_out_of_memory(heap, request->size);
    }
}
