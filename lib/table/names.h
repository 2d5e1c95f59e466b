/* A table's arrays by name: open addressing with linear probing, slot for slot as on the device. */
#ifndef GX_TABLE_NAMES_H
#define GX_TABLE_NAMES_H

#include "base/list.h"

#include <gpuctx/table.h>

/* A part of a buffer. `padding` lies before `offset`, and aligns it. */
typedef struct gx_array_place {
    size_t offset, bytes;
    uint32_t padding, alignment;
} gx_array_place;

typedef enum gx_array_change { GX_UNCHANGED, GX_NEW_DATA, GX_NEW_ZEROS } gx_array_change;

typedef struct gx_array {
    gx_link by_age;
    gx_link placed;       /* in its buffer by offset, once it is on the device */
    gx_link changed;      /* in its buffer's list for that kind of change */
    gx_array_place place; /* on the device now */
    gx_array_place plan;  /* after the update in hand; between updates the same as `place` */
    size_t bytes;         /* as last set */
    size_t staged_at;
    uint64_t key;
    uint16_t alignment;
    uint8_t buffer;
    uint8_t change; /* a gx_array_change */
    char name[];
} gx_array;

typedef struct gx_name_slot {
    uint64_t key; /* 0 if empty */
    gx_array *array;
} gx_name_slot;

/* The slots in which one of the two copies on the device differs from the host's. */
typedef struct gx_stale_slots {
    uint32_t *slots; /* in no order, maybe repeated */
    size_t count;
} gx_stale_slots;

/* Starts as all zero. */
typedef struct gx_names {
    gx_name_slot *slots;
    size_t capacity, count;
    gx_stale_slots stale[2];
    bool all_stale; /* then the lists mean nothing */
} gx_names;

gx_array *gx_names_find(const gx_names *names, uint64_t key);

/* Makes sure of room for one more. False if the host has no memory for it. */
bool gx_names_reserve(gx_names *names);

void gx_names_add(gx_names *names, gx_array *array);
void gx_names_remove(gx_names *names, const gx_array *array);

/* Says that the array's descriptor changes. */
void gx_names_touch(gx_names *names, const gx_array *array);

/* Gives back the slots of a map that is mostly empty, if it can. */
void gx_names_shrink(gx_names *names);

/* Empties the map. The arrays are the caller's. */
void gx_names_clear(gx_names *names);

#endif
