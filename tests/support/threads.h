/* Threads and time. */
#ifndef TEST_THREADS_H
#define TEST_THREADS_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

/* How long to wait for what must happen. */
#define TEST_PATIENCE_MS (5000.0 * test_time_scale())

double test_time_scale(void);
double test_now_ms(void);
void test_sleep_ms(double milliseconds);

/* For polling loops: sleeps a little and gives true, until this time has passed since `start_ms`.
 */
bool test_keep_waiting(double start_ms, double milliseconds);

pthread_t test_thread_start(void (*fn)(void *arg), void *arg);
void test_thread_join(pthread_t thread);

/* Runs fn(0, arg) to fn(count - 1, arg), each on a new thread, and joins them. */
void test_run_threads(size_t count, void (*fn)(size_t index, void *arg), void *arg);

/* A count that threads raise and wait for. It starts as all zero. */
typedef struct test_signal {
    unsigned count;
} test_signal;

/* Takes a test_signal. It has the type of a host function, so that a stream can raise one. */
void test_raise(void *signal);
unsigned test_raised(const test_signal *signal);

/* Waits until it was raised `count` times. After TEST_PATIENCE_MS it fails the case: false. */
bool test_await(const test_signal *signal, unsigned count);

#endif
