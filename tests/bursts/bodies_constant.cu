/* A body that reads a __constant__ variable, which has an effect on its whole file. */
#include "cpp/expect.hpp"

#include <gpuctx/device.cuh>

static __constant__ float scale_on_device;

void set_scale(float scale, cudaStream_t stream)
{
    CHECK(cudaMemcpyToSymbolAsync(scale_on_device, &scale, sizeof scale, 0, cudaMemcpyHostToDevice,
                                  stream) == cudaSuccess);
    test_stream_sync(stream);
}

struct publish_scaled {
    __device__ void operator()(float value, const gpuctx_op &op) const
    {
        if (threadIdx.x == 0)
            gpuctx_kernel_publish(op.result, value * scale_on_device);
    }
};

float scaled(float value)
{
    gpuctxx::op<float> op;
    test_favour_resident(test_current());
    op.run(1, publish_scaled{}, value, op);
    return op.end();
}
