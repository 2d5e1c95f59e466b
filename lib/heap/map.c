#include "heap/map.h"

#include "base/lock.h"

#include <sys/mman.h>

#define HUGE_PAGE (2 * GX_MIB)

/* The entries start at the first huge page boundary of `room`. */
typedef struct leaf {
    struct leaf *next;
    size_t index;
    char room[GX_LARGE_UNIT / GX_GRANULE * GX_PLANE_ENTRIES * sizeof(gx_map_entry) + HUGE_PAGE];
} leaf;

_Atomic(gx_map_entry *) gx_map_leaves[(size_t)1 << (GX_ADDRESS_BITS - GX_LEAF_BITS)];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static leaf *leaves;

bool gx_map_cover(uintptr_t start, size_t size)
{
    if ((start + size) >> GX_ADDRESS_BITS)
        return false;
    GX_LOCKED(&lock);
    for (size_t i = start >> GX_LEAF_BITS; i <= (start + size) >> GX_LEAF_BITS; i++) {
        if (gx_map_leaves[i])
            continue;
        leaf *added = mmap(NULL, sizeof *added, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (added == MAP_FAILED)
            return false;
        /* Huge pages spare large blocks a TLB miss each, but would make the sparse planes resident.
         */
        void *entries = (void *)gx_round_up((uintptr_t)added->room, HUGE_PAGE);
        (void)madvise(added, sizeof *added, MADV_NOHUGEPAGE);
        (void)madvise(entries, gx_round_down(GX_PLANE_ENTRIES * sizeof(gx_map_entry), HUGE_PAGE),
                      MADV_HUGEPAGE);
        added->next = leaves;
        added->index = i;
        leaves = added;
        gx_map_leaves[i] = entries;
    }
    return true;
}

static gx_block *live_around(uintptr_t filed_at, uintptr_t address, uintptr_t *owner)
{
    gx_block *block = gx_map_peek(filed_at);
    if (!block)
        return NULL;
    /* A stale record may be changing under us, so it must read the same twice. */
    *owner = block->owner;
    uintptr_t start = block->start;
    size_t size = block->size;
    bool inside = gx_owner_heap(*owner) && address - start < size;
    return inside && gx_owner_heap(block->owner) && block->start == start && block->size == size
               ? block
               : NULL;
}

/* Between an address and its block's best-aligned one, nothing is better aligned. So that one is
 * the address rounded down or up to some power of two. */
gx_block *gx_map_find_live(const void *ptr, uintptr_t *owner)
{
    uintptr_t address = (uintptr_t)ptr;
    if (address >> GX_ADDRESS_BITS || !gx_peek(gx_map_leaves[address >> GX_LEAF_BITS]))
        return NULL;
    uintptr_t down = gx_round_down(address, GX_GRANULE);
    uintptr_t up = down + GX_GRANULE;
    while (down) {
        gx_block *block = live_around(down, address, owner);
        if (block)
            return block;
        down &= down - 1;
    }
    for (; !(up >> GX_ADDRESS_BITS); up += up & -up) {
        gx_block *block = live_around(up, address, owner);
        if (block)
            return block;
    }
    return NULL;
}

void gx_map_stop(void)
{
    GX_LOCKED(&lock);
    while (leaves) {
        leaf *gone = leaves;
        leaves = gone->next;
        gx_map_leaves[gone->index] = NULL;
        (void)munmap(gone, sizeof *gone);
    }
}
