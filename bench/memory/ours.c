/* libgpuctx in the shape of a peer. */
#include "field.h"

static void *open_pool(size_t live_bytes)
{
    (void)live_bytes; /* default options, and nothing reserved */
    return NULL;
}

static void close_pool(void *pool)
{
    (void)pool;
    BENCH_OK(gpuctx_shutdown());
}

static size_t held_peak(void *pool)
{
    (void)pool;
    return bench_stats().held_peak;
}

static void trim(void *pool)
{
    (void)pool;
    BENCH_OK(gpuctx_trim(0, 0));
}

static bool was_served(gpuctx_status status)
{
    if (status != GPUCTX_ERR_NO_MEMORY)
        BENCH_OK(status);
    return status == GPUCTX_OK;
}

static bool device_try_allocate(const bench_lane *lane, bench_block *block)
{
    return was_served(gpuctx_malloc(lane->ctx, block->bytes, &block->ptr));
}

static void device_allocate(const bench_lane *lane, bench_block *block)
{
    BENCH_OK(gpuctx_malloc(lane->ctx, block->bytes, &block->ptr));
}

static void device_release(const bench_lane *lane, const bench_block *block)
{
    BENCH_OK(gpuctx_free(lane->ctx, block->ptr));
}

static bool async_try_allocate(const bench_lane *lane, bench_block *block)
{
    return was_served(gpuctx_malloc_async(lane->stream, block->bytes, &block->ptr));
}

static void async_allocate(const bench_lane *lane, bench_block *block)
{
    BENCH_OK(gpuctx_malloc_async(lane->stream, block->bytes, &block->ptr));
}

static void async_release(const bench_lane *lane, const bench_block *block)
{
    BENCH_OK(gpuctx_free_async(lane->stream, block->ptr));
}

static void pinned_allocate(const bench_lane *lane, bench_block *block)
{
    BENCH_OK(gpuctx_host_alloc(lane->ctx, block->bytes, &block->ptr));
}

static void pinned_release(const bench_lane *lane, const bench_block *block)
{
    (void)lane;
    BENCH_OK(gpuctx_host_free(NULL, block->ptr));
}

static void ordered_release(const bench_lane *lane, const bench_block *block)
{
    BENCH_OK(gpuctx_host_free(lane->ctx, block->ptr));
}

#define OURS(kind) .name = BENCH_OURS, .memory = (kind), .open = open_pool, .close = close_pool

const bench_allocator *our_allocator(bench_memory memory)
{
    static const bench_allocator ours[] = {
        {OURS(BENCH_DEVICE), .allocate = device_allocate, .release = device_release,
         .held_peak = held_peak, .try_allocate = device_try_allocate, .trim = trim},
        {OURS(BENCH_PINNED), .allocate = pinned_allocate, .release = pinned_release},
        {OURS(BENCH_PINNED_ORDERED), .allocate = pinned_allocate, .release = ordered_release},
    };
    return &ours[memory];
}

const bench_allocator our_async_allocator = {
    OURS(BENCH_DEVICE),     .allocate = async_allocate,         .release = async_release,
    .held_peak = held_peak, .try_allocate = async_try_allocate, .trim = trim};
