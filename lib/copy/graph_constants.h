/* Constants for graphs. An edition would keep a mebibyte for each, so these are blocks of their
 * own, which the graphs with equal bytes share. */
#ifndef GX_COPY_GRAPH_CONSTANTS_H
#define GX_COPY_GRAPH_CONSTANTS_H

#include "context/open_ops.h"

/* For an op in the capture of `graph`. It blocks for the upload, if there is one. */
gpuctx_status gx_graph_constant(const gpuctx_op *op, gx_graph_memory *graph, const void *data,
                                size_t bytes, const void **address);

#endif
