#include "source.h"

#include "../common/example.h"

#include <stdio.h>

char *jit_count_if_source(const char *condition)
{
    char *source = NULL;
    const int length =
        asprintf(&source,
                 "#include <gpuctx/device.cuh>\n"
                 "\n"
                 "extern \"C\" __global__ void count_if(const float *values, unsigned length, "
                 "gpuctx_op op)\n"
                 "{\n"
                 "    unsigned *counts = static_cast<unsigned *>(op.workspace);\n"
                 "    const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;\n"
                 "    const float x = index < length ? values[index] : 0;\n"
                 "\n"
                 "    if (isnan(x))\n"
                 "        gpuctx_kernel_raise(op.errors, %d, \"count_if met a NaN\");\n"
                 "    const unsigned count = __syncthreads_count(index < length && (%s));\n"
                 "    if (threadIdx.x == 0)\n"
                 "        counts[blockIdx.x] = count;\n"
                 "\n"
                 "    if (gpuctx_last_block(op.tickets) && threadIdx.x == 0) {\n"
                 "        unsigned total = 0;\n"
                 "        for (unsigned block = 0; block < gridDim.x; block++)\n"
                 "            total += counts[block];\n"
                 "        gpuctx_kernel_publish(op.result, total);\n"
                 "    }\n"
                 "}\n",
                 JIT_ERROR_NAN, condition);

    if (length < 0)
        die("The host is out of memory.");
    return source;
}
