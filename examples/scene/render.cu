#include "render.h"

static __global__ void render_kernel(const __grid_constant__ gpuctx_table_args scene)
{
    render_pixel(&scene, static_cast<int>(blockIdx.x * WIDTH + threadIdx.x));
}

int render_on_gpu(gpuctx_stream stream, gpuctx_table_args scene)
{
    render_kernel<<<HEIGHT, WIDTH, 0, stream>>>(scene);
    return cudaGetLastError();
}
