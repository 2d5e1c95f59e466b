#include "heap/map.h"

#include "base/lock.h"

#include <sys/mman.h>
#include <unistd.h>

#define HUGE_PAGE (2 * GX_MIB)
#define LEAF_SPAN ((size_t)1 << GX_LEAF_BITS)
#define PLANES (GX_LARGE_UNIT / GX_GRANULE)
#define PLANE_BYTES (GX_PLANE_ENTRIES * sizeof(gx_map_entry))

/* Memory that comes in stretches up to this size is for many blocks, whose entries lie densely. */
#define DENSE_STRETCH (64 * GX_MIB)

/* Below this, the system calls cost more than the entries are worth. */
#define WORTH_WIPING (16 * GX_MIB)

/* It lies just before its entries, which start on a huge page. */
typedef struct leaf {
    struct leaf *next, *next_spare;
    void *mapping;
    size_t index;
    size_t covered; /* the bytes that start in it, plus those that end in it */
    bool dense;
} leaf;

#define MAPPING_BYTES (PLANES * PLANE_BYTES + HUGE_PAGE)

_Atomic(gx_map_entry *) gx_map_leaves[(size_t)1 << (GX_ADDRESS_BITS - GX_LEAF_BITS)];

static gx_lock lock = GX_LOCK(GX_RANK_LEAF);
static leaf *leaves, *spares;

static leaf *leaf_at(size_t index)
{
    return (leaf *)(void *)gx_peek(gx_map_leaves[index]) - 1;
}

/* Huge pages spare dense entries a TLB miss each, but would make sparse ones resident. */
static void set_dense(leaf *self, bool dense)
{
    if (self->dense != dense)
        (void)madvise(self + 1, gx_round_down(PLANE_BYTES, HUGE_PAGE),
                      dense ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    self->dense = dense;
}

static bool add_spare(void)
{
    void *mapping = mmap(NULL, MAPPING_BYTES, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED)
        return false;
    (void)madvise(mapping, MAPPING_BYTES, MADV_NOHUGEPAGE);
    spares = (leaf *)gx_round_up((uintptr_t)mapping + 1, HUGE_PAGE) - 1;
    *spares = (leaf){.next = leaves, .mapping = mapping};
    leaves = spares;
    return true;
}

static size_t overlap(size_t index, uintptr_t start, uintptr_t end)
{
    uintptr_t low = gx_max(start, index * LEAF_SPAN);
    uintptr_t high = gx_min(end, (index + 1) * LEAF_SPAN);
    return high > low ? high - low : 0;
}

static size_t share_of(size_t index, uintptr_t start, size_t size)
{
    return overlap(index, start, start + size) + overlap(index, start + 1, start + size + 1);
}

static void uncover_leaves(uintptr_t start, size_t size, size_t until)
{
    for (size_t i = start / LEAF_SPAN; i < until; i++) {
        leaf *each = leaf_at(i);
        if ((each->covered -= share_of(i, start, size)))
            continue;
        gx_map_leaves[i] = NULL;
        (void)madvise(each + 1, PLANES * PLANE_BYTES, MADV_DONTNEED);
        set_dense(each, false);
        each->next_spare = spares;
        spares = each;
    }
}

bool gx_map_cover(uintptr_t start, size_t size)
{
    if ((start + size) >> GX_ADDRESS_BITS)
        return false;
    GX_LOCKED(&lock);
    for (size_t i = start / LEAF_SPAN; i <= (start + size) / LEAF_SPAN; i++) {
        if (!gx_map_leaves[i]) {
            if (!spares && !add_spare()) {
                uncover_leaves(start, size, i);
                return false;
            }
            spares->index = i;
            gx_map_leaves[i] = (gx_map_entry *)(void *)(spares + 1);
            spares = spares->next_spare;
        }
        leaf_at(i)->covered += share_of(i, start, size);
        if (size <= DENSE_STRETCH)
            set_dense(leaf_at(i), true);
    }
    return true;
}

void gx_map_uncover(uintptr_t start, size_t size)
{
    GX_LOCKED(&lock);
    if (size)
        uncover_leaves(start, size, (start + size) / LEAF_SPAN + 1);
}

void gx_map_wipe(uintptr_t start, size_t size)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    uintptr_t top = gx_round_down(start + size, GX_LARGE_UNIT);
    start = gx_round_up(start, GX_LARGE_UNIT);
    for (uintptr_t low = start, high; low < top; low = high) {
        high = gx_min(gx_round_up(low + 1, LEAF_SPAN), top);
        /* The leaves in the middle are emptied when they are uncovered. */
        if (high - low < WORTH_WIPING || (low > start && high < top))
            continue;
        for (size_t offset = 0; offset < GX_LARGE_UNIT; offset += GX_GRANULE) {
            uintptr_t first = gx_round_up((uintptr_t)(gx_map_at(low + offset) + 1), page);
            uintptr_t end =
                gx_round_down((uintptr_t)gx_map_at(high - GX_LARGE_UNIT + offset), page);
            if (first < end)
                (void)madvise((void *)first, end - first, MADV_DONTNEED);
        }
    }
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
        (void)munmap(gone->mapping, MAPPING_BYTES);
    }
    spares = NULL;
}
