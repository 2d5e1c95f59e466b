#include "device/runtime.h"

#include "base/lock.h"
#include "base/options.h"
#include "base/trace.h"
#include "base/wait.h"
#include "device/device.h"

#include <gpuctx/library.h>

enum { STOPPED, RUNNING, STOPPING };
enum { COUNTER_BITS = 8, EXIT_GRACE_NS = 200000000 };

bool gx_debug, gx_tracing;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic int state;
static _Atomic(const char *) running_backend;
static _Atomic(const void *) stopper;
static _Atomic(gx_hook *) stop_hooks, exit_hooks;

/* Threads inside a call, spread out so that they seldom share a cache line. */
static struct {
    _Alignas(128) _Atomic unsigned calls;
} counters[1 << COUNTER_BITS];

static const void *this_thread(void)
{
    return (const void *)&gx_call_name;
}

static bool calls_in_progress(void)
{
    for (size_t i = 0; i < sizeof counters / sizeof *counters; i++)
        if (counters[i].calls)
            return true;
    return false;
}

static void add_hook(_Atomic(gx_hook *) *list, gx_hook *hook)
{
    if (hook->added || atomic_exchange(&hook->added, true))
        return;
    hook->next = *list;
    while (!atomic_compare_exchange_weak(list, &hook->next, hook)) {
    }
}

static void run_hooks(const gx_hook *hook)
{
    for (; hook; hook = hook->next)
        hook->run();
}

void gx_on_stop(gx_hook *hook)
{
    add_hook(&stop_hooks, hook);
}

void gx_on_exit(gx_hook *hook)
{
    add_hook(&exit_hooks, hook);
}

void gx_run_stop_hooks(void)
{
    run_hooks(stop_hooks);
}

/* Gives workers a moment to leave the driver before it is torn down under them. */
static void at_exit(void)
{
    uint64_t start = gx_now_ns();
    for (uint64_t waited = 0; calls_in_progress() && waited < EXIT_GRACE_NS;
         waited = gx_now_ns() - start)
        gx_pause(waited);
    if (state != RUNNING)
        return;
    run_hooks(exit_hooks);
    (void)gx_trace_stop();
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
    if (!gx_process_watch_exit(at_exit))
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
    size_t index = ((uintptr_t)this_thread() * 0x9e3779b97f4a7c15U) >> (64 - COUNTER_BITS);
    _Atomic unsigned *counter = &counters[index].calls;
    for (;;) {
        atomic_fetch_add(counter, 1);
        gpuctx_status status = gx_process_check();
        int now = state;
        if (status == GPUCTX_OK && (now == RUNNING || stopper == this_thread())) {
            call->counter = counter;
            return GPUCTX_OK;
        }
        atomic_fetch_sub(counter, 1);
        GX_TRY(status);
        if (now == STOPPED)
            return GPUCTX_NOT_READY;
        GX_LOCKED(&lock);
    }
}

gpuctx_status gx_call_enter(gx_call *call)
{
    for (;;) {
        gpuctx_status status = gx_call_enter_if_running(call);
        if (status != GPUCTX_NOT_READY)
            return status;
        GX_TRY(start());
    }
}

gpuctx_status gx_runtime_stop(gpuctx_status (*may_stop)(void), void (*stop)(void))
{
    GX_NO_CANCEL();
    GX_TRY(gx_process_check());
    if (stopper == this_thread())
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
    stopper = this_thread();
    stop();
    gx_devices_stop();
    gx_driver.stop();
    status = gx_trace_stop();
    gx_options_stop();
    gx_epoch_advance();
    stopper = NULL;
    state = STOPPED;
    return status;
}

const char *gpuctx_version(void)
{
#define TEXT_OF(number) #number
#define DOTTED(major, minor, patch) TEXT_OF(major) "." TEXT_OF(minor) "." TEXT_OF(patch)
    return DOTTED(GPUCTX_VERSION_MAJOR, GPUCTX_VERSION_MINOR, GPUCTX_VERSION_PATCH);
}

gpuctx_status gpuctx_backend(const char **name)
{
    GX_NAME_CALL();
    GX_TRY(gx_process_check());
    GX_REQUIRE(name);
    /* Ops ask on every launch. */
    if (state == RUNNING) {
        *name = running_backend;
        return GPUCTX_OK;
    }
    gpuctx_option_info option = {.struct_size = sizeof option};
    GX_TRY(gpuctx_get_option("backend", &option));
    *name = option.value[0] == 'h' ? "host" : "cuda";
    return GPUCTX_OK;
}
