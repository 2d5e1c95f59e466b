#include "op/results.h"

#include "base/wait.h"
#include "context/blocks.h"
#include "context/capture.h"
#include "context/streams.h"
#include "op/errors.h"

#include <stdlib.h>
#include <string.h>

/* A slot is a cache line. The kernel writes the first four words; a graph's slot keeps the host's
 * notes in the rest. */
enum { VALUE_WORDS = 4, GRAPH_TAG = 4, GRAPH_STATE, GRAPH_NEXT, SLOT_WORDS = 8, PAGE_SLOTS = 64 };
enum { LAUNCHED_UNREAD = 1, CLEARED_FOR_LAUNCH = 2 };
enum { SPIN_NS = 40000, QUERY_EVERY_NS = 250000, SPINS_PER_CLOCK = 32 };

#define GRAPH_INDEX UINT32_MAX
#define GRAPH_MARK ((uint64_t)0x67726170 << 32)

typedef struct gx_result_entry {
    uint64_t *slot;
    uint32_t tag, next;
    bool in_flight;
} entry;

static uint64_t load(const uint64_t *word)
{
    return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}

static void store(uint64_t *word,
                  uint64_t value) // NOLINT(readability-non-const-parameter): written
{
    __atomic_store_n(word, value, __ATOMIC_RELEASE);
}

static bool is_published(const uint64_t *slot, uint32_t tag)
{
    for (size_t i = VALUE_WORDS; i-- > 0;)
        if (load(&slot[i]) >> 32 != tag)
            return false;
    return true;
}

static void clear_value(uint64_t *slot)
{
    for (size_t i = 0; i < VALUE_WORDS; i++)
        store(&slot[i], 0);
}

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
    size_t bytes = sizeof(uint64_t) * PAGE_SLOTS * SLOT_WORDS;
    GX_TRY(gx_context_allocate_apart(ctx, true, bytes, &page));
    for (uint32_t i = PAGE_SLOTS; i-- > 0;) {
        entries[count + i] = (entry){.slot = (uint64_t *)page + (size_t)i * SLOT_WORDS};
        push(ctx, &ctx->results.first_free, count + i);
    }
    ctx->results.count += PAGE_SLOTS;
    return GPUCTX_OK;
}

void gx_results_recycle(gpuctx *ctx, bool all)
{
    for (uint32_t *link = &ctx->results.first_discarded; *link;) {
        uint32_t index = *link - 1;
        entry *each = &ctx->results.entries[index];
        if (all || is_published(each->slot, each->tag)) {
            *link = each->next;
            push(ctx, &ctx->results.first_free, index);
        } else {
            link = &each->next;
        }
    }
}

static bool streams_are_idle(gpuctx *ctx)
{
    GX_KEEP_ERROR();
    return gx_context_query(ctx) == GPUCTX_OK;
}

static uint32_t next_tag(gpuctx *ctx)
{
    return ++ctx->last_tag ? ctx->last_tag : ++ctx->last_tag;
}

static gpuctx_status create_for_graph(gpuctx *ctx, gx_graph_memory *graph, gpuctx_result *result)
{
    void *block = NULL;
    GX_TRY(gx_context_allocate_for_graph(ctx, graph, true, SLOT_WORDS * sizeof(uint64_t), &block));
    uint64_t *slot = block;
    *result = (gpuctx_result){slot, next_tag(ctx), GRAPH_INDEX};
    clear_value(slot);
    store(&slot[GRAPH_TAG], GRAPH_MARK | result->tag);
    store(&slot[GRAPH_STATE], 0);
    slot[GRAPH_NEXT] = (uintptr_t)ctx->capture.result_slots;
    ctx->capture.result_slots = slot;
    return GPUCTX_OK;
}

