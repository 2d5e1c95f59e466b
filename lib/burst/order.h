/* Finding a stream's queue from its handle, on any thread, so that the backend's entries can hand
 * it over before they touch the stream. */
#ifndef GX_BURST_ORDER_H
#define GX_BURST_ORDER_H

#include "burst/queue.h"

/* Puts those entries in `gx_driver`. No queue is listed. */
void gx_bursts_install(void);

/* Sets the queue's place and lock. False if there is no place left for that stream. */
bool gx_queue_list(gx_launch_queue *queue);

/* No other thread has the queue once this returns. */
void gx_queue_unlist(gx_launch_queue *queue);

/* gx_lifecycle.start_held. */
void gx_bursts_start(gx_device *device, gpuctx_stream stream);

/* Of the queues that exist now. */
typedef struct gx_burst_counts {
    size_t graphs, in_graphs, plain, in_residents;
} gx_burst_counts;

gx_burst_counts gx_bursts_count(const gx_device *device);

#endif
