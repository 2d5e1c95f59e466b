#include "burst/order.h"

#include "backend/stream_entries.h"
#include "base/hash.h"

/* A set's handles fill one cache line, which is all that a stream with no queue reads. Places are
 * never freed, so their locks may be taken at any time. A stream with no place holds nothing. */
enum { SETS = 128, WAYS = 8, PLACES = SETS * WAYS };

typedef struct gx_queue_place {
    _Alignas(128) gx_lock lock;
    gx_launch_queue *queue;
} place;

static _Alignas(64) _Atomic(gpuctx_stream) handles[PLACES];
static place places[PLACES];
static gx_backend below;

static size_t first_way(gpuctx_stream stream)
{
    return gx_mix((uintptr_t)stream) % SETS * WAYS;
}

/* Not before the first burst, so that other programs never touch these pages. */
static void rank_locks(void)
{
    for (place *each = places; each < places + PLACES; each++)
        each->lock.rank = GX_RANK_BURST;
}

bool gx_queue_list(gx_launch_queue *queue)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, rank_locks);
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
    for (size_t i = 0; !stream && i < PLACES; i++) {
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
    for (size_t i = 0; i < PLACES; i++) {
        if (!handles[i])
            continue;
        GX_LOCKED(&places[i].lock);
        const gx_launch_queue *queue = places[i].queue;
        if (!queue || queue->device != device)
            continue;
        sum.graphs += gx_chains_count(&queue->chains) + queue->captured_calls;
        sum.in_graphs += queue->in_graphs;
        sum.in_residents += queue->in_residents;
        sum.plain += queue->chains.launches - queue->in_graphs;
    }
    return sum;
}

#define DEFINE(name, parameters, arguments)                                                        \
    static gx_code name parameters                                                                 \
    {                                                                                              \
        hand_over(stream);                                                                         \
        return below.name arguments;                                                               \
    }

GX_STREAM_WORK_ENTRIES(DEFINE)

#define INSTALL(name, ...) gx_driver.name = name;

void gx_bursts_install(void)
{
    below = gx_driver;
    GX_STREAM_WORK_ENTRIES(INSTALL)
}
