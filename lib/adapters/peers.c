#include "adapters/peers.h"

#include "device/whole_wait.h"
#include "heap/heaps.h"
#include "pool/give_back.h"

#include <gpuctx/pool.h>

/* A device without NVSwitch has no more peers than this. */
enum { SURE_PEERS = 8 };

/* Each is one more than the generation that it holds for. */
typedef struct marks {
    _Atomic uint64_t arrived, connected;
    _Atomic uint64_t tried[GX_MAX_DEVICES]; /* of each visitor */
} marks;

static marks of_device[GX_MAX_DEVICES];

static uint64_t mark_of(const gx_device *device)
{
    return device->generation + 1;
}

bool gx_framework_is_connected(int device)
{
    return (unsigned)device < GX_MAX_DEVICES &&
           gx_peek(of_device[device].connected) == gx_peek(gx_devices[device].generation) + 1;
}

static gpuctx_status can_peer(const gx_device *visitor, gx_device *owner, int *possible)
{
    return gx_check(owner, gx_driver.peer_possible(visitor->index, owner->index, possible),
                    "asking for peer access");
}

/* Without peer access, the plain call can copy slabs but not pieces. */
static gpuctx_status choose_backing(gx_device *device)
{
    int others = 0;
    int possible = 1;
    for (gx_device *other = gx_devices; other < gx_devices + gx_device_count && possible; other++)
        if (other != device) {
            others++;
            GX_TRY(can_peer(other, device, &possible));
        }
    if (possible && others <= SURE_PEERS)
        return GPUCTX_OK;
    gx_heap *heap = NULL;
    GX_TRY(gx_heap_of(device, false, &heap));
    if (!heap->maps_pieces || !heap->may_use_slabs || device->sealed)
        return GPUCTX_OK;
    heap->prefers_slabs = true;
    /* What was reserved becomes a slab too, if the device allows. */
    size_t reserved = heap->reserved;
    GX_TRY(gx_pool_trim(heap, 0));
    GX_KEEP_ERROR();
    if (reserved > GX_PAGE_BYTES)
        (void)gpuctx_reserve(device->index, reserved - GX_PAGE_BYTES);
    return GPUCTX_OK;
}

/* A pair that cannot peer, or is past the limit, does without. */
static gpuctx_status admit(gx_device *owner, const gx_device *visitor)
{
    _Atomic uint64_t *tried = &of_device[owner->index].tried[visitor->index];
    uint64_t mark = mark_of(owner) + mark_of(visitor);
    if (*tried == mark)
        return GPUCTX_OK;
    gpuctx_status status;
    {
        GX_KEEP_ERROR();
        status = gpuctx_enable_peer_access(owner->index, visitor->index);
    }
    if (status != GPUCTX_OK && status != GPUCTX_ERR_INVALID)
        GX_TRY(gpuctx_enable_peer_access(owner->index, visitor->index));
    *tried = mark;
    return GPUCTX_OK;
}

static gpuctx_status is_in_use(gx_device *device, bool *in_use)
{
    gx_context_state state = {.active = device->context_id != 0};
    if (!state.active && device->allowed)
        GX_TRY(gx_check(device, gx_driver.context_state(device->index, &state), "examining it"));
    *in_use = state.active && !device->lost;
    return GPUCTX_OK;
}

gpuctx_status gx_framework_connect(gx_device *device)
{
    marks *self = &of_device[device->index];
    uint64_t mark = mark_of(device);
    if (self->connected != mark) {
        GX_TRY(choose_backing(device));
        gx_whole_wait_prepare(device);
    }
    /* First, so that a device which is being opened either sees this or is seen below. */
    self->arrived = mark;
    for (gx_device *other = gx_devices; other < gx_devices + gx_device_count; other++) {
        bool in_use = false;
        if (other != device)
            GX_TRY(is_in_use(other, &in_use));
        if (!in_use)
            continue;
        GX_TRY(gx_device_open(other));
        GX_TRY(admit(device, other));
        if (of_device[other->index].arrived == mark_of(other))
            GX_TRY(admit(other, device));
    }
    self->connected = mark;
    return GPUCTX_OK;
}

/* After a failure, the framework's next allocation off the warm path tries again. */
void gx_frameworks_welcome(gx_device *device)
{
    GX_KEEP_ERROR();
    for (gx_device *other = gx_devices; other < gx_devices + gx_device_count; other++)
        if (other != device && !other->lost && of_device[other->index].arrived == mark_of(other))
            (void)admit(other, device);
}
