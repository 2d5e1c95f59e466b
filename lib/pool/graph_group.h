/* Allocating from the memory that a group of graphs shares. */
#ifndef GX_POOL_GRAPH_GROUP_H
#define GX_POOL_GRAPH_GROUP_H

#include "heap/graph_memory.h"

/* A retained block that nothing else in the group's capture uses. The group grows if need be. */
gpuctx_status gx_graph_group_take(gx_graph_group *group, gx_heap *heap, const gx_request *request,
                                  gx_block **block);

#endif
