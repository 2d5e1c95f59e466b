/* The end of the road for a request: the message, and the user's callback.
 *
 * The callback runs between two tries of the public call, when the first has failed and, like any
 * failed call, has changed nothing. So it may do whatever the program could do between two calls.
 */
#ifndef GX_POOL_OOM_H
#define GX_POOL_OOM_H

#include "heap/heap.h"

/* One public call, over all its tries. */
typedef struct gx_tries {
    const void *named; /* the buffer, table or stream that it names; or NULL */
    bool named_has_ended;
    gx_device *device; /* that has refused this try `size` bytes; or NULL */
    size_t size;
    bool exhausted; /* the callback was not seen to free anything, and gets no further call */

    /* While the callback runs: what it has freed on that device, less what it has made. */
    bool in_callback;
    int64_t freed_bytes, freed_graphs;
} gx_tries;

/* False if there is no callback, and inside a call that has begun its tries. */
bool gx_tries_are_needed(void);
void gx_tries_begin(gx_tries *tries);
void gx_tries_end(const gx_tries *tries);

/* Runs the callback if `status` is a refusal of device memory. True asks for another try. */
bool gx_tries_go_on(gx_tries *tries, gpuctx_status *status);

/* The first line of a public call that may allocate device memory. `call` is that call itself. */
#define GX_RETRY_AFTER_CALLBACK(call, named_object)                                                \
    do {                                                                                           \
        if (gx_likely(!gx_tries_are_needed()))                                                     \
            break;                                                                                 \
        gx_tries gx_own_tries __attribute__((cleanup(gx_tries_end))) = {.named = (named_object)};  \
        gx_tries_begin(&gx_own_tries);                                                             \
        gpuctx_status gx_status = (call);                                                          \
        while (gx_tries_go_on(&gx_own_tries, &gx_status))                                          \
            gx_status = (call);                                                                    \
        return gx_status;                                                                          \
    } while (0)

/* For the end of a buffer, a table or a stream, whose handle a further try could not check. */
void gx_oom_note_end(const void *object);

/* Whether the frameworks' reclaimer has freed anything. No lock may be held. */
bool gx_reclaimer_run(gx_device *device);

/* What the callback frees (+1) and makes (-1). Outside it they do nothing. Warm paths need not call
 * them, being suspended while it runs. */
void gx_oom_count_block(const gx_heap *heap, const gx_block *block, int sign);
void gx_oom_count_graph(const gx_device *device, int sign);

/* Of all the heaps that share a budget with this one. */
size_t gx_live_in_budget(const gx_heap *heap);

/* After a fault these give GPUCTX_ERR_DEVICE_LOST. */
gpuctx_status gx_fail_out_of_memory(gx_heap *heap, size_t size);
gpuctx_status gx_fail_out_of_addresses(const gx_heap *heap, size_t size);
gpuctx_status gx_fail_sealed(const gx_heap *heap, size_t size);

#endif
