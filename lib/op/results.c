#include "op/results.h"

#include "context/blocks.h"
#include "context/capture.h"
#include "context/streams.h"

#include <stdlib.h>

enum { PAGE_SLOTS = 64 };

#define GRAPH_MARK ((uint64_t)0x67726170 << 32)

typedef struct gx_result_entry {
    gx_result_slot *slot;
    gx_fence *copied; /* behind the copy of a fetched value; else NULL */
    uint32_t tag, next;
    bool in_flight;
} entry;

static void push(gpuctx *ctx, uint32_t *list, uint32_t index)
{
    ctx->results.entries[index].next = *list;
    *list = index + 1;
}

static gpuctx_status add_page(gpuctx *ctx)
{
    uint32_t count = ctx->results.count;
    entry *entries = realloc(ctx->results.entries, (count + PAGE_SLOTS) * sizeof *entries);
    if (!entries)
        return gx_fail_host_memory();
    ctx->results.entries = entries;
    void *page = NULL;
    GX_TRY(gx_context_allocate_apart(ctx, GX_BLOCK_PINNED, PAGE_SLOTS * sizeof(gx_result_slot),
                                     &page));
    for (uint32_t i = PAGE_SLOTS; i-- > 0;) {
        entries[count + i] = (entry){.slot = (gx_result_slot *)page + i};
        push(ctx, &ctx->results.first_free, count + i);
    }
    ctx->results.count += PAGE_SLOTS;
    return GPUCTX_OK;
}

/* One whose publications are counted is watched until the streams are idle. */
static bool is_done_with(const entry *ended)
{
    return !(ended->tag & GX_COUNTED_TAG) && gx_slot_is_filled(ended->slot, ended->tag);
}

void gx_results_recycle(gpuctx *ctx, bool all)
{
    for (uint32_t *link = &ctx->results.first_discarded; *link;) {
        uint32_t index = *link - 1;
        entry *each = &ctx->results.entries[index];
        if (all || is_done_with(each)) {
            if (gx_slot_publications(each->slot) > 1)
                gx_context_root(ctx)->published_twice = true;
            *link = each->next;
            push(ctx, &ctx->results.first_free, index);
        } else {
            link = &each->next;
        }
    }
}

gpuctx_status gx_fail_published_twice(void)
{
    return gx_fail(GPUCTX_ERR_KERNEL,
                   "a result was published twice; one thread publishes it, once, and a value "
                   "that is written more often needs gpuctx_result_fetch");
}

gpuctx_status gx_results_check_publications(gpuctx *ctx)
{
    bool twice = atomic_exchange(&gx_context_root(ctx)->published_twice, false);
    return twice ? gx_fail_published_twice() : GPUCTX_OK;
}

static bool streams_are_idle(gpuctx *ctx)
{
    GX_KEEP_ERROR();
    return gx_context_query(ctx) == GPUCTX_OK;
}

static uint32_t next_tag(gpuctx *ctx)
{
    if (!(++ctx->last_tag & ~GX_COUNTED_TAG))
        ++ctx->last_tag;
    return gx_debug ? ctx->last_tag | GX_COUNTED_TAG : ctx->last_tag & ~GX_COUNTED_TAG;
}

gpuctx_result gx_result_take(gpuctx *ctx)
{
    uint32_t index = ctx->results.first_free - 1;
    entry *taken = &ctx->results.entries[index];
    ctx->results.first_free = taken->next;
    ctx->results.in_flight++;
    taken->in_flight = true;
    taken->tag = next_tag(ctx);
    taken->slot->fetched = NULL;
    gx_slot_clear(taken->slot);
    return (gpuctx_result){taken->slot->words, taken->tag, index};
}

/* We never see a plain graph's launches, so each replay clears the slot for itself. */
static gpuctx_status capture_clearing(gpuctx *ctx, const gx_graph_memory *graph,
                                      gx_result_slot *slot)
{
    gpuctx_stream special = ctx->streams.handles[GPUCTX_SPECIAL];
    gx_id of_special = 0;
    GX_TRY(gx_stream_capture(ctx->device, special, &of_special));
    GX_ON_DEVICE(ctx->device);
    GX_TRY(gx_check(ctx->device, gx_driver.fill(slot->words, 0, sizeof slot->words, graph->stream),
                    "clearing a graph's result"));
    return of_special == graph->capture && special != graph->stream
               ? gx_context_order(ctx, special, graph->stream)
               : GPUCTX_OK;
}

