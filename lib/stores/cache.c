#include "stores/cache.h"

#include "base/options.h"
#include "base/wait.h"
#include "heap/idle.h"
#include "stores/share.h"

#include <string.h>

/* A surplus goes once enough further frees have come to be worth an event, or at this bound. */
#define LARGEST_SURPLUS (128 * GX_MIB)
enum { FREES_PER_FLUSH = 64 };

/* What a sleeping thread can keep on a stream that nobody else may fence. */
#define MOST_OFF_LIMITS (64 * GX_MIB)

/* Each wait for a common cache adds the first, and each other use takes 1 away. At the second, a
 * thread is better off alone. */
enum { CONTENTION_PER_WAIT = 16, MOST_CONTENTION = 4096 };

/* A cache that allocates keeps the gaps between its small blocks, up to this bound, even when it
 * passes the rest on. */
#define MOST_GAPS_KEPT (16 * GX_MIB)

static gx_cache *cache_of(const gx_store *store)
{
    return GX_CONTAINER(store, gx_cache, store);
}

static inline gx_cache *enter_for(gx_cache *own, size_t size)
{
    gx_cache *cache = gx_cache_for(own, size);
    if (cache->store.common && gx_lock_try(&cache->store.turns)) {
        own->contention -= own->contention > 0;
    } else if (cache->store.common) {
        gx_lock_take(&cache->store.turns);
        if ((own->contention += CONTENTION_PER_WAIT) >= MOST_CONTENTION)
            gx_poke(own->large, NULL);
    }
    gx_biased_enter(&cache->store.lock);
    return cache;
}

void *gx_cache_alloc_any(gx_cache *own, bool pinned, size_t bytes, uint32_t context, gx_id home)
{
    if (gx_unlikely(bytes - 1 >= GX_MAX_BLOCK))
        return NULL;
    size_t size = gx_block_size(pinned, bytes);
    gx_cache *cache = enter_for(own, size);
    size_t index = gx_class_of(bytes).index;
    gx_block *block = bytes <= gx_largest_class(pinned) && cache->quick[index]
                          ? gx_cache_pop(cache, index)
                          : gx_cache_from_arena(cache, size, gx_block_alignment(size));
    void *ptr = NULL;
    if (block) {
        block->bin = (uint16_t)index;
        ptr = gx_cache_hand_out(cache, block, size, bytes, context, home);
    }
    gx_store_leave(&cache->store);
    return ptr;
}

/* Gives its size, which is gone from the block once that has merged. */
static inline size_t file_away(gx_cache *cache, bool pinned, gx_block *block)
{
    GX_ASSERT(gx_biased_is_held(&cache->store.lock) && gx_state_of(block) != GX_IDLE);
    size_t size = gx_peek(block->size);
    if (size > gx_largest_class(pinned) || !gx_cache_push(cache, pinned, block, size))
        gx_arena_put(gx_cache_arena_for(cache, size), block);
    return size;
}

static inline bool count_freed(gx_cache *cache, size_t bytes)
{
    long live = gx_peek(cache->store.live) - (long)bytes;
    gx_poke(cache->store.live, live);
    gx_store_note_turn(&cache->store);
    if (gx_unlikely(live < gx_peek(cache->store.low)))
        gx_poke(cache->store.low, live);
    return live < gx_peek(cache->flush_below);
}

static bool demand_flush(gx_cache *cache)
{
    gx_poke(cache->has_large, true);
    return true;
}

static inline bool put(gx_cache *cache, bool pinned, gx_block *block)
{
    size_t size = file_away(cache, pinned, block);
    bool full = count_freed(cache, size);
    return gx_unlikely(size >= cache->large_block) ? demand_flush(cache) : full;
}

bool gx_cache_take_over_pinned(gx_cache *cache, gx_store *from, gx_block *list)
{
    GX_ASSERT(cache->store.heap == from->heap && from->heap->pinned);
    size_t bytes = 0;
    gx_store_enter(&cache->store);
    for (gx_block *next; list; list = next) {
        next = list->next;
        bytes += file_away(cache, true, list);
    }
    bool full = bytes && count_freed(cache, bytes);
    /* Only now, so that a thread that is short of memory always sees the blocks somewhere. */
    gx_store_count(from, (long)bytes);
    gx_store_leave(&cache->store);
    return full;
}

