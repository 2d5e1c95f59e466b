/* fork, before and after first use. This program is linked with --wrap=pthread_mutex_lock. */
#include "faults/scene.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static _Thread_local unsigned locks_taken;

int __real_pthread_mutex_lock(pthread_mutex_t *mutex);
int __wrap_pthread_mutex_lock(pthread_mutex_t *mutex);

int __wrap_pthread_mutex_lock(pthread_mutex_t *mutex)
{
    locks_taken++;
    return __real_pthread_mutex_lock(mutex);
}

/* A sanitizer's own exit code takes locks that another thread may have held at the fork, and sees
 * the memory of the threads that are gone as leaked. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define exit_child _exit
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define exit_child _exit
#endif
#endif
#ifndef exit_child
#define exit_child exit
#endif

/* The child avoids the harness's checks, whose locks it may have inherited as held. */
enum { CHILD_OK, NOT_REFUSED, NO_CAUSE, TOOK_A_LOCK, CALLED_THE_DRIVER };

static void check_child(int (*body)(void *arg), void *arg)
{
    pid_t child = fork();
    REQUIRE(child >= 0);
    if (child == 0) {
        alarm(30);
        exit_child(body(arg));
    }
    int status;
    REQUIRE(waitpid(child, &status, 0) == child);
    if (!WIFEXITED(status))
        FAIL("the child died of signal %d", WTERMSIG(status));
    else
        CHECK_THAT(WEXITSTATUS(status), ==, CHILD_OK);
}

static scene inherited;

static int expect_refusal(void *arg)
{
    const operation *op = arg;
    uint64_t calls = test_calls(ANY_CALL);
    unsigned locks = locks_taken;
    if (op->run(&inherited) != GPUCTX_ERR_FORKED)
        return NOT_REFUSED;
    if (locks_taken != locks)
        return TOOK_A_LOCK;
    if (!strstr(gpuctx_last_error(), "forked"))
        return NO_CAUSE;
    return test_calls(ANY_CALL) == calls ? CHILD_OK : CALLED_THE_DRIVER;
}

static void fork_at(const operation *op)
{
    test_use_device(0);
    scene_open(&inherited, 0, op->needs);
    check_child(expect_refusal, (void *)op);
    CHECK_OK(op->run(&inherited));
    scene_verify(&inherited);
    scene_close(&inherited, false);
}

static atomic_bool stop;
static test_signal allocating;

static void allocate(void *arg)
{
    (void)arg;
    gpuctx *ctx = test_current();
    test_random random = test_random_start(0);
    test_raise(&allocating);
    while (!stop) {
        CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, test_random_size(&random, 1, 8 << 20))));
        CHECK_OK(gpuctx_release(ctx));
        test_sleep_ms(0.05);
    }
}

static void every_call_in_the_child_is_refused(void)
{
    scene_set_options();
    test_watchdog(200);
    test_use_device(0);
    pthread_t threads[] = {test_thread_start(allocate, NULL), test_thread_start(allocate, NULL)};
    test_await(&allocating, TEST_COUNT(threads));
    for_each_operation(fork_at);
    stop = true;
    for (size_t i = 0; i < TEST_COUNT(threads); i++)
        test_thread_join(threads[i]);
}

static gpuctx_status allocate_and_shut_down(scene *s)
{
    gpuctx_status status = gpuctx_malloc(s->ctx, 64 << 20, &s->new_block);
    return status == GPUCTX_ERR_FORKED ? gpuctx_shutdown() : status;
}

static void allocate_once(void *arg)
{
    (void)arg;
    CHECK_OK(gpuctx_free(test_current(), test_malloc(test_current(), 64 << 20)));
}

static void while_a_thread_is_inside_the_driver(void)
{
    scene_open(&inherited, 0, BLOCK);
    test_stall_call(ANY_ALLOCATION, 1);
    pthread_t thread = test_thread_start(allocate_once, NULL);
    CHECK(test_await_stall());
    check_child(expect_refusal, &(operation){.run = allocate_and_shut_down});
    test_end_stall();
    test_thread_join(thread);
    scene_verify(&inherited);
    scene_close(&inherited, false);
}

static int start_and_work(void *arg)
{
    (void)arg;
    scene_open(&inherited, 0, BLOCK);
    scene_verify(&inherited);
    scene_close(&inherited, false);
    CHECK_OK(gpuctx_shutdown());
    return (int)test_failures();
}

static void before_first_use_both_may_start(void)
{
    const char *backend;
    test_option("device_limit", "1G");
    CHECK_OK(gpuctx_backend(&backend));
    check_child(start_and_work, NULL);
    start_and_work(NULL);
}

TEST_MAIN(TEST_CASE(every_call_in_the_child_is_refused),
          TEST_CASE(while_a_thread_is_inside_the_driver),
          TEST_ISOLATED(before_first_use_both_may_start))
