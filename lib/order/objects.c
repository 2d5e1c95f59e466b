#include "order/objects.h"

#include <stdint.h>
#include <stdlib.h>

enum { FIRST_BITS = 6 };

static gx_object *first_buckets[1 << FIRST_BITS];
static gx_object **buckets = first_buckets;
static unsigned bits = FIRST_BITS;
static size_t count;

static gx_object **bucket_of(const void *key)
{
    return &buckets[((uintptr_t)key * 0x9e3779b97f4a7c15U) >> (64 - bits)];
}

static void insert(gx_object *object)
{
    gx_object **bucket = bucket_of(object->key);
    object->next = *bucket;
    *bucket = object;
}

/* Without the memory for it, chains just get longer. */
static void resize(unsigned new_bits)
{
    gx_object **old = buckets;
    size_t old_size = (size_t)1 << bits;
    gx_object **fresh =
        new_bits == FIRST_BITS ? first_buckets : calloc((size_t)1 << new_bits, sizeof(gx_object *));
    if (!fresh)
        return;
    buckets = fresh;
    bits = new_bits;
    for (size_t i = 0; i < old_size; i++)
        while (old[i]) {
            gx_object *object = old[i];
            old[i] = object->next;
            insert(object);
        }
    if (old != first_buckets)
        free(old);
}

gx_object *gx_object_find(const void *key)
{
    gx_object *object = *bucket_of(key);
    while (object && object->key != key)
        object = object->next;
    return object;
}

gx_object *gx_object_need(const void *key)
{
    gx_object *object = gx_object_find(key);
    if (object)
        return object;
    object = malloc(sizeof *object);
    if (!object)
        return NULL;
    object->key = key;
    gx_list_init(&object->accesses);
    insert(object);
    if (++count > (size_t)1 << bits)
        resize(bits + 1);
    return object;
}

void gx_object_remove(gx_object *object)
{
    gx_object **link = bucket_of(object->key);
    while (*link != object)
        link = &(*link)->next;
    *link = object->next;
    free(object);
    if (--count == 0 && bits > FIRST_BITS)
        resize(FIRST_BITS);
}

void gx_objects_clear(void (*remove)(gx_object *object))
{
    for (size_t i = 0; count; i++)
        while (count && buckets[i])
            remove(buckets[i]);
}
