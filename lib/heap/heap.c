#include "heap/heap.h"

#include "base/options.h"
#include "heap/range.h"

#include <search.h>
#include <unistd.h>

size_t gx_host_memory(void)
{
    static _Atomic size_t bytes;
    if (!bytes)
        bytes = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    return bytes;
}

size_t gx_pinned_limit(void)
{
    return gx_option_limit(GX_OPT_PINNED_LIMIT, gx_host_memory());
}

size_t gx_heap_limit(const gx_heap *heap)
{
    return heap->pinned ? gx_pinned_limit() : gx_option_limit(GX_OPT_DEVICE_LIMIT, heap->capacity);
}

gx_block *gx_heap_cut(gx_heap *heap, gx_block *from, uintptr_t start, size_t size)
{
    GX_ASSERT(gx_holds(&heap->lock) && gx_state_of(from) == GX_IDLE);
    heap->in_transit += size;
    gx_block *block = gx_arena_cut(&heap->idle, from, start, size);
    block->next = NULL;
    heap->least_free = gx_min(heap->least_free, gx_heap_free(heap));
    return block;
}

size_t gx_heap_uncount(gx_heap *heap, const gx_block *list)
{
    GX_ASSERT(gx_holds(&heap->lock));
    size_t bytes = gx_blocks_bytes(list);
    if (gx_state_of(list) == GX_RETAINED) {
        heap->live -= (long)bytes;
    } else {
        GX_ASSERT(gx_state_of(list) == GX_IN_TRANSIT && bytes <= heap->in_transit);
        heap->in_transit -= bytes;
    }
    return bytes;
}

void gx_heap_put_idle(gx_heap *heap, gx_block *list)
{
    if (!list)
        return;
    GX_LOCKED(&heap->lock);
    (void)gx_heap_uncount(heap, list);
    gx_arena_put_list(&heap->idle, list);
}

void gx_heap_retain(gx_heap *heap, gx_block *list)
{
    GX_LOCKED(&heap->lock);
    heap->live += (long)gx_heap_uncount(heap, list);
    for (; list; list = list->next)
        gx_poke(list->owner, GX_RETAINED);
}

void gx_heap_subtract(gx_heap *heap, gx_block *block, size_t size)
{
    GX_ASSERT(size <= gx_peek(block->size) && size <= heap->held);
    block->next = NULL;
    size_t rest = gx_heap_uncount(heap, block) - size;
    heap->budget->held -= size;
    heap->held -= size;
    gx_poke(block->size, rest);
    if (rest)
        gx_arena_put(&heap->idle, block);
    else
        gx_spares_push(&heap->idle.spares, block);
}

gx_code gx_heap_release_each(gx_heap *heap, gx_block *list,
                             gx_code (*release)(gx_heap *heap, gx_block *block))
{
    gx_code code = GX_SUCCESS;
    while (list && code == GX_SUCCESS) {
        gx_block *each = list;
        list = each->next;
        code = release(heap, each);
    }
    gx_heap_put_idle(heap, list);
    return code;
}

static int compare_segments(const void *a, const void *b)
{
    const gx_segment *one = a;
    const gx_segment *other = b;
    return (one->start >= other->start + other->size) - (other->start >= one->start + one->size);
}

/* Without host memory the tree lacks it, and only a message about a freed block is the worse. */
void gx_heap_add_segment(gx_heap *heap, gx_segment *segment)
{
    GX_ASSERT(gx_holds(&heap->lock));
    gx_link *before = segment->is_private ? &heap->segments : heap->segments.next;
    while (before != &heap->segments && !GX_SEGMENT_OF(before)->is_private)
        before = before->next;
    gx_list_append(before, &segment->link);
    (void)tsearch(segment, &heap->segment_tree, compare_segments);
    heap->group_ranges += segment->is_private && !segment->is_exported;
}

void gx_heap_remove_segment(gx_heap *heap, gx_segment *segment)
{
    GX_ASSERT(gx_holds(&heap->lock));
    gx_list_remove(&segment->link);
    (void)tdelete(segment, &heap->segment_tree, compare_segments);
    heap->group_ranges -= segment->is_private && !segment->is_exported;
}

bool gx_heap_has_address(const gx_heap *heap, uintptr_t address)
{
    GX_ASSERT(gx_holds(&heap->lock));
    return tfind(&(gx_segment){.start = address, .size = 1}, &heap->segment_tree, compare_segments);
}

void gx_heap_forget_segments(gx_heap *heap)
{
    GX_LIST_FOR_EACH (link, &heap->segments) {
        (void)tdelete(GX_SEGMENT_OF(link), &heap->segment_tree, compare_segments);
        free(GX_SEGMENT_OF(link));
    }
}

bool gx_heap_next_extent(const gx_heap *heap, gx_extent *extent)
{
    const gx_link *link = extent->segment ? &extent->segment->link : heap->segments.next;
    for (; link != &heap->segments; link = link->next) {
        const gx_segment *segment = GX_SEGMENT_OF(link);
        const gx_range *range = gx_range_of(segment);
        uintptr_t top = segment->start + segment->size;
        uintptr_t start = segment == extent->segment ? extent->end : segment->start;
        if (range)
            start = gx_range_next(range, GX_MAPPED, start, true);
        if (start < top) {
            *extent = (gx_extent){segment, start,
                                  range ? gx_range_next(range, GX_MAPPED, start, false) : top};
            return true;
        }
    }
    return false;
}
