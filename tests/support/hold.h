/* Holding a stream, so that a test decides when the work behind the hold runs.
 *
 * On CUDA a hold is a wait on mapped memory and occupies no host callback. The runner asks for 16
 * hardware queues; with more busy streams than that, a held one can stall a stranger. Whatever
 * waits for the whole device (freeing a slab or pinned memory, a kernel's first launch) waits for
 * holds too. Do not hold a capturing stream. */
#ifndef TEST_HOLD_H
#define TEST_HOLD_H

#include <gpuctx/types.h>
#include <stdbool.h>

/* Valid until the case ends. */
typedef struct test_hold test_hold;

/* Work queued on `stream` from now on waits for test_release, or the end of the case. A hold that
 * lasts 10 s lets go and fails the case: a call that blocks on it is a failure and not a hang. */
test_hold *test_hold_stream(gpuctx_stream stream);

/* The same, but letting go after this time is intended. For delays, and for calls that block. */
test_hold *test_hold_for(gpuctx_stream stream, double milliseconds);

/* From any thread, any number of times. */
void test_release(test_hold *hold);

/* True until it is released or its time is up. */
bool test_is_held(const test_hold *hold);

#endif
