/* libnd4j's matrix product, as a cuBLAS call that joins a burst. */
#ifndef LIBND4J_MMUL_HELPER_HPP
#define LIBND4J_MMUL_HELPER_HPP

namespace sd
{

class MmulHelper
{
  public:
    /* Queues c = alpha * a * b + beta * c on the calling thread's buffers. The matrices are dense
     * and column-major: a is m by k, b is k by n, and c is m by n. */
    static void gemm(int m, int n, int k, float alpha, const float *a, const float *b, float beta,
                     float *c);
};

} // namespace sd

#endif
