#include "device/runtime.h"

#include "base/lifecycle.h"
#include "base/options.h"
#include "base/trace.h"
#include "base/wait.h"
#include "device/device.h"
#include "device/stream_zero.h"

enum { STOPPED, RUNNING, STOPPING };
enum { COUNTER_BITS = 8, EXIT_GRACE_NS = 200000000 };

bool gx_debug, gx_tracing;

static gx_lock lock = GX_LOCK(GX_RANK_RUNTIME);
static _Atomic int state;
static _Atomic(const char *) running_backend;
static GX_THREAD_LOCAL bool stopping_here;

/* Threads inside a call, spread out so that they seldom share a cache line. */
static struct {
    _Alignas(128) _Atomic unsigned calls;
} counters[1 << COUNTER_BITS];

static bool calls_in_progress(void)
{
    for (size_t i = 0; i < sizeof counters / sizeof *counters; i++)
        if (counters[i].calls)
            return true;
    return false;
}

void gx_calls_wait_briefly(void)
{
    uint64_t start = gx_now_ns();
    for (uint64_t waited = 0; calls_in_progress() && waited < EXIT_GRACE_NS;
         waited = gx_now_ns() - start)
        gx_pause(waited);
}

const char *gx_running_backend(void)
{
    return state == RUNNING ? running_backend : NULL;
}

static gpuctx_status start_backend(void)
{
    const char *name = gx_option_text(GX_OPT_BACKEND);
    int count = 0;
    gx_code code = GX_SUCCESS;
    if (!gx_backend_start(name, &count, &code))
        return gx_fail(GPUCTX_ERR_INVALID,
                       "this build has no backend `%s`; use GPUCTX_BACKEND=host", name);
    if (code == GX_OUT_OF_MEMORY)
        return gx_fail_code(GPUCTX_ERR_NO_MEMORY, code, "no memory to start backend `%s`", name);
    if (code != GX_SUCCESS || count == 0) {
        const char *cause = code == GX_NO_DRIVER || code == GX_STUB_DRIVER
                                ? "no NVIDIA driver was found, or it is older than this CUDA"
                                : "no usable GPU is visible (see CUDA_VISIBLE_DEVICES)";
        return gx_fail_code(GPUCTX_ERR_NO_DEVICE, code,
                            "%s: %s; to run without a GPU, set GPUCTX_BACKEND=host", cause,
                            gx_driver.code_name(code));
    }
    gx_stream_zero_install();
    gx_lifecycle.backend_started();
    if (!gx_process_watch_exit())
        return gx_fail_host_memory();
    GX_TRY(gx_devices_start(count));
    return gx_trace_start();
}

static gpuctx_status start(void)
{
    GX_NO_CANCEL();
    /* Before the lock, which a child must never find taken. */
    if (!gx_process_watch_forks())
        return gx_fail_host_memory();
    GX_LOCKED(&lock);
    if (state == RUNNING)
        return GPUCTX_OK;
    GX_TRY(gx_options_start());
    gpuctx_status status = start_backend();
    if (status != GPUCTX_OK) {
        gx_options_stop();
        return status;
    }
    running_backend = gx_driver.name;
    gx_debug = gx_option_value(GX_OPT_DEBUG);
    gx_tracing = *gx_option_text(GX_OPT_TRACE);
    state = RUNNING;
    return GPUCTX_OK;
}

gpuctx_status gx_call_enter_if_running(gx_call *call)
{
    size_t index = ((uintptr_t)pthread_self() * 0x9e3779b97f4a7c15U) >> (64 - COUNTER_BITS);
    _Atomic unsigned *counter = &counters[index].calls;
    for (;;) {
        atomic_fetch_add(counter, 1);
        gpuctx_status status = gx_process_check();
        int now = state;
        if (status == GPUCTX_OK && (now == RUNNING || stopping_here)) {
            call->counter = counter;
            return GPUCTX_OK;
        }
        atomic_fetch_sub(counter, 1);
        GX_TRY(status);
        if (now == STOPPED)
            return GPUCTX_OK;
        /* A shutdown holds this until it is over. */
        GX_LOCKED(&lock);
    }
}

gpuctx_status gx_call_enter(gx_call *call)
{
    GX_TRY(gx_call_enter_if_running(call));
    while (!call->counter) {
        GX_TRY(start());
        GX_TRY(gx_call_enter_if_running(call));
    }
    return GPUCTX_OK;
}

gpuctx_status gx_runtime_stop(gpuctx_status (*may_stop)(void), gpuctx_status (*stop)(void))
{
    GX_NO_CANCEL();
    GX_TRY(gx_process_check());
    if (stopping_here)
        return gx_fail(GPUCTX_ERR_STATE, "this thread is already shutting the library down");
    if (state == STOPPED)
        return GPUCTX_OK;
    GX_LOCKED(&lock);
    if (state == STOPPED)
        return GPUCTX_OK;
    state = STOPPING;
    bool busy = calls_in_progress();
    gpuctx_status status = may_stop();
    if (status == GPUCTX_OK && busy)
        status =
            gx_fail(GPUCTX_ERR_STATE, "a thread is inside a call of the library; let it finish");
    if (status != GPUCTX_OK) {
        state = RUNNING;
        return status;
    }
    stopping_here = true;
    status = stop();
    stopping_here = false;
    state = STOPPED;
    return status;
}
