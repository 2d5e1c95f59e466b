/* The two kernels of <gpuctx/body.hpp>, for the host backend. Each is a block of one thread. */
#ifndef GX_BURST_HOST_BODIES_H
#define GX_BURST_HOST_BODIES_H

#include <gpuctx/burst.h>

/* The first takes the body's function as a third argument. */
extern const gpuctx_host_kernel gx_host_alone, gx_host_resident;

/* If set, a resident kernel calls it just before and just after it announces that it leaves, so
 * that a test can post there. */
extern void (*gx_host_resident_leaves)(int announced);

#endif
