#include "backend/host/device.h"

#include "base/options.h"
#include "base/units.h"

#include <stdio.h>
#include <unistd.h>

enum { MULTIPROCESSORS = 4, MOST_PEERS = 8, OTHER_CONTEXTS = 16 };

/* An integrated device counts the page cache as used, which is most of a busy machine. */
enum { INTEGRATED_UNDERSTATEMENT = 16 };

gx_lock gx_host_lock = GX_LOCK(GX_RANK_BACKEND);
gx_host_device gx_host_devices[GX_MAX_DEVICES];
GX_THREAD_LOCAL gx_host_thread gx_host_self;
size_t gx_host_device_bytes;
size_t gx_host_pinned_bytes;

static gx_host_context other_contexts[OTHER_CONTEXTS];
static _Atomic int visible_devices;
static unsigned features_off;  /* a bit for each gx_host_feature */
static uint64_t has_numa_node; /* a bit for each device */
static gx_code start_code, peer_refusal;
static bool are_integrated;
static size_t handle_room;

gx_id gx_host_new_id(void)
{
    static gx_id last;
    return ++last;
}

gx_id gx_host_thread_id(void)
{
    if (!gx_host_self.id)
        gx_host_self.id = gx_host_new_id();
    return gx_host_self.id;
}

gx_code gx_host_devices_start(int *device_count)
{
    GX_HOST_TRY(start_code);
    int count = (int)gx_option_value(GX_OPT_HOST_DEVICES);
    for (gx_host_device *device = gx_host_devices; device < gx_host_devices + count; device++) {
        if (!device->tasks.next) { /* the lists outlast a restart */
            device->primary.device = device;
            gx_list_init(&device->tasks);
            gx_list_init(&device->default_streams);
            for (int kind = 0; kind < GX_HOST_KINDS; kind++)
                gx_list_init(&device->objects[kind]);
        }
    }
    gx_host_device_bytes = gx_option_value(GX_OPT_HOST_DEVICE_SIZE);
    visible_devices = count;
    *device_count = count;
    return GX_SUCCESS;
}

gx_host_device *gx_host_device_at(int index)
{
    int count = gx_peek(visible_devices);
    return index >= 0 && index < count ? &gx_host_devices[index] : NULL;
}

static bool is_among(const void *handle, const void *array, size_t bytes, size_t each)
{
    uintptr_t offset = (uintptr_t)handle - (uintptr_t)array;
    return offset < bytes && offset % each == 0;
}

/* A restart may have left fewer devices. */
gx_host_context *gx_host_context_of(gx_driver_context handle)
{
    gx_host_context *context = (gx_host_context *)handle;
    bool known =
        is_among(handle, gx_host_devices, sizeof gx_host_devices, sizeof *gx_host_devices) ||
        is_among(handle, other_contexts, sizeof other_contexts, sizeof *other_contexts);
    return known && context->device && gx_host_device_at(gx_host_device_index(context->device))
               ? context
               : NULL;
}

static gx_code context_id(gx_driver_context handle, gx_id *id)
{
    if (gx_host_self.is_worker)
        return GX_NOT_PERMITTED;
    const gx_host_context *context =
        gx_host_context_of(handle ? handle : (gx_driver_context)gx_host_self.context);
    if (!context)
        return GX_INVALID_CONTEXT;
    gx_id value = gx_peek(context->id);
    if (!value)
        return GX_CONTEXT_DESTROYED;
    *id = value;
    return GX_SUCCESS;
}

gx_code gx_host_need_context(void)
{
    gx_id id;
    return context_id(NULL, &id);
}

gx_code gx_host_need_device(void)
{
    GX_HOST_TRY(gx_host_need_context());
    return gx_host_self.current->fault;
}

/* A restart may have made the device smaller than what is still allocated on it. */
size_t gx_host_device_room(const gx_host_device *device)
{
    return gx_host_device_bytes -
           gx_min(device->used_bytes + device->graph_leftovers, gx_host_device_bytes);
}

gx_code gx_host_need_handle_room(void)
{
    return gx_host_device_room(gx_host_self.current) < handle_room ? GX_OUT_OF_MEMORY : GX_SUCCESS;
}

