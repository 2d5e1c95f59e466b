/* Blocks that were freed into a local store, but whose home is elsewhere. The store may not reuse
 * them, since that home's work may not be done. They gather here, in one parcel for each home, so
 * that one message serves many. All these calls are made inside the store's lock.
 *
 * A parcel goes to the heap, behind a fence on the stream that freed it and a message to its home.
 * Sending it to its home's cache would make each cache a private heap, and contexts that hand
 * blocks over would then hold twice as much (tests/memory/placement.c). */
#ifndef GX_STORES_PARCELS_H
#define GX_STORES_PARCELS_H

#include "device/capture.h"
#include "heap/deferral.h"

typedef struct gx_parcel {
    gx_deferral deferral; /* with empty fences for the store's lanes, so sending it cannot fail */
    gx_id_link by_home;
    uint64_t captures_seen; /* when its home was found to be in none */
} gx_parcel;

typedef struct gx_parcels {
    gx_link list;
    gx_id_table by_home;
    _Atomic size_t bytes, count;
} gx_parcels;

/* The parcel that may take a live block as it is, or NULL. It takes no lock. */
static inline gx_parcel *gx_parcel_at_hand(gx_parcels *parcels, gx_id home)
{
    gx_id_link *found = gx_id_table_first(&parcels->by_home, home);
    gx_parcel *parcel = found ? GX_CONTAINER(found, gx_parcel, by_home) : NULL;
    return parcel && parcel->captures_seen == gx_peek(gx_captures_seen) ? parcel : NULL;
}

/* Finds or makes that parcel. NULL if the home is capturing a graph that must keep the block, or
 * the host is out of memory. */
gx_parcel *gx_parcel_for(gx_parcels *parcels, gx_heap *heap, gx_id home);

static inline void gx_parcel_put(gx_parcels *parcels, gx_parcel *parcel, gx_block *block)
{
    GX_ASSERT(gx_state_of(block) == GX_LIVE || gx_state_of(block) == GX_RETAINED);
    gx_poke(block->owner, GX_CACHED);
    block->next = parcel->deferral.blocks.list;
    parcel->deferral.blocks.list = block;
    gx_poke(parcels->bytes, gx_peek(parcels->bytes) + gx_peek(block->size));
}

/* Moves the deferral of every parcel to `taken`. */
void gx_parcels_take(gx_parcels *parcels, gx_link *taken);

/* Merges the neighbours in one of those. Done here, it is not done under the heap's lock. */
gx_block *gx_parcel_merge(gx_block *list);

size_t gx_parcels_listed_bytes(const gx_parcels *parcels);

#endif
