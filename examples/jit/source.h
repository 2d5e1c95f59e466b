/* The kernel that is compiled at run time. It counts the floats `x` for which a condition holds:
 *
 *     extern "C" __global__ void count_if(const float *values, unsigned length, gpuctx_op op);
 *
 * Its op has an unsigned of workspace for each block, a ticket, a result and the error slot. */
#ifndef JIT_SOURCE_H
#define JIT_SOURCE_H

/* What gpuctx_last_code() gives after the kernel has met a NaN. */
#define JIT_ERROR_NAN 3

/* The source for a condition such as "x > 0", which the caller frees. */
char *jit_count_if_source(const char *condition);

#endif
