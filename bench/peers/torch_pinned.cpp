/* PyTorch's pinned allocator, with no stream recorded. It is apart from the device allocator
 * because it needs libtorch_cuda, which takes seconds to load. */
#include "allocator.h"

#include <ATen/core/CachingHostAllocator.h>

static c10::DeleterFnPtr deleter;

static void *open_pool(size_t)
{
    at::HostAllocator *pool = at::getHostAllocator(at::kCUDA);
    TORCH_CHECK(pool, "this PyTorch has no pinned allocator for CUDA");
    deleter = pool->allocate(1).get_deleter();
    return pool;
}

static void close_pool(void *pool)
{
    static_cast<at::HostAllocator *>(pool)->empty_cache();
}

static void allocate(const bench_lane *lane, bench_block *block)
{
    at::DataPtr data = static_cast<at::HostAllocator *>(lane->pool)->allocate(block->bytes);
    block->ptr = data.get();
    block->token = data.release_context();
}

static void release(const bench_lane *, const bench_block *block)
{
    deleter(block->token);
}

const bench_allocator bench_allocators[] = {
    {"PyTorch pinned", BENCH_PINNED, open_pool, close_pool, allocate, release, nullptr}, {}};
