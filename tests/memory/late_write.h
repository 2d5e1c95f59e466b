/* Leaving a write queued behind a hold on a block that is then freed, and making someone else take
 * the block from a pool that has nothing else. */
#ifndef TEST_LATE_WRITE_H
#define TEST_LATE_WRITE_H

#include "common.h"

#define POOL (8 * GX_MIB)

enum { LATE = 1, NEXT = 2 };

static inline test_hold *write_late(gpuctx_stream stream, void *block, size_t bytes)
{
    test_hold *hold = test_hold_stream(stream);
    test_fill(stream, block, LATE, bytes);
    return hold;
}

/* The stream has taken the whole pool as `block`; its write must wait for the hold. */
static inline void check_write_waits(gpuctx_stream stream, void *block, test_hold *hold)
{
    test_fill(stream, block, NEXT, POOL);
    CHECK(!test_stream_finishes(stream, SETTLE_MS));
    test_release(hold);
    CHECK(test_all_bytes(stream, block, NEXT, POOL));
}

/* A new context takes the whole pool without blocking; its write must wait for every hold. */
static inline void check_next_owner_waits(test_hold *const *holds, size_t count)
{
    gpuctx *next = test_create(0);
    void *block = test_malloc(next, POOL);
    CHECK_OK(gpuctx_fill(next, block, NEXT, POOL));
    for (size_t i = 0; i < count; i++) {
        CHECK(!test_stream_finishes(test_exec(next), SETTLE_MS));
        CHECK(test_is_held(holds[i]));
        test_release(holds[i]);
    }
    CHECK(test_all_bytes(test_exec(next), block, NEXT, POOL));
    CHECK_OK(gpuctx_free(next, block));
    CHECK_OK(gpuctx_destroy(next));
}

#endif
