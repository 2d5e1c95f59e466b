/* An op: all that one kernel launch needs, from one call.
 *
 *     gpuctx_op op;
 *     if ((status = gpuctx_op_begin(NULL, workspace_bytes, 1, GPUCTX_OP_RESULT, &op)))
 *         return status;
 *     sum<<<blocks, 256, 0, op.stream>>>(x, n, op);
 *     return gpuctx_op_end(&op, cudaGetLastError(), &total, sizeof total);
 */
#ifndef GPUCTX_OP_H
#define GPUCTX_OP_H

#include <gpuctx/result.h>

GPUCTX_BEGIN_DECLS

/* What an op may ask for beside workspace and tickets. With the third it says that it launches only
 * through the calls of burst.h. In a burst its `stream` is then a handle that CUDA refuses. */
enum { GPUCTX_OP_RESULT = 1, GPUCTX_OP_ERRORS = 2, GPUCTX_OP_NO_STREAM = 4 };

/* The library's: that handle is the only one with these low bits. */
#define GPUCTX_IS_NO_STREAM_(stream) (((uintptr_t)(stream)&7) == 4)

/* Pass it by value to the kernel. What was not asked for is zero. Kernels are compiled against its
 * layout, so that stays as it is. */
typedef struct gpuctx_op {
    gpuctx *ctx;
    gpuctx_stream stream;      /* the exec stream: launch here */
    void *workspace;           /* 512-byte aligned device memory, not cleared */
    unsigned *tickets;         /* for gpuctx_last_block: zero, and to be left at zero */
    gpuctx_error_slot *errors; /* for gpuctx_kernel_raise */
    gpuctx_result result;      /* for gpuctx_kernel_publish */
    uint64_t id;               /* the library's */
} gpuctx_op;

/* Opens an op on `ctx`, or on what gpuctx_current gives if that is NULL. `wants` is 0, or
 * GPUCTX_OP_* joined with `|`. The workspace comes from the pool, and is the op's alone.
 *
 * Every op that was opened needs one gpuctx_op_end or gpuctx_op_cancel. Ops may nest, and end in
 * any order. While one is open the exec stream cannot be replaced or moved; a release ends it.
 *
 * An op that begins in a capture serves that capture alone. One that is open when a capture begins
 * leaves its memory to the graph; with a plain capture, it must end before that does. */
GPUCTX_API gpuctx_status gpuctx_op_begin(gpuctx *ctx, size_t workspace_bytes, size_t tickets,
                                         unsigned wants, gpuctx_op *op);

/* Ends the op, also when it fails, and frees the workspace after the work queued so far.
 *
 * `launch` is CUDA's code for that work: cudaGetLastError() after <<<>>>, or what cuLaunchKernel
 * or CUB returned. The library cannot ask for it, since your code may have its own copy of CUDA's
 * runtime. Unless it is 0, the result is discarded and the call fails with that code.
 *
 * With a `value`, this blocks as gpuctx_result_wait does on `op->result`. With NULL it does not
 * wait, and a result stays yours to read or discard on `op->ctx`. */
GPUCTX_API gpuctx_status gpuctx_op_end(const gpuctx_op *op, int launch, void *value, size_t bytes);

/* Ends the op, and discards its result, after a failure of your own. It gives `status` back and
 * leaves gpuctx_last_error() as it is, so that you can return it. */
GPUCTX_API gpuctx_status gpuctx_op_cancel(const gpuctx_op *op, gpuctx_status status);

/* The device address of a copy of `data`, such as a shape or strides, which is read during the
 * call. Equal bytes are uploaded once for all threads of a device, and kept while they fit in
 * option `constant_limit`. The copy is 16-byte aligned and must not be written. It serves the work
 * queued on `op->stream` before the op ends, and every replay of that work: ask again for each op.
 * Zero bytes gives NULL. Blocks, for the upload alone, during a capture. */
GPUCTX_API gpuctx_status gpuctx_op_constant(const gpuctx_op *op, const void *data, size_t bytes,
                                            const void **address);

GPUCTX_END_DECLS

#endif
