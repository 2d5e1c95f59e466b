/* What the context and ordering suites share. Host functions stand in for kernels. */
#ifndef TEST_PROBES_H
#define TEST_PROBES_H

#include "support/support.h"

/* Whether new work on the stream stays queued. A slow machine can only make this true. */
bool stream_is_stalled(gpuctx_stream stream);

/* Whether new work on the stream gets done. */
bool stream_runs(gpuctx_stream stream);

/* Whether new work on the stream runs after the hold is released, and not before. Releases it. */
bool waits_for(gpuctx_stream stream, test_hold *hold);

/* Queues work that raises `done` a little later, for a call that must block until then. */
void queue_slow_work(gpuctx_stream stream, test_signal *done);

/* Streams, events and memory that the library has asked the driver for. */
uint64_t driver_creations(void);

/* Whether the device's live bytes come down to this, as the driver lets go of a graph. */
bool live_bytes_return_to(int device, size_t bytes);

void on_new_thread(void (*fn)(void *arg), void *arg);
void do_nothing(void *arg);
bool ranges_overlap(const void *first, size_t first_bytes, const void *second, size_t second_bytes);

/* Whether none of many new blocks of this size overlaps the range. Overwrites and frees them. */
bool pool_avoids(gpuctx *ctx, const void *ptr, size_t bytes);

/* Lets `ctx` overwrite the start of every block of this size that the pool will give it. Whatever
 * is free to run has done so when this returns. */
void scribble_on_pool(gpuctx *ctx, size_t bytes);

void *scratch_of(gpuctx *ctx, gpuctx_slot slot, size_t min_bytes);
unsigned *tickets_of(gpuctx *ctx, size_t count);
gpuctx_mark mark_of(gpuctx *ctx);
void *push_scratch(gpuctx *ctx, size_t bytes);
unsigned char *pinned_block(gpuctx *ctx, size_t bytes);
gpuctx_resource_info resource_of(gpuctx *ctx, gpuctx_resource resource);
gpuctx_event *new_event(gpuctx *ctx, gpuctx_event_kind kind);
gpuctx_error_slot *errors_of(gpuctx *ctx);

gpuctx_op begin_op(gpuctx *ctx, size_t workspace_bytes, size_t tickets, unsigned wants);
void end_op(const gpuctx_op *op);

/* Large enough that another context is given such a block once it is free. */
#define WHOLE_BLOCK (4 * GX_MIB)

#define RESOURCE_COUNT 5
void make_all_resources(gpuctx *ctx);

/* A bit for each gpuctx_resource that the context holds. */
unsigned present_resources(gpuctx *ctx);

/* An op that publishes `value`. The struct lives until the op has run. */
typedef struct publisher {
    gpuctx_result result;
    uint64_t value;
} publisher;

gpuctx_result new_result(gpuctx *ctx);
void publish_value(void *op);
void queue_publisher(gpuctx *ctx, publisher *op, uint64_t value);
uint64_t wait_value(gpuctx *ctx, gpuctx_result result);

/* An op that raises an error. */
typedef struct raiser {
    gpuctx_error_slot *slot;
    int code;
    const char *message;
} raiser;

void raise_error(void *op);
void queue_raiser(gpuctx *ctx, raiser *op, int code, const char *message);

/* What a deleter saw. It leaves the resource alive. */
typedef struct release_log {
    test_signal work; /* for the test to raise behind work that uses the resource */
    unsigned work_done_at_release;
    unsigned releases;
    void *resource;
} release_log;

gpuctx_deleter logging_deleter(release_log *log);

#endif
