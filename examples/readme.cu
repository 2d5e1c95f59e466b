#include <gpuctx/device.cuh>
#include <gpuctx/gpuctx.h>
#include <stdio.h>

__global__ void count_multiples(int of, int *counts, unsigned *ticket, gpuctx_result result)
{
    const int count = __syncthreads_count((blockIdx.x * blockDim.x + threadIdx.x) % of == 0);
    if (threadIdx.x == 0)
        counts[blockIdx.x] = count;
    if (gpuctx_last_block(ticket) && threadIdx.x == 0) {
        int total = 0;
        for (unsigned block = 0; block < gridDim.x; block++)
            total += counts[block];
        gpuctx_kernel_publish(result, total); // straight to the host: no copy, no sync
    }
}

int main() // or any other thread: there is nothing to set up or tear down
{
    gpuctx *ctx;
    gpuctx_stream stream;
    gpuctx_result result;
    unsigned *ticket;
    int *counts, total;

    if (gpuctx_current(&ctx) || gpuctx_exec_stream(ctx, &stream) ||
        gpuctx_scratch(ctx, GPUCTX_REDUCTION, 100 * sizeof *counts, (void **)&counts) ||
        gpuctx_tickets(ctx, 1, &ticket) || gpuctx_result_create(ctx, &result))
        return puts(gpuctx_last_error()), 1;
    count_multiples<<<100, 256, 0, stream>>>(7, counts, ticket, result);
    if (gpuctx_result_wait(ctx, result, &total, sizeof total))
        return puts(gpuctx_last_error()), 1;
    printf("%d multiples of 7 below 25600\n", total);
}
