#include "kernels.h"

#include "common/block_sum.cuh"

#include <gpuctx/op.hpp>

nd_array body_axpby(runner *on, float a, nd_array x, float b, nd_array y)
{
    if (on->kind != &burst_runner)
        return kernel_axpby(on, 0, a, x, b, y);
    const nd_array made = eager_like(on, x);
    const size_t length = x.shape[0];
    const float *xs = x.data;
    const float *ys = y.data;
    float *out = made.data;
    gpuctxx::op<> op;
    op.run(gpuctxx::blocks_for(length), [=] __device__() {
        for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < length;
             i += size_t{gridDim.x} * blockDim.x)
            out[i] = a * xs[i] + b * ys[i];
    });
    op.end();
    return made;
}

float body_dot(runner *on, nd_array x, nd_array y)
{
    if (on->kind != &burst_runner)
        return eager_dot(on, x, y);
    const size_t length = x.shape[0];
    const float *xs = x.data;
    const float *ys = y.data;
    const auto dot = [=] __device__(const gpuctx_op &own) {
        float total = 0;
        for (size_t i = threadIdx.x; i < length; i += blockDim.x)
            total += xs[i] * ys[i];
        total = block_sum<GPUCTX_BODY_THREADS>(total);
        if (threadIdx.x == 0)
            gpuctx_kernel_publish(own.result, total);
    };
    gpuctxx::op<float> op;
    op.run(1, dot, op);
    return op.end();
}
