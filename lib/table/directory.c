#include "table/directory.h"

#include "base/error.h"
#include "context/blocks.h"
#include "copy/copy_list.h"

#include <gpuctx/memory.h>
#include <stdlib.h>

static bool is_new(const gx_directory *directory)
{
    return directory->plan.block != directory->now.block;
}

static gpuctx_descriptor *staged(const gx_directory *directory)
{
    return (gpuctx_descriptor *)(void *)directory->stage.data;
}

static gpuctx_descriptor describe_slot(const gx_names *names, size_t slot)
{
    const gx_array *array = names->slots[slot].array;
    return array ? gx_array_descriptor(array) : (gpuctx_descriptor){0};
}

static gpuctx_status plan_new(gpuctx *ctx, gx_directory *directory, const gx_names *names)
{
    size_t bytes = names->capacity * sizeof(gpuctx_descriptor);
    GX_TRY(gx_stage_alloc(ctx, bytes, &directory->stage));
    void *block = NULL;
    GX_TRY(gpuctx_malloc(ctx, 2 * bytes, &block));
    directory->plan = (gx_directory_layout){block, names->capacity, 0};
    return GPUCTX_OK;
}

static int compare_slots(const void *left, const void *right)
{
    uint32_t a = *(const uint32_t *)left;
    uint32_t b = *(const uint32_t *)right;
    return (a > b) - (a < b);
}

static void sort_unique(gx_stale_slots *stale)
{
    qsort(stale->slots, stale->count, sizeof *stale->slots, compare_slots);
    size_t unique = 0;
    for (size_t i = 0; i < stale->count; i++)
        if (!unique || stale->slots[i] != stale->slots[unique - 1])
            stale->slots[unique++] = stale->slots[i];
    stale->count = unique;
}

static gpuctx_status plan_patch(gpuctx *ctx, gx_directory *directory, gx_names *names)
{
    directory->plan.front = !directory->now.front;
    gx_stale_slots *stale = &names->stale[directory->plan.front];
    sort_unique(stale);
    return gx_stage_alloc(ctx, stale->count * sizeof(gpuctx_descriptor), &directory->stage);
}

gpuctx_status gx_directory_plan(gpuctx *ctx, gx_directory *directory, gx_names *names)
{
    if (!names->count) {
        directory->plan = (gx_directory_layout){0};
        return GPUCTX_OK;
    }
    return names->all_stale || !directory->now.block ? plan_new(ctx, directory, names)
                                                     : plan_patch(ctx, directory, names);
}

/* The descriptors are written only now, while the buffers are on their way. */
gpuctx_status gx_directory_send(gpuctx *ctx, const gx_directory *directory, const gx_names *names)
{
    gpuctx_descriptor *front = gx_directory_front(&directory->plan);
    if (!front)
        return GPUCTX_OK;
    if (is_new(directory)) {
        size_t bytes = names->capacity * sizeof *front;
        for (size_t slot = 0; slot < names->capacity; slot++)
            staged(directory)[slot] = describe_slot(names, slot);
        GX_TRY(gpuctx_copy(ctx, front, staged(directory), bytes));
        return gpuctx_copy(ctx, front + names->capacity, front, bytes);
    }
    const gx_stale_slots *stale = &names->stale[directory->plan.front];
    for (size_t i = 0; i < stale->count; i++)
        staged(directory)[i] = describe_slot(names, stale->slots[i]);
    gx_copy_list list;
    gx_copy_list_start(&list, ctx);
    for (size_t i = 0; i < stale->count; i++)
        GX_TRY(
            gx_copy_list_add(&list, front + stale->slots[i], staged(directory) + i, sizeof *front));
    return gx_copy_list_flush(&list);
}

void gx_directory_commit(gpuctx *ctx, gx_directory *directory, gx_names *names)
{
    if (is_new(directory)) {
        gx_context_free_surely(ctx, directory->now.block);
        names->stale[0].count = names->stale[1].count = 0;
        names->all_stale = false;
    }
    names->stale[directory->plan.front].count = 0;
    gx_stage_free(ctx, &directory->stage);
    directory->now = directory->plan;
}

void gx_directory_abandon(gpuctx *ctx, gx_directory *directory)
{
    if (is_new(directory))
        gx_context_free_surely(ctx, directory->plan.block);
    gx_stage_free(ctx, &directory->stage);
    directory->plan = directory->now;
}
