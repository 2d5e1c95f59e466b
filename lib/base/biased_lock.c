#include "base/biased_lock.h"

#include "base/wait.h"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool have_membarrier;

static void membarrier_register(void)
{
    have_membarrier = syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0;
}

void gx_biased_init(gx_biased_lock *lock, bool biased)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, membarrier_register);
    atomic_init(&lock->inside, 0);
    atomic_init(&lock->detour, biased && have_membarrier ? 0 : GX_OWNER_FENCES);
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
    if (!(atomic_fetch_or(&lock->detour, GX_VISITED) & GX_OWNER_FENCES))
        syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0);
    wait_until_clear(&lock->inside, 1);
}

void gx_biased_end_visit(gx_biased_lock *lock)
{
    atomic_fetch_and(&lock->detour, (unsigned char)~GX_VISITED);
}
