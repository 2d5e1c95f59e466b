/* What the files of the harness share. Tests do not include this. */
#ifndef TEST_INTERNAL_H
#define TEST_INTERNAL_H

#include "support/support.h"

#include <stdatomic.h>

enum { TEST_PASSED = 0, TEST_FAILED = 1, TEST_SKIPPED = 77 };

/* The harness's own memory is neither counted nor failed. */
void *__real_calloc(size_t count, size_t size);
void __real_free(void *ptr);

/* Above 0, this thread's backend calls and allocations are not counted, failed or stalled. */
extern _Thread_local int test_unwatched;

/* Set while this thread is inside a backend entry. */
extern _Thread_local bool test_in_backend;

/* Fires at the nth event from when it was armed. It does not order the threads that count,
 * so it hides no race from ThreadSanitizer. */
typedef struct test_countdown {
    _Atomic bool armed, for_good;
    _Atomic int64_t left;
} test_countdown;

void test_countdown_arm(test_countdown *countdown, uint64_t nth, test_repeat repeat);
bool test_countdown_fires(test_countdown *countdown);

/* Runs `body` so that it may be abandoned or skipped. False if it was abandoned. */
bool test_run_body(void (*body)(void));

/* TEST_PASSED, TEST_FAILED or TEST_SKIPPED, for the checks since the last call of this. */
int test_take_verdict(void);

/* Each puts its part back as a case expects to find it. */
void test_spy_disarm(void);
void test_spy_reset(void);
void test_mallocs_reset(void);
void test_setup_reset(void);
void test_holds_release(void);
void test_holds_free(void);

bool test_spy_is_stalling(void);
void test_spy_check_leaks(void);
void test_spy_wrap(gx_backend *table);

/* Whether the table has been filled, by a backend that could start. */
bool test_backend_works(void);

/* Counts a call, runs its hook, and gives the code to fail it with, or GX_SUCCESS. */
gx_code test_spy_on_call(int call, const char *name);

/* Makes a device current and the capture mode relaxed, unwatched, until test_leave. */
typedef struct test_scope {
    gx_driver_context previous;
    int mode;
} test_scope;

test_scope test_enter_device(int device);
test_scope test_enter_stream(gpuctx_stream stream);

/* Then REQUIREs that `code` is GX_SUCCESS. */
void test_leave(test_scope scope, gx_code code, const char *what);

/* Makes a CUDA stream wait for test_cuda_open(serial). Serials rise, and there is a current device.
 */
gx_code test_cuda_hold(gpuctx_stream stream, uint32_t serial);
void test_cuda_open(uint32_t serial);

/* A function of the driver as CUDA 12.0 had it. The tests do not link the driver. */
void *test_cuda_entry(const char *name);

/* Loads a kernel of kernels.h on the current device, and sets its handle. */
bool test_cuda_kernel(unsigned index, const char *name, gpuctx_launch *launch);

/* What stands behind neighbour.h. host.h says what each does. */
typedef struct test_neighbour_calls {
    gx_driver_context (*context_create)(int device, bool green);
    void (*context_destroy)(gx_driver_context context);
    gx_code (*capture_into)(gpuctx_stream stream, gx_native_graph graph);
    gx_code (*capture_branch)(gpuctx_stream stream);
    gx_code (*capture_alloc)(gpuctx_stream stream, size_t bytes, void **ptr);
    void (*set_blocking_sync)(int device, bool on);
} test_neighbour_calls;

extern const test_neighbour_calls test_cuda_neighbour;

typedef struct test_child {
    void (*body)(void);
    const char *setting; /* or NULL */
    bool isolated;       /* nothing is shut down or checked after `body` */
} test_child;

/* Runs it in a new process, with its output in `file` unless that is -1. Gives its status. */
int test_spawn(const test_child *child, int file);

/* Whether these are the arguments that test_spawn passes. */
bool test_was_spawned(int argc, char **argv, test_child *child);

#endif
