/* Small values that kernels publish to the host. */
#ifndef GX_OP_RESULTS_H
#define GX_OP_RESULTS_H

#include "context/context.h"

/* Ends every token in flight; their slots are reused once that is safe. */
void gx_results_discard_all(gpuctx *ctx);

/* Reuses the discarded slots that have been written; `all` once the streams are idle. */
void gx_results_recycle(gpuctx *ctx, bool all);

void gx_results_release(gx_results *results, bool handles_alive);

/* Before a launch of the graph that owns this list of slots. */
void gx_graph_results_arm(uint64_t *slots);

#endif
