/* A wrapper around the backend table, always in place: it counts, fails and stalls calls. Counts
 * of calls start at 0 in each case, and cover every thread. */
#ifndef TEST_SPY_H
#define TEST_SPY_H

#include "backend/backend.h"

#include <stddef.h>

/* One entry that returns a gx_code, as CALL(stream_create), or one of the groups below. */
#define CALL(entry) ((int)(offsetof(gx_backend, entry) / sizeof(void *)))
enum {
    ANY_CALL = -1,
    /* All but those that a rollback needs: destroy, free, release, unmap, capture_end,
     * context_set_current and capture_mode_exchange. */
    ANY_FORWARD_CALL = -2,
    ANY_ALLOCATION = -3, /* device_alloc, managed_alloc, pinned_alloc, piece_create */
    ANY_WAIT = -4        /* the three syncs, device_free, pinned_free */
};

uint64_t test_calls(int call);

typedef enum test_repeat { TEST_ONCE, TEST_FOR_GOOD } test_repeat;

/* The `nth` such call from now (1 is the next) returns `code` and does nothing. One fault is armed
 * at a time. */
void test_fail_call(int call, uint64_t nth, gx_code code, test_repeat repeat);

/* Disarms it. Gives the name of the first entry that was failed, or NULL if none was. */
const char *test_stop_failing_calls(void);

/* Runs fn(arg) once, on the calling thread, just before the `nth` such call from now. It may call
 * the helpers of foreign.h. One hook or stall is armed at a time. */
void test_before_call(int call, uint64_t nth, void (*fn)(void *arg), void *arg);

/* Stops the thread that makes the `nth` such call, before the call, until test_end_stall. A stall
 * of 10 s ends and fails the case. test_await_stall gives false if no thread arrives in time. */
void test_stall_call(int call, uint64_t nth);
bool test_await_stall(void);
void test_end_stall(void);

typedef enum test_handle_kind {
    TEST_STREAMS,
    TEST_EVENTS,
    TEST_DEVICE_BUFFERS, /* managed ones too */
    TEST_PINNED_BUFFERS,
    TEST_RANGES,
    TEST_PIECES,       /* created and not released */
    TEST_MAPPED_PAGES, /* in units of GX_PAGE_BYTES, on devices and on the host */
    TEST_GRAPHS,
    TEST_EXECS,
    TEST_ALL_HANDLES
} test_handle_kind;

/* Made through the table and not ended through it. */
int64_t test_live(test_handle_kind kind);

/* For a handle that plain CUDA made and the library will end (+1), or the reverse (-1). */
void test_adjust_live(test_handle_kind kind, int64_t change);

/* Uses of a destroyed stream, event, graph or allocation since the last call of this. Any that are
 * left at the end of a case fail it. Only the host backend can tell; on CUDA this is 0. */
uint64_t test_take_dead_uses(void);

/* The same for touches of a stream by a call that does not name it. */
uint64_t test_take_trespasses(void);

#endif
