/* The host backend's streams, and the implicit order between stream 0 and the blocking ones. */
#ifndef GX_HOST_STREAM_H
#define GX_HOST_STREAM_H

#include "backend/host/types.h"

static inline bool gx_host_is_default_stream(gpuctx_stream handle)
{
    return (uintptr_t)handle <= (uintptr_t)GX_STREAM_PER_THREAD;
}

/* The result is valid until the lock is let go. A fault of its device is an error, and so is a
 * stream that the library's call does not name (base/named_streams.h). */
gx_code gx_host_stream_find(gpuctx_stream handle, gx_host_stream **stream);

/* The same without the test that the call names the stream. */
gx_code gx_host_stream_look_up(gpuctx_stream handle, gx_host_stream **stream);

/* Queues or captures the work. If queued, it comes after `also` too, and is the stream's last. */
gx_code gx_host_stream_add(gx_host_stream *stream, const gx_host_work *work, gx_host_task *also);

/* The same for a caller's handle, in a call that needs a current device. */
gx_code gx_host_enqueue(gpuctx_stream handle, const gx_host_work *work);

/* Submits a task that is already ordered after the stream, as its last. */
void gx_host_stream_submit(gx_host_stream *stream, gx_host_task *task);

/* Work that is already queued still runs. */
void gx_host_stream_end(gx_host_object *object);

/* Frees the records of the device's default streams that have no work and no capture. */
void gx_host_idle_streams_end(gx_host_device *device);

void gx_host_add_streams(gx_backend *table);

#endif
