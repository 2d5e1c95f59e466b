#include "support/internal.h"

#include <string.h>
#include <time.h>

struct test_hold {
    test_hold *older;
    uint32_t serial;
    double deadline_ms;
    bool on_cuda, expiry_intended;
    _Atomic bool held;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static test_hold *waiting; /* those that the timer still watches */
static test_hold *spent;
static _Atomic uint32_t last_serial;
static bool timer_runs;

static void let_go(test_hold *hold)
{
    if (!atomic_exchange(&hold->held, false))
        return;
#ifdef GX_HAVE_CUDA
    if (hold->on_cuda)
        test_cuda_open(hold->serial);
#endif
    pthread_cond_broadcast(&changed);
}

/* Lets go of what is due, and gives the next deadline. */
static double expire(double now)
{
    double next = now + TEST_PATIENCE_MS;
    for (test_hold **link = &waiting; *link;) {
        test_hold *hold = *link;
        if (hold->held && hold->deadline_ms > now) {
            next = hold->deadline_ms < next ? hold->deadline_ms : next;
            link = &hold->older;
            continue;
        }
        if (hold->held && !hold->expiry_intended)
            FAIL("a held stream was not released in time: does a call block on it?");
        let_go(hold);
        *link = hold->older;
        hold->older = spent;
        spent = hold;
    }
    return next;
}

static void *run_timer(void *unused)
{
    pthread_mutex_lock(&lock);
    for (;;) {
        double now = test_now_ms();
        double next = expire(now);
        if (!waiting)
            break;
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        int64_t ns = until.tv_nsec + (int64_t)((next - now) * 1e6);
        until = (struct timespec){until.tv_sec + ns / 1000000000, ns % 1000000000};
        pthread_cond_timedwait(&changed, &lock, &until);
    }
    timer_runs = false;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
    return unused;
}

static void watch(test_hold *hold)
{
    pthread_mutex_lock(&lock);
    hold->older = waiting;
    waiting = hold;
    pthread_t timer;
    if (!timer_runs && CHECK(pthread_create(&timer, NULL, run_timer, NULL) == 0)) {
        pthread_detach(timer);
        timer_runs = true;
    }
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
}

static void wait_for_release(void *arg)
{
    const test_hold *hold = arg;
    pthread_mutex_lock(&lock);
    while (hold->held)
        pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);
}

static gx_code block(gpuctx_stream stream, test_hold *hold)
{
#ifdef GX_HAVE_CUDA
    if (hold->on_cuda)
        return test_cuda_hold(stream, hold->serial);
#endif
    return gx_driver.launch_host(stream, wait_for_release, hold);
}

static test_hold *hold_stream(gpuctx_stream stream, double milliseconds, bool expiry_intended)
{
    test_scope scope = test_enter_stream(stream);
    test_hold *hold = __real_calloc(1, sizeof *hold);
    REQUIRE(hold);
    hold->serial = atomic_fetch_add_explicit(&last_serial, 1, memory_order_relaxed) + 1;
    hold->on_cuda = strcmp(gx_driver.name, "cuda") == 0;
    hold->expiry_intended = expiry_intended;
    hold->held = true;
    gx_code code = block(stream, hold);
    hold->deadline_ms = test_now_ms() + milliseconds;
    watch(hold);
    test_leave(scope, code, "holding a stream");
    return hold;
}

test_hold *test_hold_stream(gpuctx_stream stream)
{
    return hold_stream(stream, 2 * TEST_PATIENCE_MS, false);
}

test_hold *test_hold_for(gpuctx_stream stream, double milliseconds)
{
    return hold_stream(stream, milliseconds, true);
}

void test_release(test_hold *hold)
{
    pthread_mutex_lock(&lock);
    let_go(hold);
    pthread_mutex_unlock(&lock);
}

bool test_is_held(const test_hold *hold)
{
    return hold->held;
}

void test_holds_release(void)
{
    pthread_mutex_lock(&lock);
    for (test_hold *hold = waiting; hold; hold = hold->older)
        let_go(hold);
    while (timer_runs)
        pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);
}

void test_holds_free(void)
{
    test_holds_release();
    while (spent) {
        test_hold *hold = spent;
        spent = hold->older;
        __real_free(hold);
    }
}
