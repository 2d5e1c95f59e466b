/* A lock that costs its owner two plain stores, and a rare visitor a system call.
 *
 * The owner says it is inside, then looks for a visitor; the visitor does the reverse. The full
 * fence that both would need is paid by the visitor alone, with membarrier. One visitor at a time.
 */
#ifndef GX_GATE_H
#define GX_GATE_H

#include <stdatomic.h>
#include <stdbool.h>

typedef struct gx_gate {
    _Atomic unsigned char inside;
    _Atomic unsigned char detour; /* sends the owner to gx_gate_enter_slowly */
} gx_gate;

void gx_gate_init(gx_gate *gate);
void gx_gate_enter_slowly(gx_gate *gate);

/* After false, the owner must still call gx_gate_enter or gx_gate_leave. */
static inline bool gx_gate_try_enter(gx_gate *gate)
{
    atomic_store_explicit(&gate->inside, 1, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
    return __builtin_expect(!atomic_load_explicit(&gate->detour, memory_order_acquire), 1);
}

static inline void gx_gate_enter(gx_gate *gate)
{
    if (!gx_gate_try_enter(gate))
        gx_gate_enter_slowly(gate);
}

static inline void gx_gate_leave(gx_gate *gate)
{
    atomic_store_explicit(&gate->inside, 0, memory_order_release);
}

void gx_gate_visit(gx_gate *gate);
void gx_gate_end_visit(gx_gate *gate);

#endif
