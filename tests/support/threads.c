#include "support/internal.h"

#include "base/wait.h"

#include <stdlib.h>
#include <time.h>

typedef struct thread_start {
    void (*fn)(void *arg);
    void *arg;
} thread_start;

typedef struct crew_member {
    pthread_t thread;
    void (*fn)(size_t index, void *arg);
    void *arg;
    size_t index;
} crew_member;

double test_time_scale(void)
{
    static _Atomic double known;
    double scale = atomic_load_explicit(&known, memory_order_relaxed);
    if (scale == 0) {
        const char *text = getenv("TEST_TIME_SCALE");
        scale = text ? strtod(text, NULL) : 1;
        scale = scale >= 1 ? scale : 1;
        atomic_store_explicit(&known, scale, memory_order_relaxed);
    }
    return scale;
}

double test_now_ms(void)
{
    return (double)gx_now_ns() / 1e6;
}

void test_sleep_ms(double milliseconds)
{
    int64_t ns = (int64_t)(milliseconds * 1e6);
    struct timespec left = {ns / 1000000000, ns % 1000000000};
    while (ns > 0 && nanosleep(&left, &left) != 0)
        continue;
}

static void *run_thread(void *arg)
{
    thread_start start = *(thread_start *)arg;
    __real_free(arg);
    start.fn(start.arg);
    return NULL;
}

pthread_t test_thread_start(void (*fn)(void *arg), void *arg)
{
    thread_start *start = __real_calloc(1, sizeof *start);
    REQUIRE(start);
    *start = (thread_start){fn, arg};
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, run_thread, start) == 0);
    return thread;
}

void test_thread_join(pthread_t thread)
{
    REQUIRE(pthread_join(thread, NULL) == 0);
}

static void run_member(void *arg)
{
    const crew_member *member = arg;
    member->fn(member->index, member->arg);
}

void test_run_threads(size_t count, void (*fn)(size_t index, void *arg), void *arg)
{
    crew_member *crew = __real_calloc(count, sizeof *crew);
    REQUIRE(crew);
    for (size_t i = 0; i < count; i++) {
        crew[i] = (crew_member){.fn = fn, .arg = arg, .index = i};
        crew[i].thread = test_thread_start(run_member, &crew[i]);
    }
    for (size_t i = 0; i < count; i++)
        test_thread_join(crew[i].thread);
    __real_free(crew);
}

void test_raise(void *signal)
{
    __atomic_fetch_add(&((test_signal *)signal)->count, 1, __ATOMIC_ACQ_REL);
}

unsigned test_raised(const test_signal *signal)
{
    return __atomic_load_n(&signal->count, __ATOMIC_ACQUIRE);
}

bool test_keep_waiting(double start_ms, double milliseconds)
{
    double waited = test_now_ms() - start_ms;
    if (waited >= milliseconds)
        return false;
    test_sleep_ms(0.02 + waited / 32);
    return true;
}

bool test_await(const test_signal *signal, unsigned count)
{
    double start = test_now_ms();
    while (test_raised(signal) < count && test_keep_waiting(start, TEST_PATIENCE_MS))
        continue;
    return CHECK_THAT(test_raised(signal), >=, count);
}
