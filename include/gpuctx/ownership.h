/* Who owns each of a context's five resources. Changes are refused during a capture. */
#ifndef GPUCTX_OWNERSHIP_H
#define GPUCTX_OWNERSHIP_H

#include <gpuctx/scratch.h>

GPUCTX_BEGIN_DECLS

/* What a context holds and makes on first use: the buffer of each gpuctx_slot, and its two
 * streams. */
typedef enum gpuctx_resource {
    GPUCTX_RESOURCE_REDUCTION,
    GPUCTX_RESOURCE_SCALAR,
    GPUCTX_RESOURCE_ALLOCATION,
    GPUCTX_RESOURCE_EXEC_STREAM,
    GPUCTX_RESOURCE_SPECIAL_STREAM
} gpuctx_resource;

/* Puts the caller's buffer in a slot: 256-byte aligned device memory of the context's device, or
 * managed or pinned memory. The old buffer, if owned, is released after the work queued so far, at
 * the latest by the next sync. A deleter goes with GPUCTX_OWNED only. A reduction buffer is zeroed
 * when it is first handed out. After a failure the buffer is still the caller's. */
GPUCTX_API gpuctx_status gpuctx_adopt_scratch(gpuctx *ctx, gpuctx_slot slot, void *ptr,
                                              size_t bytes, gpuctx_ownership ownership,
                                              const gpuctx_deleter *deleter);

/* The same for a stream of the context's device, which is ordered after the one it replaces. A
 * borrowed stream must outlive its place in the context. Stream 0 can only be borrowed, and
 * cudaStreamPerThread is refused because it means another stream on each thread. So 0 is the legacy
 * stream here however the caller was built; that is ordered with every thread's. With a green
 * context of the device current it is that one's, and the handle means it only there. */
GPUCTX_API gpuctx_status gpuctx_adopt_stream(gpuctx *ctx, gpuctx_stream_kind kind,
                                             gpuctx_stream stream, gpuctx_ownership ownership,
                                             const gpuctx_deleter *deleter);

/* Changes the flag and the deleter of a resource that the context holds (else
 * GPUCTX_ERR_NOT_FOUND). One that the library made counts as adopted once it is borrowed or has a
 * deleter: end it with gpuctx_free or cudaStreamDestroy. */
GPUCTX_API gpuctx_status gpuctx_set_ownership(gpuctx *ctx, gpuctx_resource resource,
                                              gpuctx_ownership ownership,
                                              const gpuctx_deleter *deleter);

/* Takes a resource out of the context without releasing it; the next request makes a new one.
 * `handle` gets the address or the stream, which the caller now owns. For a stream this blocks
 * until the context is idle. What gpuctx_borrow lent can be detached only from its lender. */
GPUCTX_API gpuctx_status gpuctx_detach(gpuctx *ctx, gpuctx_resource resource, void **handle);

/* What gpuctx_get_resource_info gives. Set `struct_size` first. */
typedef struct gpuctx_resource_info {
    size_t struct_size;
    int present; /* 0: not made yet, and the rest is zero */
    int adopted;
    gpuctx_ownership ownership;
    void *handle; /* the address or the stream */
    size_t bytes; /* 0 for a stream */
} gpuctx_resource_info;

/* Says whether the context holds a resource, and gives its handle and who owns it. Creates nothing.
 * Asking about the exec stream hands it out, and so starts a burst's held launches. */
GPUCTX_API gpuctx_status gpuctx_get_resource_info(gpuctx *ctx, gpuctx_resource resource,
                                                  gpuctx_resource_info *info);

/* Releases `to`, which blocks, then hands it all that `from` holds: resources with their flags,
 * queued work, results and op errors. `from` is left empty and usable. Both are on one device.
 * Frees of the blocks that `from` has allocated then wait for the work of `to`. */
GPUCTX_API gpuctx_status gpuctx_move(gpuctx *to, gpuctx *from);

/* Releases `borrower`, which blocks, then lends it all five resources of `lender`, making those
 * that are missing. What `lender` owns lives until both have let go. Both are on one device. */
GPUCTX_API gpuctx_status gpuctx_borrow(gpuctx *borrower, gpuctx *lender);

GPUCTX_END_DECLS

#endif
