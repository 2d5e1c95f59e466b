/* Actions on blocks of up to 1 GiB: the pool's, and those of a neighbour that calls cudaMalloc. */
#include "stress/stress.h"

enum { SAMPLE_BYTES = 512 };

/* One sample in each of equal parts, so that none overlap. */
static void fill_samples(worker *w, large_block *large, size_t bytes)
{
    size_t part = bytes / LARGE_SAMPLES;
    for (size_t i = 0; i < LARGE_SAMPLES; i++) {
        size_t offset = i == 0                   ? 0
                        : i == LARGE_SAMPLES - 1 ? bytes - SAMPLE_BYTES
                                                 : i * part + pick(w, part - SAMPLE_BYTES);
        large->samples[i] = (block){.ptr = (char *)large->ptr + offset,
                                    .bytes = SAMPLE_BYTES,
                                    .device = gpuctx_device(w->ctx)};
        block_fill(w, w->ctx, &large->samples[i]);
    }
}

static void verify_samples(worker *w, gpuctx *ctx, const large_block *large)
{
    for (size_t i = 0; i < LARGE_SAMPLES; i++)
        block_verify(w, ctx, &large->samples[i]);
}

static size_t large_size(worker *w)
{
    return test_random_size(&w->random, GX_PAGE_BYTES, MAX_LARGE_BYTES);
}

static bool large_create(worker *w, large_block *large)
{
    size_t bytes = large_size(w);
    void *ptr;
    if (!GOT(gpuctx_malloc(w->ctx, bytes, &ptr)))
        return false;
    large->ptr = ptr;
    fill_samples(w, large, bytes);
    return true;
}

void large_destroy(worker *w, gpuctx *ctx, large_block *large)
{
    if (!large->ptr)
        return;
    verify_samples(w, ctx, large);
    /* Late writes, which fault if the memory is unmapped too early. */
    for (size_t i = 0; i < LARGE_SAMPLES; i++)
        block_fill(w, ctx, &large->samples[i]);
    CHECK_OK(gpuctx_free(ctx, large->ptr));
    large->ptr = NULL;
}

static bool replace_large_block(worker *w)
{
    large_destroy(w, w->ctx, &w->large);
    return large_create(w, &w->large);
}

/* The small block may land in the memory of the large one, and keep a part of it in place. */
static bool outlive_large_temporary(worker *w)
{
    large_block temporary;
    block small;
    if (!large_create(w, &temporary))
        return false;
    large_destroy(w, w->ctx, &temporary);
    if (!block_create(w, w->ctx, &small))
        return false;
    bool done = large_create(w, &temporary);
    large_destroy(w, w->ctx, &temporary);
    block_verify(w, w->ctx, &small);
    block_destroy(w, w->ctx, &small);
    return done;
}

static bool allocate_as_neighbour(worker *w)
{
    size_t bytes = large_size(w);
    large_block theirs = {.ptr = test_device_buffer_try(gpuctx_device(w->ctx), bytes)};
    if (!theirs.ptr)
        return false;
    fill_samples(w, &theirs, bytes);
    bool done = replace_large_block(w);
    verify_samples(w, w->ctx, &theirs);
    CHECK_OK(gpuctx_sync(w->ctx));
    test_buffer_destroy(theirs.ptr);
    return done;
}

const action large_actions[] = {{"replace a large block", 12, replace_large_block},
                                {"outlive a large temporary", 4, outlive_large_temporary},
                                {"allocate as a neighbour", 2, allocate_as_neighbour},
                                {NULL, 0, NULL}};
