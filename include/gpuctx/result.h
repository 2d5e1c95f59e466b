/* Small values and errors from kernels to the host, with no copy and no sync. */
#ifndef GPUCTX_RESULT_H
#define GPUCTX_RESULT_H

#include <gpuctx/types.h>

GPUCTX_BEGIN_DECLS

/* The largest value that can be published. gpuctx_result_fetch takes any size. */
#define GPUCTX_MAX_RESULT_BYTES 16
/* The bytes of an op's error message that are kept, without its terminating zero. */
#define GPUCTX_MAX_ERROR_MESSAGE 247

/* A token for one value. Pass it by value to the kernel, which publishes once (device.cuh).
 * Kernels are compiled against its layout, so that stays as it is: `slot` points to four 8-byte
 * words, each holding 4 bytes of the value below `tag`, so that no fence is needed. */
typedef struct gpuctx_result {
    uint64_t *slot;
    uint32_t tag;
    uint32_t index;
} gpuctx_result;

/* A new token; any number may be in flight. It ends when it is read or discarded, or the context
 * is released. One made during a capture is the graph's, and can be read after every replay. */
GPUCTX_API gpuctx_status gpuctx_result_create(gpuctx *ctx, gpuctx_result *result);

/* A new token for a value of any size that the work queued so far on the exec stream leaves in
 * device memory, such as a count from CUB. It queues a copy, so `src` may be freed at once, and a
 * wait for it is like gpuctx_event_sync: it does not wait for later work. An op that asked for no
 * result may keep the token in `op.result`, for gpuctx_op_end. */
GPUCTX_API gpuctx_status gpuctx_result_fetch(gpuctx *ctx, const void *src, size_t bytes,
                                             gpuctx_result *result);

/* Blocks until the value is published, copies its first `bytes` bytes, and ends the token. Spins
 * briefly, then yields the core. GPUCTX_ERR_KERNEL, which ends the token too, if an op raised an
 * error, or both streams ran dry with nothing published. GPUCTX_ERR_STATE during a capture.
 * The kernel may still be running when this returns, and its other writes may not be visible yet.
 * For a graph's token, `ctx` is the context that the graph was launched on, and the value is the
 * last replay's. If that has published none, it is an error, and never an earlier replay's. */
GPUCTX_API gpuctx_status gpuctx_result_wait(gpuctx *ctx, gpuctx_result result, void *value,
                                            size_t bytes);

/* The same, but gives GPUCTX_NOT_READY where that would wait. */
GPUCTX_API gpuctx_status gpuctx_result_poll(gpuctx *ctx, gpuctx_result result, void *value,
                                            size_t bytes);

/* Ends a token unread. A kernel that is already queued may still publish to it. */
GPUCTX_API gpuctx_status gpuctx_result_discard(gpuctx *ctx, gpuctx_result result);

/* Publishes from host code: a host function, on either backend. Any thread. */
GPUCTX_API gpuctx_status gpuctx_publish(gpuctx_result result, const void *value, size_t bytes);

/* Where ops report errors; mapped pinned memory that kernels write. The first error stays until
 * the context's next sync, result wait or poll returns it as GPUCTX_ERR_KERNEL. */
typedef struct gpuctx_error_slot {
    uint32_t state; /* 0 empty, 1 being written, 2 raised */
    int32_t code;   /* the library's while the slot is empty */
    char message[GPUCTX_MAX_ERROR_MESSAGE + 1];
} gpuctx_error_slot;

/* The context's slot, valid until it is released. Children of a fork share their parent's. After
 * gpuctx_graph_begin it is the graph's own, and the context that launches a replay reports its
 * error. A plain capture keeps this context's slot alive, and its replays raise their errors here.
 */
GPUCTX_API gpuctx_status gpuctx_errors(gpuctx *ctx, gpuctx_error_slot **slot);

/* Reports, and clears, an error that an op has raised by now, as gpuctx_sync would. It waits for
 * nothing, so GPUCTX_OK says nothing of work that is still queued. */
GPUCTX_API gpuctx_status gpuctx_errors_poll(gpuctx *ctx);

/* Raises an error from host code, a host function included. Any thread. A longer message is cut. */
GPUCTX_API gpuctx_status gpuctx_raise(gpuctx_error_slot *slot, int code, const char *message);

GPUCTX_END_DECLS

#endif
