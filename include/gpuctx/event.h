/* Pooled events, and a timer. An event may pass between threads, used by one at a time. */
#ifndef GPUCTX_EVENT_H
#define GPUCTX_EVENT_H

#include <gpuctx/types.h>

GPUCTX_BEGIN_DECLS

/* A point in a stream's work. The caller owns it from gpuctx_event_create to
 * gpuctx_event_destroy. */
typedef struct gpuctx_event gpuctx_event;

/* A cudaEvent_t, without CUDA's headers. */
typedef struct CUevent_st *gpuctx_native_event;

/* Only a timed event can be given to gpuctx_event_elapsed. A plain one is cheaper. */
typedef enum gpuctx_event_kind { GPUCTX_EVENT_PLAIN, GPUCTX_EVENT_TIMED } gpuctx_event_kind;

/* An event for the context's device, from the pool. It acts as never recorded, and takes its CUDA
 * handle on first use. It may outlive `ctx`. */
GPUCTX_API gpuctx_status gpuctx_event_create(gpuctx *ctx, gpuctx_event_kind kind,
                                             gpuctx_event **event);

/* Returns an event to the pool; waits that are already queued still hold. `ctx` is any context,
 * whose cache makes this fast, or NULL, as after gpuctx_shutdown. A NULL event does nothing. */
GPUCTX_API gpuctx_status gpuctx_event_destroy(gpuctx *ctx, gpuctx_event *event);

/* Marks the work queued so far on a stream of the event's device: a context's or a foreign one. */
GPUCTX_API gpuctx_status gpuctx_event_record(gpuctx_event *event, gpuctx_stream stream);

/* Orders a stream of any device after the event. Several threads may wait on, query or sync one
 * event at once. A capturing stream can wait only for an event of its capture, or a finished one.
 */
GPUCTX_API gpuctx_status gpuctx_event_wait(gpuctx_event *event, gpuctx_stream stream);

/* GPUCTX_OK if the event is finished or was never recorded, else GPUCTX_NOT_READY. GPUCTX_ERR_STATE
 * if it was last recorded during a capture. */
GPUCTX_API gpuctx_status gpuctx_event_query(gpuctx_event *event);

/* Blocks until the event is finished. GPUCTX_ERR_STATE if it was last recorded during a capture. */
GPUCTX_API gpuctx_status gpuctx_event_sync(gpuctx_event *event);

/* The time between two recorded, timed events of one device, or GPUCTX_NOT_READY. GPUCTX_ERR_STATE
 * if either was last recorded during a capture. */
GPUCTX_API gpuctx_status gpuctx_event_elapsed(gpuctx_event *start, gpuctx_event *stop,
                                              double *milliseconds);

/* The CUDA handle, which the event still owns. From here on the event counts as recorded. */
GPUCTX_API gpuctx_status gpuctx_event_native(gpuctx_event *event, gpuctx_native_event *native);

/* A measurement of time on the device. The caller owns it from gpuctx_timer_start to
 * gpuctx_timer_stop. */
typedef struct gpuctx_timer gpuctx_timer;

/* Starts timing the work queued on the exec stream from now on. */
GPUCTX_API gpuctx_status gpuctx_timer_start(gpuctx *ctx, gpuctx_timer **timer);

/* Blocks until the work queued so far is done, gives its time, and ends the timer. With NULL for
 * `milliseconds` it only ends the timer, and `ctx` may be NULL too. */
GPUCTX_API gpuctx_status gpuctx_timer_stop(gpuctx *ctx, gpuctx_timer *timer, double *milliseconds);

#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
static inline gpuctx_status gpuctx_event_record_per_thread_(gpuctx_event *event,
                                                            gpuctx_stream stream)
{
    return gpuctx_event_record(event, gpuctx_stream_meant_(stream));
}
#define gpuctx_event_record gpuctx_event_record_per_thread_

static inline gpuctx_status gpuctx_event_wait_per_thread_(gpuctx_event *event, gpuctx_stream stream)
{
    return gpuctx_event_wait(event, gpuctx_stream_meant_(stream));
}
#define gpuctx_event_wait gpuctx_event_wait_per_thread_
#endif

GPUCTX_END_DECLS

#endif
