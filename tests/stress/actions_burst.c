/* A burst with launches that change and runs of bodies, beside all that the other threads do. */
#include "stress/stress.h"

enum { STEPS = 4, MOST_LAUNCHES = 12, MOST_BODIES = 200 };

static gpuctx_status fold_as_a_library(gpuctx *ctx, gpuctx_stream stream, const void *key)
{
    (void)ctx;
    return test_plain_fold(stream, 0, *(uint32_t *const *)key, 1);
}

static bool call_library(gpuctx *ctx, uint32_t *word)
{
    gpuctx_op op;
    if (!GOT(gpuctx_op_begin(ctx, 0, 0, GPUCTX_OP_NO_STREAM, &op)))
        return false;
    CHECK_OK(gpuctx_op_call(&op, fold_as_a_library, &word, sizeof word));
    return CHECK_OK(gpuctx_op_end(&op, 0, NULL, 0));
}

/* Each step ends with a temporary that is spoiled by a held launch, and freed at once. */
static bool fold_in_steps(worker *w, uint32_t *word, uint32_t *expected)
{
    const size_t launches = 1 + pick(w, MOST_LAUNCHES);
    for (int step = 0; step < STEPS; step++) {
        const size_t bytes = test_random_size(&w->random, 1, MAX_BLOCK_BYTES);
        void *temporary = NULL;
        for (unsigned kernel = 0; kernel < launches; kernel++) {
            const uint32_t a = (uint32_t)pick(w, 3);
            if (!GOT(test_op_fold(w->ctx, kernel, word, a)))
                return false;
            *expected = test_folded(*expected, kernel, a);
        }
        for (size_t left = test_bodies_prepare() ? pick(w, MOST_BODIES) : 0; left > 0; left--) {
            if (!GOT(test_op_body(w->ctx, 1, (test_body){.word = word, .a = 1})))
                return false;
            *expected = test_folded(*expected, 0, 1);
        }
        if (!call_library(w->ctx, word) || !GOT(gpuctx_malloc(w->ctx, bytes, &temporary)))
            return false;
        *expected = test_folded(*expected, 0, 1);
        CHECK_OK(test_op_set(w->ctx, temporary, SPOILED, bytes));
        CHECK_OK(pick(w, 2) ? gpuctx_free(w->ctx, temporary) : gpuctx_free_anywhere(temporary));
        if (pick(w, 2))
            CHECK_OK(gpuctx_burst_flush(w->ctx));
    }
    return true;
}

static bool burst(worker *w)
{
    void *word = NULL;
    uint32_t expected = 0;
    uint32_t found = 0;
    /* On CUDA the kernels are loaded on device 0. */
    if ((!test_on_host() && gpuctx_device(w->ctx) != 0) ||
        !GOT(gpuctx_malloc(w->ctx, sizeof found, &word)))
        return false;
    CHECK_OK(gpuctx_burst_begin(w->ctx));
    bool done =
        GOT(gpuctx_fill(w->ctx, word, 0, sizeof found)) && fold_in_steps(w, word, &expected) &&
        GOT(gpuctx_copy(w->ctx, &found, word, sizeof found)) && CHECK_THAT(found, ==, expected);
    CHECK_OK(gpuctx_free(w->ctx, word));
    CHECK_OK(gpuctx_burst_end(w->ctx, GPUCTX_OK));
    return done;
}

const action burst_actions[] = {{"burst", 10, burst}, {NULL, 0, NULL}};
