/* Steering and watching a device's pool. */
#ifndef GPUCTX_POOL_H
#define GPUCTX_POOL_H

#include <gpuctx/types.h>

GPUCTX_BEGIN_DECLS

/* Makes the pool hold `bytes` of idle device memory in one piece, ahead of need. The reserve lasts
 * until a trim, unless option `device_limit` is lowered. It does not go back with age or for option
 * `idle_limit`, and it survives a request that is refused. Reserves do not add up: the largest
 * counts. */
GPUCTX_API gpuctx_status gpuctx_reserve(int device, size_t bytes);

/* Gives idle device and pinned memory back to the driver, from every thread's cache too, keeping
 * at most `keep_bytes` of each. Memory that queued work still uses stays. Waits for the whole
 * device if there is a slab to free, if the reclaimer of adapters.h has blocks, or if memory waits
 * for a stream that has been in a plain capture. */
GPUCTX_API gpuctx_status gpuctx_trim(int device, size_t keep_bytes);

/* Lets kernels on `peer` reach the pool of `device`, now and as it grows. GPUCTX_ERR_INVALID if
 * the hardware cannot, or if either device has all the peers that it can have. */
GPUCTX_API gpuctx_status gpuctx_enable_peer_access(int device, int peer);

/* While `sealed` is not 0, a call that needs device or pinned memory or a stream from the driver
 * for this device fails with GPUCTX_ERR_STATE, and idle memory is kept. A capture may still make a
 * stream for the library's own use. */
GPUCTX_API gpuctx_status gpuctx_set_sealed(int device, int sealed);

/* Called on the allocating thread, with no lock held, when nothing else can make room for `bytes`
 * of device memory, and never after a fault. Returning non-zero asks for another try. It is called
 * again for as long as each call frees more than it allocates, whatever other threads take.
 *
 * The call that allocates has failed by then and changed nothing, and another try makes it again
 * from its start. So the callback may make any call, and may throw, but not longjmp. If it ends the
 * context, stream, buffer or table that the call names, the call fails. It must not destroy that
 * stream through CUDA, which the library cannot see. The thread's current device is restored after
 * it. An allocation in it does not call it again. */
typedef int (*gpuctx_oom_callback)(int device, size_t bytes, void *user);

/* Sets the function that may free memory before a request for device memory is refused, and the
 * `user` that it gets. One for the process; NULL removes it. This does not wait for an old one that
 * another thread is running. */
GPUCTX_API gpuctx_status gpuctx_set_oom_callback(gpuctx_oom_callback callback, void *user);

/* What gpuctx_get_stats gives. Live bytes count each block at its rounded size: a multiple of 512
 * bytes, and above 8 KiB at most an eighth more than was asked for.
 *
 * live_peak is exact while one context allocates. With several it is an estimate, because warm
 * calls share no counter. */
typedef struct gpuctx_stats {
    size_t struct_size;                          /* set by the caller, so fields can be added */
    size_t live_bytes, live_peak;                /* device memory handed out, scratch included */
    size_t held_bytes, held_peak;                /* device memory taken from the driver */
    size_t pinned_live_bytes, pinned_held_bytes; /* for the whole process */
    size_t contexts, streams, events;            /* that exist now, cached ones included */
    uint64_t driver_allocations;                 /* of device and pinned memory, so far */
} gpuctx_stats;

/* Gives a device's totals of memory, contexts, streams and events. Does not initialise the
 * device. */
GPUCTX_API gpuctx_status gpuctx_get_stats(int device, gpuctx_stats *stats);

/* Sets live_peak and held_peak to what is live and held now. Does not initialise the device. */
GPUCTX_API gpuctx_status gpuctx_reset_peaks(int device);

/* The largest block that gpuctx_malloc could give now, from the pool's free memory and the
 * device's, within option `device_limit`. Smaller blocks may add up to more. Freed blocks count,
 * although a request may have to wait for their work. What still counts as live is left out, such
 * as a destroyed graph's memory until it has returned.
 *
 * The figure is too high in two cases: a request cannot get the blocks that were last freed on a
 * stream while that is in a plain capture, nor on a sealed device once it has been in one.
 *
 * Nothing is set aside, so other threads and processes may take it first. Leave room too for what
 * CUDA itself will need. This initialises the device, waits for no work, and takes longer the more
 * blocks are live. */
GPUCTX_API gpuctx_status gpuctx_get_available(int device, size_t *bytes);

/* How gpuctx_report writes: text for people, or JSON for programs. */
typedef enum gpuctx_format { GPUCTX_TEXT, GPUCTX_JSON } gpuctx_format;

/* Who holds what, by device and by context. `text` gets a string that the caller ends with free. */
GPUCTX_API gpuctx_status gpuctx_report(gpuctx_format format, char **text);

GPUCTX_END_DECLS

#endif
