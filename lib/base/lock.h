/* Mutexes that know their place in the order of locks. The tests' build asserts that order, and
 * which locks a thread holds. */
#ifndef GX_BASE_LOCK_H
#define GX_BASE_LOCK_H

#include "base/invariant.h"

#include <pthread.h>
#include <stdbool.h>

/* A thread that holds a lock waits only for one further down. docs/architecture.md says what each
 * protects. */
typedef enum gx_rank {
    GX_RANK_RUNTIME,
    GX_RANK_OPENING,
    GX_RANK_FEATURE,
    GX_RANK_INNER_FEATURE,
    GX_RANK_DEPENDENCIES,
    GX_RANK_BUDGET,
    GX_RANK_UPKEEP,
    GX_RANK_STORES,
    GX_RANK_COMMON_CACHE,
    GX_RANK_GRAPHS,
    GX_RANK_HEAP,
    GX_RANK_LANES,
    GX_RANK_LANE,
    GX_RANK_BURST,
    GX_RANK_LEAF,
    GX_RANK_BACKEND
} gx_rank;

typedef struct gx_lock {
    pthread_mutex_t mutex;
    gx_rank rank;
    bool brief;
} gx_lock;

/* clang-format off */
#define GX_LOCK(rank) {PTHREAD_MUTEX_INITIALIZER, rank, false}

/* For one that is held for less time than going to sleep takes. */
#define GX_BRIEF_LOCK(rank) {PTHREAD_MUTEX_INITIALIZER, rank, true}
/* clang-format on */

/* These three are for assertions: only the tests' build notes anything. */
void gx_lock_note(const gx_lock *lock, bool held);
bool gx_holds(const gx_lock *lock);
bool gx_holds_none_from(gx_rank rank);

static inline void gx_lock_note_if_asserting(const gx_lock *lock, bool held)
{
    if (GX_ASSERTING)
        gx_lock_note(lock, held);
}

void gx_lock_wait(gx_lock *lock);

static inline gx_lock *gx_lock_take(gx_lock *lock)
{
    GX_ASSERT(gx_holds_none_from(lock->rank));
    if (pthread_mutex_trylock(&lock->mutex) != 0)
        gx_lock_wait(lock);
    gx_lock_note_if_asserting(lock, true);
    return lock;
}

static inline bool gx_lock_try(gx_lock *lock)
{
    if (pthread_mutex_trylock(&lock->mutex) != 0)
        return false;
    gx_lock_note_if_asserting(lock, true);
    return true;
}

static inline void gx_lock_drop(gx_lock *lock)
{
    GX_ASSERT(gx_holds(lock));
    gx_lock_note_if_asserting(lock, false);
    pthread_mutex_unlock(&lock->mutex);
}

typedef gx_lock *gx_taken_lock;

static inline void gx_lock_drop_variable(const gx_taken_lock *lock)
{
    gx_lock_drop(*lock);
}

#define GX_PASTE(a, b) a##b
#define GX_UNIQUE(prefix, number) GX_PASTE(prefix, number)

/* Holds the lock until the enclosing block ends. */
#define GX_LOCKED(lock)                                                                            \
    gx_taken_lock GX_UNIQUE(gx_locked, __COUNTER__)                                                \
        __attribute__((cleanup(gx_lock_drop_variable), unused)) = gx_lock_take(lock)

#endif
