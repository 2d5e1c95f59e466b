/* The ops of examples/ndarray as an eager library offers them: each gives a new dense array, which
 * the caller drops. They run on any runner. */
#ifndef BENCH_EAGER_H
#define BENCH_EAGER_H

#include "runner.h"

GPUCTX_BEGIN_DECLS

nd_array eager_like(runner *on, nd_array x); /* only its shape is read */
void eager_drop(runner *on, nd_array x);
void eager_replace(runner *on, nd_array *old, nd_array fresh);

nd_array eager_upload(runner *on, nd_array host); /* both of these take a dense array */
void eager_download(runner *on, float *host, nd_array x);

nd_array eager_axpby(runner *on, float a, nd_array x, float b, nd_array y);
nd_array eager_binary(runner *on, nd_map_kind kind, nd_array x, nd_array y);
nd_array eager_multiply_add(runner *on, float a, nd_array x, nd_array y, nd_array z);
nd_array eager_matmul(runner *on, float a, nd_array x, nd_array y);
nd_array eager_reduce(runner *on, nd_reduction_kind kind, nd_array x, nd_array y, int axis);
float eager_dot(runner *on, nd_array x, nd_array y); /* waits */

void eager_begin(runner *on);
void eager_end(runner *on);
float eager_step(runner *on, step_function step, void *state, size_t state_bytes);

GPUCTX_END_DECLS

#endif
