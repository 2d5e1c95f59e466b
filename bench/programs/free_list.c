/* The best plain side: each thread keeps a free list for each power of two, and takes no lock. */
#include "peer.h"

#define CLASSES 64
#define MOST_FREE 32

typedef struct lists {
    peer base;
    struct {
        size_t count;
        void *blocks[MOST_FREE];
    } classes[CLASSES];
} lists;

static int class_of(size_t bytes)
{
    return CLASSES - __builtin_clzll((bytes - 1) | 255);
}

static runner *open_lists(size_t most_bytes)
{
    return peer_open(&plain_runner, sizeof(lists), most_bytes);
}

static void close_lists(runner *on)
{
    lists *self = (lists *)on;
    for (int size = 0; size < CLASSES; size++)
        while (self->classes[size].count)
            BENCH_CUDA(cudaFree(self->classes[size].blocks[--self->classes[size].count]));
    peer_close(on);
}

static void *allocate(runner *on, size_t bytes)
{
    lists *self = (lists *)on;
    int size = class_of(bytes);
    if (!self->classes[size].count)
        return plain_device((size_t)1 << size);
    return self->classes[size].blocks[--self->classes[size].count];
}

static void release(runner *on, void *block, size_t bytes)
{
    lists *self = (lists *)on;
    int size = class_of(bytes);
    BENCH_REQUIRE(self->classes[size].count < MOST_FREE);
    self->classes[size].blocks[self->classes[size].count++] = block;
}

const runner_kind plain_runner = {
    "best plain",          open_lists, close_lists, .allocate = allocate, .release = release,
    .reduce = peer_reduce, PEER_CALLS};
