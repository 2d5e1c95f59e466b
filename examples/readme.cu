#include <gpuctx/device.cuh>
#include <gpuctx/gpuctx.h>
#include <stdio.h>

__global__ void count_multiples(int of, gpuctx_op op)
{
    int *counts = (int *)op.workspace;
    const int count = __syncthreads_count((blockIdx.x * blockDim.x + threadIdx.x) % of == 0);
    if (threadIdx.x == 0)
        counts[blockIdx.x] = count;
    if (gpuctx_last_block(op.tickets) && threadIdx.x == 0) {
        int total = 0;
        for (unsigned block = 0; block < gridDim.x; block++)
            total += counts[block];
        gpuctx_kernel_publish(op.result, total); // straight to the host: no copy, no sync
    }
}

int main() // or any other thread: there is nothing to set up or tear down
{
    gpuctx_op op; // a stream, workspace for 100 counts, one ticket and a result
    int total;

    if (gpuctx_op_begin(NULL, 100 * sizeof(int), 1, GPUCTX_OP_RESULT, &op))
        return puts(gpuctx_last_error()), 1;
    count_multiples<<<100, 256, 0, op.stream>>>(7, op);
    if (gpuctx_op_end(&op, cudaGetLastError(), &total, sizeof total))
        return puts(gpuctx_last_error()), 1;
    printf("%d multiples of 7 below 25600\n", total);
}
