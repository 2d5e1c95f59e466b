/* What host.c needs of the modules that only serve entries of the table. */
#ifndef GX_HOST_ENTRIES_H
#define GX_HOST_ENTRIES_H

#include "backend/host/handle.h"

/* Each fills its own entries. */
void gx_host_add_events(gx_backend *table);
void gx_host_add_graphs(gx_backend *table);
void gx_host_add_copies(gx_backend *table);
void gx_host_add_buffers(gx_backend *table);
void gx_host_add_pages(gx_backend *table);

void gx_host_event_end(gx_host_object *event);
void gx_host_exec_end(gx_host_object *object);

/* Frees the device's allocations, and counts them. */
void gx_host_buffers_end(gx_host_device *device, gx_host_losses *losses);

/* Gives contents to the graph's own allocations, as its launch does. */
gx_code gx_host_buffers_bear(const void *graph);

/* Puts back what the setters of host.h changed about mapping. */
void gx_host_pages_restore(void);

#endif
