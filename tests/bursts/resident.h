/* A tally whose folds are bodies. */
#ifndef TEST_BURSTS_RESIDENT_H
#define TEST_BURSTS_RESIDENT_H

#include "common.h"

#include "burst/resident.h"

#define SECOND_NS ((uint64_t)1000000000)

/* Until the next call of this. With no `silence_ns`, no clock decides anything. */
static inline void set_clocks(uint64_t silence_ns)
{
    const uint64_t never = 10 * SECOND_NS;
    gx_resident_waits = (gx_resident_times){silence_ns ? silence_ns : never, never, never};
}

static inline void use_real_clocks(void)
{
    gx_resident_waits = (gx_resident_times)GX_RESIDENT_TIMES;
}

static inline void fold_body(tally *t, uint32_t a)
{
    if (CHECK_OK(test_op_body(t->ctx, 1, (test_body){.word = t->word, .a = a})))
        t->expected = test_folded(t->expected, 0, a);
}

static inline void post(tally *t, uint32_t a)
{
    if (CHECK_OK(test_op_resident(t->ctx, (test_body){.word = t->word, .a = a})))
        t->expected = test_folded(t->expected, 0, a);
}

/* Whether a kernel has been given bodies, and has not been stopped. */
static inline bool is_resident(const tally *t)
{
    gx_launch_queue *queue = gx_burst_queue_if_made(t->ctx);
    if (!queue)
        return false;
    GX_LOCKED(queue->lock);
    return queue->resident != NULL;
}

/* The stream is idle, and the body's address is known. */
static inline tally open_bodies_on(gpuctx *ctx)
{
    tally t = open_tally_on(ctx);
    post(&t, 1);
    check_tally(&t);
    return t;
}

static inline void needs_bodies(void)
{
    if (!test_bodies_prepare())
        test_skip("a body on a GPU needs nvcc");
    be_patient();
}

static inline tally open_bodies(uint64_t silence_ns)
{
    needs_bodies();
    set_clocks(silence_ns);
    return open_bodies_on(test_create(0));
}

#endif
