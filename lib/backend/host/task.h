/* The host backend's tasks: when each may run, and who waits for it.
 *
 * A task is created, put after others, and admitted. When those others are done it is ready, and a
 * worker takes, runs and finishes it. One with nothing to do is finished on the spot. */
#ifndef GX_HOST_TASK_H
#define GX_HOST_TASK_H

#include "backend/host/types.h"

/* A task with room to come after `most_waits` others. Until it is admitted, free ends it. */
gx_host_task *gx_host_task_create(gx_host_device *device, const gx_host_work *work,
                                  size_t most_waits);

/* `earlier` may be NULL, or done. */
void gx_host_task_after(gx_host_task *task, gx_host_task *earlier);

/* Points a counted reference at `task`, or at nothing, and drops what it pointed at. */
void gx_host_task_keep(gx_host_task **reference, gx_host_task *task);

static inline bool gx_host_task_done(const gx_host_task *task)
{
    return !task || task->done;
}

/* These two let go of the lock meanwhile. */
void gx_host_task_wait(gx_host_task *task);
void gx_host_device_wait(gx_host_device *device); /* for the tasks admitted so far */

/* The rest is for the workers, who must see to every task that becomes ready. Others admit tasks
 * through gx_host_submit. */
void gx_host_tasks_admit(gx_host_task *chain);
bool gx_host_any_task_ready(void);
gx_host_task *gx_host_task_take_ready(void); /* the oldest; there must be one */

/* After its work has run: starts what waited for the task, and lets go of it. */
void gx_host_task_finish(gx_host_task *task);

#endif
