/* The host backend's lock, devices and threads, on which all its other modules stand.
 *
 * One lock guards the whole backend. Table entries and the calls of host.h take it, and every other
 * gx_host_ function expects it taken. It is let go while work runs and while a thread waits. */
#ifndef GX_HOST_DEVICE_H
#define GX_HOST_DEVICE_H

#include "backend/host/host.h"
#include "base/atomic.h"
#include "base/error.h"
#include "base/list.h"
#include "base/lock.h"

extern gx_lock gx_host_lock;

#define GX_HOST_LOCKED() GX_LOCKED(&gx_host_lock)

/* Returns from the caller unless the expression is GX_SUCCESS. */
#define GX_HOST_TRY(expression)                                                                    \
    do {                                                                                           \
        gx_code gx_host_code = (expression);                                                       \
        if (gx_host_code != GX_SUCCESS)                                                            \
            return gx_host_code;                                                                   \
    } while (0)

/* What a handle can stand for. */
typedef enum gx_host_kind {
    GX_HOST_STREAM,
    GX_HOST_EVENT,
    GX_HOST_GRAPH,
    GX_HOST_EXEC,
    GX_HOST_PIECE,
    GX_HOST_KINDS
} gx_host_kind;

typedef enum gx_host_context_kind {
    GX_HOST_PRIMARY,
    GX_HOST_GREEN,
    GX_HOST_USER_MADE
} gx_host_context_kind;

/* Its handle is this address. */
typedef struct gx_host_context {
    _Atomic gx_id id; /* 0 until it is made or retained, and once it is destroyed or reset */
    struct gx_host_device *device;
    gx_host_context_kind kind;
} gx_host_context;

typedef struct gx_host_device {
    gx_host_context primary;
    _Atomic int blocking_captures; /* capturing streams that are ordered with stream 0 */
    gx_code fault;                 /* what calls on the device give until a reset */
    gx_code doom;                  /* the fault, from before calls report it */
    size_t transfers;              /* fills and copies that are running */
    bool was_initialized;
    bool waits_block;
    int numa_node;
    uint64_t peers; /* a bit for each device whose allocations this one reaches */
    uint64_t links; /* and for each that it has had any access to or from */
    size_t used_bytes;
    size_t graph_leftovers;
    gx_link objects[GX_HOST_KINDS]; /* those whose handles are open */
    gx_link tasks;                  /* unfinished, oldest first */
    gx_link default_streams;        /* those that have been used lately */
    gx_id legacy_serial;            /* of the last task on stream 0 */
} gx_host_device;

typedef struct gx_host_thread {
    gx_host_context *context;
    gx_host_device *current; /* that context's */
    gx_id id;                /* 0 until gx_host_thread_id is asked */
    int capture_mode;
    bool is_worker; /* its calls are a host function's, which CUDA does not permit */
} gx_host_thread;

extern gx_host_device gx_host_devices[GX_MAX_DEVICES];
extern GX_THREAD_LOCAL gx_host_thread gx_host_self;

/* Rises with each call, so ids also tell which of two things came first. */
gx_id gx_host_new_id(void);
gx_id gx_host_thread_id(void);

gx_code gx_host_devices_start(int *device_count);

/* NULL if there is no such device. */
gx_host_device *gx_host_device_at(int index);

static inline int gx_host_device_index(const gx_host_device *device)
{
    return (int)(device - gx_host_devices);
}

/* NULL for anything but the handle of a context on a visible device. */
gx_host_context *gx_host_context_of(gx_driver_context handle);

/* Succeeds if `gx_host_self.current` is a device with a live context. Needs no lock. */
gx_code gx_host_need_context(void);

/* The same, but a fault is an error too. This one needs the lock. */
gx_code gx_host_need_device(void);

/* GX_TOO_MANY_PEERS if either has as many as a machine without NVSwitch allows, and the code
 * of gx_host_refuse_peers. */
gx_code gx_host_link(gx_host_device *one, gx_host_device *other);

/* The size of each device. */
extern size_t gx_host_device_bytes;

/* The bytes that the device has left. */
size_t gx_host_device_room(const gx_host_device *device);

/* GX_OUT_OF_MEMORY if the current device is too full to make a stream or an event. */
gx_code gx_host_need_handle_room(void);

/* The machine's real memory. */
size_t gx_host_machine_bytes(void);

/* The bytes that are pinned, in buffers and pieces, and how many more may be: in all, as much as
 * the devices have together, or as the machine has if that is more. */
extern size_t gx_host_pinned_bytes;
size_t gx_host_pinned_room(void);

bool gx_host_has_feature(gx_host_feature feature);

/* Puts back what the setters of host.h changed, and forgets which devices were initialised. */
void gx_host_devices_restore(void);

void gx_host_add_devices(gx_backend *table);

#endif
