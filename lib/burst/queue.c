#include "burst/queue.h"

#include "base/wait.h"
#include "device/guard.h"

#include <stdio.h>

/* One thread hands over early, so that the device works while it goes on, and earlier still after a
 * wait, when the device is idle. A crowd of them queues for the driver's lock, where a graph of any
 * length takes as long as two launches. */
enum { FIRST_GROUP = 4, LATER_GROUP = 6, CROWD = 3, CROWD_PATIENCE = 8 };

/* Patching every kernel of fewer launches than these costs more than it saves. */
enum { LEAST_SHARED = 6, LEAST_SHARED_IN_CROWD = 3 };

/* Making a graph holds up a whole crowd, so there it waits until it would have paid for itself. */
enum { LEAST_TIMES = 2, LEAST_TIMES_IN_CROWD = 12 };

/* A grid of so many threads keeps a device busy for longer than any launch takes. */
#define LONG_GRID (1U << 22)

/* A kernel after which the user stays away gains this much haste, and loses 1 each time that the
 * user is soon back. With more than one such gain it is not kept waiting, so that it runs beside
 * the user's own work. One alone may have been an interrupt. */
enum { HASTE = 64 };

/* After so many launches that each had a run to themselves, the next is taken for such a one. */
enum { SOLOS = 8 };

gx_crowd gx_crowds[GX_MAX_DEVICES];

/* About what a few launches take. No launch is held for longer than that, if we can tell. */
uint64_t gx_burst_patience_ns = 10000;

static bool is_crowded(const gx_launch_queue *queue)
{
    return gx_peek(gx_crowds[queue->device->index].bursts) >= CROWD;
}

static uint64_t patience_ns(const gx_launch_queue *queue)
{
    return gx_burst_patience_ns * (is_crowded(queue) ? CROWD_PATIENCE : 1);
}

unsigned gx_queue_least_times(const gx_launch_queue *queue)
{
    if (queue->device->sealed)
        return 0;
    return is_crowded(queue) ? LEAST_TIMES_IN_CROWD : LEAST_TIMES;
}

static void note_return(gx_launch_queue *queue, uint64_t now)
{
    unsigned *haste = queue->last_haste;
    queue->last_haste = NULL;
    if (haste && now - queue->left_ns > patience_ns(queue))
        *haste = (unsigned)gx_min(*haste, HASTE) + HASTE;
    else if (haste && *haste)
        --*haste;
}

static void launch_plainly(gx_launch_queue *queue, const gx_record *record)
{
    gx_arguments arguments;
    gpuctx_launch launch = gx_record_read(record, arguments);
    gx_code code = record->captured.id
                       ? gx_bare_driver.graph_launch(record->captured.exec, queue->stream)
                       : gx_bare_driver.launch(&launch, queue->stream);
    if (code == GX_SUCCESS || queue->refusal.code)
        return;
    queue->refusal = (gx_refused_launch){code, "the launch of a library call's work"};
    if (!record->captured.id)
        gx_describe_launch(&launch, queue->refusal.what, sizeof queue->refusal.what);
}

static void launch_all(gx_launch_queue *queue)
{
    const gx_records *held = &queue->held;
    gx_device *device = queue->device;
    GX_ON_DEVICE_IF_POSSIBLE(device);
    bool may_share = held->count >= (is_crowded(queue) ? LEAST_SHARED_IN_CROWD : LEAST_SHARED);
    queue->chains.launches += held->count;
    if (held->count > 1 && gx_chains_launch(&queue->chains, held, queue->stream,
                                            gx_queue_least_times(queue), may_share)) {
        queue->in_graphs += held->count;
        return;
    }
    for (size_t i = 0; i < held->count; i++)
        launch_plainly(queue, held->at[i]);
}

static void hand_over(gx_launch_queue *queue)
{
    int state = GX_CAPTURE_NONE;
    /* A reset has dropped them, like all queued work. */
    if (gx_device_unchanged(queue->device, queue->generation)) {
        (void)gx_bare_driver.capture_status(queue->stream, &state);
        if (state != GX_CAPTURE_NONE)
            return;
        gx_stream_bits outer = gx_named_streams;
        gx_call_names(queue->stream);
        launch_all(queue);
        gx_named_streams = outer;
    }
    queue->held.count = queue->held_bytes = 0;
}

static void stop_resident(gx_launch_queue *queue)
{
    queue->uses++;
    if (queue->resident && gx_device_unchanged(queue->device, queue->generation))
        gx_poster_stop(queue->resident);
    queue->resident = NULL;
}

void gx_queue_start(gx_launch_queue *queue)
{
    GX_ASSERT(gx_holds(queue->lock));
    if (queue->last_haste)
        note_return(queue, gx_now_ns());
    if (queue->held.count)
        hand_over(queue);
    if (queue->run)
        queue->solos = queue->run == 1 ? (unsigned)gx_min(queue->solos + 1, SOLOS) : 0;
    queue->run = 0;
}

void gx_queue_hand_over(gx_launch_queue *queue)
{
    gx_queue_start(queue);
    stop_resident(queue);
}

bool gx_queue_expects_a_solo(const gx_launch_queue *queue)
{
    return !queue->run && queue->solos == SOLOS;
}

void gx_queue_count_plain(gx_launch_queue *queue)
{
    queue->chains.launches++;
    queue->run++;
}

static bool has_room(const gx_launch_queue *queue, size_t bytes)
{
    return queue->held.count < GX_LONGEST_CHAIN && bytes <= GX_QUEUE_BYTES - queue->held_bytes;
}

unsigned gx_queue_group_size(const gx_launch_queue *queue)
{
    if (is_crowded(queue))
        return GX_LONGEST_CHAIN;
    return queue->run == queue->held.count ? FIRST_GROUP : LATER_GROUP;
}

static bool is_long(const gpuctx_launch *launch)
{
    return (double)launch->grid[0] * launch->grid[1] * launch->grid[2] * launch->block[0] *
               launch->block[1] * launch->block[2] >=
           LONG_GRID;
}

bool gx_queue_hold(gx_launch_queue *queue, const gpuctx_launch *launch,
                   const gx_captured_call *captured, unsigned *haste)
{
    GX_ASSERT(gx_holds(queue->lock) && !launch != !captured);
    size_t bytes = launch ? gx_record_bytes(launch) : sizeof(gx_record);
    uint64_t now = gx_now_ns();
    note_return(queue, now);
    stop_resident(queue);
    if (queue->held.count && !has_room(queue, bytes))
        hand_over(queue);
    if (bytes > GX_LARGEST_RECORD || !has_room(queue, bytes))
        return false;
    gx_record *record = (gx_record *)(queue->room + queue->held_bytes);
    if (launch)
        gx_record_write(record, bytes, launch);
    else
        *record = (gx_record){.bytes = bytes, .captured = *captured};
    queue->held_bytes += bytes;
    queue->held.at[queue->held.count++] = record;
    queue->run++;
    if (queue->held.count == 1)
        queue->first_held_ns = now;
    if (queue->held.count >= gx_queue_group_size(queue) || *haste > HASTE ||
        now - queue->first_held_ns > patience_ns(queue) || is_long(&record->launch)) {
        hand_over(queue);
        now = gx_now_ns();
    }
    queue->left_ns = now;
    queue->last_haste = haste;
    return true;
}
