#include "base/lock.h"

#include "base/atomic.h"

#include <stddef.h>

/* Some 100 microseconds in all. glibc's adaptive mutex gives up far sooner, and with it hand-offs
 * between 16 threads cost a quarter more. */
enum { TRIES = 64, HINTS_PER_TRY = 50 };

void gx_lock_wait(gx_lock *lock)
{
    for (int i = 0; lock->brief && i < TRIES; i++) {
        for (int hint = 0; hint < HINTS_PER_TRY; hint++)
            gx_spin_hint();
        if (pthread_mutex_trylock(&lock->mutex) == 0)
            return;
    }
    pthread_mutex_lock(&lock->mutex);
}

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
