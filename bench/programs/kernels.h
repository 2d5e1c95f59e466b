/* Kernels that examples/ndarray lacks. Ours go through C++'s `op.launch`, and a peer's through
 * <<<>>>. Each gives a new array with a * x + b * y, of dense vectors. */
#ifndef BENCH_KERNELS_H
#define BENCH_KERNELS_H

#include "eager.h"

GPUCTX_BEGIN_DECLS

#define KERNEL_KINDS 16

/* Kernel number `kind` first multiplies `b` by kind + 1. */
nd_array kernel_axpby(runner *on, size_t kind, float a, nd_array x, float b, nd_array y);

/* This one has a small grid, and yet takes so long. */
nd_array kernel_slow_axpby(runner *on, unsigned nanoseconds, float a, nd_array x, float b,
                           nd_array y);

GPUCTX_END_DECLS

#endif