static gpuctx_status create_for_graph(gpuctx *ctx, gx_graph_memory *graph, size_t fetched_bytes,
                                      gpuctx_result *result)
{
    void *block = NULL;
    GX_TRY(gx_context_allocate_for_graph(ctx, graph, true, sizeof(gx_graph_result) + fetched_bytes,
                                         &block));
    gx_graph_result *made = block;
    if (!fetched_bytes && !graph->by_hand)
        GX_TRY(capture_clearing(ctx, graph, &made->slot));
    *result = (gpuctx_result){made->slot.words, next_tag(ctx), UINT32_MAX};
    *made = (gx_graph_result){
        .slot = {.fetched = fetched_bytes ? made + 1 : NULL, .fetched_bytes = fetched_bytes},
        .mark = GRAPH_MARK | result->tag};
    made->next = atomic_exchange(&graph->origin->results, made);
    return GPUCTX_OK;
}

static gpuctx_status create(gpuctx *ctx, size_t fetched_bytes, gpuctx_result *result)
{
    gx_graph_memory *graph = NULL;
    GX_TRY(gx_context_graph(ctx, &graph));
    if (graph)
        return create_for_graph(ctx, graph, fetched_bytes, result);
    if (!ctx->results.first_free)
        gx_results_recycle(ctx, ctx->results.first_discarded && streams_are_idle(ctx));
    if (!ctx->results.first_free)
        GX_TRY(add_page(ctx));
    gpuctx_result made = gx_result_take(ctx);
    gx_result_slot *slot = gx_slot_of(made);
    slot->fetched_bytes = fetched_bytes;
    gpuctx_status status = fetched_bytes
                               ? gx_context_allocate(ctx, GX_BLOCK_PINNED | GX_BLOCK_INTERNAL,
                                                     fetched_bytes, 0, &slot->fetched)
                               : GPUCTX_OK;
    if (status == GPUCTX_OK)
        *result = made;
    else
        gx_result_discard(ctx, made);
    return status;
}

gpuctx_status gpuctx_result_create(gpuctx *ctx, gpuctx_result *result)
{
    GX_CONTEXT_CALL(ctx);
    GX_REQUIRE(result);
    return create(ctx, 0, result);
}

gpuctx_status gx_result_create_fetched(gpuctx *ctx, size_t bytes, gpuctx_result *result)
{
    GX_ASSERT(bytes);
    return create(ctx, bytes, result);
}

/* An event costs the driver a fraction of what a queued write does, but no graph could renew it. */
gpuctx_status gx_result_follow_copy(gpuctx *ctx, gpuctx_result result, gpuctx_stream stream)
{
    if (gx_graph_result_of(result)) {
        GX_ON_DEVICE(ctx->device);
        return gx_check(ctx->device, gx_driver.signal(result.slot, result.tag, stream),
                        "queueing a result's signal");
    }
    gx_slot_of(result)->words[0] = result.tag;
    return gx_fence_record(ctx->device, stream, &ctx->results.entries[result.index].copied);
}

const gx_fence *gx_result_fence(const gpuctx *ctx, gpuctx_result result)
{
    return gx_graph_result_of(result) ? NULL : ctx->results.entries[result.index].copied;
}

static bool is_in_flight(const gpuctx *ctx, gpuctx_result result)
{
    const entry *found =
        result.index < ctx->results.count ? &ctx->results.entries[result.index] : NULL;
    return found && found->in_flight && found->tag == result.tag &&
           found->slot == gx_slot_of(result);
}

static bool has_its_graph(gpuctx_result result)
{
    uintptr_t owner = 0;
    const gx_block *block = gx_map_find_live(result.slot, &owner);
    return block && gx_block_ptr(block) == result.slot && owner & GX_INTERNAL &&
           gx_owner_heap(owner)->pinned &&
           __atomic_load_n(&gx_graph_result_of(result)->mark, __ATOMIC_RELAXED) ==
               (GRAPH_MARK | result.tag);
}

