#include "burst/order.h"

#include "base/hash.h"

/* A set's handles fill one cache line, which is all that a stream with no queue reads. Places are
 * never freed, so their locks may be taken at any time. */
enum { SETS = 128, WAYS = 8 };

typedef struct gx_queue_place {
    _Alignas(128) gx_lock lock;
    gx_launch_queue *queue;
} place;

static _Alignas(64) _Atomic(gpuctx_stream) handles[SETS * WAYS];
static place places[SETS * WAYS];
static gx_backend below;

static size_t first_way(gpuctx_stream stream)
{
    return gx_mix((uintptr_t)stream) % SETS * WAYS;
}

bool gx_queue_list(gx_launch_queue *queue)
{
    gpuctx_stream stream = queue->stream;
    for (size_t first = first_way(stream), i = first; i < first + WAYS; i++) {
        gpuctx_stream none = NULL;
        if (!atomic_compare_exchange_strong(&handles[i], &none, stream))
            continue;
        GX_LOCKED(&places[i].lock);
        places[i].queue = queue;
        queue->place = &places[i];
        queue->lock = &places[i].lock;
        return true;
    }
    return false;
}

void gx_queue_unlist(gx_launch_queue *queue)
{
    GX_LOCKED(queue->lock);
    queue->place->queue = NULL;
    handles[queue->place - places] = NULL;
}

/* The empty queue of a stream that is gone may have the same handle. */
static void hand_over(gpuctx_stream stream)
{
    for (size_t first = first_way(stream), i = first; stream && i < first + WAYS; i++) {
        if (gx_likely(handles[i] != stream))
            continue;
        GX_LOCKED(&places[i].lock);
        if (places[i].queue && places[i].queue->stream == stream)
            gx_queue_hand_over(places[i].queue);
    }
}

void gx_bursts_start(gx_device *device, gpuctx_stream stream)
{
    hand_over(stream);
    for (size_t i = 0; !stream && i < (size_t)SETS * WAYS; i++) {
        if (!handles[i])
            continue;
        GX_LOCKED(&places[i].lock);
        if (places[i].queue && places[i].queue->device == device)
            gx_queue_hand_over(places[i].queue);
    }
}

gx_burst_counts gx_bursts_count(const gx_device *device)
{
    gx_burst_counts sum = {0};
    for (place *each = places; each < places + (size_t)SETS * WAYS; each++) {
        GX_LOCKED(&each->lock);
        const gx_launch_queue *queue = each->queue;
        if (!queue || queue->device != device)
            continue;
        sum.graphs += gx_chains_count(&queue->chains) + queue->captured_calls;
        sum.in_graphs += queue->in_graphs;
        sum.plain += queue->chains.launches - queue->in_graphs;
    }
    return sum;
}

/* All that queue on a stream, wait for it or poll it: the name, the parameters, the arguments. */
/* clang-format off */
#define ENTRIES(X)                                                                                 \
    X(stream_sync, (gpuctx_stream stream), (stream))                                               \
    X(stream_query, (gpuctx_stream stream), (stream))                                              \
    X(stream_wait, (gpuctx_stream stream, gpuctx_native_event a, unsigned b), (stream, a, b))      \
    X(launch_host, (gpuctx_stream stream, void (*a)(void *), void *b), (stream, a, b))             \
    X(launch, (const gpuctx_launch *a, gpuctx_stream stream), (a, stream))                         \
    X(event_record, (gpuctx_native_event a, gpuctx_stream stream), (a, stream))                    \
    X(fill, (void *a, int b, size_t c, gpuctx_stream stream), (a, b, c, stream))                   \
    X(signal, (void *a, uint32_t b, gpuctx_stream stream), (a, b, stream))                         \
    X(copy, (void *a, const void *b, size_t c, gpuctx_stream stream), (a, b, c, stream))           \
    X(copy_2d, (void *a, size_t b, const void *c, size_t d, size_t e, size_t f,                    \
                gpuctx_stream stream), (a, b, c, d, e, f, stream))                                 \
    X(copy_peer, (gx_peer_rows a, gx_peer_rows b, size_t c, size_t d, gpuctx_stream stream),       \
      (a, b, c, d, stream))                                                                        \
    X(copy_batch, (void **a, void **b, size_t *c, size_t d, gpuctx_stream stream),                 \
      (a, b, c, d, stream))                                                                        \
    X(managed_prefetch, (void *a, size_t b, int c, gpuctx_stream stream), (a, b, c, stream))       \
    X(capture_begin, (gpuctx_stream stream, int a), (stream, a))                                   \
    X(graph_launch, (gx_native_exec a, gpuctx_stream stream), (a, stream))
/* clang-format on */

#define DEFINE(name, parameters, arguments)                                                        \
    static gx_code name parameters                                                                 \
    {                                                                                              \
        hand_over(stream);                                                                         \
        return below.name arguments;                                                               \
    }

ENTRIES(DEFINE)

#define INSTALL(name, ...) gx_driver.name = name;

void gx_bursts_install(void)
{
    for (place *each = places; each < places + (size_t)SETS * WAYS; each++)
        each->lock.rank = GX_RANK_BURST;
    below = gx_driver;
    ENTRIES(INSTALL)
}
