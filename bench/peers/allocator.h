/* One shape for every allocator, ours included, so that all run the same loops. Each peer is a
 * module that build.py compiles where its package is installed. A peer that fails throws. */
#ifndef BENCH_ALLOCATOR_H
#define BENCH_ALLOCATOR_H

#include <gpuctx/types.h>
#include <stdbool.h>

GPUCTX_BEGIN_DECLS

typedef enum bench_memory {
    BENCH_DEVICE,
    BENCH_PINNED,        /* freed with no stream */
    BENCH_PINNED_ORDERED /* freed in stream order */
} bench_memory;

/* What one thread allocates with. */
typedef struct bench_lane {
    void *pool;
    gpuctx_stream stream;
    gpuctx *ctx;
} bench_lane;

typedef struct bench_block {
    void *ptr;
    size_t bytes;
    void *token; /* for an allocator that frees by something other than the address */
} bench_block;

typedef struct bench_allocator {
    const char *name; /* NULL ends a list */
    bench_memory memory;
    /* A pool that can be sized ahead takes ample room for `live_bytes`; with 0 it grows. */
    void *(*open)(size_t live_bytes);
    void (*close)(void *pool); /* gives all memory back to the driver */
    void (*allocate)(const bench_lane *lane, bench_block *block);
    void (*release)(const bench_lane *lane, const bench_block *block);
    size_t (*held_peak)(void *pool); /* since it was opened; NULL if it cannot grow or tell */
    /* For rows that fill the card; NULL in a peer that is in none. A refusal gives false. */
    bool (*try_allocate)(const bench_lane *lane, bench_block *block);
    void (*trim)(void *pool); /* gives back what is idle, and stays open */
    bool exclusive;           /* it cannot be open while another peer is */
} bench_allocator;

/* What a module exports. */
extern const bench_allocator bench_allocators[];

GPUCTX_END_DECLS

#endif
