#include "table/array_pool.h"

#include "base/units.h"

#include <stdlib.h>
#include <string.h>

enum { FIRST_SHEET = 2 << 10, LARGEST_SHEET = 32 << 10 };

typedef struct gx_array_sheet {
    struct gx_array_sheet *older;
    size_t bytes;
    char records[];
} gx_array_sheet;

static gx_array *cut(gx_array_pool *pool, size_t bytes)
{
    gx_array_sheet *sheet = pool->newest;
    if (!sheet || pool->used + bytes > sheet->bytes) {
        size_t room = sheet ? gx_min(2 * sheet->bytes, LARGEST_SHEET) : FIRST_SHEET;
        sheet = malloc(sizeof *sheet + room);
        if (!sheet)
            return NULL;
        *sheet = (gx_array_sheet){pool->newest, room};
        pool->newest = sheet;
        pool->used = 0;
    }
    void *record = sheet->records + pool->used;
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
    for (gx_array_sheet *sheet = pool->newest, *older; sheet; sheet = older) {
        older = sheet->older;
        free(sheet);
    }
    *pool = (gx_array_pool){0};
}
