/* libgpuctx in the shape of a peer. */
#include "field.h"

gpuctx_stats our_stats(void)
{
    gpuctx_stats stats = {.struct_size = sizeof(stats)};
    BENCH_OK(gpuctx_get_stats(0, &stats));
    return stats;
}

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
    return our_stats().held_peak;
}

static void device_allocate(const bench_lane *lane, bench_block *block)
{
    BENCH_OK(gpuctx_malloc(lane->ctx, block->bytes, &block->ptr));
}

static void device_release(const bench_lane *lane, const bench_block *block)
{
    BENCH_OK(gpuctx_free(lane->ctx, block->ptr));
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

const bench_allocator *our_allocator(bench_memory memory)
{
    static const bench_allocator ours[] = {
        {BENCH_OURS, BENCH_DEVICE, open_pool, close_pool, device_allocate, device_release,
         held_peak},
        {BENCH_OURS, BENCH_PINNED, open_pool, close_pool, pinned_allocate, pinned_release, NULL},
        {BENCH_OURS, BENCH_PINNED_ORDERED, open_pool, close_pool, pinned_allocate, ordered_release,
         NULL},
    };
    return &ours[memory];
}
