#include "device/whole_wait.h"

#include "device/guard.h"

#include <time.h>

/* A thousand times what a free takes if it does not wait. */
enum { TRIAL_NS = 20000000 };

/* A trial is late if its work is over before the free begins, as when the thread is held up. */
enum { MOST_LATE_TRIALS = 4 };

typedef enum verdict { UNTRIED, LATE, FREE_WAITS, FREE_DOES_NOT_WAIT } verdict;

typedef struct waiter {
    gx_lock lock;
    void *kept_byte; /* so that the driver has a page to cut the others from */
    gpuctx_stream trial_stream;
    const char *tried_on; /* the backend's name: a verdict outlasts a shutdown */
    verdict verdict;
} waiter;

static waiter waiters[] = {[0 ... GX_MAX_DEVICES - 1] = {.lock = GX_LOCK(GX_RANK_LEAF)}};

static void prepare(gx_device *device, waiter *self)
{
    GX_ASSERT(gx_holds(&self->lock));
    void *byte = NULL;
    gpuctx_stream stream = NULL;
    if (!self->kept_byte && gx_driver.device_alloc(1, &byte) == GX_SUCCESS)
        self->kept_byte = byte;
    if (!self->trial_stream && gx_driver.stream_create(false, false, &stream) == GX_SUCCESS) {
        self->trial_stream = stream;
        device->streams++;
    }
}

void gx_whole_wait_prepare(gx_device *device)
{
    GX_ON_DEVICE_IF_POSSIBLE(device);
    GX_LOCKED(&waiters[device->index].lock);
    prepare(device, &waiters[device->index]);
}

static bool free_a_byte(void)
{
    void *byte = NULL;
    return gx_driver.device_alloc(1, &byte) == GX_SUCCESS &&
           GX_TWICE(gx_driver.device_free(byte)) == GX_SUCCESS;
}

static void outlast_a_free(void *unused)
{
    (void)unused;
    struct timespec left = {0, TRIAL_NS};
    while (nanosleep(&left, &left) != 0)
        continue;
}

/* The work is older than the byte, as it is in a real wait. */
static verdict run_trial(gpuctx_stream stream)
{
    void *byte = NULL;
    gx_call_names(stream);
    if (!stream || gx_driver.launch_host(stream, outlast_a_free, NULL) != GX_SUCCESS ||
        gx_driver.device_alloc(1, &byte) != GX_SUCCESS)
        return UNTRIED;
    gx_code before = gx_driver.stream_query(stream);
    if (GX_TWICE(gx_driver.device_free(byte)) != GX_SUCCESS)
        return UNTRIED;
    if (before != GX_NOT_READY)
        return before == GX_SUCCESS ? LATE : UNTRIED;
    gx_code code = gx_driver.stream_query(stream);
    if (code == GX_NOT_READY)
        return FREE_DOES_NOT_WAIT;
    return code == GX_SUCCESS ? FREE_WAITS : UNTRIED;
}

static bool free_waits(gx_device *device)
{
    waiter *self = &waiters[device->index];
    GX_LOCKED(&self->lock);
    if (self->verdict == UNTRIED || self->tried_on != gx_driver.name) {
        prepare(device, self);
        self->verdict = LATE;
        for (int i = 0; i < MOST_LATE_TRIALS && self->verdict == LATE; i++)
            self->verdict = run_trial(self->trial_stream);
        self->tried_on = gx_driver.name;
    }
    return self->verdict == FREE_WAITS;
}

gx_code gx_whole_wait(gx_device *device)
{
    gx_lifecycle.start_held(device, NULL);
    return free_waits(device) && free_a_byte() ? GX_SUCCESS : gx_driver.context_sync();
}

bool gx_whole_wait_harmlessly(gx_device *device)
{
    gx_lifecycle.start_held(device, NULL);
    GX_KEEP_ERROR();
    gx_guard guard __attribute__((cleanup(gx_guard_leave))) = {0};
    return gx_guard_enter(&guard, device) == GPUCTX_OK && free_waits(device) && free_a_byte();
}

void gx_whole_wait_close(gx_device *device, bool handles_alive)
{
    waiter *self = &waiters[device->index];
    GX_LOCKED(&self->lock);
    if (handles_alive && self->trial_stream) {
        GX_ON_DEVICE_IF_POSSIBLE(device);
        GX_INSIST(gx_driver.stream_destroy(self->trial_stream));
        device->streams--;
    }
    if (handles_alive && self->kept_byte) {
        GX_ON_DEVICE_IF_POSSIBLE(device);
        GX_INSIST(gx_driver.device_free(self->kept_byte));
    }
    self->trial_stream = NULL;
    self->kept_byte = NULL;
}