bool gx_cache_put(gx_cache *cache, gx_parcel *parcel, gx_block *block)
{
    gx_store *store = &cache->store;
    if (!parcel)
        return put(cache, store->heap->pinned, block);
    gx_store_count(store, -(long)gx_peek(block->size));
    gx_store_note_turn(store);
    gx_parcel_put(&store->parcels, parcel, block);
    if (gx_peek(block->size) >= gx_min(cache->large_block, GX_LARGE_BLOCK))
        return demand_flush(cache);
    return gx_peek(store->live) < gx_peek(cache->flush_below) ||
           gx_peek(store->parcels.bytes) > GX_SURPLUS;
}

bool gx_cache_free_checked(gx_cache *own, gx_block *block, gx_cache **full)
{
    gx_cache *cache = enter_for(own, gx_peek(block->size));
    gx_parcel *parcel = NULL;
    bool taken = gx_store_welcomes(&cache->store, gx_block_home(block), &parcel) &&
                 gx_block_claim(block, cache->store.live_owner);
    if (taken && (parcel || !gx_cache_put_quickly(cache, false, block)) &&
        gx_cache_put(cache, parcel, block))
        *full = cache;
    gx_store_leave(&cache->store);
    return taken;
}

void gx_cache_free_any(gx_cache *own, bool pinned, gx_block *block)
{
    gx_cache *cache = enter_for(own, gx_peek(block->size));
    bool full = put(cache, pinned, block);
    gx_store_leave(&cache->store);
    if (gx_unlikely(full))
        gx_cache_relieve(cache);
}

static size_t limit_of(const gx_cache *cache, size_t share)
{
    const gx_heap *heap = cache->store.heap;
    const gx_lane *lane = cache->store.lanes[GPUCTX_EXEC];
    size_t limit = gx_min(gx_option_limit(GX_OPT_CACHE_LIMIT, heap->capacity),
                          lane && gx_lane_is_off_limits(lane) ? MOST_OFF_LIMITS : GX_MAX_BLOCK);
    limit = gx_min(limit, share);
    return heap->pinned ? limit : gx_min(limit, gx_option_limit(GX_OPT_IDLE_LIMIT, heap->capacity));
}

/* Warm calls do not change the store's total, so a threshold on the live bytes enforces a bound on
 * the cached ones. */
void gx_cache_set_threshold(gx_cache *cache)
{
    long baseline = gx_peek(cache->store.baseline);
    size_t share = gx_share_bytes(&cache->store);
    cache->large_block = gx_share_large_block(share);
    long at_limit = gx_peek(cache->store.total) - (long)limit_of(cache, share);
    long hard_floor = gx_greater(at_limit, baseline - (long)LARGEST_SURPLUS);
    /* Frees that only bring `live` back to where it has been may be of its own blocks, which it
     * will want again. */
    cache->lowest_baseline = gx_lesser(cache->lowest_baseline, baseline);
    long at_surplus = cache->lowest_baseline - (long)GX_SURPLUS;
    gx_poke(cache->flush_below, gx_greater(hard_floor, at_surplus));
    gx_poke(cache->hard_floor, hard_floor);
}

bool gx_cache_empty_classes(gx_cache *cache, size_t from_size)
{
    size_t before = cache->quick_bytes;
    for (size_t i = gx_class_of(from_size).index; i < GX_CLASSES && cache->quick_bytes; i++)
        for (gx_block *block; (block = gx_cache_pop(cache, i));)
            gx_arena_put(gx_cache_arena_for(cache, gx_peek(block->size)), block);
    return cache->quick_bytes < before;
}

/* Gaps that went to the other arena would be filled by larger blocks, and small ones would scatter.
 */
void gx_cache_merge(gx_cache *cache, bool keep_gaps)
{
    gx_arena *small = &cache->small;
    (void)gx_cache_empty_classes(cache, GX_GRANULE);
    for (gx_block *pages; (pages = gx_arena_find(small, GX_PAGE_BYTES, GX_PAGE_BYTES, false));) {
        gx_arena_remove(small, pages);
        gx_arena_put(&cache->arena, pages);
    }
    if (!keep_gaps || !cache->refills || cache->store.heap->pinned ||
        gx_peek(small->bytes) >
            gx_min(MOST_GAPS_KEPT, limit_of(cache, gx_share_bytes(&cache->store)) / 4))
        gx_arena_put_list(&cache->arena, gx_arena_take_all(small));
}

/* Free space that touches no live block is no gap, and may complete a run for someone else. */
static bool is_gap(const gx_block *block)
{
    uintptr_t owner = 0;
    return gx_map_find_live((void *)gx_block_end(block), &owner) ||
           gx_map_find_live((char *)gx_block_ptr(block) - 1, &owner);
}

