/* cudaMallocAsync, on the default pool with its release threshold raised. */
#include "allocator.h"
#include "require.h"

static void *open_pool(size_t)
{
    cudaMemPool_t pool = nullptr;
    uint64_t keep_all = UINT64_MAX;
    uint64_t reset = 0;
    require(cudaDeviceGetDefaultMemPool(&pool, 0));
    require(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep_all));
    require(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReservedMemHigh, &reset));
    return pool;
}

static void trim(void *pool)
{
    require(cudaMemPoolTrimTo(static_cast<cudaMemPool_t>(pool), 0));
}

static void close_pool(void *pool)
{
    require(cudaDeviceSynchronize());
    trim(pool);
}

static void allocate(const bench_lane *lane, bench_block *block)
{
    require(cudaMallocAsync(&block->ptr, block->bytes, lane->stream));
}

static bool try_allocate(const bench_lane *lane, bench_block *block)
{
    cudaError_t error = cudaMallocAsync(&block->ptr, block->bytes, lane->stream);
    if (error == cudaErrorMemoryAllocation)
        (void)cudaGetLastError(); /* or the next launch would report it */
    else
        require(error);
    return error == cudaSuccess;
}

static void release(const bench_lane *lane, const bench_block *block)
{
    require(cudaFreeAsync(block->ptr, lane->stream));
}

static size_t held_peak(void *pool)
{
    uint64_t bytes = 0;
    require(cudaMemPoolGetAttribute(static_cast<cudaMemPool_t>(pool),
                                    cudaMemPoolAttrReservedMemHigh, &bytes));
    return bytes;
}

const bench_allocator bench_allocators[] = {{"cudaMallocAsync", BENCH_DEVICE, open_pool, close_pool,
                                             allocate, release, held_peak, try_allocate, trim},
                                            {}};
