#include "device/event_pool.h"

#include "base/options.h"
#include "device/guard.h"

#include <stdlib.h>

typedef struct pool {
    _Alignas(128) gx_lock lock;
    gpuctx_event *idle[2];
    size_t count[2];
    gx_link with_handles;
    uint64_t generation; /* events of any other have lost their handles */
} pool;

static pool pools[] = {[0 ... GX_MAX_DEVICES - 1] = {.lock = GX_BRIEF_LOCK(GX_RANK_LEAF)}};

static gx_link *with_handles(pool *of)
{
    GX_ASSERT(gx_holds(&of->lock));
    if (!of->with_handles.next)
        gx_list_init(&of->with_handles);
    return &of->with_handles;
}

static gpuctx_event *pop(pool *from, gpuctx_event_kind kind)
{
    GX_LOCKED(&from->lock);
    gpuctx_event *event = from->idle[kind];
    if (event) {
        GX_ASSERT(event->state == GX_EVENT_IDLE && from->count[kind]);
        from->idle[kind] = event->next;
        from->count[kind]--;
    }
    return event;
}

gpuctx_status gx_event_take(gx_device *device, gpuctx_event_kind kind, gpuctx_event **event)
{
    gpuctx_event *taken = pop(&pools[device->index], kind);
    if (!taken) {
        taken = aligned_alloc(_Alignof(gpuctx_event), sizeof *taken);
        if (!taken)
            return gx_fail_host_memory();
        *taken = (gpuctx_event){.device = device, .generation = device->generation, .kind = kind};
    }
    taken->state = GX_EVENT_FRESH;
    *event = taken;
    return GPUCTX_OK;
}

static gpuctx_native_event take_handle(gpuctx_event *event)
{
    GX_ASSERT(gx_holds(&pools[event->device->index].lock));
    gpuctx_native_event native = event->native;
    if (native) {
        gx_list_remove(&event->with_handle);
        event->native = NULL;
        event->device->events--;
    }
    return native;
}

static void destroy_handle(gx_device *device, uint64_t generation, gpuctx_native_event native)
{
    if (native && gx_device_unchanged(device, generation))
        GX_INSIST(gx_driver.event_destroy(native));
}

void gx_event_give(gpuctx_event *event)
{
    pool *into = &pools[event->device->index];
    gpuctx_native_event native = NULL;
    event->state = GX_EVENT_IDLE;
    {
        GX_LOCKED(&into->lock);
        if (event->generation == into->generation &&
            into->count[event->kind] < gx_option_value(GX_OPT_EVENT_CACHE)) {
            event->next = into->idle[event->kind];
            into->idle[event->kind] = event;
            into->count[event->kind]++;
            return;
        }
        native = take_handle(event);
    }
    destroy_handle(event->device, event->generation, native);
    free(event);
}

gpuctx_status gx_event_renew_handle(gpuctx_event *event, bool make_room)
{
    gx_device *device = event->device;
    pool *owner = &pools[device->index];
    gpuctx_native_event native = NULL;
    GX_ON_DEVICE(device);
    bool timed = event->kind == GPUCTX_EVENT_TIMED;
    GX_ASSERT(!make_room || gx_holds_none_from(GX_RANK_UPKEEP));
    gx_code code = make_room ? GX_MAKING_ROOM(device, gx_driver.event_create(timed, &native))
                             : gx_driver.event_create(timed, &native);
    GX_TRY(gx_check(device, code, "creating an event"));
    gpuctx_native_event old = NULL;
    {
        GX_LOCKED(&owner->lock);
        old = take_handle(event);
        event->native = native;
        gx_list_append(with_handles(owner), &event->with_handle);
        device->events++;
    }
    destroy_handle(device, event->generation, old);
    return GPUCTX_OK;
}

void gx_event_pool_close(gx_device *device, bool handles_alive)
{
    pool *closing = &pools[device->index];
    {
        GX_LOCKED(&closing->lock);
        GX_LIST_FOR_EACH (link, with_handles(closing)) {
            gpuctx_native_event native = take_handle(GX_CONTAINER(link, gpuctx_event, with_handle));
            if (handles_alive)
                destroy_handle(device, device->generation, native);
        }
        closing->generation = device->generation + 1;
    }
    for (int kind = GPUCTX_EVENT_PLAIN; kind <= GPUCTX_EVENT_TIMED; kind++)
        for (gpuctx_event *event; (event = pop(closing, (gpuctx_event_kind)kind));)
            free(event);
}
