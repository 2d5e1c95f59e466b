/* The objects that access intents name, by key. The caller serialises every call. */
#ifndef GX_ORDER_OBJECTS_H
#define GX_ORDER_OBJECTS_H

#include "base/list.h"

typedef struct gx_object {
    struct gx_object *next;
    const void *key;
    gx_link accesses;
} gx_object;

gx_object *gx_object_find(const void *key);

/* Finds or adds; NULL if the host is out of memory. */
gx_object *gx_object_need(const void *key);

void gx_object_remove(gx_object *object);

/* `remove` must end with gx_object_remove. */
void gx_objects_clear(void (*remove)(gx_object *object));

#endif
