#include "base/wait.h"

#include <sched.h>
#include <time.h>

enum { YIELD_NS = 1000000, SHORTEST_SLEEP_NS = 10000, LONGEST_SLEEP_NS = 500000 };

uint64_t gx_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

void gx_doze(uint64_t waited_ns)
{
    GX_NO_CANCEL();
    uint64_t share = SHORTEST_SLEEP_NS + waited_ns / 128;
    struct timespec pause = {0, share < LONGEST_SLEEP_NS ? (long)share : LONGEST_SLEEP_NS};
    nanosleep(&pause, NULL);
}

void gx_pause(uint64_t waited_ns)
{
    if (waited_ns < YIELD_NS)
        sched_yield();
    else
        gx_doze(waited_ns);
}

void gx_cond_wait(pthread_cond_t *condition, gx_lock *lock)
{
    GX_NO_CANCEL();
    pthread_cond_wait(condition, &lock->mutex);
}
