/* The host backend's tasks: when each may run, and who waits for it. */
#include "backend/host/work.h"

#include "base/wait.h"

#include <stdlib.h>

const gx_host_work gx_host_nothing = {.kind = GX_HOST_NOTHING};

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

/* Gives the task to the workers or, if it has nothing to do, adds it to `finished`. */
static void start(gx_host_task *task, gx_host_task **finished)
{
    if (task->work.kind != GX_HOST_NOTHING) {
        gx_host_workers_give(task);
        return;
    }
    task->next = *finished;
    *finished = task;
}

/* A loop and not recursion: a held stream may have millions of empty tasks in a row. */
static void finish(gx_host_task *finished)
{
    while (finished) {
        gx_host_task *task = finished;
        finished = task->next;
        task->done = true;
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
            gx_host_graph_release(task->graph);
        gx_host_task_keep(&task, NULL);
    }
}

void gx_host_task_submit(gx_host_task *task)
{
    task->serial = gx_host_new_id();
    gx_list_append(&task->device->tasks, &task->in_device);
    gx_host_task *finished = NULL;
    if (task->unmet == 0)
        start(task, &finished);
    finish(finished);
}

static pthread_cond_t transfers_over = PTHREAD_COND_INITIALIZER;

/* Once a GPU reports a fault it touches no memory, so running transfers finish first. */
static void fail_device(gx_host_device *device, gx_code code)
{
    device->doom = code;
    while (device->transfers > 0)
        gx_cond_wait(&transfers_over, &gx_host_lock);
    device->fault = device->doom;
}

void gx_host_inject_fault(int device, gx_code code)
{
    GX_HOST_LOCKED();
    if (device >= 0 && device < GX_MAX_DEVICES)
        fail_device(&gx_host_devices[device], code);
}

void gx_host_task_run(gx_host_task *task)
{
    const gx_host_work *work = &task->work;
    gx_host_device *device = task->device;
    if (device->doom)
        fail_device(device, device->doom);
    if (work->kind == GX_HOST_DESTRUCTOR || (work->kind == GX_HOST_CALL && !device->fault)) {
        pthread_mutex_unlock(&gx_host_lock);
        work->fn(work->arg);
        pthread_mutex_lock(&gx_host_lock);
    } else if (!device->fault) {
        device->transfers++;
        gx_code code = gx_host_transfer(work);
        if (--device->transfers == 0)
            pthread_cond_broadcast(&transfers_over);
        if (code != GX_SUCCESS)
            fail_device(device, code);
    }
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
