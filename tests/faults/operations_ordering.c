/* Events, timers, ordering between contexts, and graphs. */
#include "faults/scene.h"

static gpuctx_status join(scene *s, gpuctx_join_mode mode)
{
    gpuctx_status status = gpuctx_join(s->ctx, SCENE_CHILDREN, s->children, mode);
    return mode == GPUCTX_JOIN_RELEASE ? scene_ended(status, &s->children[0]) : status;
}

static gpuctx_status access_begin(scene *s)
{
    const gpuctx_intent intents[] = {{s, GPUCTX_READ_WRITE}, {&s->out, GPUCTX_READ}};
    gpuctx_status status = gpuctx_access_begin(s->ctx, TEST_COUNT(intents), intents);
    s->accessing = status == GPUCTX_OK;
    return status;
}

static gpuctx_status access_end(scene *s)
{
    gpuctx_status status = gpuctx_access_end(s->ctx);
    s->accessing = status != GPUCTX_OK;
    return status;
}

/* clang-format off */
#define OPERATIONS(X)                                                                              \
    X(event_create, CONTEXT, gpuctx_event_create(s->ctx, GPUCTX_EVENT_PLAIN, &s->event))           \
    X(event_destroy, RECORDED, scene_ended(gpuctx_event_destroy(s->ctx, s->event), &s->event))     \
    X(event_record, EVENT | FOREIGN_STREAM, gpuctx_event_record(s->event, s->foreign_stream))      \
    X(event_wait, RECORDED | FOREIGN_STREAM, gpuctx_event_wait(s->event, s->foreign_stream))       \
    X(event_query, RECORDED, gpuctx_event_query(s->event))                                         \
    X(event_sync, RECORDED, gpuctx_event_sync(s->event))                                           \
    X(event_elapsed, RECORDED,                                                                     \
      gpuctx_event_elapsed(s->event, s->later_event, &s->out.milliseconds))                        \
    X(event_native, EVENT, gpuctx_event_native(s->event, &s->out.native))                          \
    X(timer_start, CONTEXT, gpuctx_timer_start(s->ctx, &s->timer))                                 \
    X(timer_stop, TIMER,                                                                           \
      scene_ended(gpuctx_timer_stop(s->ctx, s->timer, &s->out.milliseconds), &s->timer))           \
    X(order_streams, OTHER, gpuctx_order_streams(s->other, GPUCTX_SPECIAL))                        \
    X(wait, OTHER, gpuctx_wait(s->ctx, s->other))                                                  \
    X(wait_across_devices, OTHER | TWO_DEVICES, gpuctx_wait(s->ctx, s->other))                     \
    X(fork, SCRATCH, gpuctx_fork(s->ctx, SCENE_CHILDREN, s->children))                             \
    X(join_release, CHILDREN, join(s, GPUCTX_JOIN_RELEASE))                                        \
    X(join_refork, CHILDREN, join(s, GPUCTX_JOIN_REFORK))                                          \
    X(join_keep, CHILDREN, join(s, GPUCTX_JOIN_KEEP))                                              \
    X(access_begin, ACCESSED, access_begin(s))                                                     \
    X(access_end, ACCESSING, access_end(s))                                                        \
    X(access_forget, ACCESSED, gpuctx_access_forget(s))                                            \
    X(graph_begin, CONTEXT, gpuctx_graph_begin(s->ctx))                                            \
    X(graph_end, CAPTURING | ENDS_CAPTURE, gpuctx_graph_end(s->ctx, &s->graph))                    \
    X(graph_launch, GRAPH | OTHER, gpuctx_graph_launch(s->other, s->graph))                        \
    X(graph_destroy, GRAPH, scene_ended(gpuctx_graph_destroy(s->graph), &s->graph))                \
    X(is_capturing, CAPTURING, gpuctx_is_capturing(s->ctx, &s->out.number))
/* clang-format on */

DEFINE_OPERATIONS(ordering_operations, OPERATIONS);
