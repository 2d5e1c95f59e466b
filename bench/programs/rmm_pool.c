/* The plain side with its blocks from RMM's pool, which all threads share. */
#include "memory/field.h"
#include "peer.h"

static entrant rmm;

bool rmm_open(size_t live_bytes)
{
    rmm.allocator = peer_allocator("rmm", "RMM pool");
    if (rmm.allocator)
        entrant_open(&rmm, live_bytes);
    return rmm.allocator != NULL;
}

void rmm_close(void)
{
    entrant_close(&rmm);
}

static runner *open_rmm(size_t most_bytes)
{
    return peer_open(&rmm_runner, sizeof(peer), most_bytes);
}

static void *allocate(runner *on, size_t bytes)
{
    bench_block block = {.bytes = bytes};
    rmm.allocator->allocate(&(bench_lane){.pool = rmm.pool, .stream = on->stream}, &block);
    return block.ptr;
}

static void release(runner *on, void *block, size_t bytes)
{
    rmm.allocator->release(&(bench_lane){.pool = rmm.pool, .stream = on->stream},
                           &(bench_block){.ptr = block, .bytes = bytes});
}

const runner_kind rmm_runner = {"RMM pool",         open_rmm,
                                peer_close,         .allocate = allocate,
                                .release = release, .reduce = peer_reduce,
                                PEER_CALLS};
