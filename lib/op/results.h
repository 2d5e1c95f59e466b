/* Tokens for the values that kernels publish, or that copies fetch, to the host. */
#ifndef GX_OP_RESULTS_H
#define GX_OP_RESULTS_H

#include "context/context.h"
#include "device/fence.h"
#include "op/result_slot.h"

/* The slot of a token that was made in a capture. A fetched value follows it. */
typedef struct gx_graph_result {
    gx_result_slot slot;
    uint64_t mark; /* tells it from other blocks, and has its tag */
    struct gx_graph_result *next;
    atomic_bool launched_unread;
    atomic_bool cleared_for_launch; /* so nothing but the last launch can have written it */

    /* The last launch, if we saw it: the homes of its context and of its lane, and its turn. */
    _Atomic gx_id launcher, lane;
    _Atomic uint64_t turn;
} gx_graph_result;

static inline gx_result_slot *gx_slot_of(gpuctx_result result)
{
    return (gx_result_slot *)result.slot;
}

/* NULL unless the token is a graph's. */
static inline gx_graph_result *gx_graph_result_of(gpuctx_result result)
{
    return result.index == UINT32_MAX ? (gx_graph_result *)result.slot : NULL;
}

/* A token outside a capture, when `first_free` is not 0. */
gpuctx_result gx_result_take(gpuctx *ctx);

/* A token whose slot has room for a fetched value. */
gpuctx_status gx_result_create_fetched(gpuctx *ctx, size_t bytes, gpuctx_result *result);

/* Makes the wait for such a token follow the copy that has just been queued on `stream`. */
gpuctx_status gx_result_follow_copy(gpuctx *ctx, gpuctx_result result, gpuctx_stream stream);

/* What to wait for in place of the token's slot, or NULL. */
const gx_fence *gx_result_fence(const gpuctx *ctx, gpuctx_result result);

/* Refuses a token that is not in flight on this context. */
gpuctx_status gx_result_check(const gpuctx *ctx, gpuctx_result result);

/* Ends the token if it is in flight. Its slot is reused once that is safe. */
void gx_result_discard(gpuctx *ctx, gpuctx_result result);
void gx_results_discard_all(gpuctx *ctx);

/* Reuses the discarded slots that have been written; `all` once the streams are idle. */
void gx_results_recycle(gpuctx *ctx, bool all);

/* Option `debug`: refuses once if a token that has ended was published again. */
gpuctx_status gx_results_check_publications(gpuctx *ctx);
gpuctx_status gx_fail_published_twice(void);

void gx_results_release(gx_results *results, bool handles_alive);

/* Before a launch of the graph that has this list, on an exec stream that comes after its earlier
 * replays. Needs the device guard. */
gpuctx_status gx_graph_results_arm(gpuctx *ctx, gx_graph_result *first);

/* Whether the slot has the last replay's value, if any, once the context's streams are idle. */
bool gx_graph_result_is_final(const gpuctx *ctx, const gx_graph_result *result);

/* Their tokens are refused from now on. */
void gx_graph_results_end(gx_graph_result *first);

#endif
