#include "pool/pinned_wait.h"

#include "base/wait.h"
#include "device/last_resort.h"
#include "heap/idle.h"
#include "heap/pending.h"

/* The time of a few slabs of the usual size. */
enum { LONGEST_ARRIVAL_NS = 200000000 };

/* Less than half of a transfer, so that a program which fills one block while another is in flight
 * gets both. */
enum { PENDING_BYTES_PER_NS = 128 };

gpuctx_status gx_pinned_wait(gx_heap *heap, const gx_request *request, gx_block **block)
{
    GX_ASSERT(gx_holds(&heap->budget->lock) && heap->pinned);
    for (uint64_t start = gx_now_ns(), insisted_at = 0; !*block;) {
        uint64_t now = gx_now_ns();
        bool arrives = heap->arriving && now - start < LONGEST_ARRIVAL_NS;
        bool passes = heap->pending && gx_heap_free(heap) >= request->size &&
                      (!insisted_at || now - insisted_at < request->size / PENDING_BYTES_PER_NS);
        if (!arrives && !passes)
            break;
        gx_lock_drop(&heap->budget->lock);
        if (arrives) {
            insisted_at = 0;
        } else if (!insisted_at) {
            (void)gx_lanes_insist(0);
            insisted_at = gx_now_ns();
        }
        gx_pause(now - start);
        gx_lock_take(&heap->budget->lock);
        if (heap->budget->shortage)
            break;
        GX_TRY(gx_pending_poll(heap, SIZE_MAX, SIZE_MAX));
        GX_TRY(gx_heap_take_idle(heap, request, block));
    }
    return GPUCTX_OK;
}
