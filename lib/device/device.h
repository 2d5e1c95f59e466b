/* The state of one device, and the meaning of the driver's codes. */
#ifndef GX_DEVICE_DEVICE_H
#define GX_DEVICE_DEVICE_H

#include "backend/backend.h"
#include "base/error.h"
#include "base/wait.h"

#include <pthread.h>
#include <stdatomic.h>

/* Static, so a pointer to one is always safe to follow. */
typedef struct gx_device {
    int index;
    bool allowed;
    gx_device_properties properties;
    _Atomic(gx_driver_context) context;
    _Atomic gx_id context_id; /* 0 until it is opened, and again after a reset */

    /* Grows at each reset and shutdown: a handle made in an earlier generation is dead. */
    _Atomic uint64_t generation;
    uint64_t first_generation; /* of this run of the library */

    _Atomic gx_code lost;
    atomic_bool sealed;
    atomic_bool blocking_capture_seen; /* any use of stream 0 would have broken it */
    gx_lock open_lock;
    _Alignas(128) _Atomic size_t contexts;
    _Atomic size_t streams, events;
    _Atomic uint64_t driver_allocations;
} gx_device;

extern gx_device gx_devices[GX_MAX_DEVICES];
extern int gx_device_count;

gpuctx_status gx_devices_start(int count);
void gx_devices_stop(void);

/* Begins the device's next generation, in which it is not open yet. */
void gx_device_close(gx_device *device);

/* Checks the number. Initialises nothing. */
gpuctx_status gx_device_find(int index, gx_device **device);

/* Makes the device usable: initialises it if need be, and afresh after a reset. Refuses one that
 * is lost or not allowed. No lock may be held. */
gpuctx_status gx_device_open(gx_device *device);
gpuctx_status gx_device_find_open(int index, gx_device **device);

/* Forgets every handle of the device if the user has reset it. No lock may be held. */
gpuctx_status gx_device_notice_reset(gx_device *device);

/* Whether handles of this generation are still alive. Any lock may be held. */
bool gx_device_unchanged(gx_device *device, uint64_t generation);

/* The same, and no fault has ended its work. */
static inline bool gx_device_works(gx_device *device, uint64_t generation)
{
    return !device->lost && gx_device_unchanged(device, generation);
}

/* For a public object of an older generation: says whether a shutdown or a reset ended it. */
gpuctx_status gx_device_check_generation(gx_device *device, uint64_t generation, const char *what);

/* The device of the thread's current CUDA context, or NULL if it has none. */
gpuctx_status gx_device_current(gx_device **device);

/* The device of any CUDA context. Initialises nothing. */
gpuctx_status gx_device_of_context(gx_driver_context context, gx_device **device);

/* Whether the program has asked that waits for the device sleep. It takes a lock of the driver's.
 */
bool gx_device_waits_block(const gx_device *device);

/* How a host that polls the device should pause, by the same wish. */
static inline gx_pauser gx_device_pauser(const gx_device *device)
{
    return gx_device_waits_block(device) ? gx_doze : gx_pause;
}

gpuctx_status gx_describe(gx_device *device, gx_code code, const char *action)
    __attribute__((cold));

/* Turns a backend code into a status, with a message about the `action` ("creating a stream"), and
 * marks the device lost after a sticky fault. GX_NOT_READY becomes GPUCTX_NOT_READY. */
static inline gpuctx_status gx_check(gx_device *device, gx_code code, const char *action)
{
    if (code == GX_SUCCESS)
        return GPUCTX_OK;
    if (code == GX_NOT_READY)
        return GPUCTX_NOT_READY;
    gpuctx_status status = gx_describe(device, code, action);
    if (status == GPUCTX_OK)
        __builtin_unreachable();
    return status;
}

/* Whether the code is a failure that leaves the device usable. */
bool gx_is_worth_retrying(gx_code code);

/* Whether it is neither a fault nor a shortage, and so may mean that the device cannot do what was
 * asked. Drivers agree on no code for that, so only its coming again tells it from an accident. */
bool gx_may_be_refusal(gx_code code);

/* For the code of a call that gets memory or access to it. Under WSL2 a nearly full card gives
 * GX_NOT_READY, which no waiting cures. */
static inline gx_code gx_memory_code(gx_code code)
{
    return code == GX_NOT_READY ? GX_OUT_OF_MEMORY : code;
}

#endif
