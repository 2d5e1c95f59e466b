/* Relaxed access, for fields that one thread writes and others may peek at. */
#ifndef GX_BASE_ATOMIC_H
#define GX_BASE_ATOMIC_H

#include <stdatomic.h>
#include <stdbool.h>

#define gx_peek(field) atomic_load_explicit(&(field), memory_order_relaxed)
#define gx_poke(field, value) atomic_store_explicit(&(field), (value), memory_order_relaxed)

/* Takes one from a count of references, unless it is the last. That one is taken under the lock
 * which finders hold, so that none finds what is ending. */
static inline bool gx_release_unless_last(_Atomic unsigned *references)
{
    unsigned seen = *references;
    while (seen > 1 && !atomic_compare_exchange_weak(references, &seen, seen - 1))
        continue;
    return seen > 1;
}

static inline void gx_spin_hint(void)
{
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

#define GX_THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))

#define gx_likely(condition) __builtin_expect(!!(condition), 1)
#define gx_unlikely(condition) __builtin_expect(!!(condition), 0)

/* Keeps a slow path's registers and stack out of the warm path that calls it. */
#define GX_SLOW_PATH __attribute__((noinline))

/* A public warm path has no array on its stack, only the driver's one-word answers. Those alone
 * would earn it a canary where the compiler protects stacks by default. */
#if __has_attribute(no_stack_protector)
#define GX_WARM_ENTRY __attribute__((no_stack_protector))
#else
#define GX_WARM_ENTRY
#endif

#define GX_WARM_PATH __attribute__((always_inline)) static inline

#endif
