/* The host backend's devices, threads and handles.
 *
 * One lock guards the whole backend. Table entries take it, and every gx_host_ function in the
 * other headers here expects it held. It is let go while work runs and while a thread waits. */
#ifndef GX_HOST_STATE_H
#define GX_HOST_STATE_H

#include "backend/host/host.h"
#include "base/atomic.h"
#include "base/error.h"
#include "base/list.h"
#include "base/lock.h"

/* CUDA's code for a call from a host function. */
enum { GX_HOST_NOT_PERMITTED = 800 };

extern pthread_mutex_t gx_host_lock;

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
    GX_HOST_PAGE,
    GX_HOST_KINDS
} gx_host_kind;

/* A device and its primary context, whose handle is this address. */
typedef struct gx_host_device {
    _Atomic gx_id context_id;      /* 0 until it is retained, and after a reset */
    _Atomic int blocking_captures; /* capturing streams that are ordered with stream 0 */
    gx_code fault;
    gx_code doom;     /* the fault, from before calls report it */
    size_t transfers; /* fills and copies that are running */
    bool was_initialized;
    int numa_node;
    uint64_t peers; /* a bit for each device that this one reaches */
    size_t used_bytes;
    gx_link objects[GX_HOST_KINDS]; /* those whose handles are open */
    gx_link tasks;                  /* unfinished, oldest first */
    gx_link default_streams;        /* those that have been used lately */
    gx_id legacy_serial;            /* of the last task on stream 0 */
} gx_host_device;

typedef struct gx_host_thread {
    gx_host_device *current;
    gx_id id; /* 0 until gx_host_thread_id is asked */
    int capture_mode;
    bool is_worker;
} gx_host_thread;

extern gx_host_device gx_host_devices[GX_MAX_DEVICES];
extern GX_THREAD_LOCAL gx_host_thread gx_host_self;

/* Rises with each call. */
gx_id gx_host_new_id(void);
gx_id gx_host_thread_id(void);

gx_code gx_host_devices_start(int *device_count);

/* NULL if there is no such device. */
gx_host_device *gx_host_device_at(int index);

static inline int gx_host_device_index(const gx_host_device *device)
{
    return (int)(device - gx_host_devices);
}

/* Succeeds if `gx_host_self.current` is a device with a live context. Needs no lock. */
gx_code gx_host_need_context(void);

/* The same, but a fault is an error too. This one needs the lock. */
gx_code gx_host_need_device(void);

/* The size of each device. */
extern size_t gx_host_device_bytes;

/* The bytes that the device has left. */
size_t gx_host_device_room(const gx_host_device *device);

bool gx_host_has_feature(gx_host_feature feature);

/* The first member of whatever has a handle. A handle is a number and never an address, and none is
 * given twice, so a dead one is always recognised. */
typedef struct gx_host_object {
    gx_link link;
    void *handle; /* NULL once it is closed, and in a default stream */
    gx_host_device *device;
} gx_host_object;

/* A zeroed object of `size` bytes with an open handle, or NULL. End it with close, then free. */
void *gx_host_object_create(gx_host_kind kind, gx_host_device *device, size_t size);
void gx_host_object_close(gx_host_object *object);

/* NULL, and one more dead use, unless the handle is open and of this kind. */
void *gx_host_object_find(gx_host_kind kind, const void *handle);

/* A stream's handle carries its GX_CAPTURE_* status, which can be read without the lock. */
void gx_host_object_set_status(const gx_host_object *object, int status);
gx_code gx_host_stream_status(const void *handle, int *status);

void gx_host_count_dead_use(void);
void gx_host_forget_dead_uses(void);

/* Each fills its own entries of the table. */
void gx_host_add_devices(gx_backend *table);
void gx_host_add_streams(gx_backend *table);
void gx_host_add_events(gx_backend *table);
void gx_host_add_captures(gx_backend *table);
void gx_host_add_graphs(gx_backend *table);
void gx_host_add_buffers(gx_backend *table);
void gx_host_add_pages(gx_backend *table);
void gx_host_add_copies(gx_backend *table);

#endif
