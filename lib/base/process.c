#include "base/process.h"

#include "base/lifecycle.h"

#include <pthread.h>
#include <stdlib.h>

enum { RUNNING, EXITING, FORKED };

/* Every warm call reads this, so nothing that is written often may share its cache line. */
_Alignas(128) _Atomic uint64_t gx_epoch = 1;

static _Atomic int state;
static _Atomic unsigned suspensions;

void gx_epoch_advance(void)
{
    atomic_fetch_add(&gx_epoch, 1);
}

void gx_warm_paths_suspend(void)
{
    suspensions++;
    gx_epoch_advance();
}

void gx_warm_paths_resume(void)
{
    suspensions--;
}

uint64_t gx_epoch_for_warming(void)
{
    /* In this order: whoever misses a suspension has the epoch from before it. */
    uint64_t epoch = gx_epoch_now();
    return suspensions ? 0 : epoch;
}

static void enter_child(void)
{
    state = FORKED;
    gx_epoch_advance();
}

static void enter_exit(void)
{
    if (state != RUNNING)
        return;
    state = EXITING;
    gx_epoch_advance();
    gx_lifecycle.process_exits();
}

bool gx_process_watch_forks(void)
{
    /* Two threads may both register; that does no harm. */
    static atomic_bool watching;
    if (!watching && pthread_atfork(NULL, NULL, enter_child) == 0)
        watching = true;
    return watching;
}

bool gx_process_watch_exit(void)
{
    static bool watching;
    if (!watching)
        watching = atexit(enter_exit) == 0;
    return watching;
}

bool gx_process_usable(void)
{
    return state == RUNNING;
}

gpuctx_status gx_process_check(void)
{
    switch (atomic_load(&state)) {
    case FORKED:
        gx_error_set_static("libgpuctx: this process was forked after its parent used the GPU; "
                            "fork before first use, or exec a new program");
        return GPUCTX_ERR_FORKED;
    case EXITING:
        gx_error_set_static("libgpuctx: the process is exiting, and CUDA may be gone; "
                            "the system takes everything back");
        return GPUCTX_ERR_STATE;
    default:
        return GPUCTX_OK;
    }
}
