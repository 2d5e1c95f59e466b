/* The end of the road for a request: the user's callback, and the message. */
#ifndef GX_POOL_OOM_H
#define GX_POOL_OOM_H

#include "heap/heap.h"

/* Whether the callback wants another try. One that is not seen to free anything gets its try, since
 * it may have made room some other way, but is `exhausted` for this request. No lock may be held.
 */
bool gx_oom_callback_run(gx_heap *heap, size_t size, bool *exhausted);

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
