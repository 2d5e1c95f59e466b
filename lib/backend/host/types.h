/* The host backend's queued work: a graph of tasks, each of which runs on a worker once those
 * before it are done. A stream is no more than its last task, and an event is the task that
 * recorded it. */
#ifndef GX_HOST_TYPES_H
#define GX_HOST_TYPES_H

#include "backend/host/handle.h"

typedef enum gx_host_work_kind {
    GX_HOST_NOTHING, /* only orders other tasks */
    GX_HOST_CALL,
    GX_HOST_KERNEL,
    GX_HOST_DESTRUCTOR, /* a call that a fault does not skip */
    GX_HOST_FILL,
    GX_HOST_SIGNAL,
    GX_HOST_COPY
} gx_host_work_kind;

/* A kernel with its own copy of the arguments, which follows their addresses. */
typedef struct gx_host_launch {
    size_t references; /* of nodes, and of tasks that have been submitted */
    void (*run)(void *const *arguments);
    uint64_t digest;
    bool in_clusters; /* any attribute stands for that */
    void *arguments[];
} gx_host_launch;

typedef struct gx_host_work {
    gx_host_work_kind kind;
    void (*fn)(void *arg);
    void *arg;
    gx_host_launch *launch;
    char *dst;
    const char *src;
    size_t dst_pitch, src_pitch, width, height;
    int byte;
    uint32_t value; /* of a signal */
    bool dst_pageable, src_pageable;
    const gx_host_device *dst_user, *src_user; /* of a peer copy; else the stream's device */
} gx_host_work;

typedef struct gx_host_task gx_host_task;

/* A place in a graph: 1 for its first node, 0 for before them all. */
typedef size_t gx_host_place;

typedef struct gx_host_node {
    gx_host_work work;
    gx_host_place after[2];
    bool leads_to_end;
} gx_host_node;

typedef struct gx_host_graph {
    gx_host_object object;
    size_t references;   /* its handle, its executables and their launches */
    gx_host_node *nodes; /* place N is nodes[N - 1]; each comes only after earlier ones */
    size_t count, capacity;
    gx_host_place end;
    gx_id capture;
    bool finished;
    gx_host_task *destructors; /* made ahead, so that the graph's end cannot fail */
} gx_host_graph;

/* Who waits for a task: another task, or a sleeping thread. */
typedef struct gx_host_waiter {
    struct gx_host_waiter *next;
    gx_host_task *task;
    pthread_cond_t *wake;
} gx_host_waiter;

struct gx_host_task {
    gx_link in_device, in_ready;
    gx_host_task *next; /* in a chain that is about to be admitted, or to be finished */
    gx_host_device *device;
    gx_host_work work;
    gx_id serial;      /* rises in the order of submission */
    size_t references; /* those from gx_host_task_keep, and its own until it is done */
    size_t unmet;      /* unfinished tasks that it comes after */
    bool blocking;     /* stream 0 waits for it */
    bool done;
    uint64_t done_ns;
    gx_host_graph *graph; /* kept alive until the task is done */
    gx_host_waiter *waiters;
    gx_host_waiter waits[]; /* this task's places in the lists of others */
};

typedef struct gx_host_stream {
    gx_host_object object; /* a default stream has no handle, and is linked to its device */
    gx_host_context *context;
    gx_id id;
    gx_id thread;  /* whose per-thread stream it is, or 0 */
    bool blocking; /* it is ordered with stream 0 */
    bool legacy;   /* it is stream 0 of a primary context */
    gx_host_task *last;
    struct gx_host_capture *capture; /* NULL unless it is capturing */
    gx_link in_capture;
    gx_host_place place; /* in the capture's graph */
} gx_host_stream;

typedef struct gx_host_capture {
    gx_id id, thread; /* the id is its own; `capture_info` gives its graph's */
    int mode;
    bool broken;
    gx_host_stream *origin; /* it began the capture, and only it can end it */
    gx_host_graph *graph;
    bool adds; /* to a graph that was there before */
} gx_host_capture;

#endif
