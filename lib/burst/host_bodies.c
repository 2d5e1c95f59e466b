#include "burst/host_bodies.h"

#include "base/units.h"
#include "base/wait.h"

#include <sched.h>

typedef void (*host_body)(const void *closure);

void (*gx_host_resident_leaves)(int announced);

#define GPUCTX_RESIDENT_ static inline
#define gpuctx_resident_thread_() 0U
#define gpuctx_resident_threads_() 1U
#define gpuctx_resident_barrier_() ((void)0)
#define gpuctx_resident_lower_(shared, value) (*(shared) = (unsigned)gx_min(*(shared), value))
#define gpuctx_resident_load_(word) __atomic_load_n(word, __ATOMIC_SEQ_CST)
#define gpuctx_resident_store_(word, value) __atomic_store_n(word, value, __ATOMIC_RELEASE)

/* The thread that posts may need this core. */
static uint64_t gpuctx_resident_now_(void)
{
    sched_yield();
    return gx_now_ns();
}

static void gpuctx_resident_announce_(uint64_t *word, uint64_t value)
{
    if (gx_host_resident_leaves)
        gx_host_resident_leaves(false);
    __atomic_store_n(word, value, __ATOMIC_SEQ_CST);
    if (gx_host_resident_leaves)
        gx_host_resident_leaves(true);
}

#include <gpuctx/resident.h>

static void run_alone(void *const *arguments)
{
    uint64_t *address = *(uint64_t *const *)arguments[1];
    host_body body = *(const host_body *)arguments[2];
    if (address)
        gpuctx_resident_store_(address, (uintptr_t)body);
    body(arguments[0]);
}

static void run_resident(void *const *arguments)
{
    _Alignas(16) gpuctx_resident_room_ room;
    gpuctx_resident_serve_(arguments[0], &room);
}

const gpuctx_host_kernel gx_host_alone = {"a body", run_alone};
const gpuctx_host_kernel gx_host_resident = {"the resident kernel", run_resident};
