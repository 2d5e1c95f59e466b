#include "adapters/peers.h"

#include "device/guard.h"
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
static gpuctx_status turn_to_slabs(gx_device *device)
{
    gx_heap *heap = NULL;
    GX_TRY(gx_heap_of(device, false, &heap));
    if (gx_heap_grows_by_slabs(heap) || !heap->may_use_slabs || device->sealed)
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

static gpuctx_status choose_backing(gx_device *device)
{
    int others = 0;
    int possible = 1;
    for (gx_device *other = gx_devices; other < gx_devices + gx_device_count && possible; other++)
        if (other != device) {
            others++;
            GX_TRY(can_peer(other, device, &possible));
        }
    return possible && others <= SURE_PEERS ? GPUCTX_OK : turn_to_slabs(device);
}

/* Whether the pool has grown without a visitor that it had let in. */
static bool has_dropped(const gx_device *owner, const gx_device *visitor)
{
    const gx_heap *heap = gx_heap_if_made(owner->index, false);
    return heap && (heap->reached_by & ~heap->peers) >> visitor->index & 1;
}

/* A pair that cannot peer, or is past the limit, does without. After any other failure it does so
 * until the framework's next allocation off the warm path, which tries again. */
static void admit(gx_device *owner, const gx_device *visitor)
{
    _Atomic uint64_t *tried = &of_device[owner->index].tried[visitor->index];
    uint64_t mark = mark_of(owner) + mark_of(visitor);
    if (*tried == mark && !has_dropped(owner, visitor))
        return;
    GX_KEEP_ERROR();
    gpuctx_status status = gpuctx_enable_peer_access(owner->index, visitor->index);
    if (status == GPUCTX_ERR_CUDA)
        status = gpuctx_enable_peer_access(owner->index, visitor->index);
    if (status == GPUCTX_ERR_CUDA)
        (void)turn_to_slabs(owner);
    else if (status == GPUCTX_OK || status == GPUCTX_ERR_INVALID)
        *tried = mark;
}

/* Starts no device that nobody has started. */
static gpuctx_status open_if_in_use(gx_device *device, bool *in_use)
{
    GX_TRY(gx_device_notice_reset(device));
    gx_context_state state = {.active = device->context_id != 0};
    if (!state.active && device->allowed)
        GX_TRY(gx_check(device, gx_driver.context_state(device->index, &state), "examining it"));
    *in_use = state.active && !device->lost;
    return *in_use ? gx_device_open(device) : GPUCTX_OK;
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
        GX_KEEP_ERROR();
        bool in_use = false;
        if (other == device || open_if_in_use(other, &in_use) != GPUCTX_OK || !in_use)
            continue;
        admit(device, other);
        if (of_device[other->index].arrived == mark_of(other))
            admit(other, device);
    }
    self->connected = mark;
    return GPUCTX_OK;
}

void gx_frameworks_welcome(gx_device *device)
{
    for (gx_device *other = gx_devices; other < gx_devices + gx_device_count; other++)
        if (other != device && !other->lost && of_device[other->index].arrived == mark_of(other))
            admit(other, device);
}

static gpuctx_status await_device(gx_device *device)
{
    GX_ON_DEVICE(device);
    return gx_check(device, gx_whole_wait(device), "waiting for the device");
}

gpuctx_status gx_await_device_and_peers(gx_device *device, bool pinned)
{
    const gx_heap *heap = gx_heap_if_made(device->index, pinned);
    uint64_t reaching = heap ? heap->reached_by | heap->peers : 0;
    for (uint64_t peers = reaching & ~((uint64_t)1 << device->index); peers; peers &= peers - 1) {
        gx_device *peer = &gx_devices[__builtin_ctzll(peers)];
        bool in_use = false;
        GX_TRY(open_if_in_use(peer, &in_use));
        gpuctx_status status = in_use ? await_device(peer) : GPUCTX_OK;
        /* A fault has ended the peer's work as surely as a wait. */
        if (!peer->lost)
            GX_TRY(status);
    }
    return await_device(device);
}
