/* The local stores' lock keeps its owner and a visitor apart, though the owner has no fence. */
#include "base/biased_lock.h"
#include "support/support.h"

#include <errno.h>
#include <limits.h>
#include <linux/membarrier.h>
#include <sys/syscall.h>

enum { RACE_MS = 100, SLOW_STORES = 16, STEPS_INSIDE = 200, STAY_MS = 25 };

typedef struct cache_line {
    _Alignas(128) atomic_uint value;
} cache_line;

static _Alignas(128) gx_biased_lock lock;

static bool is_biased(gx_biased_lock *which)
{
    bool biased = gx_biased_try_enter(which);
    gx_biased_leave(which);
    return biased;
}

/* Skips the case if the owner would pay for its own fence. */
static void start_biased(void)
{
    gx_biased_init(&lock, true);
    if (!is_biased(&lock))
        test_skip("needs membarrier");
}

typedef struct race {
    cache_line contested[SLOW_STORES];
    volatile uint64_t entries; /* under the lock */
    _Alignas(128) atomic_bool over;
    uint64_t owners_entries;
} race;

/* Stores to lines that the other core has just written are slow, and the next store queues behind
 * them. That widens the time in which the owner is inside and nobody can see it. */
static void write_contested_lines(race *shared)
{
    for (size_t i = 0; i < SLOW_STORES; i++)
        atomic_store_explicit(&shared->contested[i].value, 1, memory_order_relaxed);
}

/* If two threads do this at once, one entry is lost. */
static void count_entry_slowly(race *shared)
{
    uint64_t entries = shared->entries;
    for (volatile int step = 0; step < STEPS_INSIDE; step++)
        continue;
    shared->entries = entries + 1;
}

static void enter_until_over(void *arg)
{
    race *shared = arg;
    uint64_t entries = 0;
    for (; !shared->over; entries++) {
        write_contested_lines(shared);
        gx_biased_enter(&lock);
        count_entry_slowly(shared);
        gx_biased_leave(&lock);
    }
    shared->owners_entries = entries;
}

/* This can only notice a fault while the two threads have a core each. */
static void owner_and_visitor_are_never_inside_together(void)
{
    start_biased();
    race shared = {0};
    uint64_t visits = 0;
    pthread_t owner = test_thread_start(enter_until_over, &shared);
    for (double start = test_now_ms(); test_now_ms() - start < RACE_MS; visits++) {
        write_contested_lines(&shared);
        gx_biased_visit(&lock);
        count_entry_slowly(&shared);
        gx_biased_end_visit(&lock);
    }
    shared.over = true;
    test_thread_join(owner);
    CHECK_THAT(shared.entries, ==, shared.owners_entries + visits);
}

static void (*at_barrier)(void);

/* How many more membarrier calls fail, of either kind, and how many have. */
static unsigned failures_left, failed;

long __real_syscall(long number, ...);

/* Like syscall() itself, it passes on six arguments, however many were given. */
long __wrap_syscall(long number, long a, long b, long c, long d, long e, long f)
{
    if (number == SYS_membarrier && failures_left) {
        failures_left--;
        failed++;
        errno = EPERM;
        return -1;
    }
    if (number == SYS_membarrier && (int)a == MEMBARRIER_CMD_PRIVATE_EXPEDITED && at_barrier)
        at_barrier();
    return __real_syscall(number, a, b, c, d, e, f);
}

static test_signal owner_is_seen, owner_is_done;

/* An owner that went in before the visit, and whose store only the barrier brings to light. From
 * here on the lock must turn a new entry away. */
static void reveal_owner(void)
{
    CHECK(!gx_biased_try_enter(&lock));
    test_raise(&owner_is_seen);
}

static void stay_inside_a_while(void *unused)
{
    (void)unused;
    test_await(&owner_is_seen, 1);
    test_sleep_ms(STAY_MS);
    test_raise(&owner_is_done);
    gx_biased_leave(&lock);
}

/* The same race, played out step by step, so that it needs no luck. */
static void check_visit_waits_for_owner(void (**revealed_at)(void))
{
    owner_is_seen = owner_is_done = (test_signal){0};
    pthread_t owner = test_thread_start(stay_inside_a_while, NULL);
    *revealed_at = reveal_owner;
    gx_biased_visit(&lock);
    CHECK_THAT(test_raised(&owner_is_done), ==, 1);
    *revealed_at = NULL;
    gx_biased_end_visit(&lock);
    test_thread_join(owner);
}

static void a_visitor_waits_for_an_owner_that_only_the_barrier_reveals(void)
{
    start_biased();
    check_visit_waits_for_owner(&at_barrier);
}

/* As when a process is restored from a checkpoint without its registration. */
static void a_barrier_that_fails_once_is_made_again(void)
{
    start_biased();
    failures_left = 1;
    check_visit_waits_for_owner(&at_barrier);
    CHECK(is_biased(&lock));
}

static void (*at_next_doze)(void);

void __real_gx_doze(uint64_t waited_ns);

void __wrap_gx_doze(uint64_t waited_ns)
{
    void (*hook)(void) = at_next_doze;
    at_next_doze = NULL;
    if (hook)
        hook();
    __real_gx_doze(waited_ns);
}

/* As when a program locks itself into a seccomp filter after its start. */
static void without_the_barrier_owners_pay_for_their_own_fence(void)
{
    start_biased();
    failures_left = UINT_MAX;
    check_visit_waits_for_owner(&at_next_doze);
    CHECK(!is_biased(&lock));
    gx_biased_lock later;
    gx_biased_init(&later, true);
    CHECK(!is_biased(&later));

    unsigned before = failed;
    gx_biased_visit(&lock);
    gx_biased_end_visit(&lock);
    CHECK_THAT(failed, ==, before);
}

TEST_MAIN(TEST_CASE(owner_and_visitor_are_never_inside_together),
          TEST_CASE(a_visitor_waits_for_an_owner_that_only_the_barrier_reveals),
          TEST_CASE(a_barrier_that_fails_once_is_made_again),
          TEST_ISOLATED(without_the_barrier_owners_pay_for_their_own_fence))