gpuctx_status gpuctx_result_create(gpuctx *ctx, gpuctx_result *result)
{
    GX_CONTEXT_CALL(ctx);
    GX_REQUIRE(result);
    gx_graph_memory *graph = NULL;
    GX_TRY(gx_context_graph(ctx, &graph));
    if (graph)
        return create_for_graph(ctx, graph, result);
    if (!ctx->results.first_free)
        gx_results_recycle(ctx, ctx->results.first_discarded && streams_are_idle(ctx));
    if (!ctx->results.first_free)
        GX_TRY(add_page(ctx));
    uint32_t index = ctx->results.first_free - 1;
    entry *taken = &ctx->results.entries[index];
    ctx->results.first_free = taken->next;
    ctx->results.in_flight++;
    taken->in_flight = true;
    taken->tag = next_tag(ctx);
    clear_value(taken->slot);
    *result = (gpuctx_result){taken->slot, taken->tag, index};
    return GPUCTX_OK;
}

static gpuctx_status check_token(const gpuctx *ctx, gpuctx_result result)
{
    if (result.index == GRAPH_INDEX) {
        uintptr_t owner = 0;
        const gx_block *block = gx_map_find_live(result.slot, &owner);
        if (block && gx_block_ptr(block) == result.slot && owner & GX_INTERNAL &&
            gx_owner_heap(owner)->pinned &&
            load(&result.slot[GRAPH_TAG]) == (GRAPH_MARK | result.tag))
            return GPUCTX_OK;
        return gx_fail(GPUCTX_ERR_INVALID, "the result token's graph is gone");
    }
    const entry *found =
        result.index < ctx->results.count ? &ctx->results.entries[result.index] : NULL;
    if (found && found->in_flight && found->tag == result.tag && found->slot == result.slot)
        return GPUCTX_OK;
    return gx_fail(GPUCTX_ERR_INVALID, "the result token is not in flight on this context: it was "
                                       "already read or discarded, or is another context's");
}

static void end_token(gpuctx *ctx, uint32_t index)
{
    if (index == GRAPH_INDEX)
        return;
    entry *ended = &ctx->results.entries[index];
    ended->in_flight = false;
    ctx->results.in_flight--;
    push(ctx,
         is_published(ended->slot, ended->tag) ? &ctx->results.first_free
                                               : &ctx->results.first_discarded,
         index);
}

/* A slot can be polled only if nothing but the awaited launch can have written it. */
void gx_graph_results_arm(uint64_t *slots)
{
    for (uint64_t *slot = slots; slot; slot = (uint64_t *)(uintptr_t)slot[GRAPH_NEXT]) {
        bool quiet = !(load(&slot[GRAPH_STATE]) & LAUNCHED_UNREAD);
        if (quiet)
            clear_value(slot);
        store(&slot[GRAPH_STATE], LAUNCHED_UNREAD | (quiet ? CLEARED_FOR_LAUNCH : 0));
    }
}

static bool can_poll(gpuctx_result result)
{
    return result.index != GRAPH_INDEX || load(&result.slot[GRAPH_STATE]) & CLEARED_FOR_LAUNCH;
}

/* GPUCTX_OK once the value is there, or the streams have run dry without it. */
static gpuctx_status await(gpuctx *ctx, gpuctx_result result, bool block)
{
    if (!can_poll(result))
        return block ? gx_context_drain(ctx) : gx_context_query(ctx);
    if (is_published(result.slot, result.tag))
        return GPUCTX_OK;
    if (!block)
        return gx_context_query(ctx);
    void (*pause)(uint64_t waited_ns) = NULL;
    uint64_t start = gx_now_ns();
    for (uint64_t waited = 0, query_at = QUERY_EVERY_NS;; waited = gx_now_ns() - start) {
        for (int spin = waited < SPIN_NS ? SPINS_PER_CLOCK : 1; spin > 0; spin--) {
            if (is_published(result.slot, result.tag))
                return GPUCTX_OK;
            gx_spin_hint();
        }
        if (waited >= query_at) {
            GX_TRY(gx_process_check());
            gpuctx_status status = gx_context_query(ctx);
            if (status != GPUCTX_NOT_READY)
                return status;
            query_at = waited + QUERY_EVERY_NS;
        }
        if (waited < SPIN_NS)
            continue;
        if (!pause)
            pause = gx_device_waits_block(ctx->device) ? gx_doze : gx_pause;
        pause(waited);
    }
}

