/* Library calls that join a burst. One whose key has come before is captured on the exec stream,
 * which its library's handle is bound to. From then on the queue holds that graph in its place. */
#ifndef GX_BURST_CALLS_H
#define GX_BURST_CALLS_H

#include "burst/queue.h"

typedef struct gx_library_call {
    gpuctx_call fn;
    const void *key;
    size_t bytes;
} gx_library_call;

/* With no queue it is just called. */
gpuctx_status gx_calls_run(gpuctx *ctx, gx_launch_queue *queue, const gx_library_call *call);

/* Whether the exec stream is in such a capture. For the context's user. */
bool gx_calls_are_capturing(const gpuctx *ctx);

/* Under the device's guard. NULL does nothing. */
void gx_calls_release(struct gx_calls *calls, bool handles_alive);

/* gpuctx_wait touches the stream of a context that another thread may be using, and its caller
 * cannot know of these captures. So the two keep out of each other's way: `signals` counts such
 * waits, or is all ones during a capture. */
gpuctx_status gx_signal_begin(gpuctx *ctx, gpuctx **signalling);
void gx_signal_end(gpuctx *const *signalling);

/* For the rest of the enclosing block. */
#define GX_SIGNALLING(ctx)                                                                         \
    gpuctx *gx_signalling __attribute__((cleanup(gx_signal_end))) = NULL;                          \
    GX_TRY(gx_signal_begin((ctx), &gx_signalling))

#endif
