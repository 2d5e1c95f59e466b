#include "backend/host/task.h"

#include "backend/host/graph.h"
#include "backend/host/work.h"
#include "base/wait.h"

#include <stdlib.h>

static gx_link ready = {&ready, &ready}; /* oldest first */

gx_host_task *gx_host_task_create(gx_host_device *device, const gx_host_work *work,
                                  size_t most_waits)
{
    gx_host_task *task = malloc(sizeof *task + most_waits * sizeof task->waits[0]);
    if (task)
        *task = (gx_host_task){.device = device, .work = *work, .references = 1};
    return task;
}

void gx_host_task_after(gx_host_task *task, gx_host_task *earlier)
{
    if (gx_host_task_done(earlier))
        return;
    gx_host_waiter *waiter = &task->waits[task->unmet++];
    *waiter = (gx_host_waiter){.next = earlier->waiters, .task = task};
    earlier->waiters = waiter;
}

void gx_host_task_keep(gx_host_task **reference, gx_host_task *task)
{
    gx_host_task *old = *reference;
    if (task)
        task->references++;
    *reference = task;
    if (old && --old->references == 0)
        free(old);
}

/* Makes the task ready or, if it has nothing to do, adds it to `finished`. */
static void start(gx_host_task *task, gx_host_task **finished)
{
    if (task->work.kind == GX_HOST_NOTHING) {
        task->next = *finished;
        *finished = task;
    } else {
        gx_list_append(&ready, &task->in_ready);
    }
}

static void admit(gx_host_task *chain, gx_host_task **finished)
{
    while (chain) {
        gx_host_task *task = chain;
        chain = task->next;
        gx_host_work_share(&task->work);
        task->serial = gx_host_new_id();
        gx_list_append(&task->device->tasks, &task->in_device);
        if (task->unmet == 0)
            start(task, finished);
    }
}

/* A loop and not recursion: a blocked stream may have millions of empty tasks in a row. */
static void finish(gx_host_task *finished)
{
    while (finished) {
        gx_host_task *task = finished;
        finished = task->next;
        task->done = true;
        gx_host_work_drop(&task->work);
        task->done_ns = gx_now_ns();
        gx_list_remove(&task->in_device);
        for (gx_host_waiter *waiter = task->waiters; waiter; waiter = waiter->next) {
            if (waiter->wake)
                pthread_cond_signal(waiter->wake);
            else if (--waiter->task->unmet == 0)
                start(waiter->task, &finished);
        }
        task->waiters = NULL;
        if (task->graph)
            admit(gx_host_graph_release(task->graph), &finished);
        gx_host_task_keep(&task, NULL);
    }
}

void gx_host_tasks_admit(gx_host_task *chain)
{
    gx_host_task *finished = NULL;
    admit(chain, &finished);
    finish(finished);
}

bool gx_host_any_task_ready(void)
{
    return !gx_list_empty(&ready);
}

gx_host_task *gx_host_task_take_ready(void)
{
    gx_host_task *task = GX_CONTAINER(ready.next, gx_host_task, in_ready);
    gx_list_remove(&task->in_ready);
    return task;
}

void gx_host_task_finish(gx_host_task *task)
{
    task->next = NULL;
    finish(task);
}

void gx_host_task_wait(gx_host_task *task)
{
    if (gx_host_task_done(task))
        return;
    gx_host_task *kept = NULL;
    gx_host_task_keep(&kept, task);
    pthread_cond_t wake = PTHREAD_COND_INITIALIZER;
    gx_host_waiter waiter = {.next = task->waiters, .wake = &wake};
    task->waiters = &waiter;
    while (!task->done)
        gx_cond_wait(&wake, &gx_host_lock);
    task->waiters = NULL;
    pthread_cond_destroy(&wake);
    gx_host_task_keep(&kept, NULL);
}

void gx_host_device_wait(gx_host_device *device)
{
    gx_id now = gx_host_new_id();
    while (!gx_list_empty(&device->tasks)) {
        gx_host_task *oldest = GX_CONTAINER(device->tasks.next, gx_host_task, in_device);
        if (oldest->serial > now)
            return;
        gx_host_task_wait(oldest);
    }
}
