#include "stores/share.h"

/* What a cache keeps is no longer free, so 16 of them come to a ninth of the room, and no number of
 * them to all of it. */
enum { SHARES = 128 };

/* With less, the lists of size classes would keep being emptied. */
#define LEAST_SHARE (4 * GX_MIB)

/* A pinned cache has only small blocks, and its slabs never age. */
#define LARGEST_PINNED_SHARE (64 * GX_MIB)

/* So many requests in a row show that the other caches want nothing. */
enum { REQUESTS_ALONE = 1024 };

size_t gx_share_bytes(const gx_store *store)
{
    const gx_heap *heap = store->heap;
    if (gx_peek(store->unbounded))
        return GX_MAX_BLOCK;
    size_t room =
        gx_excess(gx_heap_may_hold(heap), gx_peek(heap->budget->held)) + gx_heap_free(heap);
    size_t share = gx_max(gx_round_down(room / SHARES, GX_MIB), LEAST_SHARE);
    return heap->pinned ? gx_min(share, LARGEST_PINNED_SHARE) : share;
}

/* With a quarter, the blocks of 512 KiB that 16 threads keep apart leave so many holes that the
 * traces of the whole programs do not fit in 1.05 times their peak. */
size_t gx_share_large_block(size_t share)
{
    return share == GX_MAX_BLOCK ? SIZE_MAX : gx_min(share / 8, GX_LARGE_BLOCK);
}

void gx_share_note_request(gx_store *store)
{
    gx_heap *heap = store->heap;
    const void *last = atomic_exchange_explicit(&heap->last_asker, store, memory_order_relaxed);
    if (last && last != store) {
        gx_poke(heap->requests_in_a_row, 0);
        gx_poke(store->unbounded, false);
    } else if (++heap->requests_in_a_row >= REQUESTS_ALONE) {
        gx_poke(store->unbounded, !heap->pinned);
    }
}

void gx_share_forget(gx_store *store)
{
    const void *expected = store;
    atomic_compare_exchange_strong(&store->heap->last_asker, &expected, NULL);
}
