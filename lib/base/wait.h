/* Waiting politely. Nothing here is a cancellation point: a thread that was cancelled inside one
 * of our calls would leave its locks held. */
#ifndef GX_BASE_WAIT_H
#define GX_BASE_WAIT_H

#include "base/atomic.h"
#include "base/lock.h"

#include <stdint.h>

uint64_t gx_now_ns(void);

/* One pause of a wait that has lasted this long: it yields at first, then sleeps for a small share
 * of the time so far. */
void gx_pause(uint64_t waited_ns);

/* The same, but it sleeps from the start. */
void gx_doze(uint64_t waited_ns);

typedef void (*gx_pauser)(uint64_t waited_ns);

void gx_cond_wait(pthread_cond_t *condition, gx_lock *lock);

static inline int gx_cancel_disable(void)
{
    int previous;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &previous);
    return previous;
}

static inline void gx_cancel_restore(const int *previous)
{
    pthread_setcancelstate(*previous, NULL);
}

/* Holds cancellation off until the enclosing block ends. */
#define GX_NO_CANCEL()                                                                             \
    int gx_cancel_state __attribute__((cleanup(gx_cancel_restore), unused)) = gx_cancel_disable()

#endif
