/* Filter with CUB, then sort and reduce with Thrust, on the calling thread's context. */
#ifndef PIPELINE_CUH
#define PIPELINE_CUH

#include "problem.cuh"

#include <gpuctx/gpuctx.hpp>
#include <gpuctx/thrust.cuh>

#include <cub/device/device_select.cuh>
#include <thrust/reduce.h>
#include <thrust/sort.h>

/* The sum of the smaller half of the even values. */
inline uint64_t sum_smaller_evens(const unsigned *values, int count)
{
    gpuctxx::array<unsigned> evens(static_cast<size_t>(count));
    gpuctxx::array<int> found(1);
    size_t bytes = 0;
    cub::DeviceSelect::If(nullptr, bytes, values, evens.data(), found.data(), count, is_even());
    gpuctxx::op<> filter(bytes);
    filter.end(cub::DeviceSelect::If(filter.workspace(), bytes, values, evens.data(), found.data(),
                                     count, is_even(), filter.stream()));
    const int kept = gpuctxx::fetch(found.data()).wait();

    const auto policy = gpuctxx::thrust_policy();
    thrust::sort(policy, evens.data(), evens.data() + kept);
    return thrust::reduce(policy, evens.data(), evens.data() + kept / 2, uint64_t{0});
}

#endif
