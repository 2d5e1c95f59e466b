#include "data/array_pool.h"

#include "base/units.h"

#include <stdlib.h>
#include <string.h>

enum { FIRST_SLAB = 2 << 10, LARGEST_SLAB = 32 << 10 };

typedef struct gx_array_slab {
    struct gx_array_slab *older;
    size_t bytes;
    char records[];
} gx_array_slab;

static gx_array *cut(gx_array_pool *pool, size_t bytes)
{
    gx_array_slab *slab = pool->newest;
    if (!slab || pool->used + bytes > slab->bytes) {
        size_t room = slab ? gx_min(2 * slab->bytes, LARGEST_SLAB) : FIRST_SLAB;
        slab = malloc(sizeof *slab + room);
        if (!slab)
            return NULL;
        *slab = (gx_array_slab){pool->newest, room};
        pool->newest = slab;
        pool->used = 0;
    }
    void *record = slab->records + pool->used;
    pool->used += bytes;
    return record;
}

gx_array *gx_array_take(gx_array_pool *pool, const char *name, size_t length)
{
    size_t units = length / GX_ARRAY_UNIT;
    gx_link *spare = pool->spare[units];
    if (spare)
        pool->spare[units] = spare->next;
    gx_array *array = spare ? GX_CONTAINER(spare, gx_array, by_age)
                            : cut(pool, sizeof *array + (units + 1) * GX_ARRAY_UNIT);
    if (!array)
        return NULL;
    *array = (gx_array){0};
    gx_list_init(&array->placed);
    gx_list_init(&array->changed);
    memcpy(array->name, name, length + 1);
    return array;
}

void gx_array_give(gx_array_pool *pool, gx_array *array)
{
    gx_link **spare = &pool->spare[strlen(array->name) / GX_ARRAY_UNIT];
    array->by_age.next = *spare;
    *spare = &array->by_age;
}

void gx_array_pool_clear(gx_array_pool *pool)
{
    for (gx_array_slab *slab = pool->newest, *older; slab; slab = older) {
        older = slab->older;
        free(slab);
    }
    *pool = (gx_array_pool){0};
}
