/* Relaxed access, for fields that one thread writes and others may peek at. */
#ifndef GX_ATOMIC_H
#define GX_ATOMIC_H

#include <stdatomic.h>

#define gx_peek(field) atomic_load_explicit(&(field), memory_order_relaxed)
#define gx_poke(field, value) atomic_store_explicit(&(field), (value), memory_order_relaxed)

#define gx_likely(condition) __builtin_expect(!!(condition), 1)
#define gx_unlikely(condition) __builtin_expect(!!(condition), 0)

/* Keeps a slow path's registers and stack out of the warm path that calls it. */
#define GX_SLOW_PATH __attribute__((noinline))

#define GX_WARM_PATH __attribute__((always_inline)) static inline

#endif
