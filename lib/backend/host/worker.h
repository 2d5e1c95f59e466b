/* The host backend's workers. While a task is ready, some worker is always on its way to it, so a
 * host function that blocks delays only what is ordered after it. */
#ifndef GX_HOST_WORKER_H
#define GX_HOST_WORKER_H

#include "backend/host/task.h"

/* Makes sure of one worker, which is enough for submitted work to finish in the end. */
gx_code gx_host_workers_prepare(void);

/* Takes one task, a chain of them through `next`, or NULL. Each may be gone when this returns,
 * unless it was kept. */
void gx_host_submit(gx_host_task *chain);

/* Ends the idle workers, letting go of the lock meanwhile. */
void gx_host_workers_stop(void);

#endif
