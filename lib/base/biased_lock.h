/* A lock that costs its owner two plain stores, and a rare visitor a system call.
 *
 * The owner says it is inside, then looks for a visitor; the visitor does the reverse. The full
 * fence that both would need is paid by the visitor alone, with membarrier. Where that call is
 * missing or starts to fail, the owner pays too. One visitor at a time. */
#ifndef GX_BASE_BIASED_LOCK_H
#define GX_BASE_BIASED_LOCK_H

#include <stdatomic.h>
#include <stdbool.h>

enum { GX_VISITED = 1, GX_OWNER_FENCES = 2 };

typedef struct gx_biased_lock {
    _Atomic unsigned char inside;
    _Atomic unsigned char detour; /* sends the owner to gx_biased_enter_slowly */
} gx_biased_lock;

/* Where visits are common, pass false: the owner then pays for its own fence. */
void gx_biased_init(gx_biased_lock *lock, bool biased);
void gx_biased_enter_slowly(gx_biased_lock *lock);

/* After false, the owner must still call gx_biased_enter or gx_biased_leave. */
static inline bool gx_biased_try_enter(gx_biased_lock *lock)
{
    atomic_store_explicit(&lock->inside, 1, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
    return __builtin_expect(!atomic_load_explicit(&lock->detour, memory_order_acquire), 1);
}

static inline void gx_biased_enter(gx_biased_lock *lock)
{
    if (!gx_biased_try_enter(lock))
        gx_biased_enter_slowly(lock);
}

static inline void gx_biased_leave(gx_biased_lock *lock)
{
    atomic_store_explicit(&lock->inside, 0, memory_order_release);
}

/* For assertions: by its owner or by a visitor. */
static inline bool gx_biased_is_held(const gx_biased_lock *lock)
{
    return lock->inside || lock->detour & GX_VISITED;
}

void gx_biased_visit(gx_biased_lock *lock);
void gx_biased_end_visit(gx_biased_lock *lock);

#endif
