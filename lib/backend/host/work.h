/* The host backend's queued work: a graph of tasks, each of which runs on a worker once those
 * before it are done. A stream is no more than its last task, and an event is the task that
 * recorded it. */
#ifndef GX_HOST_WORK_H
#define GX_HOST_WORK_H

#include "backend/host/state.h"

typedef enum gx_host_work_kind {
    GX_HOST_NOTHING, /* only orders other tasks */
    GX_HOST_CALL,
    GX_HOST_DESTRUCTOR, /* a call that a fault does not skip */
    GX_HOST_FILL,
    GX_HOST_COPY
} gx_host_work_kind;

typedef struct gx_host_work {
    gx_host_work_kind kind;
    void (*fn)(void *arg);
    void *arg;
    char *dst;
    const char *src;
    size_t dst_pitch, src_pitch, width, height;
    int byte;
    bool dst_pageable, src_pageable;
} gx_host_work;

extern const gx_host_work gx_host_nothing;

typedef struct gx_host_task gx_host_task;
typedef struct gx_host_graph gx_host_graph;
typedef struct gx_host_capture gx_host_capture;

/* Who waits for a task: another task, or a sleeping thread. */
typedef struct gx_host_waiter {
    struct gx_host_waiter *next;
    gx_host_task *task;
    pthread_cond_t *wake;
} gx_host_waiter;

struct gx_host_task {
    gx_link in_device;
    gx_host_task *next; /* in the one queue or stack that it is waiting in */
    gx_host_device *device;
    gx_host_work work;
    gx_id serial;
    size_t references, unmet;
    bool blocking; /* stream 0 waits for it */
    bool done;
    uint64_t done_ns;
    gx_host_graph *graph; /* kept alive until the task is done */
    gx_host_waiter *waiters;
    gx_host_waiter waits[]; /* this task's places in the lists of others */
};

/* A task with room to come after `most_waits` others. Until it is submitted, free ends it. */
gx_host_task *gx_host_task_create(gx_host_device *device, const gx_host_work *work,
                                  size_t most_waits);

/* `earlier` may be NULL, or done. */
void gx_host_task_after(gx_host_task *task, gx_host_task *earlier);

/* The task may be gone when this returns, unless it was kept. */
void gx_host_task_submit(gx_host_task *task);

/* Points a counted reference at `task`, or at nothing, and drops what it pointed at. */
void gx_host_task_keep(gx_host_task **reference, gx_host_task *task);

static inline bool gx_host_task_done(const gx_host_task *task)
{
    return !task || task->done;
}

/* These three let go of the lock meanwhile. */
void gx_host_task_run(gx_host_task *task);
void gx_host_task_wait(gx_host_task *task);
void gx_host_device_wait(gx_host_device *device); /* for the tasks submitted so far */

/* After gx_host_task_run: starts what waited for the task, and lets go of it. */
void gx_host_task_finish(gx_host_task *task);

/* Makes sure of one worker, which is enough for submitted work to finish in the end. */
gx_code gx_host_workers_prepare(void);
void gx_host_workers_give(gx_host_task *task);
void gx_host_workers_stop(void);

/* A place in a graph: 1 for its first node, 0 for before them all. */
typedef size_t gx_host_place;

typedef struct gx_host_stream {
    gx_host_object object; /* a default stream has no handle, and is linked to its device */
    gx_id id;
    gx_id thread; /* whose per-thread stream it is, or 0 */
    bool blocking, legacy;
    gx_host_task *last;
    gx_host_capture *capture;
    gx_link in_capture;
    gx_host_place place;
} gx_host_stream;

static inline bool gx_host_is_default_stream(gpuctx_stream handle)
{
    return (uintptr_t)handle <= (uintptr_t)GX_STREAM_PER_THREAD;
}

/* The result is valid until the lock is let go. A fault of its device is an error. */
gx_code gx_host_stream_find(gpuctx_stream handle, gx_host_stream **stream);

/* Queues or captures the work. If queued, it comes after `also` too, and is the stream's last. */
gx_code gx_host_stream_add(gx_host_stream *stream, const gx_host_work *work, gx_host_task *also);

/* The same for a caller's handle, in a call that needs a current device. */
gx_code gx_host_enqueue(gpuctx_stream handle, const gx_host_work *work);

/* Submits a task that is already ordered after the stream, as its last. */
void gx_host_stream_submit(gx_host_stream *stream, gx_host_task *task);

void gx_host_stream_end(gx_host_object *object);
void gx_host_event_end(gx_host_object *event);

/* Frees the records of the device's default streams that have no work and no capture. */
void gx_host_idle_streams_end(gx_host_device *device);

struct gx_host_capture {
    gx_link link, streams;
    gx_id id, thread;
    int mode;
    bool broken;
    gx_host_stream *origin;
    gx_host_graph *graph;
};

/* NULL once it has ended. */
gx_host_capture *gx_host_capture_find(gx_id id);

/* Invalidates the capture, and gives `code`. */
gx_code gx_host_capture_break(gx_host_capture *capture, gx_code code);

/* For an [unsafe] entry: refuses it, and breaks the captures that forbid it. */
gx_code gx_host_allow_unsafe(void);

/* The same for a use of stream 0 while a blocking stream is captured. */
gx_code gx_host_allow_implicit(const gx_host_stream *stream);

/* The same for what no capture can hold, such as a sync. */
gx_code gx_host_allow_uncaptured(const gx_host_stream *stream);

/* The same for a sync of the device, which no capture on it survives, whatever its mode. */
gx_code gx_host_allow_device_sync(const gx_host_device *device);

/* Adds a node after the stream's place and `also`. */
gx_code gx_host_capture_add(gx_host_stream *stream, const gx_host_work *work, gx_host_place also);

/* Orders the stream after a place in a capture, which it joins if need be. */
gx_code gx_host_capture_wait(gx_host_stream *stream, gx_host_capture *capture, gx_host_place place);

/* For a stream that is being destroyed. */
void gx_host_capture_abandon(gx_host_stream *stream);

gx_host_graph *gx_host_graph_create(gx_host_device *device);
gx_native_graph gx_host_graph_handle(const gx_host_graph *graph);

/* Adds a node after `*place` and `also`, and moves `*place` to it. */
gx_code gx_host_graph_add(gx_host_graph *graph, const gx_host_work *work, gx_host_place *place,
                          gx_host_place also);

/* Makes `last` the graph's end. False if some work does not lead to it. */
bool gx_host_graph_finish(gx_host_graph *graph, gx_host_place last);

/* Closes the handle; executables and launches keep the rest alive. */
void gx_host_graph_end(gx_host_graph *graph);
void gx_host_graph_release(gx_host_graph *graph);
void gx_host_exec_end(gx_host_object *object);

/* Carries out a fill or a copy, letting go of the lock meanwhile. */
gx_code gx_host_transfer(const gx_host_work *work);

#endif
