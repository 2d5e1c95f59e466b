/* Bursts: launches that a context holds back, and hands to the driver together.
 *
 *     gpuctx_burst_begin(ctx);
 *     status = solve(ctx); // its ops launch with gpuctx_op_launch
 *     return gpuctx_burst_end(ctx, status);
 *
 * Held launches run once each, in order with each other and with all that goes through this
 * library. They start at the latest with:
 *
 * - gpuctx_burst_flush, or the end of the outermost burst;
 * - any call that queues other work on the exec stream, waits for it or polls it, or waits for or
 *   polls a result or op errors;
 * - any call that hands out the exec stream or an attachment.
 *
 * CUDA knows nothing of them until then. So a handle of the stream, or of a library that is bound
 * to it, comes after the launches that were made before you fetched it. After any later launch or
 * body, fetch it again or flush: a wait for a result is not enough. That goes for a handle from
 * before the burst too, and cudaDeviceSynchronize does not wait for held launches. Flush before you
 * wait for a kernel in a way of your own, and before a plain capture on such a handle. */
#ifndef GPUCTX_BURST_H
#define GPUCTX_BURST_H

#include <gpuctx/op.h>

GPUCTX_BEGIN_DECLS

/* Opens a burst: from here to the matching gpuctx_burst_end, the context may hold back what its ops
 * launch through this header.
 *
 * Bursts nest, and only the outermost end hands anything over. One stays open through a release or
 * a reset, and ends with its context. Binding another context starts no held launch. */
GPUCTX_API gpuctx_status gpuctx_burst_begin(gpuctx *ctx);

/* Ends the burst, also when it fails. `status` is that of your own work: unless it is GPUCTX_OK,
 * it is given back and gpuctx_last_error() stays as it is. Otherwise the outermost end fails as
 * gpuctx_burst_flush does. */
GPUCTX_API gpuctx_status gpuctx_burst_end(gpuctx *ctx, gpuctx_status status);

/* Starts the held launches, and waits for nothing. If CUDA has refused a held launch, this fails
 * once with the kernel's name, unless a wait or a copy has done so. The others have still run.
 * GPUCTX_ERR_STATE if a plain capture has begun over held launches, which wait for its end. */
GPUCTX_API gpuctx_status gpuctx_burst_flush(gpuctx *ctx);

/* The most arguments that one gpuctx_launch may have. */
#define GPUCTX_MAX_ARGUMENTS 256

/* One argument of a kernel. It has the type of the parameter: nothing is converted. */
typedef struct gpuctx_argument {
    const void *value;
    size_t bytes;
} gpuctx_argument;

/* Initialises a gpuctx_argument with the address and the size of a variable, which is read when you
 * launch. */
/* clang-format off */
/* NOLINTNEXTLINE(bugprone-sizeof-expression): an argument may be a pointer */
#define GPUCTX_ARGUMENT(variable) {&(variable), sizeof(variable)}
/* clang-format on */

/* What stands for a kernel on the host backend. It runs once for a launch, as a host function
 * does, with the addresses of copies of the arguments. It must outlive the burst. */
typedef struct gpuctx_host_kernel {
    const char *name;
    void (*run)(void *const *arguments);
} gpuctx_host_kernel;

/* Zero what you do not set. */
typedef struct gpuctx_launch {
    /* On a GPU, set one of the first two. The host backend reads only the third. */
    struct CUfunc_st *function; /* a CUfunction, as from cuModuleGetFunction */
    struct CUkern_st *kernel;   /* a CUkernel, as from cuLibraryGetKernel or cudaGetKernel */
    const gpuctx_host_kernel *host;

    unsigned grid[3], block[3]; /* none may be 0 */
    size_t shared_bytes;        /* of dynamic shared memory */
    const gpuctx_argument *arguments;
    size_t argument_count;

    /* An array of CUlaunchAttribute or cudaLaunchAttribute. A launch with any is not held. */
    const void *attributes;
    size_t attribute_count;
} gpuctx_launch;

/* Launches a kernel for an open op, on the exec stream. All of `launch` is read during the call.
 * In a burst it may be held, if every open op was begun there with GPUCTX_OP_NO_STREAM. The
 * kernel's module must then stay loaded until the outermost burst has ended.
 *
 * The op stays open after a failure, which names the kernel. */
GPUCTX_API gpuctx_status gpuctx_op_launch(const gpuctx_op *op, const gpuctx_launch *launch);

/* The threads in each block of a body. */
#define GPUCTX_BODY_THREADS 512

/* About the most elements for which a simple body is fastest as one block. */
#define GPUCTX_ONE_BLOCK_ELEMENTS 8192

/* A body with a larger closure is always launched. */
#define GPUCTX_MAX_RESIDENT_BYTES 512

/* An op's body. For a GPU, <gpuctx/body.hpp> fills this in. For the host backend set the first two,
 * and zero the rest. */
typedef struct gpuctx_body {
    uint64_t *id; /* a static variable of this body alone: it starts as 0, and is the library's */
    void (*host)(const void *closure); /* runs once for an op, with a copy of the closure */

    unsigned version;
    struct gpuctx_body_kernel {
        struct CUfunc_st *function;
        struct CUkern_st *kernel;
    } alone, resident;
} gpuctx_body;

/* Launches a body for an open op, as gpuctx_op_launch does a kernel. `closure` is all that it gets,
 * and is read during the call.
 *
 * In a burst, bodies of one block that follow each other go to a kernel that stays on the stream,
 * with no launch. That kernel ends with any other work on the stream, a flush, a call that hands
 * the stream out, or a short silence. While it is far behind, this call waits. */
GPUCTX_API gpuctx_status gpuctx_op_run(const gpuctx_op *op, const gpuctx_body *body,
                                       unsigned blocks, const void *closure, size_t bytes);

/* Queues the work of a library, such as cuBLAS or CUB, on `stream`, and does nothing else. Describe
 * a failure with gpuctx_fail. */
typedef gpuctx_status (*gpuctx_call)(gpuctx *ctx, gpuctx_stream stream, const void *key);

/* Has `call` queue its work for an open op. Outside a burst that is all.
 *
 * In a burst, the work of a function and a key that have come before is captured, and from then on
 * is repeated without a call. So the bytes of `key` must decide that work: every address, size,
 * scalar and mode is in there by value. Only an attachment of `ctx`, which `call` fetches itself,
 * may be left out. Keys are kept from one burst to the next, so where a new handle, plan or module
 * can have the address of an old one, add a number that tells them apart. Option `debug` calls it
 * each time, and fails if the work differs. Zero the key's padding, or equal keys will differ.
 *
 * Work other than kernels and fills is never repeated, nor is that of a function which allocates,
 * copies or runs ops here. To find that out, it may be called twice, so a `call` that fails should
 * clear CUDA's last error. A key's first call is never captured, and may make an attachment.
 *
 * That capture takes some microseconds, on the exec stream. Meanwhile no other thread may use a
 * handle of that stream, or call cudaDeviceSynchronize. Nothing is captured on a stream that
 * another thread has passed to gpuctx_malloc_async, gpuctx_free_async or gpuctx_record_use. */
GPUCTX_API gpuctx_status gpuctx_op_call(const gpuctx_op *op, gpuctx_call call, const void *key,
                                        size_t bytes);

/* Gives an op with GPUCTX_OP_NO_STREAM its stream after all, in `op->stream`. Held launches start
 * now, and no more are held until the op ends. */
GPUCTX_API gpuctx_status gpuctx_op_stream(gpuctx_op *op);

GPUCTX_END_DECLS

#endif
