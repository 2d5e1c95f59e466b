#include "table/names.h"

#include <stdlib.h>

enum {
    LEAST_SLOTS = 16,
    /* A transfer of one slot takes about as long as this many more in a transfer of them all. */
    SLOTS_PER_TRANSFER = 256
};

static size_t most_stale(size_t capacity)
{
    return capacity < SLOTS_PER_TRANSFER ? 0 : capacity / SLOTS_PER_TRANSFER + 4;
}

/* The slot with this key, or the empty one where it would go. */
static size_t probe(const gx_names *names, uint64_t key)
{
    size_t mask = names->capacity - 1;
    size_t slot = key & mask;
    while (names->slots[slot].key && names->slots[slot].key != key)
        slot = (slot + 1) & mask;
    return slot;
}

static void mark_stale(gx_names *names, size_t slot)
{
    for (int copy = 0; copy < 2; copy++) {
        gx_stale_slots *stale = &names->stale[copy];
        names->all_stale |= stale->count == most_stale(names->capacity);
        if (!names->all_stale)
            stale->slots[stale->count++] = (uint32_t)slot;
    }
}

/* One allocation holds the slots and both lists of stale ones. */
static bool rehash(gx_names *names, size_t capacity)
{
    size_t listed = most_stale(capacity);
    gx_name_slot *slots = calloc(1, capacity * sizeof *slots + 2 * listed * sizeof(uint32_t));
    if (!slots)
        return false;
    uint32_t *lists = (uint32_t *)(void *)(slots + capacity);
    gx_names fresh = {slots, capacity, names->count, {{lists, 0}, {lists + listed, 0}}, true};
    for (size_t i = 0; i < names->capacity; i++)
        if (names->slots[i].key)
            slots[probe(&fresh, names->slots[i].key)] = names->slots[i];
    free(names->slots);
    *names = fresh;
    return true;
}

gx_array *gx_names_find(const gx_names *names, uint64_t key)
{
    return names->capacity ? names->slots[probe(names, key)].array : NULL;
}

bool gx_names_reserve(gx_names *names)
{
    if (2 * names->count < names->capacity)
        return true;
    if (names->capacity > UINT32_MAX / 2)
        return false;
    return rehash(names, names->capacity ? 2 * names->capacity : LEAST_SLOTS);
}

void gx_names_add(gx_names *names, gx_array *array)
{
    names->slots[probe(names, array->key)] = (gx_name_slot){array->key, array};
    names->count++;
}

/* Later keys of the same run move back into the hole, so a search may stop at any empty slot. */
void gx_names_remove(gx_names *names, const gx_array *array)
{
    size_t mask = names->capacity - 1;
    size_t hole = probe(names, array->key);
    for (size_t slot = (hole + 1) & mask; names->slots[slot].key; slot = (slot + 1) & mask) {
        size_t displacement = (slot - names->slots[slot].key) & mask;
        if (displacement < ((slot - hole) & mask))
            continue;
        names->slots[hole] = names->slots[slot];
        mark_stale(names, hole);
        hole = slot;
    }
    names->slots[hole] = (gx_name_slot){0};
    mark_stale(names, hole);
    names->count--;
}

void gx_names_touch(gx_names *names, const gx_array *array)
{
    if (!names->all_stale)
        mark_stale(names, probe(names, array->key));
}

void gx_names_shrink(gx_names *names)
{
    size_t capacity = names->capacity;
    while (capacity > LEAST_SLOTS && names->count < capacity / 8)
        capacity /= 2;
    if (capacity < names->capacity)
        (void)rehash(names, capacity);
}

void gx_names_clear(gx_names *names)
{
    free(names->slots);
    *names = (gx_names){0};
}
