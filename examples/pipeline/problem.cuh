/* The pipeline's input, its filter, and the answer by the CPU. */
#ifndef PIPELINE_PROBLEM_CUH
#define PIPELINE_PROBLEM_CUH

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <random>
#include <vector>

struct is_even {
    __host__ __device__ bool operator()(unsigned value) const
    {
        return value % 2 == 0;
    }
};

inline std::vector<unsigned> random_values(int count, unsigned seed)
{
    std::mt19937 random(seed);
    std::vector<unsigned> values(static_cast<size_t>(count));
    std::generate(values.begin(), values.end(), [&] { return static_cast<unsigned>(random()); });
    return values;
}

inline uint64_t sum_smaller_evens_on_cpu(std::vector<unsigned> values)
{
    const auto evens_end = std::partition(values.begin(), values.end(), is_even());
    const auto middle = values.begin() + (evens_end - values.begin()) / 2;
    std::nth_element(values.begin(), middle, evens_end);
    return std::accumulate(values.begin(), middle, uint64_t{0});
}

#endif
