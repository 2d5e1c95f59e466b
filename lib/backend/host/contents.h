/* What is behind the host backend's addresses: poison, zeros, nothing, or a shared file. */
#ifndef GX_HOST_CONTENTS_H
#define GX_HOST_CONTENTS_H

#include "backend/host/device.h"

size_t gx_host_system_page(void);

/* These take whole system pages of a region, and cost no memory until something is written.
 * Fresh memory is poison, or zeros while very much is in use. */
bool gx_host_map_fresh(char *start, size_t bytes);
bool gx_host_map_zeros(char *start, size_t bytes);
void gx_host_map_nothing(char *start, size_t bytes);

/* A new file for a piece that is to be exported, or -1. After the contents it has a note of the
 * piece's device. */
int gx_host_export_create(int device, size_t bytes);

/* False unless the descriptor is of such a file. */
bool gx_host_export_describe(int file, int *device, size_t *bytes);

bool gx_host_export_map(int file, char *start, size_t bytes);

#endif