static void gather_small(gx_cache *cache, bool keep_gaps)
{
    gx_cache_merge(cache, keep_gaps);
    for (gx_block *next, *each = gx_arena_take_all(&cache->small); each; each = next) {
        next = each->next;
        gx_arena_put(is_gap(each) ? &cache->small : &cache->arena, each);
    }
}

static gx_block *give_up(gx_store *store, gx_giving how)
{
    gx_cache *cache = cache_of(store);
    if (how != GX_ALL_BUT_SMALL)
        gather_small(cache, how == GX_ALL_BUT_GAPS);
    gx_poke(cache->has_large, false);
    gx_block *list = gx_store_send(store, gx_arena_take_all(&cache->arena));
    gx_cache_set_threshold(cache);
    if (how == GX_RECORDS_TOO) {
        gx_spares_shrink(&cache->arena.spares, 0);
        gx_spares_shrink(&cache->small.spares, 0);
    }
    return list;
}

static size_t listed_bytes(const gx_store *store)
{
    const gx_cache *cache = cache_of(store);
    size_t bytes = gx_peek(cache->arena.bytes) + gx_peek(cache->small.bytes);
    for (size_t i = 0; i < GX_CLASSES; i++)
        bytes += gx_blocks_bytes(cache->quick[i]);
    return bytes;
}

gpuctx_status gx_cache_attach(gx_cache *cache, gx_heap *heap, const gx_store *store)
{
    static const gx_store_ops ops = {give_up, listed_bytes, false};
    memset(cache, 0, offsetof(gx_cache, arena));
    gx_arena_init(&cache->arena, GX_CACHED);
    gx_arena_init(&cache->small, GX_CACHED);
    cache->refill = GX_FIRST_REFILL;
    cache->store = *store;
    GX_TRY(gx_store_attach(&cache->store, heap, &ops));
    gx_cache_set_threshold(cache);
    return GPUCTX_OK;
}

void gx_cache_hand_over(gx_cache *from, gx_cache *to)
{
    GX_ASSERT(gx_holds(&gx_stores_lock) && from->store.lanes[GPUCTX_EXEC]->common == to);
    gx_store_enter(&to->store);
    gx_biased_visit(&from->store.lock);
    /* What is in use will be freed there too, and is no surplus. */
    to->store.baseline -= (long)gx_store_in_use(&from->store);
    gx_block *list = gx_store_send(&from->store, gx_arena_take_all(&from->arena));
    gx_biased_end_visit(&from->store.lock);
    gx_store_receive(&to->store, list);
    gx_store_note_turn(&to->store);
    gx_arena_put_list(&to->arena, list);
    gx_cache_set_threshold(to);
    gx_store_leave(&to->store);
}

void gx_cache_review(gx_cache *cache)
{
    gx_store_enter(&cache->store);
    gx_cache_set_threshold(cache);
    gx_store_leave(&cache->store);
}

/* A cache with too much has no use for long refills, which break up the heap's long runs. */
static void forget_appetite(gx_cache *cache)
{
    if (gx_peek(cache->store.unbounded))
        return;
    cache->refill = GX_FIRST_REFILL;
    cache->refills = cache->refills > 0;
    cache->shed_at_refill = 0;
}

/* Only a new low shows that. A cache that has left a common one stays below 0 for good, since its
 * first blocks came from there. */
static bool frees_others_blocks(const gx_cache *cache)
{
    return gx_peek(cache->store.live) < cache->lowest_baseline ||
           gx_peek(cache->store.parcels.bytes);
}

void gx_cache_relieve(gx_cache *cache)
{
    gx_store *store = &cache->store;
    size_t frees = FREES_PER_FLUSH * gx_max(gx_peek(store->parcels.count), 1);
    bool has_large = gx_peek(cache->has_large);
    if (!has_large && gx_peek(store->live) >= gx_peek(cache->hard_floor) &&
        gx_peek(store->parcels.bytes) < LARGEST_SURPLUS && ++cache->frees_over < frees)
        return;
    cache->frees_over = 0;
    gx_store_enter(store);
    forget_appetite(cache);
    if (frees_others_blocks(cache))
        store->heap->handoffs++;
    gx_store_leave(store);
    GX_NO_CANCEL();
    if (gx_store_flush(store, has_large ? GX_ALL_BUT_SMALL : GX_ALL_BUT_GAPS, GX_BY_OWNER))
        gx_heap_settle(store->heap);
}
