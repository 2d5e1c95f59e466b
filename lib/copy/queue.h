/* The stream that a copy runs on, and the driver calls that every kind of copy is made of.
 * Those that take a queue need the device guard. */
#ifndef GX_COPY_QUEUE_H
#define GX_COPY_QUEUE_H

#include "context/context.h"
#include "copy/rows.h"

typedef struct gx_queue {
    gpuctx *ctx;
    gx_device *device;
    gpuctx_stream stream;
    gpuctx_stream_kind kind;
    bool capturing;
    bool is_foreign; /* not the context's stream: nothing can be left in flight on it */
    gx_driver_context peer_dst, peer_src; /* NULL unless the copy at hand needs the peer call */
} gx_queue;

gpuctx_status gx_queue_open(gpuctx *ctx, gpuctx_stream_kind kind, gx_queue *queue);

/* For a stream of the context's device that gx_caller_stream has admitted. */
gpuctx_status gx_queue_open_foreign(gpuctx *ctx, gpuctx_stream stream, gx_queue *queue);

/* For unwinding: waits for the exec stream if it can, and gives up quietly if it cannot. */
void gx_queue_drain(gpuctx *ctx);

/* Blocks until this stream is idle. An op's error stays for the next gpuctx_sync. */
gpuctx_status gx_queue_wait(const gx_queue *queue);

/* The same before memory is reused, so also after a failure, which it gives back. */
gpuctx_status gx_queue_finish(const gx_queue *queue, gpuctx_status queued);

gpuctx_status gx_queue_bytes(const gx_queue *queue, void *dst, const void *src, size_t bytes);

/* The two have one width and height. */
gpuctx_status gx_queue_rows(const gx_queue *queue, const gx_rows *dst, const gx_rows *src);

/* Between `packed` and the `bytes` at `offset` of the rows, which may begin and end inside a row.
 */
gpuctx_status gx_queue_part(const gx_queue *queue, const gx_rows *rows, size_t offset, size_t bytes,
                            char *packed, bool into_rows);

#endif
