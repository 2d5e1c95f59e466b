/* CuPy's share of the pool: what its arrays use of each device, and its limit there. */
#include "blocks.h"
#include "leases.h"

#include "backend/backend.h"
#include "base/units.h"

#include <gpuctx/gpuctx.h>
#include <stdatomic.h>

enum { CUPY_UNIT = 512 };

typedef struct account {
    _Alignas(64) atomic_size_t used;
    atomic_size_t limit; /* 0 for none */
    atomic_bool is_open; /* it has been told its limit */
} account;

typedef void free_observer(bool is_freed, int device, size_t bytes, void *ptr);

static account accounts[GX_MAX_DEVICES];
static free_observer *_Atomic observer;

GPUCTX_API void gx_cupy_set_limit(int device, size_t bytes)
{
    accounts[device].limit = bytes;
    accounts[device].is_open = true;
}

GPUCTX_API size_t gx_cupy_used_bytes(int device)
{
    return accounts[device].used;
}

/* While there is one, gx_cupy_take_cached gives nothing, so that Python sees each allocation. */
GPUCTX_API void gx_cupy_observe(free_observer *new_observer)
{
    observer = new_observer;
}

static bool charge(account *of, size_t size)
{
    size_t limit = of->limit;
    size_t used = of->used;
    do {
        if (limit && size > gx_excess(limit, used))
            return false;
    } while (!atomic_compare_exchange_weak(&of->used, &used, used + size));
    return true;
}

/* This and gx_cupy_free have the shape of CuPy's CFunctionAllocator. */
GPUCTX_API void *gx_cupy_take_cached(gx_lease *lease, size_t bytes, int device)
{
    account *of = &accounts[device];
    size_t size = gx_round_up(bytes, CUPY_UNIT);
    if (observer || !of->is_open || !charge(of, size))
        return NULL;
    void *ptr = gx_lease_take_cached(lease, bytes, device);
    if (!ptr)
        of->used -= size;
    return ptr;
}

/* GPUCTX_NOT_READY at the limit. */
GPUCTX_API gpuctx_status gx_cupy_malloc(gx_lease *lease, int device, size_t bytes, void **ptr)
{
    size_t size = gx_round_up(bytes, CUPY_UNIT);
    if (!charge(&accounts[device], size))
        return GPUCTX_NOT_READY;
    gpuctx_status status = gx_lease_malloc(lease, device, bytes, ptr);
    if (status != GPUCTX_OK)
        accounts[device].used -= size;
    return status;
}

GPUCTX_API void gx_cupy_free(gx_lease *lease, void *ptr, int device)
{
    size_t size = gx_round_up(gx_bytes_around(ptr), CUPY_UNIT);
    free_observer *tell = observer;
    if (tell)
        tell(false, device, size, ptr);
    gx_lease_free(lease, ptr, device);
    accounts[device].used -= size;
    if (tell)
        tell(true, device, size, ptr);
}
