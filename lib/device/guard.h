/* Makes a stretch of driver calls safe: the right device is current, no capture anywhere is broken
 * by them, and the thread is not cancelled half-way. */
#ifndef GX_DEVICE_GUARD_H
#define GX_DEVICE_GUARD_H

#include "base/lifecycle.h"
#include "device/device.h"
#include "device/stream_zero.h"

/* Starts as all zero. */
typedef struct gx_guard {
    gx_driver_context previous;
    int capture_mode, cancel_state;
    bool entered, switched, relaxed;
} gx_guard;

gpuctx_status gx_guard_enter_context(gx_guard *guard, gx_device *device, gx_driver_context context);
void gx_guard_insist(gx_guard *guard, gx_device *device);
void gx_guard_leave(gx_guard *guard);

static inline gpuctx_status gx_guard_enter(gx_guard *guard, gx_device *device)
{
    return gx_guard_enter_context(guard, device, device->context);
}

/* Guards the rest of the enclosing block, or returns a status. The device must be open. */
#define GX_ON_DEVICE(device)                                                                       \
    gx_guard gx_device_guard __attribute__((cleanup(gx_guard_leave))) = {0};                       \
    GX_TRY(gx_guard_enter(&gx_device_guard, (device)))

static inline void gx_guard_leave_if_entered(gx_guard *guard)
{
    if (guard->entered)
        gx_guard_leave(guard);
}

static inline bool gx_stream_needs_its_device(gpuctx_stream stream)
{
    return (uintptr_t)stream <= (uintptr_t)GX_STREAM_PER_THREAD;
}

/* The same for a call on a stream. Only the primary context's default streams need it. */
#define GX_ON_STREAM(device, stream)                                                               \
    gx_guard gx_device_guard __attribute__((cleanup(gx_guard_leave_if_entered))) = {0};            \
    GX_TRY(gx_stream_needs_its_device(stream) ? gx_guard_enter(&gx_device_guard, (device))         \
                                              : GPUCTX_OK)

/* The same for clean-up, which goes on even if the guard fails. */
#define GX_ON_DEVICE_IF_POSSIBLE(device)                                                           \
    gx_guard gx_device_guard __attribute__((cleanup(gx_guard_leave))) = {0};                       \
    gx_guard_insist(&gx_device_guard, (device))

/* For a driver call that gives something back, or that clean-up depends on: it is tried once more,
 * unless the device is gone, and the handle perhaps with it. Gives the last code. */
#define GX_TWICE(call)                                                                             \
    __extension__({                                                                                \
        gx_code gx_first_code = (call);                                                            \
        gx_is_worth_retrying(gx_first_code) ? (call) : gx_first_code;                              \
    })

/* The same where nobody could be told of a failure. */
#define GX_INSIST(call) ((void)GX_TWICE(call))

/* For a driver call that needs device memory outside the pool: if there is none, the pool gives
 * back what is idle and the call is tried once more. Gives the last code. */
#define GX_MAKING_ROOM(device, call)                                                               \
    __extension__({                                                                                \
        gx_code gx_first_code = (call);                                                            \
        gx_first_code == GX_OUT_OF_MEMORY &&gx_lifecycle.give_back_idle(device) ? (call)           \
                                                                                : gx_first_code;   \
    })

/* For a request that failed without asking the driver, as at a limit: gives `status`, unless the
 * device has had a fault, which no call need have seen yet. The device must be open. */
gpuctx_status gx_unless_lost(gx_device *device, gpuctx_status status);

static inline int gx_range_push(const char *name)
{
    gx_driver.range_push(name);
    return 0;
}

static inline void gx_range_pop(const int *unused)
{
    (void)unused;
    gx_driver.range_pop();
}

/* Shows the rest of the enclosing block in a profiler. For slow paths only. */
#define GX_PROFILE(name)                                                                           \
    int gx_range __attribute__((cleanup(gx_range_pop), unused)) = gx_range_push("gpuctx: " name)

/* False for the device's stream 0 while a blocking stream captures. */
bool gx_stream_is_usable(gx_device *device, gpuctx_stream stream);

gx_code gx_device_free_bytes(gx_device *device, size_t *bytes);

#endif
