#include "peer.h"

#include <stdlib.h>
#include <string.h>

#define RESULT_WORDS 4
#define TAG 1
#define POLLS_BEFORE_GIVING_UP 4000000000U
#define TICKETS 4096

/* The device reads one piece of an upload while the host stages the next. */
#define PIECE_BYTES ((size_t)1 << 20)

void *peer_open(const runner_kind *kind, size_t bytes, size_t most_bytes)
{
    const size_t scalar_bytes = 256;
    peer *self = bench_calloc(1, bytes);
    char *pinned = NULL;
    BENCH_CUDA(cudaHostAlloc((void **)&pinned, scalar_bytes + most_bytes, cudaHostAllocMapped));
    *self = (peer){.base = {kind, .stream = plain_stream()},
                   .multiprocessors = plain_multiprocessors(),
                   .tickets = plain_device(TICKETS * sizeof(unsigned)),
                   .scalar = memset(pinned, 0, RESULT_WORDS * sizeof(uint64_t)),
                   .staging = pinned + scalar_bytes,
                   .staging_bytes = most_bytes};
    BENCH_CUDA(cudaMemsetAsync(self->tickets, 0, TICKETS * sizeof(unsigned), self->base.stream));
    return self;
}

void peer_close(runner *on)
{
    peer *self = (peer *)on;
    BENCH_CUDA(cudaStreamSynchronize(on->stream));
    nd_blas_destroy(self->blas);
    BENCH_CUDA(cudaFree(self->blas_workspace));
    BENCH_CUDA(cudaFree(self->tickets));
    BENCH_CUDA(cudaFreeHost((void *)self->scalar));
    BENCH_CUDA(cudaStreamDestroy(on->stream));
    free(self);
}

void peer_upload(runner *on, void *device, const void *host, size_t bytes)
{
    peer *self = (peer *)on;
    char *staged = self->staging + self->staged_bytes;
    self->staged_bytes += bytes;
    BENCH_REQUIRE(self->staged_bytes <= self->staging_bytes);
    for (size_t done = 0; done < bytes; done += PIECE_BYTES) {
        size_t piece = bytes - done < PIECE_BYTES ? bytes - done : PIECE_BYTES;
        memcpy(staged + done, (const char *)host + done, piece);
        BENCH_CUDA(cudaMemcpyAsync((char *)device + done, staged + done, piece,
                                   cudaMemcpyHostToDevice, on->stream));
    }
}

/* The copy comes after every upload, so it may take their staging. */
void peer_download(runner *on, void *host, const void *device, size_t bytes)
{
    peer *self = (peer *)on;
    BENCH_REQUIRE(bytes <= self->staging_bytes);
    BENCH_CUDA(cudaMemcpyAsync(self->staging, device, bytes, cudaMemcpyDeviceToHost, on->stream));
    BENCH_CUDA(cudaStreamSynchronize(on->stream));
    memcpy(host, self->staging, bytes);
    self->staged_bytes = 0;
}

void peer_map(runner *on, const nd_map *job)
{
    BENCH_OK(nd_cuda_map((nd_target){.stream = on->stream}, job));
}

void peer_make_blas(peer *self)
{
    const size_t advised_for_hopper = 32 << 20;
    BENCH_CUDA(cudaMalloc(&self->blas_workspace, advised_for_hopper));
    BENCH_OK(nd_blas_create(self->base.stream, &self->blas));
    BENCH_OK(nd_blas_use_workspace(self->blas, self->blas_workspace, advised_for_hopper));
}

void peer_product(runner *on, const nd_product *job)
{
    peer *self = (peer *)on;
    if (!self->blas)
        peer_make_blas(self);
    BENCH_OK(nd_blas_product(self->blas, job));
}

void peer_queue_reduction(runner *on, nd_reduction *job, bool to_scalar)
{
    peer *self = (peer *)on;
    nd_plan(job, self->multiprocessors);
    size_t bytes = nd_workspace_bytes(job);
    if (bytes) {
        BENCH_REQUIRE(job->tiles <= TICKETS);
        job->partials = on->kind->allocate(on, bytes);
        job->tickets = self->tickets;
    }
    if (to_scalar)
        job->output = nd_to_result((gpuctx_result){.slot = (uint64_t *)self->scalar, .tag = TAG});
    BENCH_OK(nd_cuda_reduce((nd_target){.stream = on->stream}, job));
    if (bytes)
        on->kind->release(on, job->partials, bytes);
}

/* The tag is always the same, so that a graph can write it. */
float peer_wait(runner *on)
{
    peer *self = (peer *)on;
    for (unsigned polls = 0; polls < POLLS_BEFORE_GIVING_UP; polls++) {
        uint64_t word = *self->scalar;
        if (word >> 32 == TAG) {
            float value = 0;
            memcpy(&value, &word, sizeof(value));
            *self->scalar = 0;
            self->staged_bytes = 0;
            return value;
        }
    }
    bench_fail("the polled scalar never came");
}

void peer_reduce(runner *on, nd_reduction *job, float *value)
{
    peer_queue_reduction(on, job, value != NULL);
    if (value)
        *value = peer_wait(on);
}
