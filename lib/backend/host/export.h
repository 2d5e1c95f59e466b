/* The host backend's exported pieces. Each is a file in memory, which every process maps: its
 * contents, and after them a note of its device. */
#ifndef GX_HOST_EXPORT_H
#define GX_HOST_EXPORT_H

#include "backend/backend.h"

/* A new file for a piece, or -1. */
int gx_host_export_create(int device, size_t bytes);

/* False unless the descriptor is of such a file. */
bool gx_host_export_describe(int file, int *device, size_t *bytes);

bool gx_host_export_map(int file, char *start, size_t bytes);

#endif
