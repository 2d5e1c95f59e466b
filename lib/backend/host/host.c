/* The host backend as a whole: its start and stop, and the reset of a device. */
#include "backend/host/entries.h"
#include "backend/host/stream.h"
#include "backend/host/worker.h"

static void stop(void)
{
    GX_HOST_LOCKED();
    gx_host_workers_stop();
    for (int index = 0; index < GX_MAX_DEVICES; index++)
        if (gx_host_devices[index].primary.id)
            gx_host_idle_streams_end(&gx_host_devices[index]);
}

static const char *code_name(gx_code code)
{
#define NAMED(code, value, name) {code, name},
    static const struct {
        gx_code code;
        const char *name;
    } names[] = {GX_CODES(NAMED)};
    for (size_t i = 0; i < sizeof names / sizeof names[0]; i++)
        if (names[i].code == code)
            return names[i].name;
    return "an error of CUDA's";
}

gx_code gx_host_backend_start(gx_backend *table, int *device_count)
{
    table->name = "host";
    table->stop = stop;
    table->code_name = code_name;
    gx_host_add_devices(table);
    gx_host_add_streams(table);
    gx_host_add_events(table);
    gx_host_add_graphs(table);
    gx_host_add_buffers(table);
    gx_host_add_pages(table);
    gx_host_add_copies(table);
    GX_HOST_LOCKED();
    return gx_host_devices_start(device_count);
}

/* `end` removes its object from the list, and no other of that kind. */
static int end_each(gx_link *objects, void (*end)(gx_host_object *object))
{
    int count = 0;
    GX_LIST_FOR_EACH (link, objects) {
        end(GX_CONTAINER(link, gx_host_object, link));
        count++;
    }
    return count;
}

gx_host_losses gx_host_reset_device(int device)
{
    GX_HOST_LOCKED();
    gx_host_losses losses = {0};
    if (device < 0 || device >= GX_MAX_DEVICES)
        return losses;
    gx_host_device *self = &gx_host_devices[device];
    if (self->primary.id) {
        while (!gx_list_empty(&self->tasks))
            gx_host_device_wait(self);
        self->primary.id = 0;
        losses.streams = end_each(&self->objects[GX_HOST_STREAM], gx_host_stream_end);
        losses.events = end_each(&self->objects[GX_HOST_EVENT], gx_host_event_end);
        losses.execs = end_each(&self->objects[GX_HOST_EXEC], gx_host_exec_end);
        end_each(&self->default_streams, gx_host_stream_end);
        gx_host_buffers_end(self, &losses);
    }
    self->fault = self->doom = GX_SUCCESS;
    self->peers = self->links = 0;
    for (int other = 0; other < GX_MAX_DEVICES; other++) {
        gx_host_devices[other].peers &= ~((uint64_t)1 << device);
        gx_host_devices[other].links &= ~((uint64_t)1 << device);
    }
    return losses;
}

void gx_host_restore(void)
{
    for (int index = 0; index < GX_MAX_DEVICES; index++)
        gx_host_reset_device(index);
    GX_HOST_LOCKED();
    gx_host_devices_restore();
    gx_host_pages_restore();
    gx_host_dead_use_count = 0;
}
