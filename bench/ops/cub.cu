/* CUB's sum, in a file of its own because its headers are slow to compile. */
#include "plain.h"

#include <cub/device/device_reduce.cuh>

void cub_sum(cudaStream_t stream, const float *x, size_t count, void *room, size_t room_bytes,
             float *sum)
{
    BENCH_CUDA(cub::DeviceReduce::Sum(room, room_bytes, x, sum, static_cast<int>(count), stream));
}

size_t cub_sum_room(size_t count)
{
    const float *x = nullptr;
    float *sum = nullptr;
    size_t bytes = 0;
    BENCH_CUDA(cub::DeviceReduce::Sum(nullptr, bytes, x, sum, static_cast<int>(count)));
    return bytes;
}
