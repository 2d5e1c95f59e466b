/* A few kernels for gpuctx_op_launch, on either backend. They need no nvcc. */
#ifndef TEST_KERNELS_H
#define TEST_KERNELS_H

#include <gpuctx/burst.h>

enum { TEST_FOLDS = 16, TEST_GATHERED = 8 };

/* Fold k is the kernel k, named "fold" and k. It takes (uint32_t *x, uint32_t a), and does
 * `*x = test_folded(*x, k, a)`, so a launch that is lost, repeated, changed or moved shows. */
enum { TEST_SET = TEST_FOLDS, TEST_GATHER, TEST_KERNELS };

static inline uint32_t test_folded(uint32_t x, unsigned kernel, uint32_t a)
{
    return x * 31 + kernel + a;
}

/* On CUDA, loads them on device 0 and runs each once: a first launch may wait for held streams. */
void test_kernels_prepare(void);

/* Before any thread starts: from now on no clock decides what a burst holds. */
void test_stop_burst_clock(void);

/* A launch of it, with no arguments yet. On CUDA the odd ones are given as a CUfunction. */
gpuctx_launch test_kernel(unsigned kernel);

/* Each is one op with GPUCTX_OP_NO_STREAM. The last takes TEST_GATHERED bytes, `step` apart. */
gpuctx_status test_op_launch(gpuctx *ctx, const gpuctx_launch *launch);
gpuctx_status test_op_fold(gpuctx *ctx, unsigned kernel, uint32_t *x, uint32_t a);
gpuctx_status test_op_set(gpuctx *ctx, void *dst, int byte, size_t bytes);
gpuctx_status test_op_gather(gpuctx *ctx, void *dst, const void *src, size_t step);

/* A fold as another library would launch it, past all of ours. */
gpuctx_status test_plain_fold(gpuctx_stream stream, unsigned kernel, uint32_t *x, uint32_t a);

#endif
