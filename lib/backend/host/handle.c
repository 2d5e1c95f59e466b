/* From the low bits up, a handle has room for a status, its kind, the number of its slot, and how
 * often that slot has been used. */
#include "backend/host/handle.h"

#include <stdlib.h>
#include <sys/mman.h>

enum {
    KIND_SHIFT = 4,
    SLOT_SHIFT = 8,
    USE_SHIFT = 30,
    STATUS_MASK = (1 << KIND_SHIFT) - 1,
    KIND_MASK = (1 << (SLOT_SHIFT - KIND_SHIFT)) - 1,
    SLOT_COUNT = 1 << (USE_SHIFT - SLOT_SHIFT)
};

typedef struct slot {
    _Atomic uintptr_t word; /* the open handle with its status, or 0 */
    gx_host_object *object;
    uint32_t uses;
    uint32_t next_free; /* slot 0 is never used, and ends the list */
} slot;

/* Mapped once and never moved, so that a status can be read without the lock. */
static slot *_Atomic slots;
static uint32_t slots_used, first_free;

_Atomic uint64_t gx_host_dead_use_count;

static uint32_t slot_number(const void *handle)
{
    return (uint32_t)((uintptr_t)handle >> SLOT_SHIFT) % SLOT_COUNT;
}

/* 0 if there is none. */
static uint32_t take_slot(void)
{
    if (!slots) {
        void *table = mmap(NULL, SLOT_COUNT * sizeof(slot), PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (table == MAP_FAILED)
            return 0;
        slots = table;
    }
    uint32_t number = first_free;
    if (number)
        first_free = slots[number].next_free;
    else if (slots_used < SLOT_COUNT - 1)
        number = ++slots_used;
    return number;
}

void *gx_host_object_create(gx_host_kind kind, gx_host_device *device, size_t size)
{
    gx_host_object *object = calloc(1, size);
    uint32_t number = object ? take_slot() : 0;
    if (!number) {
        free(object);
        return NULL;
    }
    slot *place = &slots[number];
    place->object = object;
    uintptr_t bits = (uintptr_t)++place->uses << USE_SHIFT | (uintptr_t)number << SLOT_SHIFT |
                     (uintptr_t)kind << KIND_SHIFT;
    object->handle = (void *)bits;
    object->device = device;
    gx_list_append(&device->objects[kind], &object->link);
    gx_host_object_set_status(object, 0);
    return object;
}

void gx_host_object_close(gx_host_object *object)
{
    gx_list_remove(&object->link);
    if (!object->handle)
        return;
    uint32_t number = slot_number(object->handle);
    gx_poke(slots[number].word, 0);
    slots[number].next_free = first_free;
    first_free = number;
    object->handle = NULL;
}

/* The slot's word if the handle is open and of this kind, else 0. */
static uintptr_t look_up(gx_host_kind kind, const void *handle)
{
    slot *table = slots;
    if (table && ((uintptr_t)handle >> KIND_SHIFT & KIND_MASK) == kind) {
        uintptr_t word = gx_peek(table[slot_number(handle)].word);
        if (word && (word & ~(uintptr_t)STATUS_MASK) == (uintptr_t)handle)
            return word;
    }
    gx_host_dead_use_count++;
    return 0;
}

void *gx_host_object_find(gx_host_kind kind, const void *handle)
{
    return look_up(kind, handle) ? slots[slot_number(handle)].object : NULL;
}

void gx_host_object_set_status(const gx_host_object *object, int status)
{
    if (object->handle)
        gx_poke(slots[slot_number(object->handle)].word,
                (uintptr_t)object->handle | (uintptr_t)status);
}

gx_code gx_host_stream_status(const void *handle, int *status)
{
    uintptr_t word = look_up(GX_HOST_STREAM, handle);
    if (!word)
        return GX_INVALID_HANDLE;
    *status = (int)(word & STATUS_MASK);
    return GX_SUCCESS;
}

uint64_t gx_host_dead_uses(void)
{
    return gx_host_dead_use_count;
}
