/* Types that every other header uses, and the rules that hold for every call.
 *
 * - A call that fails writes no output, leaks nothing and changes nothing, including the thread's
 *   current device and CUDA's last error. gpuctx_last_error() then gives the cause.
 * - One thread at a time uses a context. A call that names no context is safe from any thread.
 * - A call that names a context works whichever device is current.
 * - A call waits for the device only where its comment says "Blocks", or when memory runs out.
 * - No call may be made from a host function, except gpuctx_publish and gpuctx_raise.
 * - Calls are named gpuctx_OBJECT_VERB, with no object for a context or the library. Arguments come
 *   in the order: context (or the stream that stands for one), object, inputs, outputs.
 * - Structs grow only at their end. The caller sets `struct_size` in one that has it. The
 *   others are array elements or kernel arguments, and grow with the symbol version of the calls
 *   that take them, so zero any member that you do not set. */
#ifndef GPUCTX_TYPES_H
#define GPUCTX_TYPES_H

#ifndef GPUCTX_WITHOUT_STANDARD_HEADERS_ /* see device.cuh */
#include <stddef.h>
#include <stdint.h>
#endif

/* The version of the headers. gpuctx_version gives that of the library in use. */
#define GPUCTX_VERSION_MAJOR 0
#define GPUCTX_VERSION_MINOR 3
#define GPUCTX_VERSION_PATCH 0

#ifdef __CUDACC_RTC__
#define GPUCTX_API __device__ /* NVRTC refuses even to see a host function */
#else
#define GPUCTX_API __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
#define GPUCTX_BEGIN_DECLS extern "C" {
#define GPUCTX_END_DECLS }
#else
#define GPUCTX_BEGIN_DECLS
#define GPUCTX_END_DECLS
#endif

/* What a call returns. After an error, gpuctx_last_error gives the cause and the remedy. */
typedef enum gpuctx_status {
    GPUCTX_OK = 0,
    GPUCTX_NOT_READY,       /* polled work is still running; not an error */
    GPUCTX_ERR_INVALID,     /* bad argument or option */
    GPUCTX_ERR_NO_DEVICE,   /* no driver, or no visible GPU */
    GPUCTX_ERR_NO_MEMORY,   /* of any kind, or a limit on it was reached */
    GPUCTX_ERR_NOT_FOUND,   /* no such context, resource, declaration or array */
    GPUCTX_ERR_STATE,       /* not now: bound elsewhere, capturing, sealed, exiting */
    GPUCTX_ERR_FORKED,      /* this process was forked after its parent's first use */
    GPUCTX_ERR_DEVICE_LOST, /* sticky device fault, or CUDA's context was destroyed under us */
    GPUCTX_ERR_KERNEL,      /* the user's op reported an error, or published no result */
    GPUCTX_ERR_CUDA         /* any other CUDA failure; gpuctx_last_code() has its code */
} gpuctx_status;

/* A context: the streams, scratch and cached memory with which one thread at a time works on one
 * device. context.h says who owns one. */
typedef struct gpuctx gpuctx;
/* A cudaStream_t, without CUDA's headers.
 *
 * As in CUDA, stream 0 is that of the calling thread's current CUDA context, which may be a green
 * one. In code built with `--default-stream per-thread` it is cudaStreamPerThread. A stream of a
 * context from cuCtxCreate is refused. */
typedef struct CUstream_st *gpuctx_stream;

#if defined(CUDA_API_PER_THREAD_DEFAULT_STREAM) && !defined(__CUDACC_RTC__)
static inline gpuctx_stream gpuctx_stream_meant_(gpuctx_stream stream)
{
    return stream ? stream : (gpuctx_stream)0x2;
}
#endif

/* One of a context's two streams. */
typedef enum gpuctx_stream_kind { GPUCTX_EXEC, GPUCTX_SPECIAL } gpuctx_stream_kind;

/* Where memory is, and so who can reach it. */
typedef enum gpuctx_memory_kind {
    GPUCTX_MEMORY_HOST,   /* pageable host memory, as from malloc */
    GPUCTX_MEMORY_PINNED, /* page-locked host memory, mapped so that kernels can reach it */
    GPUCTX_MEMORY_DEVICE, /* one device's, which the host cannot read */
    GPUCTX_MEMORY_MANAGED /* as from cudaMallocManaged: CUDA moves it to whoever uses it */
} gpuctx_memory_kind;

/* An owned resource is released once, after the work that uses it: by its deleter or, where that
 * is NULL, by the call that matches its origin. A borrowed one never is. */
typedef enum gpuctx_ownership { GPUCTX_BORROWED, GPUCTX_OWNED } gpuctx_ownership;

/* Copied by the call that takes it. `release` runs inside a later call of this library, or at
 * thread exit. It may call CUDA and this library, and may not throw.
 *
 * No lock is held, except in gpuctx_shutdown, which makes the calls of other threads wait until it
 * is over. A deleter that runs there may still call the library on its own thread, but must keep
 * nothing that it gets, and must not wait for another thread that calls the library. A second
 * gpuctx_shutdown from it is GPUCTX_ERR_STATE. */
typedef struct gpuctx_deleter {
    void (*release)(void *resource, void *user);
    void *user;
} gpuctx_deleter;

#endif