static gpuctx_status read_result(gpuctx *ctx, gpuctx_result result, void *value, size_t bytes,
                                 bool block)
{
    if (bytes > GPUCTX_MAX_RESULT_BYTES)
        return gx_fail(GPUCTX_ERR_INVALID, "a result has at most %d bytes, not %zu",
                       GPUCTX_MAX_RESULT_BYTES, bytes);
    GX_REQUIRE(value || !bytes);
    GX_TRY(check_token(ctx, result));
    GX_TRY(gx_context_refuse_capture(ctx, "a wait for a result"));
    GX_TRY(await(ctx, result, block));
    bool published = is_published(result.slot, result.tag);
    uint32_t words[VALUE_WORDS];
    for (size_t i = 0; i < VALUE_WORDS; i++)
        words[i] = (uint32_t)load(&result.slot[i]);
    if (result.index == GRAPH_INDEX && published)
        store(&result.slot[GRAPH_STATE], load(&result.slot[GRAPH_STATE]) & CLEARED_FOR_LAUNCH);
    end_token(ctx, result.index);
    GX_TRY(gx_context_take_op_error(ctx));
    if (!published)
        return gx_fail(GPUCTX_ERR_KERNEL,
                       "the result was never published: the context's streams are idle; "
                       "check the launch, and that it is on one of them");
    if (bytes)
        memcpy(value, words, bytes);
    return GPUCTX_OK;
}

gpuctx_status gpuctx_result_wait(gpuctx *ctx, gpuctx_result result, void *value, size_t bytes)
{
    GX_CONTEXT_CALL(ctx);
    return read_result(ctx, result, value, bytes, true);
}

gpuctx_status gpuctx_result_poll(gpuctx *ctx, gpuctx_result result, void *value, size_t bytes)
{
    GX_CONTEXT_CALL(ctx);
    return read_result(ctx, result, value, bytes, false);
}

gpuctx_status gpuctx_result_discard(gpuctx *ctx, gpuctx_result result)
{
    GX_PASSIVE_CALL();
    GX_TRY(gx_context_enter_passively(&gx_this_call, ctx));
    GX_TRY(check_token(ctx, result));
    end_token(ctx, result.index);
    return GPUCTX_OK;
}

gpuctx_status gpuctx_publish(gpuctx_result result, const void *value, size_t bytes)
{
    GX_PLAIN_CALL();
    GX_REQUIRE(result.slot);
    GX_REQUIRE(value || !bytes);
    if (bytes > GPUCTX_MAX_RESULT_BYTES)
        return gx_fail(GPUCTX_ERR_INVALID, "a result has at most %d bytes, not %zu",
                       GPUCTX_MAX_RESULT_BYTES, bytes);
    uint32_t words[VALUE_WORDS] = {0};
    if (bytes)
        memcpy(words, value, bytes);
    for (size_t i = 0; i < VALUE_WORDS; i++)
        store(&result.slot[i], (uint64_t)result.tag << 32 | words[i]);
    return GPUCTX_OK;
}

void gx_results_discard_all(gpuctx *ctx)
{
    for (uint32_t i = 0; ctx->results.in_flight; i++)
        if (ctx->results.entries[i].in_flight)
            end_token(ctx, i);
}

void gx_results_release(gx_results *results, bool handles_alive)
{
    for (uint32_t i = 0; handles_alive && i < results->count; i += PAGE_SLOTS)
        gx_free_internal(results->entries[i].slot);
    free(results->entries);
}
