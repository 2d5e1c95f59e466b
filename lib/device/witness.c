#include "device/witness.h"

#include "device/fence.h"
#include "device/guard.h"

#include <stdlib.h>

typedef struct record {
    struct record *next;
    gx_device *device;
    uint64_t generation;
    gpuctx_stream stream;
    gx_id number;
    pthread_t user;  /* 0 once that thread has ended */
    gx_fence *point; /* by which it has joined */
} record;

static gx_lock lock = GX_LOCK(GX_RANK_LANE);
static record *records;

/* If the driver cannot say, it is taken to be. */
static bool is_capturing(const record *self)
{
    GX_ASSERT(gx_holds(&lock));
    int state = GX_CAPTURE_NONE;
    return gx_device_works(self->device, self->generation) &&
           (GX_TWICE(gx_driver.capture_status(self->stream, &state)) != GX_SUCCESS ||
            state != GX_CAPTURE_NONE);
}

/* Another thread may still be inside the call that has ended the capture, so its witness and that
 * one's event are not ours to touch. */
static record *take_free(const gx_device *device)
{
    GX_LOCKED(&lock);
    for (record *each, **link = &records; (each = *link); link = &each->next)
        if (each->device == device && (!each->user || pthread_equal(each->user, pthread_self())) &&
            !is_capturing(each)) {
            *link = each->next;
            return each;
        }
    return NULL;
}

/* Also on a sealed device, where a warm-up with no capture could not have made one. */
static gpuctx_status create(gx_device *device, record **made)
{
    GX_ON_DEVICE(device);
    record *self = malloc(sizeof *self);
    if (!self)
        return gx_fail_host_memory();
    *self = (record){.device = device, .generation = device->generation};
    gx_code code = GX_MAKING_ROOM(device, gx_driver.stream_create(false, false, &self->stream));
    if (code != GX_SUCCESS) {
        free(self);
        return gx_check(device, code, "creating a stream");
    }
    device->streams++;
    *made = self;
    return GPUCTX_OK;
}

gpuctx_status gx_witness_join(gx_device *device, gpuctx_stream stream, gx_id *witness)
{
    static gx_id last;
    record *self = take_free(device);
    if (!self)
        GX_TRY(create(device, &self));
    gx_call_names(self->stream);
    gx_fence_drop(self->point);
    self->point = NULL;
    self->user = pthread_self();
    gpuctx_status status = gx_fence_record(device, stream, &self->point);
    if (status == GPUCTX_OK)
        status = gx_stream_wait(device, self->stream, self->point);
    GX_LOCKED(&lock);
    self->number = ++last;
    self->next = records;
    records = self;
    if (status == GPUCTX_OK)
        *witness = self->number;
    return status;
}

bool gx_witness_is_capturing(gx_id witness)
{
    GX_LOCKED(&lock);
    const record *each = records;
    while (each && ((witness != GX_ANY_WITNESS && each->number != witness) || !is_capturing(each)))
        each = each->next;
    return each != NULL;
}

void gx_witnesses_leave(void)
{
    GX_LOCKED(&lock);
    for (record *each = records; each; each = each->next)
        each->user = pthread_equal(each->user, pthread_self()) ? 0 : each->user;
}

void gx_witnesses_close(gx_device *device, bool handles_alive)
{
    GX_LOCKED(&lock);
    for (record *each, **link = &records; (each = *link);) {
        if (each->device != device) {
            link = &each->next;
            continue;
        }
        *link = each->next;
        if (handles_alive && gx_device_unchanged(device, each->generation))
            GX_INSIST(gx_driver.stream_destroy(each->stream));
        device->streams--;
        gx_fence_drop(each->point);
        free(each);
    }
}
