#include "base/biased_lock.h"

#include "base/wait.h"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A store leaves a running core within microseconds, and a core that stops running a thread has
 * fenced. This is a thousand times that. */
enum { STORES_SETTLE_NS = 5000000 };

static atomic_bool have_membarrier;

static bool membarrier(int command)
{
    return syscall(SYS_membarrier, command, 0, 0) == 0;
}

static void membarrier_register(void)
{
    have_membarrier = membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
}

void gx_biased_init(gx_biased_lock *lock, bool biased)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, membarrier_register);
    atomic_init(&lock->inside, 0);
    atomic_init(&lock->detour, biased && have_membarrier ? 0 : GX_OWNER_FENCES);
}

/* A restored checkpoint may have lost the registration, and a seccomp filter may forbid the call
 * at any time. */
static bool fence_all_threads(void)
{
    if (membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED))
        return true;
    membarrier_register();
    if (have_membarrier && membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED))
        return true;
    have_membarrier = false;
    return false;
}

/* The owner fences for itself from now on. If it has just gone in without, only time shows that. */
static void end_bias(gx_biased_lock *lock)
{
    atomic_fetch_or(&lock->detour, GX_OWNER_FENCES);
    for (uint64_t waited = 0, start = gx_now_ns(); waited < STORES_SETTLE_NS;
         waited = gx_now_ns() - start)
        gx_doze(waited);
}

static void wait_until_clear(const _Atomic unsigned char *flags, unsigned char mask)
{
    uint64_t start = gx_now_ns();
    while (*flags & mask)
        gx_pause(gx_now_ns() - start);
}

void gx_biased_enter_slowly(gx_biased_lock *lock)
{
    for (;;) {
        atomic_store(&lock->inside, 1);
        if (!(atomic_load(&lock->detour) & GX_VISITED))
            return;
        gx_biased_leave(lock);
        wait_until_clear(&lock->detour, GX_VISITED);
    }
}

void gx_biased_visit(gx_biased_lock *lock)
{
    if (!(atomic_fetch_or(&lock->detour, GX_VISITED) & GX_OWNER_FENCES) && !fence_all_threads())
        end_bias(lock);
    wait_until_clear(&lock->inside, 1);
}

void gx_biased_end_visit(gx_biased_lock *lock)
{
    atomic_fetch_and(&lock->detour, (unsigned char)~GX_VISITED);
}
