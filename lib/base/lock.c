#include "base/lock.h"

#include <stddef.h>

static _Thread_local const gx_lock *held_of_rank[GX_ASSERTING ? GX_RANK_BACKEND + 1 : 1];

void gx_lock_note(const gx_lock *lock, bool held)
{
    GX_ASSERT(held_of_rank[lock->rank] == (held ? NULL : lock));
    held_of_rank[lock->rank] = held ? lock : NULL;
}

bool gx_holds(const gx_lock *lock)
{
    return held_of_rank[lock->rank] == lock;
}

bool gx_holds_none_from(gx_rank rank)
{
    for (size_t i = rank; i < sizeof held_of_rank / sizeof(gx_lock *); i++)
        if (held_of_rank[i])
            return false;
    return true;
}
