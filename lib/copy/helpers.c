#include "copy/helpers.h"

#include "base/options.h"
#include "base/units.h"
#include "base/wait.h"
#include "copy/cpus.h"

#include <sched.h>
#include <semaphore.h>
#include <signal.h>

/* The most copies that get help at once, and the most helpers: when asked for, and by default. */
enum { LISTS = 32, MOST_HELPERS = 64, MOST_BY_DEFAULT = 12 };

/* An idle helper spins for about two chunks' transfers before it sleeps. */
enum { LINGER_NS = 200000 };

/* Threads that show more CPUs may start after the first copy, as OpenMP's do. Looking costs a
 * system call for each thread. */
enum { RECOUNT_NS = 100000000 };

static gx_worklist lists[LISTS];

static struct {
    gx_lock lock; /* for starting and stopping */
    pthread_t threads[MOST_HELPERS];
    cpu_set_t mask;
    sem_t alarm;
    _Atomic size_t cpus; /* 0 until the first need */
    _Atomic uint64_t recount_at;
    _Atomic size_t started, awake, callers, lists_used;
    atomic_bool stopping;
} crew = {.lock = GX_LOCK(GX_RANK_LEAF)};

/* By default callers and helpers together fit the CPUs: a helper that loses its core in the middle
 * of a piece holds up that piece's caller, and one that uses up a quota stops the whole process. */
static size_t helpers_wanted(void)
{
    uint64_t option = gx_option_value(GX_OPT_COPY_THREADS);
    if (option != GX_OPT_AUTO)
        return gx_min(option, MOST_HELPERS);
    size_t cpus = crew.cpus;
    return gx_min(cpus - gx_min(crew.callers, cpus), MOST_BY_DEFAULT);
}

static void wake_one(void)
{
    size_t most = gx_min(helpers_wanted(), crew.started);
    size_t awake = crew.awake;
    while (awake < most)
        if (atomic_compare_exchange_weak(&crew.awake, &awake, awake + 1)) {
            sem_post(&crew.alarm);
            return;
        }
}

static bool leave_if_surplus(void)
{
    size_t awake = crew.awake;
    return awake > helpers_wanted() && atomic_compare_exchange_weak(&crew.awake, &awake, awake - 1);
}

/* Waking is a system call, so helpers wake each other and the caller pays for one. */
static bool visit_lists(void)
{
    bool worked = false;
    for (size_t i = 0; i < crew.lists_used; i++) {
        if (gx_worklist_backlog(&lists[i]) > crew.awake)
            wake_one();
        worked |= gx_worklist_work(&lists[i]);
    }
    return worked;
}

static void help_until_idle(void)
{
    uint64_t last_work = gx_now_ns();
    while (!leave_if_surplus()) {
        if (visit_lists()) {
            last_work = gx_now_ns();
        } else if (gx_now_ns() - last_work > LINGER_NS) {
            crew.awake--;
            return;
        }
        for (int i = 0; i < 8; i++)
            gx_spin_hint();
    }
}

static void *helper_main(void *unused)
{
    (void)unused;
    pthread_setname_np(pthread_self(), "gpuctx-copy");
    for (;;) {
        if (sem_wait(&crew.alarm) != 0)
            continue;
        if (crew.stopping)
            return NULL;
        help_until_idle();
    }
}

void gx_helpers_stop(void)
{
    GX_NO_CANCEL();
    gx_lock_take(&crew.lock);
    if (crew.cpus) {
        crew.stopping = true;
        for (size_t i = 0; i < crew.started; i++)
            sem_post(&crew.alarm);
        for (size_t i = 0; i < crew.started; i++)
            pthread_join(crew.threads[i], NULL);
        sem_destroy(&crew.alarm);
        crew.started = crew.awake = crew.cpus = 0;
        crew.stopping = false;
    }
    gx_lock_drop(&crew.lock);
}

static bool cpus_need_counting(void)
{
    return !crew.cpus || gx_now_ns() >= crew.recount_at;
}

static void give_mask(pthread_t helper)
{
    if (CPU_COUNT(&crew.mask))
        pthread_setaffinity_np(helper, sizeof crew.mask, &crew.mask);
}

static void count_cpus(void)
{
    cpu_set_t before = crew.mask;
    crew.cpus = gx_min(gx_process_cpus(&crew.mask), gx_cpu_quota());
    crew.recount_at = gx_now_ns() + RECOUNT_NS;
    if (!CPU_EQUAL(&before, &crew.mask))
        for (size_t i = 0; i < crew.started; i++)
            give_mask(crew.threads[i]);
}

/* Helpers take none of the process's signals. One that cannot start is done without. */
static void start_helpers(void)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV); /* a piece may touch memory that the program's handler pages in */
    sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (size_t wanted = helpers_wanted(); crew.started < wanted; crew.started++) {
        pthread_t *thread = &crew.threads[crew.started];
        if (pthread_create(thread, NULL, helper_main, NULL) != 0)
            break;
        give_mask(*thread);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void update_crew(void)
{
    GX_NO_CANCEL();
    if (!gx_lock_try(&crew.lock))
        return;
    if (!crew.cpus)
        sem_init(&crew.alarm, 0, 0);
    if (cpus_need_counting())
        count_cpus();
    start_helpers();
    gx_lock_drop(&crew.lock);
}

static gx_worklist *take_list(void)
{
    for (size_t i = 0; i < LISTS; i++) {
        if (lists[i].open || atomic_exchange(&lists[i].open, true))
            continue;
        size_t used = crew.lists_used;
        while (used <= i && !atomic_compare_exchange_weak(&crew.lists_used, &used, i + 1)) {
        }
        crew.callers++;
        if (cpus_need_counting() || crew.started < helpers_wanted())
            update_crew();
        return &lists[i];
    }
    return NULL;
}

gx_worklist *gx_worklist_open(gx_worklist *own, bool helped, gx_piece_work work, void *job)
{
    gx_worklist *list = helped ? take_list() : NULL;
    if (!list) {
        list = own;
        *list = (gx_worklist){0};
    }
    list->first = list->offered;
    list->work = work;
    list->job = job;
    return list;
}

bool gx_worklist_is_helped(const gx_worklist *list)
{
    return list->open && crew.started && helpers_wanted();
}

void gx_worklist_offer(gx_worklist *list, size_t pieces)
{
    list->offered = list->first + pieces;
    if (list->open && !crew.awake)
        wake_one();
}

size_t gx_worklist_backlog(const gx_worklist *list)
{
    uint64_t claimed = list->claimed;
    return list->offered - claimed;
}

bool gx_worklist_work(gx_worklist *list)
{
    uint64_t next = list->claimed;
    while (next < list->offered)
        if (atomic_compare_exchange_weak(&list->claimed, &next, next + 1)) {
            list->work(list->job, next - list->first);
            return true;
        }
    return false;
}

void gx_worklist_close(gx_worklist *list)
{
    if (!list->open)
        return;
    crew.callers--;
    list->open = false;
}
