/* What the peers share: plain CUDA as a careful engineer writes it. A thread keeps a stream, pinned
 * staging, a mapped scalar that it polls, and a cuBLAS handle with a workspace. The peers differ in
 * where their blocks come from, and in whether they capture. */
#ifndef BENCH_PEER_H
#define BENCH_PEER_H

#include "ops/plain.h"
#include "runner.h"

typedef struct peer {
    runner base;
    int multiprocessors;
    unsigned *tickets;
    volatile uint64_t *scalar; /* a result's slot */
    char *staging;
    size_t staging_bytes, staged_bytes;
    nd_blas *blas; /* made on first use, as ours is */
    void *blas_workspace;
} peer;

/* Of a struct of `bytes` that begins with a peer. */
void *peer_open(const runner_kind *kind, size_t bytes, size_t most_bytes);
void peer_close(runner *on);

void peer_upload(runner *on, void *device, const void *host, size_t bytes);
void peer_download(runner *on, void *host, const void *device, size_t bytes);
void peer_map(runner *on, const nd_map *job);
void peer_make_blas(peer *self);
void peer_product(runner *on, const nd_product *job);

/* peer_reduce is the other two: the launch, and the wait for the scalar if it writes to that. */
void peer_reduce(runner *on, nd_reduction *job, float *value);
void peer_queue_reduction(runner *on, nd_reduction *job, bool to_scalar);
float peer_wait(runner *on);

#define PEER_CALLS                                                                                 \
    .upload = peer_upload, .download = peer_download, .map = peer_map, .product = peer_product

#endif
