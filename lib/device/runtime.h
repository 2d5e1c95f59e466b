/* Starting and stopping the library, and counting the threads that are inside it. */
#ifndef GX_DEVICE_RUNTIME_H
#define GX_DEVICE_RUNTIME_H

#include "base/error.h"
#include "base/process.h"

typedef struct gx_call {
    const char *outer_name;
    _Atomic unsigned *counter;
} gx_call;

/* Options `debug` and `trace`: every call then takes its slow path. Fixed while running. */
extern bool gx_debug, gx_tracing;

/* Refuses a forked or exiting process, and starts the library if it is not running. */
gpuctx_status gx_call_enter(gx_call *call);

/* The same, but GPUCTX_NOT_READY, with no message, where that would start it. */
gpuctx_status gx_call_enter_if_running(gx_call *call);

static inline void gx_call_leave(const gx_call *call)
{
    if (call->counter)
        atomic_fetch_sub_explicit(call->counter, 1, memory_order_release);
    gx_call_name = call->outer_name;
}

#define GX_CALL_NAMED(name)                                                                        \
    gx_call gx_this_call __attribute__((cleanup(gx_call_leave))) = {gx_name_enter(name), NULL}

/* Begins a public call that names no context. No shutdown happens until the function returns. */
#define GX_LIBRARY_CALL()                                                                          \
    GX_CALL_NAMED(__func__);                                                                       \
    GX_TRY(gx_call_enter(&gx_this_call))

/* Stops the library if `may_stop` agrees, and no other thread is inside a call. Calls of other
 * threads wait meanwhile; `stop` itself may make calls. */
gpuctx_status gx_runtime_stop(gpuctx_status (*may_stop)(void), void (*stop)(void));

/* How a higher layer hears of shutdown and of exit. The hook is static; adding it again is free. */
typedef struct gx_hook {
    void (*run)(void);
    struct gx_hook *next;
    atomic_bool added;
} gx_hook;

/* Runs at each shutdown, while the library still works. */
void gx_on_stop(gx_hook *hook);
void gx_run_stop_hooks(void);

/* Runs when the process exits with the library running. It may not call the driver. */
void gx_on_exit(gx_hook *hook);

#endif
