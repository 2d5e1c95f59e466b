/* Contexts: two streams and three scratch buffers, each made on first use. */
#ifndef GPUCTX_CONTEXT_H
#define GPUCTX_CONTEXT_H

#include <gpuctx/types.h>

GPUCTX_BEGIN_DECLS

/* The context bound to this thread, else the thread's own on its current CUDA device. A thread
 * that has no current device is given one by option `affinity`. The library owns a thread's own
 * contexts, and releases them when it exits. */
GPUCTX_API gpuctx_status gpuctx_current(gpuctx **ctx);

/* As gpuctx_current, but creates nothing: GPUCTX_ERR_NOT_FOUND if there is no such context yet. */
GPUCTX_API gpuctx_status gpuctx_find_current(gpuctx **ctx);

/* A context that belongs to no thread. The caller ends it with gpuctx_destroy. A kernel launch
 * needs the device to be current, which gpuctx_current and gpuctx_bind see to and this does not. */
GPUCTX_API gpuctx_status gpuctx_create(int device, gpuctx **ctx);

/* Makes `ctx` what gpuctx_current gives on this thread, and its device current. NULL unbinds, and
 * leaves the device as it is. GPUCTX_ERR_STATE if another thread has bound or owns `ctx`. A thread
 * that exits with a context bound syncs and unbinds it. */
GPUCTX_API gpuctx_status gpuctx_bind(gpuctx *ctx);

/* Blocks until both streams are idle. Then reports, and clears, an error that an op raised.
 * GPUCTX_ERR_STATE during a capture. */
GPUCTX_API gpuctx_status gpuctx_sync(gpuctx *ctx);

/* Blocks until both streams are idle, then gives everything back, drops unread results, and prints
 * an unread op error on stderr. `ctx` stays usable, and blocks from gpuctx_malloc stay live.
 * GPUCTX_ERR_STATE during a capture, or while children from gpuctx_fork are not released. */
GPUCTX_API gpuctx_status gpuctx_release(gpuctx *ctx);

/* gpuctx_release, and the end of a context from gpuctx_create. Unbinds it from this thread;
 * GPUCTX_ERR_STATE if another thread has bound it. Succeeds on a lost device. An unread op error,
 * or a burst's launch that CUDA has refused, is reported after the context has ended. */
GPUCTX_API gpuctx_status gpuctx_destroy(gpuctx *ctx);

/* Ends this thread's own contexts, as its exit would, and unbinds. Blocks until their streams are
 * idle. A thread of a pool calls it so that gpuctx_shutdown can succeed; its next gpuctx_current
 * makes a new context. It fails where gpuctx_release would, and in a callback, and reports
 * errors as gpuctx_destroy does. */
GPUCTX_API gpuctx_status gpuctx_thread_release(void);

/* The context's device, or -1 if `ctx` is NULL or destroyed. Creates nothing. */
GPUCTX_API int gpuctx_device(const gpuctx *ctx);

/* How many multiprocessors its device has, for sizing a grid; -1 likewise. */
GPUCTX_API int gpuctx_multiprocessors(const gpuctx *ctx);

/* 1 if the context holds a stream or a scratch buffer, else 0. Creates nothing. */
GPUCTX_API int gpuctx_is_initialized(const gpuctx *ctx);

/* The stream for kernels, and the high-priority one for work beside them. The context owns both;
 * a handle is valid until the context is released or the stream is replaced. */
GPUCTX_API gpuctx_status gpuctx_exec_stream(gpuctx *ctx, gpuctx_stream *stream);
GPUCTX_API gpuctx_status gpuctx_special_stream(gpuctx *ctx, gpuctx_stream *stream);

/* Sets `bytes` bytes of device, pinned or managed memory, on the exec stream. Pageable memory,
 * another device's, and a range that runs past the end of one of our blocks, are refused. */
GPUCTX_API gpuctx_status gpuctx_fill(gpuctx *ctx, void *dst, int byte, size_t bytes);

/* Queues fn(arg) on the exec stream. It runs on another thread, and may neither call CUDA nor
 * throw. On the host backend this is how kernels run. */
GPUCTX_API gpuctx_status gpuctx_launch_host(gpuctx *ctx, void (*fn)(void *arg), void *arg);

/* The same, but `args` is copied, as a kernel's are. The copy lives until `fn` has run or, during a
 * capture, as long as the graph. */
GPUCTX_API gpuctx_status gpuctx_launch_host_copy(gpuctx *ctx, void (*fn)(void *args),
                                                 const void *args, size_t bytes);

/* The longest label, in bytes, without its terminating zero. */
#define GPUCTX_MAX_LABEL 63

/* Names the context in reports, traces and profilers. The label is copied: at most
 * GPUCTX_MAX_LABEL bytes. */
GPUCTX_API gpuctx_status gpuctx_set_label(gpuctx *ctx, const char *label);

/* A kind of object that a library hangs on contexts. Its address is the key, so make it static. */
typedef struct gpuctx_attachment_type {
    size_t struct_size;
    /* Runs with the context's device current. Returns GPUCTX_OK, or the status to pass on. Any
     * failure may mean a full device, so if the pool has idle memory to give back, it runs once
     * more: leave nothing behind on failure. It may throw. */
    gpuctx_status (*create)(gpuctx *ctx, void *user, void **object);
    /* Runs with that device current, once the stream's work is done. May be NULL; may not throw. It
     * is put off while it could break a capture, so an adopted stream may be gone by then. */
    void (*destroy)(void *object, void *user);
    void *user;
} gpuctx_attachment_type;

/* The context's object of this type, created on first use. It belongs to the exec stream: it is
 * recycled with the stream for the next context, and destroyed with it. So it may keep the stream,
 * but neither `ctx` nor a scratch address. */
GPUCTX_API gpuctx_status gpuctx_attachment(gpuctx *ctx, const gpuctx_attachment_type *type,
                                           void **object);

GPUCTX_END_DECLS

#endif
