#include "base/housekeeper.h"

#include "base/lifecycle.h"
#include "base/lock.h"
#include "base/options.h"
#include "base/process.h"
#include "base/units.h"
#include "base/wait.h"

#include <signal.h>
#include <time.h>

#define SECOND_NS ((uint64_t)1000000000)
enum { SHORTEST_REST_NS = 1000000, LONGEST_REST_S = 60, EXIT_GRACE_S = 1 };

atomic_bool gx_housekeeper_wanted;

static gx_lock lock = GX_LOCK(GX_RANK_LEAF);
static pthread_cond_t hurried;
static pthread_t thread;
static atomic_bool requested;
static bool running, joinable, in_a_hurry;

static void make_condition(void)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&hurried, &attributes);
    pthread_condattr_destroy(&attributes);
}

/* The lock is held. False if the thread is to end. */
static bool rest(void)
{
    uint64_t share = gx_option_value(GX_OPT_IDLE_AGE) / GX_LOOKS_PER_AGE;
    uint64_t until =
        gx_now_ns() + gx_min(gx_max(share, SHORTEST_REST_NS), LONGEST_REST_S * SECOND_NS);
    struct timespec deadline = {(time_t)(until / SECOND_NS), (long)(until % SECOND_NS)};
    while (requested && !in_a_hurry &&
           pthread_cond_timedwait(&hurried, &lock.mutex, &deadline) == 0) {
    }
    return requested;
}

static void *keep_house(void *unused)
{
    GX_KEEP_ERROR();
    (void)pthread_setname_np(pthread_self(), "gpuctx idle");
    GX_LOCKED(&lock);
    for (bool leaving = false; rest();) {
        leaving &= !in_a_hurry;
        in_a_hurry = false;
        gx_lock_drop(&lock);
        bool watching = gx_lifecycle.memory_ages();
        gx_lock_take(&lock);
        /* It has rested and looked once more since, for the frees that were under way. */
        if (!watching && leaving && gx_housekeeper_wanted)
            break;
        if (gx_option_value(GX_OPT_IDLE_AGE) == GX_OPT_NEVER)
            break;
        leaving = !watching;
        gx_housekeeper_wanted = leaving && requested;
        if (leaving)
            gx_epoch_advance();
    }
    running = false;
    return unused;
}

void gx_housekeeper_start(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    GX_NO_CANCEL();
    GX_LOCKED(&lock);
    gx_housekeeper_wanted = false;
    if (running || !requested || !gx_process_usable() ||
        gx_option_value(GX_OPT_IDLE_AGE) == GX_OPT_NEVER)
        return;
    pthread_once(&once, make_condition);
    if (joinable)
        pthread_join(thread, NULL);
    /* The program's signals are for its own threads. */
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    running = joinable = pthread_create(&thread, NULL, keep_house, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void gx_housekeeper_request(void)
{
    requested = true;
    gx_housekeeper_wanted = true;
}

void gx_housekeeper_hurry(void)
{
    gx_housekeeper_start();
    GX_LOCKED(&lock);
    in_a_hurry = running;
    if (running)
        pthread_cond_signal(&hurried);
}

void gx_housekeeper_stop(void)
{
    gx_lock_take(&lock);
    /* If every other thread has ended, the process exits on this one. */
    bool join = joinable && !pthread_equal(thread, pthread_self());
    requested = gx_housekeeper_wanted = joinable = false;
    if (running)
        pthread_cond_signal(&hurried);
    gx_lock_drop(&lock);
    if (!join)
        return;
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += EXIT_GRACE_S;
    (void)(gx_process_usable() ? pthread_join(thread, NULL)
                               : pthread_timedjoin_np(thread, NULL, &deadline));
}
