/* Fork and join. A released child stays with its parent, streams and all, so neither call waits
 * and warm ones create nothing. */
#include "base/options.h"
#include "burst/burst.h"
#include "context/capture.h"
#include "context/defer.h"
#include "context/open_ops.h"
#include "context/slots.h"
#include "context/streams.h"
#include "context/thread.h"
#include "op/replay_errors.h"
#include "op/results.h"
#include "op/temporaries.h"
#include "op/uses.h"
#include "pool/branches.h"

#include <gpuctx/order.h>

enum { MOST_CHILDREN = 65536 };

static gpuctx_status check_count(size_t count, gpuctx *const *children)
{
    if (count > MOST_CHILDREN)
        return gx_fail(GPUCTX_ERR_INVALID, "`count` is %zu; a fork has at most %d children", count,
                       MOST_CHILDREN);
    GX_REQUIRE(children || !count);
    return GPUCTX_OK;
}

/* Leaves the child only streams that a new context would be given. */
static gpuctx_status renew_streams(gpuctx *child)
{
    for (gpuctx_stream_kind kind = GPUCTX_EXEC; kind <= GPUCTX_SPECIAL; kind++) {
        const gx_share *share = &child->streams.shares[kind];
        if (!share->owned ||
            (!gx_share_is_adopted(share) && share->owned->references == 1 &&
             share->owned->stream->blocking == (gx_option_value(GX_OPT_BLOCKING_STREAMS) != 0)))
            continue;
        GX_TRY(gx_context_fresh_stream(child, kind));
    }
    return GPUCTX_OK;
}

static gpuctx_status order_after_parent(gpuctx *parent, gpuctx *child)
{
    gpuctx_stream stream = NULL;
    GX_TRY(gx_context_stream(child, GPUCTX_EXEC, &stream));
    GX_TRY(gx_stream_join(parent->device, stream, parent->streams.order_event));
    if (parent->streams.order_event->capture)
        gx_branch_fork(parent->device, parent->streams.handles[GPUCTX_EXEC], stream);
    return GPUCTX_OK;
}

static gpuctx_status prepare_idle_children(gpuctx *parent, size_t count)
{
    gx_link *link = parent->idle_children.next;
    for (size_t i = 0; i < count; i++, link = link->next) {
        gpuctx *child = NULL;
        if (link == &parent->idle_children) {
            GX_TRY(gx_context_create(parent->device, GX_IDLE_CHILD, &child));
            child->parent = parent;
            link = &child->sibling;
            gx_list_append(&parent->idle_children, link);
        }
        child = GX_CHILD_OF(link);
        GX_TRY(renew_streams(child));
        GX_TRY(order_after_parent(parent, child));
    }
    return GPUCTX_OK;
}

gpuctx_status gpuctx_fork(gpuctx *parent, size_t count, gpuctx **children)
{
    GX_CONTEXT_CALL(parent);
    GX_TRY(check_count(count, children));
    if (count == 0)
        return GPUCTX_OK;
    gpuctx_stream stream = NULL;
    GX_TRY(gx_context_stream(parent, GPUCTX_EXEC, &stream));
    GX_TRY(gx_context_signal(parent, stream));
    GX_TRY(prepare_idle_children(parent, count));
    for (size_t i = 0; i < count; i++) {
        gpuctx *child = GX_CHILD_OF(parent->idle_children.next);
        gx_list_remove(&child->sibling);
        gx_list_append(&parent->children, &child->sibling);
        child->driver_context = parent->driver_context;
        child->driver_id = parent->driver_id;
        gx_poke(child->role, GX_CHILD);
        gx_poke(child->epoch, gx_context_is_asked(child) ? 0 : gx_peek(parent->epoch));
        children[i] = child;
    }
    return GPUCTX_OK;
}

static gpuctx_status check_child(const gpuctx *parent, gpuctx *child, size_t position, bool release)
{
    GX_TRY(gx_context_check(child, "children[i]"));
    if (child->role != GX_CHILD || child->parent != parent)
        return gx_fail(GPUCTX_ERR_INVALID, "children[%zu] is not a child of this parent", position);
    if (child->joining)
        return gx_fail(GPUCTX_ERR_INVALID, "children[%zu] is in the list twice", position);
    if (release)
        GX_TRY(gx_thread_check_not_elsewhere(child));
    if (release && (!gx_list_empty(&child->children) || child->accesses.begun))
        return gx_fail(GPUCTX_ERR_STATE, "children[%zu] has %s", position,
                       child->accesses.begun ? "begun an access; end it first"
                                             : "children of its own; release them first");
    gx_call_names_context(child);
    if (!gx_context_is_warm(child))
        GX_TRY(gx_context_revive(child));
    gx_context_answer(child);
    return GPUCTX_OK;
}

static gpuctx_status check_same_capture(const gpuctx *child, size_t position, gx_id capture,
                                        bool release)
{
    if (capture && release &&
        (gx_share_is_adopted(&child->streams.shares[GPUCTX_EXEC]) ||
         gx_share_is_adopted(&child->streams.shares[GPUCTX_SPECIAL])))
        return gx_fail(GPUCTX_ERR_STATE,
                       "children[%zu] has a stream from outside, and a change of resources cannot "
                       "be captured; join it with GPUCTX_JOIN_KEEP, and release it afterwards",
                       position);
    gx_id own = 0;
    GX_TRY(gx_stream_capture(child->device, child->streams.handles[GPUCTX_EXEC], &own));
    if (own != capture && child->streams.handles[GPUCTX_EXEC])
        return gx_fail(GPUCTX_ERR_STATE,
                       "children[%zu] and the parent are not in the same capture; "
                       "fork and join on the same side of its begin and end",
                       position);
    return GPUCTX_OK;
}

