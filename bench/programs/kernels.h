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

/* Lambdas for `op.run`, written as plainly as a user would. A side without bodies takes kernels. */
nd_array body_axpby(runner *on, float a, nd_array x, float b, nd_array y);
float body_dot(runner *on, nd_array x, nd_array y);

GPUCTX_END_DECLS

#endif
