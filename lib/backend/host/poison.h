/* What the host backend's memory contains before it is written. */
#ifndef GX_HOST_POISON_H
#define GX_HOST_POISON_H

#include "backend/host/device.h"

size_t gx_host_system_page(void);

/* These take whole system pages of a region, and cost no memory until something is written.
 * Fresh memory is poison, or zeros while very much is in use. */
bool gx_host_map_fresh(char *start, size_t bytes);
bool gx_host_map_zeros(char *start, size_t bytes);
void gx_host_map_nothing(char *start, size_t bytes);

#endif
