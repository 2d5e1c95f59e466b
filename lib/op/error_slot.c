#include "op/error_slot.h"

#include "base/wait.h"
#include "device/runtime.h"

#include <stdio.h>
#include <string.h>

enum { EMPTY, BEING_WRITTEN, RAISED };

gx_lock gx_error_readers = GX_LOCK(GX_RANK_LEAF);

/* Kernels keep what they know of a slot by the round in its `code`: see device.cuh. That changes in
 * one store with the state, or one could take the old error for the new round's. */
void gx_error_slot_empty(gpuctx_error_slot *slot)
{
    typedef uint64_t __attribute__((may_alias)) state_and_code;
    static _Atomic uint32_t rounds;
    const state_and_code round = ++rounds & INT32_MAX;
    __atomic_store_n((state_and_code *)slot, round << 32 | EMPTY, __ATOMIC_RELEASE);
}

gpuctx_status gpuctx_raise(gpuctx_error_slot *slot, int code, const char *message)
{
    GX_PLAIN_CALL();
    GX_REQUIRE(slot);
    GX_REQUIRE(message);
    uint32_t state = EMPTY;
    if (!__atomic_compare_exchange_n(&slot->state, &state, BEING_WRITTEN, false, __ATOMIC_ACQUIRE,
                                     __ATOMIC_RELAXED))
        return GPUCTX_OK;
    slot->code = code;
    (void)snprintf(slot->message, sizeof slot->message, "%s", message);
    __atomic_store_n(&slot->state, RAISED, __ATOMIC_RELEASE);
    return GPUCTX_OK;
}

/* A second raiser returns at once, and may publish while the first is still writing. */
bool gx_error_slot_is_raised(const gpuctx_error_slot *slot, uint64_t grace_ns)
{
    uint32_t state = __atomic_load_n(&slot->state, __ATOMIC_ACQUIRE);
    for (uint64_t waited = 0, start = state == BEING_WRITTEN ? gx_now_ns() : 0;
         state == BEING_WRITTEN && waited < grace_ns; waited = gx_now_ns() - start) {
        gx_pause(waited);
        state = __atomic_load_n(&slot->state, __ATOMIC_ACQUIRE);
    }
    return state == RAISED;
}

bool gx_error_slot_move(gpuctx_error_slot *to, gpuctx_error_slot *from)
{
    GX_ASSERT(gx_holds(&gx_error_readers));
    if (!gx_error_slot_is_raised(from, 0))
        return false;
    to->code = from->code;
    memcpy(to->message, from->message, GPUCTX_MAX_ERROR_MESSAGE);
    to->message[GPUCTX_MAX_ERROR_MESSAGE] = '\0';
    __atomic_store_n(&to->state, RAISED, __ATOMIC_RELEASE);
    gx_error_slot_empty(from);
    return true;
}
