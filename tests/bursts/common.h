/* A word that launches fold their arguments into, beside what it should hold. */
#ifndef TEST_BURSTS_COMMON_H
#define TEST_BURSTS_COMMON_H

#include "memory/late_write.h"

#include "burst/order.h"

typedef struct tally {
    gpuctx *ctx;
    uint32_t *word; /* pinned, so that it can be read with no call */
    uint32_t expected;
} tally;

static inline void fold(tally *t, unsigned kernel, uint32_t a)
{
    if (CHECK_OK(test_op_fold(t->ctx, kernel, t->word, a)))
        t->expected = test_folded(t->expected, kernel, a);
}

static inline void fold_plainly(tally *t, gpuctx_stream stream, uint32_t a)
{
    CHECK_OK(test_plain_fold(stream, 0, t->word, a));
    t->expected = test_folded(t->expected, 0, a);
}

static inline uint32_t word_now(const tally *t)
{
    return __atomic_load_n(t->word, __ATOMIC_ACQUIRE);
}

/* With no call of the library. */
static inline bool arrives(const tally *t)
{
    for (double start = test_now_ms(); word_now(t) != t->expected;)
        if (!test_keep_waiting(start, TEST_PATIENCE_MS))
            return false;
    return true;
}

static inline bool is_held(const tally *t)
{
    gx_launch_queue *queue = gx_burst_queue_if_made(t->ctx);
    if (!queue)
        return false;
    GX_LOCKED(queue->lock);
    return queue->held.count > 0;
}

static inline void check_tally(const tally *t)
{
    CHECK_OK(gpuctx_sync(t->ctx));
    CHECK_THAT(word_now(t), ==, t->expected);
}

static inline void be_patient(void)
{
    test_stop_burst_clock();
    test_kernels_prepare();
}

/* In an open burst, which has seen each fold once. */
static inline tally open_tally_on(gpuctx *ctx)
{
    tally t = {ctx, test_buffer_create(GX_PINNED, 0, sizeof *t.word), 0};
    *t.word = 0;
    REQUIRE_OK(gpuctx_burst_begin(ctx));
    for (unsigned kernel = 0; kernel < TEST_FOLDS; kernel++)
        fold(&t, kernel, 1);
    /* Two in a row, so that the next is not taken for one that comes alone. */
    fold(&t, 0, 1);
    fold(&t, 0, 1);
    check_tally(&t);
    return t;
}

static inline tally open_tally(void)
{
    be_patient();
    return open_tally_on(test_create(0));
}

static inline void close_tally(const tally *t)
{
    CHECK_OK(gpuctx_burst_end(t->ctx, GPUCTX_OK));
    CHECK(arrives(t));
    CHECK_OK(gpuctx_destroy(t->ctx));
    test_buffer_destroy(t->word);
}

/* Folds 0 to `count` - 1, handed over together. */
static inline void step(tally *t, unsigned count, uint32_t a)
{
    for (unsigned kernel = 0; kernel < count; kernel++)
        fold(t, kernel % TEST_FOLDS, a);
    CHECK_OK(gpuctx_burst_flush(t->ctx));
}

static inline gpuctx_status no_object(gpuctx *ctx, void *user, void **object)
{
    (void)ctx;
    *object = user;
    return GPUCTX_OK;
}

static inline void do_nothing(void *unused)
{
    (void)unused;
}

static inline gx_burst_counts counts(void)
{
    return gx_bursts_count(&gx_devices[0]);
}

#endif