gpuctx_status gx_result_check(const gpuctx *ctx, gpuctx_result result)
{
    if (gx_graph_result_of(result))
        return has_its_graph(result)
                   ? GPUCTX_OK
                   : gx_fail(GPUCTX_ERR_INVALID,
                             "the result token's graph is gone, or has been updated");
    if (is_in_flight(ctx, result))
        return GPUCTX_OK;
    return gx_fail(GPUCTX_ERR_INVALID, "the result token is not in flight on this context: it was "
                                       "already read or discarded, or is another context's");
}

static void end_token(gpuctx *ctx, uint32_t index)
{
    entry *ended = &ctx->results.entries[index];
    void *fetched = ended->slot->fetched;
    ended->in_flight = false;
    ctx->results.in_flight--;
    push(ctx, is_done_with(ended) ? &ctx->results.first_free : &ctx->results.first_discarded,
         index);
    if (!fetched)
        return;
    gx_fence_drop(ended->copied);
    ended->copied = NULL;
    gx_context_free_surely(ctx, fetched);
}

void gx_result_discard(gpuctx *ctx, gpuctx_result result)
{
    if (is_in_flight(ctx, result))
        end_token(ctx, result.index);
}

gpuctx_status gpuctx_result_discard(gpuctx *ctx, gpuctx_result result)
{
    GX_PASSIVE_CALL();
    GX_TRY(gx_context_enter_passively(&gx_this_call, ctx));
    GX_TRY(gx_result_check(ctx, result));
    gx_result_discard(ctx, result);
    return GPUCTX_OK;
}

void gx_results_discard_all(gpuctx *ctx)
{
    for (uint32_t i = 0; ctx->results.in_flight; i++)
        if (ctx->results.entries[i].in_flight)
            end_token(ctx, i);
}

/* While an earlier replay may still publish, only the stream can clear the slot in time. A fetched
 * value needs none of that, since every replay writes it. */
static gpuctx_status clear_for_launch(gpuctx *ctx, gx_graph_result *result)
{
    gx_result_slot *slot = &result->slot;
    bool quiet =
        !gx_peek(result->launched_unread) ||
        (gx_peek(result->cleared_for_launch) && gx_slot_is_filled(slot, (uint32_t)result->mark));
    if (quiet)
        gx_slot_clear(slot);
    else if (!slot->fetched)
        GX_TRY(gx_check(
            ctx->device,
            gx_driver.signal((uint32_t *)slot->words + 1, 0, ctx->streams.handles[GPUCTX_EXEC]),
            "clearing a graph's result"));
    gx_poke(result->cleared_for_launch, quiet);
    gx_poke(result->launched_unread, true);
    return GPUCTX_OK;
}

gpuctx_status gx_graph_results_arm(gpuctx *ctx, gx_graph_result *first)
{
    const gx_lane *lane = ctx->streams.lanes[GPUCTX_EXEC];
    for (gx_graph_result *each = first; each; each = each->next) {
        gx_id launcher = 0;
        GX_TRY(gx_context_home(ctx, &launcher));
        GX_TRY(clear_for_launch(ctx, each));
        gx_poke(each->launcher, launcher);
        gx_poke(each->lane, lane->home.by_id.id);
        gx_poke(each->turn, gx_peek(lane->turn));
    }
    return GPUCTX_OK;
}

bool gx_graph_result_is_final(const gpuctx *ctx, const gx_graph_result *result)
{
    gx_id own = ctx->streams.home_id;
    if (gx_peek(result->cleared_for_launch) || (own && own == gx_peek(result->launcher)))
        return true;
    GX_LANE_VARIABLE(lane);
    lane = gx_home_lane(gx_peek(result->lane), GPUCTX_EXEC);
    return gx_lane_is_done(lane, gx_peek(result->turn));
}

void gx_graph_results_end(gx_graph_result *first)
{
    for (gx_graph_result *each = first; each; each = each->next)
        __atomic_store_n(&each->mark, 0, __ATOMIC_RELAXED);
}

void gx_results_release(gx_results *results, bool handles_alive)
{
    for (uint32_t i = 0; i < results->count; i++) {
        const entry *each = &results->entries[i];
        gx_fence_drop(each->copied);
        if (handles_alive && each->in_flight)
            gx_context_free_surely(NULL, each->slot->fetched);
    }
    for (uint32_t i = 0; handles_alive && i < results->count; i += PAGE_SLOTS)
        gx_free_internal(results->entries[i].slot, 0);
    free(results->entries);
}
