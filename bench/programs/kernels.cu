#include "kernels.h"

#include "ops/clock.cuh"
#include "ops/plain.h"

#include <gpuctx/op.hpp>

#include <array>
#include <utility>

constexpr unsigned THREADS = 256;

template <int FACTOR>
static __global__ void axpby(float *out, size_t length, float a, const float *x, float b,
                             const float *y, unsigned nanoseconds)
{
    const size_t i = size_t{blockIdx.x} * THREADS + threadIdx.x;
    if (nanoseconds)
        spin_for(nanoseconds);
    if (i < length)
        out[i] = a * x[i] + b * FACTOR * y[i];
}

template <int... KINDS> static constexpr auto list_kernels(std::integer_sequence<int, KINDS...>)
{
    return std::array{axpby<KINDS + 1>...};
}

static nd_array start(runner *on, size_t kind, unsigned nanoseconds, float a, const nd_array &x,
                      float b, const nd_array &y)
{
    static const auto kernels = list_kernels(std::make_integer_sequence<int, KERNEL_KINDS>());
    const nd_array out = eager_like(on, x);
    const size_t length = x.shape[0];
    const auto blocks = static_cast<unsigned>((length + THREADS - 1) / THREADS);
    if (on->ctx) {
        gpuctxx::op<> op(0, 0, on->ctx);
        op.launch(kernels[kind], blocks, THREADS, out.data, length, a, x.data, b, y.data,
                  nanoseconds);
        op.end();
    } else {
        kernels[kind]<<<blocks, THREADS, 0, on->stream>>>(out.data, length, a, x.data, b, y.data,
                                                          nanoseconds);
        BENCH_CUDA(cudaPeekAtLastError());
    }
    return out;
}

nd_array kernel_axpby(runner *on, size_t kind, float a, nd_array x, float b, nd_array y)
{
    return start(on, kind, 0, a, x, b, y);
}

nd_array kernel_slow_axpby(runner *on, unsigned nanoseconds, float a, nd_array x, float b,
                           nd_array y)
{
    return start(on, 0, nanoseconds, a, x, b, y);
}
