/* Counting the events that are recorded on one stream. */
#ifndef TEST_TOUCHES_H
#define TEST_TOUCHES_H

#include "memory/late_write.h"

#include <stdatomic.h>

static gx_code (*unwatched_record)(gpuctx_native_event event, gpuctx_stream stream);
static _Atomic(gpuctx_stream) watched_stream;
static _Atomic int touches;

static inline gx_code record_and_count(gpuctx_native_event event, gpuctx_stream stream)
{
    touches += stream == watched_stream;
    return unwatched_record(event, stream);
}

/* Starts the library with no housekeeper, whose looks would add to the count. */
static inline void start_watching(void)
{
    test_option("idle_age", "none");
    confine_pool(POOL);
    unwatched_record = gx_driver.event_record;
    gx_driver.event_record = record_and_count;
}

static inline void watch(gpuctx_stream stream)
{
    watched_stream = stream;
    touches = 0;
}

static inline gpuctx *watched_context(void)
{
    gpuctx *ctx = test_create(0);
    watch(test_exec(ctx));
    return ctx;
}

static inline void trim_all(void *unused)
{
    (void)unused;
    CHECK_OK(gpuctx_trim(0, 0));
}

static inline void free_anywhere(void *block)
{
    CHECK_OK(gpuctx_free_anywhere(block));
}

/* The whole pool can be had only after a wait for the device. */
static inline void check_next_owner_blocks(const test_hold *hold)
{
    void *block = test_malloc(test_current(), POOL);
    CHECK(!test_is_held(hold));
    CHECK_OK(gpuctx_free(test_current(), block));
    CHECK_OK(gpuctx_sync(test_current()));
}

#endif