static gpuctx_status check_children(const gpuctx *parent, size_t count, gpuctx *const *children,
                                    bool release, gx_id capture)
{
    gpuctx_status status = GPUCTX_OK;
    size_t marked = 0;
    while (marked < count && status == GPUCTX_OK) {
        status = check_child(parent, children[marked], marked, release);
        if (status != GPUCTX_OK)
            break;
        children[marked]->joining = true;
        status = check_same_capture(children[marked], marked, capture, release);
        marked++;
    }
    while (marked)
        children[--marked]->joining = false;
    return status;
}

static gpuctx_status order_after_child(gpuctx *parent, gpuctx_stream stream, const gpuctx *child,
                                       gx_id capture)
{
    if (child->streams.handles[GPUCTX_EXEC])
        GX_TRY(gx_context_order(parent, stream, child->streams.handles[GPUCTX_EXEC]));
    gpuctx_stream special = child->streams.handles[GPUCTX_SPECIAL];
    gx_id special_capture = 0;
    GX_TRY(gx_stream_capture(child->device, special, &special_capture));
    return special && special_capture == capture ? gx_context_order(parent, stream, special)
                                                 : GPUCTX_OK;
}

/* Whoever else has the child's stream goes on there. */
static void join_branch(const gpuctx *parent, const gpuctx *child, gpuctx_join_mode mode)
{
    const gx_lane *lane = child->streams.lanes[GPUCTX_EXEC];
    if (lane)
        gx_branch_join(parent->device, parent->streams.handles[GPUCTX_EXEC], lane->stream,
                       mode == GPUCTX_JOIN_KEEP || lane->promises > 1 ? GX_CHILD_GOES_ON
                       : mode == GPUCTX_JOIN_REFORK                   ? GX_CHILD_FOLLOWS_PARENT
                                                                      : GX_CHILD_ENDS);
}

/* The next user of this child inherits nothing. */
static gpuctx_status scrub(gpuctx *child, bool in_capture)
{
    gx_open_ops_close_all(child);
    gx_temporaries_pop_all(child);
    gx_results_discard_all(child);
    for (size_t i = 0; i < GX_SLOTS; i++)
        if (child->slots.shares[i].owned)
            GX_TRY(gx_context_replace_slot(child, i, NULL));
    if (child->capture.graph)
        gx_capture_release(&child->capture);
    if (*child->label)
        gx_context_set_label(child, "");
    /* In a capture the new stream could not follow the old one's work; the next fork renews it. */
    if (!in_capture)
        GX_TRY(renew_streams(child));
    else
        gx_context_forget_uses(child);
    gx_context_advance_deferrals(child);
    return GPUCTX_OK;
}

static void release_children(gpuctx *parent, size_t count, gpuctx *const *children)
{
    /* To the front and in reverse, so that the same fork gets the same children again. */
    for (size_t i = count; i-- > 0;) {
        gpuctx *child = children[i];
        gx_thread_unbind(child);
        gx_replay_errors_hand_over(parent, child);
        gx_burst_abandon(child);
        gx_poke(child->epoch, 0);
        gx_poke(child->role, GX_IDLE_CHILD);
        gx_list_remove(&child->sibling);
        gx_list_append(parent->idle_children.next, &child->sibling);
    }
}

gpuctx_status gpuctx_join(gpuctx *parent, size_t count, gpuctx *const *children,
                          gpuctx_join_mode mode)
{
    GX_CONTEXT_CALL(parent);
    GX_TRY(check_count(count, children));
    if ((unsigned)mode > GPUCTX_JOIN_KEEP)
        return gx_fail(GPUCTX_ERR_INVALID, "%d is not a gpuctx_join_mode", (int)mode);
    if (count == 0)
        return GPUCTX_OK;
    gpuctx_stream stream = NULL;
    gx_id capture = 0;
    GX_TRY(gx_context_stream(parent, GPUCTX_EXEC, &stream));
    GX_TRY(gx_stream_capture(parent->device, stream, &capture));
    GX_TRY(check_children(parent, count, children, mode == GPUCTX_JOIN_RELEASE, capture));
    for (size_t i = 0; i < count; i++) {
        GX_TRY(order_after_child(parent, stream, children[i], capture));
        gx_burst_pass_refusal(parent, children[i]);
    }
    for (size_t i = 0; mode == GPUCTX_JOIN_RELEASE && i < count; i++)
        GX_TRY(scrub(children[i], capture != 0));
    for (size_t i = 0; capture && i < count; i++)
        join_branch(parent, children[i], mode);
    if (mode == GPUCTX_JOIN_RELEASE)
        release_children(parent, count, children);
    if (mode == GPUCTX_JOIN_REFORK)
        GX_TRY(gx_context_signal(parent, stream));
    for (size_t i = 0; mode == GPUCTX_JOIN_REFORK && i < count; i++)
        GX_TRY(order_after_parent(parent, children[i]));
    return GPUCTX_OK;
}
