/* Starting and stopping the library, and counting the threads that are inside it. */
#ifndef GX_DEVICE_RUNTIME_H
#define GX_DEVICE_RUNTIME_H

#include "base/housekeeper.h"
#include "base/process.h"

#include <pthread.h>

typedef struct gx_call {
    _Atomic unsigned *counter;   /* NULL if the library is not running */
    _Atomic(pthread_t) *claimed; /* under option `debug`, the context's mark of who is inside */
} gx_call;

/* Options `debug` and `trace`: every call then takes its slow path. Fixed while running. */
extern bool gx_debug, gx_tracing;

/* Each refuses a forked or exiting process, and holds a shutdown off until gx_call_leave. */
gpuctx_status gx_call_enter(gx_call *call);
gpuctx_status gx_call_enter_if_running(gx_call *call);

static inline void gx_call_leave(const gx_call *call)
{
    if (call->claimed)
        *call->claimed = 0;
    if (!call->counter)
        return;
    gx_housekeeper_wake();
    atomic_fetch_sub_explicit(call->counter, 1, memory_order_release);
}

/* Begins a public call that starts the library if it is not running. */
#define GX_LIBRARY_CALL()                                                                          \
    GX_NAME_CALL(__func__);                                                                        \
    gx_call gx_this_call __attribute__((cleanup(gx_call_leave))) = {0};                            \
    GX_TRY(gx_call_enter(&gx_this_call))

/* Begins one that never starts it, as when an object from before a shutdown is destroyed. */
#define GX_PASSIVE_CALL()                                                                          \
    GX_NAME_CALL(__func__);                                                                        \
    gx_call gx_this_call __attribute__((cleanup(gx_call_leave))) = {0};                            \
    GX_TRY(gx_call_enter_if_running(&gx_this_call))

/* The backend's name, or NULL if the library is not running. */
const char *gx_running_backend(void);

/* Gives other threads a moment to leave their calls. */
void gx_calls_wait_briefly(void);

/* Runs `stop` if `may_stop` agrees, and no other thread is inside a call. Calls of other threads
 * wait meanwhile; `stop` itself may make calls. */
gpuctx_status gx_runtime_stop(gpuctx_status (*may_stop)(void), gpuctx_status (*stop)(void));

#endif
