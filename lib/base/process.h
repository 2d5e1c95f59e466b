/* Whether this process may use the library at all. */
#ifndef GX_BASE_PROCESS_H
#define GX_BASE_PROCESS_H

#include "base/error.h"

#include <stdatomic.h>
#include <stdbool.h>

/* Changes whenever warm paths must look again: at fork, exit, shutdown, reset and device loss,
 * and when they are suspended. Never 0. */
extern _Atomic uint64_t gx_epoch;

static inline uint64_t gx_epoch_now(void)
{
    return atomic_load_explicit(&gx_epoch, memory_order_acquire);
}

void gx_epoch_advance(void);

/* Between these, every thread's calls on device memory take their general paths. They nest. */
void gx_warm_paths_suspend(void);
void gx_warm_paths_resume(void);

/* The epoch to store in what becomes warm, read before checking it; 0 while they are suspended. */
uint64_t gx_epoch_for_warming(void);

/* From here on a forked child is refused. */
bool gx_process_watch_forks(void);

/* From here on calls are refused once the process exits. Call it after the driver has started, so
 * that our exit handler runs before the driver's. */
bool gx_process_watch_exit(void);

/* GPUCTX_ERR_FORKED, GPUCTX_ERR_STATE while exiting, or GPUCTX_OK. Takes no lock. */
gpuctx_status gx_process_check(void);

bool gx_process_usable(void);

/* Begins a public call that touches only host memory of its own, and so may overlap a shutdown. */
#define GX_PLAIN_CALL()                                                                            \
    GX_NAME_CALL(__func__);                                                                        \
    GX_TRY(gx_process_check())

#endif
