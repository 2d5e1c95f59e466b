#include "backend/host/worker.h"

#include "backend/host/work.h"
#include "base/wait.h"

#include <errno.h>
#include <signal.h>
#include <time.h>

enum { IDLE_SECONDS = 1 };

/* On the stack of a worker that sleeps. */
typedef struct sleeper {
    gx_link link;
    pthread_cond_t wake;
    pthread_t thread;
    bool called, dismissed;
} sleeper;

static gx_link sleepers = {&sleepers, &sleepers};
static size_t workers;
static size_t searching;                                  /* awake, and about to look for a task */
static pthread_cond_t settled = PTHREAD_COND_INITIALIZER; /* `searching` has fallen to 0 */

static bool call_worker(void);

static void end_search(void)
{
    if (--searching == 0)
        pthread_cond_broadcast(&settled);
}

static void run_ready_tasks(void)
{
    while (gx_host_any_task_ready()) {
        gx_host_task *task = gx_host_task_take_ready();
        end_search();
        if (gx_host_any_task_ready())
            call_worker();
        gx_host_work_run(&task->work, task->device);
        searching++; /* first, so that a stream's next task falls to this worker */
        gx_host_task_finish(task);
    }
}

/* False if the worker is to end. */
static bool sleep_until_called(void)
{
    sleeper self = {.wake = PTHREAD_COND_INITIALIZER, .thread = pthread_self()};
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += IDLE_SECONDS;
    gx_list_append(&sleepers, &self.link);
    end_search();
    int error = 0;
    while (!self.called && !self.dismissed && error != ETIMEDOUT)
        error = pthread_cond_timedwait(&self.wake, &gx_host_lock.mutex, &deadline);
    if (!self.called && !self.dismissed) {
        gx_list_remove(&self.link);
        pthread_detach(self.thread);
        workers--;
    }
    pthread_cond_destroy(&self.wake);
    return self.called;
}

static void *work(void *unused)
{
    gx_host_self.is_worker = true;
    pthread_setname_np(pthread_self(), "gpuctx-host");
    GX_HOST_LOCKED();
    do
        run_ready_tasks();
    while (sleep_until_called());
    return unused;
}

/* The program's signals are not for our threads, but a crash must still reach its handler. */
static bool start_worker(void)
{
    static const int crashes[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
    sigset_t blocked;
    sigset_t previous;
    sigfillset(&blocked);
    for (size_t i = 0; i < sizeof crashes / sizeof crashes[0]; i++)
        sigdelset(&blocked, crashes[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    pthread_t thread;
    bool started = pthread_create(&thread, NULL, work, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    workers += started;
    return started;
}

/* The one that slept least, so that the others idle out. */
static sleeper *take_sleeper(void)
{
    sleeper *chosen = GX_CONTAINER(sleepers.prev, sleeper, link);
    gx_list_remove(&chosen->link);
    pthread_cond_signal(&chosen->wake);
    return chosen;
}

static bool call_worker(void)
{
    if (searching > 0)
        return true;
    if (!gx_list_empty(&sleepers))
        take_sleeper()->called = true;
    else if (!start_worker())
        return false;
    searching++;
    return true;
}

gx_code gx_host_workers_prepare(void)
{
    return workers > 0 || call_worker() ? GX_SUCCESS : GX_OUT_OF_MEMORY;
}

void gx_host_submit(gx_host_task *chain)
{
    gx_host_tasks_admit(chain);
    if (gx_host_any_task_ready())
        call_worker();
}

void gx_host_workers_stop(void)
{
    GX_NO_CANCEL();
    while (searching > 0)
        gx_cond_wait(&settled, &gx_host_lock);
    /* Counted first, since a program that goes on queueing work keeps making new sleepers. */
    for (size_t left = workers; left > 0 && !gx_list_empty(&sleepers); left--) {
        sleeper *chosen = take_sleeper();
        pthread_t thread = chosen->thread;
        chosen->dismissed = true;
        workers--;
        gx_lock_drop(&gx_host_lock);
        pthread_join(thread, NULL);
        gx_lock_take(&gx_host_lock);
    }
}

bool gx_host_is_worker(void)
{
    return gx_host_self.is_worker;
}
