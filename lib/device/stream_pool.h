/* Each device's idle streams, with the objects that libraries have hung on them. */
#ifndef GX_DEVICE_STREAM_POOL_H
#define GX_DEVICE_STREAM_POOL_H

#include "device/device.h"

#include <gpuctx/context.h>

typedef struct gx_attachment {
    struct gx_attachment *next;
    const gpuctx_attachment_type *type;
    void (*destroy)(void *object, void *user);
    void *object, *user;
} gx_attachment;

typedef struct gx_stream {
    struct gx_stream *next;
    gpuctx_stream handle;
    gx_device *device;
    uint64_t generation;
    gx_id serial;
    gpuctx_stream_kind kind;
    bool blocking; /* or it is stream 0; a sync then shows less than a fence does */
    bool ours;     /* made here, and counted in the device's streams */
    bool spoilt;   /* may still be capturing or busy, so it is not pooled */
    bool named;    /* carries a context's label in profilers */
    _Atomic(gx_attachment *) attachments;
    _Atomic(struct gx_launch_queue *) queue; /* of bursts, with the graphs that they have made */
} gx_stream;

/* An idle stream, or a new one. */
gpuctx_status gx_stream_take(gx_device *device, gpuctx_stream_kind kind, bool blocking,
                             gx_stream **stream);

/* An idle exec stream with such an attachment; or NULL. */
gx_stream *gx_stream_take_having(gx_device *device, const gpuctx_attachment_type *type);

/* For a stream from that call. */
void gx_stream_end_attachment(gx_stream *stream, const gpuctx_attachment_type *type);

/* NULL if the stream has none. */
gx_attachment *gx_stream_attachment(const gx_stream *stream, const gpuctx_attachment_type *type);

/* The record for a stream from outside. */
gpuctx_status gx_stream_wrap(gx_device *device, gpuctx_stream handle, gx_stream **stream);

/* Takes back a stream of ours that has no work queued. */
void gx_stream_give(gx_stream *stream);

/* The handle now belongs to the user. */
void gx_stream_disown(gx_stream *stream);

/* Ends the record and its attachments, and the handle if that is ours. While a capture can be seen,
 * one with a destructor waits for the next such call, or for the one below. */
void gx_stream_end(gx_stream *stream);

/* Ends what has been kept past option `stream_cache`, unless a capture can be seen. Only for a call
 * in which the user expects destructors to run. */
void gx_stream_pool_shrink(gx_device *device);

void gx_stream_name(gx_stream *stream, const char *label);

/* Fills idle device memory on a stream that is in no capture, and waits for that. */
gpuctx_status gx_fill_aside(gx_device *device, void *ptr, int byte, size_t bytes);

/* The same for an upload. */
gpuctx_status gx_copy_aside(gx_device *device, void *dst, const void *src, size_t bytes);

/* Ends the idle streams. Attachments are destroyed only if `handles_alive`. */
void gx_stream_pool_close(gx_device *device, bool handles_alive);

/* CUDA cannot be asked about a non-blocking stream that has never come to the library. */
bool gx_capture_is_seen(gx_device *device);

#endif
