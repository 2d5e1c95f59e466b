/* Waiting for a result's value, and publishing one from the host. */
#include "base/wait.h"
#include "burst/burst.h"
#include "context/capture.h"
#include "context/streams.h"
#include "op/errors.h"
#include "op/results.h"

#include <string.h>

/* A wait spins and then yields. Now and then it asks whether the streams have run dry, which also
 * ends a resident kernel. */
enum { SPIN_NS = 40000, QUERY_EVERY_NS = 250000, SPINS_PER_CLOCK = 32 };

/* How long option `debug` looks for a second publication. A later one is for the next sync. */
enum { SECOND_PUBLICATION_NS = 1000000 };

static bool can_poll(gpuctx_result result)
{
    const gx_graph_result *of_graph = gx_graph_result_of(result);
    return !of_graph || gx_peek(of_graph->cleared_for_launch);
}

static bool has_arrived(gpuctx_result result)
{
    return gx_slot_is_filled(gx_slot_of(result), result.tag);
}

/* GPUCTX_OK once the value is there, or the streams have run dry without it. */
static gpuctx_status await(gpuctx *ctx, gpuctx_result result, bool block)
{
    const gx_fence *copied = gx_result_fence(ctx, result);
    if (copied)
        return (block ? gx_event_await : gx_event_query)(copied, "waiting for a fetched value");
    if (!can_poll(result))
        return block ? gx_context_drain(ctx) : gx_context_query(ctx);
    if (has_arrived(result))
        return GPUCTX_OK;
    if (!block)
        return gx_context_query(ctx);
    gx_pauser pause = NULL;
    uint64_t start = gx_now_ns();
    for (uint64_t waited = 0, query_at = QUERY_EVERY_NS;; waited = gx_now_ns() - start) {
        for (int spin = waited < SPIN_NS ? SPINS_PER_CLOCK : 1; spin > 0; spin--) {
            if (has_arrived(result))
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
            pause = gx_device_pauser(ctx->device);
        pause(waited);
    }
}

/* True once for each such token. */
static bool was_published_twice(gpuctx *ctx, gpuctx_result result, bool block)
{
    gx_result_slot *slot = gx_slot_of(result);
    if (!(result.tag & GX_COUNTED_TAG) || !can_poll(result))
        return false;
    GX_KEEP_ERROR();
    for (uint64_t waited = 0, start = gx_now_ns();
         block && gx_slot_publications(slot) == 1 && waited < SECOND_PUBLICATION_NS &&
         gx_context_query(ctx) == GPUCTX_NOT_READY;
         waited = gx_now_ns() - start)
        gx_pause(waited);
    if (gx_slot_publications(slot) <= 1)
        return false;
    __atomic_store_n(&slot->publications, 0, __ATOMIC_RELAXED);
    return true;
}

static gpuctx_status check_size(const gx_result_slot *slot, size_t bytes)
{
    if (slot->fetched && bytes > slot->fetched_bytes)
        return gx_fail(GPUCTX_ERR_INVALID, "%zu bytes were fetched, not %zu", slot->fetched_bytes,
                       bytes);
    if (!slot->fetched && bytes > GPUCTX_MAX_RESULT_BYTES)
        return gx_fail(GPUCTX_ERR_INVALID,
                       "a result has at most %d bytes, not %zu; gpuctx_result_fetch takes more",
                       GPUCTX_MAX_RESULT_BYTES, bytes);
    return GPUCTX_OK;
}

static void copy_value(const gx_result_slot *slot, void *value, size_t bytes)
{
    uint32_t parts[4];
    for (size_t i = 0; i < 4; i++)
        parts[i] = (uint32_t)gx_slot_word(slot, i);
    memcpy(value, slot->fetched ? slot->fetched : parts, bytes);
}

/* The wait is over. */
static gpuctx_status deliver(gpuctx *ctx, gpuctx_result result, void *value, size_t bytes,
                             bool block)
{
    gx_graph_result *of_graph = gx_graph_result_of(result);
    bool arrived = (!of_graph || gx_graph_result_is_final(ctx, of_graph)) && has_arrived(result);
    bool twice = was_published_twice(ctx, result, block);
    if (arrived && of_graph)
        gx_poke(of_graph->launched_unread, false);
    GX_TRY(gx_context_take_op_error(ctx));
    if (!arrived && of_graph)
        return gx_fail(GPUCTX_ERR_KERNEL,
                       "the result was never published: the context's streams are idle; launch "
                       "its graph first, and wait on the context of that launch");
    if (!arrived)
        return gx_fail(GPUCTX_ERR_KERNEL,
                       "the result was never published: the context's streams are idle; "
                       "check the launch, and that it is on one of them");
    if (twice)
        return gx_fail_published_twice();
    if (bytes)
        copy_value(gx_slot_of(result), value, bytes);
    return GPUCTX_OK;
}

static gpuctx_status read_result(gpuctx *ctx, gpuctx_result result, void *value, size_t bytes,
                                 bool block)
{
    GX_REQUIRE(value || !bytes);
    GX_TRY(gx_result_check(ctx, result));
    GX_TRY(check_size(gx_slot_of(result), bytes));
    GX_TRY(gx_context_refuse_capture(ctx, "a wait for a result"));
    gx_burst_before_result(ctx);
    GX_TRY(await(ctx, result, block));
    gpuctx_status status = deliver(ctx, result, value, bytes, block);
    gx_result_discard(ctx, result);
    return status;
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

gpuctx_status gpuctx_publish(gpuctx_result result, const void *value, size_t bytes)
{
    GX_PLAIN_CALL();
    GX_REQUIRE(result.slot);
    GX_REQUIRE(value || !bytes);
    if (bytes > GPUCTX_MAX_RESULT_BYTES)
        return gx_fail(GPUCTX_ERR_INVALID, "a result has at most %d bytes, not %zu",
                       GPUCTX_MAX_RESULT_BYTES, bytes);
    uint32_t parts[4] = {0};
    if (bytes)
        memcpy(parts, value, bytes);
    if (result.tag & GX_COUNTED_TAG)
        __atomic_fetch_add(&gx_slot_of(result)->publications, 1, __ATOMIC_RELAXED);
    for (size_t i = 0; i < 4; i++)
        __atomic_store_n(&result.slot[i], (uint64_t)result.tag << 32 | parts[i], __ATOMIC_RELEASE);
    return GPUCTX_OK;
}