size_t gx_host_machine_bytes(void)
{
    return (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
}

/* The modelled machine is large enough for its devices, whatever the real one is. */
static size_t host_bytes(void)
{
    size_t devices;
    if (__builtin_mul_overflow(gx_host_device_bytes, gx_peek(visible_devices), &devices))
        return SIZE_MAX;
    return gx_max(devices, gx_host_machine_bytes());
}

size_t gx_host_pinned_room(void)
{
    return gx_excess(host_bytes(), gx_host_pinned_bytes);
}

bool gx_host_has_feature(gx_host_feature feature)
{
    return !(features_off >> feature & 1);
}

static gx_code device_properties(int index, gx_device_properties *properties)
{
    GX_HOST_LOCKED();
    const gx_host_device *device = gx_host_device_at(index);
    if (!device)
        return GX_INVALID_DEVICE;
    *properties = (gx_device_properties){
        .total_bytes = gx_host_device_bytes,
        .multiprocessors = MULTIPROCESSORS,
        .numa_node = has_numa_node >> index & 1 ? device->numa_node : -1,
        .maps_pages = gx_host_has_feature(GX_HOST_PAGE_MAPPING),
        .maps_host_pages = gx_host_has_feature(GX_HOST_PAGE_MAPPING) &&
                           gx_host_has_feature(GX_HOST_HOST_PAGE_MAPPING),
        .piece_abilities = GX_PIECE_RDMA | GX_PIECE_DESCRIPTOR | GX_PIECE_FABRIC,
        .host_bytes = host_bytes(),
        .concurrent_managed = gx_host_has_feature(GX_HOST_CONCURRENT_MANAGED)};
    (void)snprintf(properties->name, sizeof properties->name, "host device %d", index);
    return GX_SUCCESS;
}

static gx_code device_memory(size_t *free_bytes, size_t *total_bytes)
{
    GX_HOST_LOCKED();
    GX_HOST_TRY(gx_host_need_device());
    *free_bytes = gx_host_device_room(gx_host_self.current);
    if (are_integrated)
        *free_bytes /= INTEGRATED_UNDERSTATEMENT;
    *total_bytes = gx_host_device_bytes;
    return GX_SUCCESS;
}

static gx_code peer_possible(int device, int peer, int *possible)
{
    GX_HOST_LOCKED();
    if (!gx_host_device_at(device) || !gx_host_device_at(peer))
        return GX_INVALID_DEVICE;
    *possible = device != peer && gx_host_has_feature(GX_HOST_PEERS);
    return GX_SUCCESS;
}

gx_code gx_host_link(gx_host_device *one, gx_host_device *other)
{
    GX_HOST_TRY(peer_refusal);
    uint64_t ones = one->links | (uint64_t)1 << gx_host_device_index(other);
    uint64_t others = other->links | (uint64_t)1 << gx_host_device_index(one);
    if (__builtin_popcountll(ones) > MOST_PEERS || __builtin_popcountll(others) > MOST_PEERS)
        return GX_TOO_MANY_PEERS;
    one->links = ones;
    other->links = others;
    return GX_SUCCESS;
}

static gx_code peer_enable(gx_driver_context handle)
{
    GX_HOST_LOCKED();
    GX_HOST_TRY(gx_host_need_device());
    gx_host_device *device = gx_host_self.current;
    const gx_host_context *peer = gx_host_context_of(handle);
    if (!peer || !peer->id)
        return GX_INVALID_CONTEXT;
    if (peer->device == device || !gx_host_has_feature(GX_HOST_PEERS))
        return GX_PEER_UNSUPPORTED;
    uint64_t bit = (uint64_t)1 << gx_host_device_index(peer->device);
    if (device->peers & bit)
        return GX_PEER_ALREADY_ENABLED;
    GX_HOST_TRY(gx_host_link(device, peer->device));
    device->peers |= bit;
    return GX_SUCCESS;
}

static gx_code context_retain(int index, gx_driver_context *context)
{
    GX_HOST_LOCKED();
    gx_host_device *device = gx_host_device_at(index);
    if (!device)
        return GX_INVALID_DEVICE;
    if (!device->primary.id)
        device->primary.id = gx_host_new_id();
    device->was_initialized = true;
    *context = (gx_driver_context)device;
    return GX_SUCCESS;
}

static gx_code context_get_current(gx_driver_context *context)
{
    *context = (gx_driver_context)gx_host_context_of((gx_driver_context)gx_host_self.context);
    return GX_SUCCESS;
}

static gx_code context_set_current(gx_driver_context handle)
{
    gx_host_context *context = gx_host_context_of(handle);
    if (handle && !context)
        return GX_INVALID_CONTEXT;
    gx_host_self.context = context;
    gx_host_self.current = context ? context->device : NULL;
    return GX_SUCCESS;
}

static gx_code context_state(int index, gx_context_state *state)
{
    GX_HOST_LOCKED();
    const gx_host_device *device = gx_host_device_at(index);
    if (!device)
        return GX_INVALID_DEVICE;
    *state = (gx_context_state){device->primary.id != 0, device->waits_block};
    return GX_SUCCESS;
}

static gx_code context_device(int *index)
{
    GX_HOST_TRY(gx_host_need_context());
    *index = gx_host_device_index(gx_host_self.current);
    return GX_SUCCESS;
}

void gx_host_add_devices(gx_backend *table)
{
    table->device_properties = device_properties;
    table->device_memory = device_memory;
    table->peer_possible = peer_possible;
    table->peer_enable = peer_enable;
    table->context_retain = context_retain;
    table->context_get_current = context_get_current;
    table->context_set_current = context_set_current;
    table->context_id = context_id;
    table->context_device = context_device;
    table->context_state = context_state;
}

gx_driver_context gx_host_context_create(int device, bool green)
{
    GX_HOST_LOCKED();
    for (gx_host_context *each = other_contexts; each < other_contexts + OTHER_CONTEXTS; each++) {
        if (each->id)
            continue;
        each->device = &gx_host_devices[device];
        each->kind = green ? GX_HOST_GREEN : GX_HOST_USER_MADE;
        each->id = gx_host_new_id();
        return (gx_driver_context)each;
    }
    return NULL;
}

void gx_host_context_destroy(gx_driver_context context)
{
    gx_host_context_of(context)->id = 0;
}

void gx_host_set_blocking_sync(int device, bool on)
{
    GX_HOST_LOCKED();
    gx_host_devices[device].waits_block = on;
}

bool gx_host_was_initialized(int device)
{
    GX_HOST_LOCKED();
    return device >= 0 && device < GX_MAX_DEVICES && gx_host_devices[device].was_initialized;
}

void gx_host_set_feature(gx_host_feature feature, bool on)
{
    GX_HOST_LOCKED();
    features_off = on ? features_off & ~(1U << feature) : features_off | 1U << feature;
}

void gx_host_refuse_peers(gx_code code)
{
    GX_HOST_LOCKED();
    peer_refusal = code;
}

void gx_host_set_integrated(bool integrated)
{
    GX_HOST_LOCKED();
    are_integrated = integrated;
}

void gx_host_set_graph_leftovers(int device, size_t bytes)
{
    GX_HOST_LOCKED();
    gx_host_devices[device].graph_leftovers = bytes;
}

void gx_host_set_handle_room(size_t bytes)
{
    GX_HOST_LOCKED();
    handle_room = bytes;
}

void gx_host_set_numa_node(int device, int node)
{
    GX_HOST_LOCKED();
    if (device >= 0 && device < GX_MAX_DEVICES) {
        gx_host_devices[device].numa_node = node;
        has_numa_node |= (uint64_t)1 << device;
    }
}

void gx_host_set_start_code(gx_code code)
{
    GX_HOST_LOCKED();
    start_code = code;
}

void gx_host_devices_restore(void)
{
    for (gx_host_device *each = gx_host_devices; each < gx_host_devices + GX_MAX_DEVICES; each++) {
        each->was_initialized = each->waits_block = false;
        each->graph_leftovers = 0;
    }
    features_off = 0;
    are_integrated = false;
    handle_room = 0;
    has_numa_node = 0;
    start_code = peer_refusal = GX_SUCCESS;
}
