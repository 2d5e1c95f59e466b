/* A lock that costs its owner two plain stores, and a rare visitor a system call.
 *
 * The owner says it is inside, then looks for a visitor; the visitor does the reverse. The full
 * fence that both would need is paid by the visitor alone, with membarrier. One visitor at a time.
 */
#ifndef GX_BASE_BIASED_LOCK_H
#define GX_BASE_BIASED_LOCK_H

#include <stdatomic.h>
#include <stdbool.h>

typedef struct gx_biased_lock {
    _Atomic unsigned char inside;
    _Atomic unsigned char detour; /* sends the owner to gx_biased_enter_slowly */
} gx_biased_lock;

void gx_biased_init(gx_biased_lock *gate);
void gx_biased_enter_slowly(gx_biased_lock *gate);

/* After false, the owner must still call gx_biased_enter or gx_biased_leave. */
static inline bool gx_biased_try_enter(gx_biased_lock *gate)
{
    atomic_store_explicit(&gate->inside, 1, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
    return __builtin_expect(!atomic_load_explicit(&gate->detour, memory_order_acquire), 1);
}

static inline void gx_biased_enter(gx_biased_lock *gate)
{
    if (!gx_biased_try_enter(gate))
        gx_biased_enter_slowly(gate);
}

static inline void gx_biased_leave(gx_biased_lock *gate)
{
    atomic_store_explicit(&gate->inside, 0, memory_order_release);
}

void gx_biased_visit(gx_biased_lock *gate);
void gx_biased_end_visit(gx_biased_lock *gate);

#endif
