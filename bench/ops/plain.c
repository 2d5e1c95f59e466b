#include "plain.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A longer array repeats this many values, which is quicker than drawing them all. */
#define MOST_DRAWN ((size_t)1 << 22)

int plain_multiprocessors(void)
{
    int count = 0;
    BENCH_CUDA(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, 0));
    return count;
}

size_t plain_free_bytes(void)
{
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    BENCH_CUDA(cudaMemGetInfo(&free_bytes, &total_bytes));
    return free_bytes;
}

cudaStream_t plain_stream(void)
{
    cudaStream_t stream = NULL;
    BENCH_CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

cudaEvent_t plain_event(void)
{
    cudaEvent_t event = NULL;
    BENCH_CUDA(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    return event;
}

void *plain_device(size_t bytes)
{
    void *memory = NULL;
    BENCH_CUDA(cudaMalloc(&memory, bytes));
    return memory;
}

void *plain_mapped(size_t bytes)
{
    void *memory = NULL;
    BENCH_CUDA(cudaHostAlloc(&memory, bytes, cudaHostAllocMapped));
    return memset(memory, 0, bytes);
}

float *random_floats(size_t count, uint64_t seed, double *sum)
{
    size_t drawn = count < MOST_DRAWN ? count : MOST_DRAWN;
    BENCH_REQUIRE(count % drawn == 0);
    float *values = bench_calloc(drawn, sizeof(float));
    double total = 0;
    for (size_t i = 0; i < drawn; i++)
        total += values[i] = (float)bench_uniform(&seed);

    float *device = plain_device(count * sizeof(float));
    BENCH_CUDA(cudaMemcpy(device, values, drawn * sizeof(float), cudaMemcpyDefault));
    for (size_t at = drawn; at < count; at += drawn)
        BENCH_CUDA(cudaMemcpy(device + at, device, drawn * sizeof(float), cudaMemcpyDefault));
    BENCH_CUDA(cudaDeviceSynchronize());
    free(values);
    *sum = total * (double)count / (double)drawn;
    return device;
}

void require_close(double value, double expected)
{
    if (!(fabs(value - expected) <= 2e-5 * fabs(expected)))
        bench_fail("a result is %.9g, and should be %.9g", value, expected);
}

void *enter_context(void *arg, int thread)
{
    (void)arg;
    (void)thread;
    return bench_context();
}
