#ifndef GX_BASE_LOCK_H
#define GX_BASE_LOCK_H

#include <pthread.h>

static inline pthread_mutex_t *gx_lock_take(pthread_mutex_t *mutex)
{
    pthread_mutex_lock(mutex);
    return mutex;
}

static inline void gx_lock_drop(pthread_mutex_t *const *mutex)
{
    pthread_mutex_unlock(*mutex);
}

typedef pthread_mutex_t *gx_taken_lock;

#define GX_PASTE(a, b) a##b
#define GX_UNIQUE(prefix, number) GX_PASTE(prefix, number)

/* Holds the mutex until the enclosing block ends. */
#define GX_LOCKED(mutex)                                                                           \
    gx_taken_lock GX_UNIQUE(gx_locked, __COUNTER__)                                                \
        __attribute__((cleanup(gx_lock_drop), unused)) = gx_lock_take(mutex)

#endif
