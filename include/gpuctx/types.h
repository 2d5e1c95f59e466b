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

typedef enum gpuctx_status {
    GPUCTX_OK = 0,
    GPUCTX_NOT_READY,     /* polled work is still running; not an error */
    GPUCTX_ERR_INVALID,   /* bad argument or option */
    GPUCTX_ERR_NO_DEVICE, /* no driver, or no visible GPU */
    GPUCTX_ERR_NO_MEMORY,
    GPUCTX_ERR_NOT_FOUND,
    GPUCTX_ERR_STATE, /* not now: bound elsewhere, capturing, sealed, exiting */
    GPUCTX_ERR_FORKED,
    GPUCTX_ERR_DEVICE_LOST, /* sticky device fault, or CUDA's context was destroyed under us */
    GPUCTX_ERR_KERNEL,      /* the user's op reported an error, or published no result */
    GPUCTX_ERR_CUDA         /* any other CUDA failure; gpuctx_last_code() has its code */
} gpuctx_status;

typedef struct gpuctx gpuctx;
typedef struct CUstream_st *gpuctx_stream; /* cudaStream_t, without CUDA's headers */

/* As in CUDA, stream 0 is that of the calling thread's current CUDA context, which may be a green
 * one. In code built with `--default-stream per-thread` it is cudaStreamPerThread. A stream of a
 * context from cuCtxCreate is refused. */
#if defined(CUDA_API_PER_THREAD_DEFAULT_STREAM) && !defined(__CUDACC_RTC__)
static inline gpuctx_stream gpuctx_stream_meant_(gpuctx_stream stream)
{
    return stream ? stream : (gpuctx_stream)0x2;
}
#endif

/* One of a context's two streams. */
typedef enum gpuctx_stream_kind { GPUCTX_EXEC, GPUCTX_SPECIAL } gpuctx_stream_kind;

typedef enum gpuctx_memory_kind {
    GPUCTX_MEMORY_HOST,   /* pageable */
    GPUCTX_MEMORY_PINNED, /* and mapped */
    GPUCTX_MEMORY_DEVICE,
    GPUCTX_MEMORY_MANAGED
} gpuctx_memory_kind;

/* An owned resource is released once, after the work that uses it: by its deleter or, where that
 * is NULL, by the call that matches its origin. A borrowed one never is. */
typedef enum gpuctx_ownership { GPUCTX_BORROWED, GPUCTX_OWNED } gpuctx_ownership;

/* Copied by the call that takes it. `release` runs inside a later call of this library, or at
 * thread exit, with no lock held. It may call CUDA, and may not throw. */
typedef struct gpuctx_deleter {
    void (*release)(void *resource, void *user);
    void *user;
} gpuctx_deleter;

#endif
