/* Actions on streams that the worker makes itself, and destroys with work still queued. */
#include "stress/stress.h"

enum { BLOCKS_A_STREAM = 4 };

static void fill_late(worker *w, gpuctx_stream stream, void *ptr, int byte, size_t bytes)
{
    if (pick(w, 4) == 0)
        test_launch(stream, sleep_briefly, NULL);
    test_fill(stream, ptr, byte, bytes);
}

static bool churn_on(worker *w, gpuctx_stream stream)
{
    for (int i = 0; i < BLOCKS_A_STREAM; i++) {
        size_t bytes = test_random_size(&w->random, 1, MAX_BLOCK_BYTES);
        int byte = 1 + (int)pick(w, 200);
        void *ptr;
        if (!GOT(gpuctx_malloc_async(stream, bytes, &ptr)))
            return false;
        fill_late(w, stream, ptr, byte, bytes);
        if (pick(w, 2))
            CHECK(test_all_bytes(stream, ptr, byte, bytes));
        fill_late(w, stream, ptr, SPOILED, bytes);
        CHECK_OK(gpuctx_free_async(stream, ptr));
    }
    return true;
}

static bool use_unknown_stream(worker *w)
{
    gpuctx_stream stream = test_stream_create(gpuctx_device(w->ctx));
    bool done = churn_on(w, stream);
    test_stream_destroy(stream);
    return done;
}

/* The next stream may get the same handle, and must not inherit the blocks of this one. */
static bool use_declared_stream(worker *w)
{
    gpuctx_stream stream = test_stream_create(gpuctx_device(w->ctx));
    REQUIRE_OK(gpuctx_stream_declare(stream));
    bool done = churn_on(w, stream);
    CHECK_OK(gpuctx_stream_retract(stream));
    if (pick(w, 4) == 0)
        done &= churn_on(w, stream);
    test_stream_destroy(stream);
    return done;
}

const action foreign_actions[] = {{"use an unknown stream", 4, use_unknown_stream},
                                  {"use a declared stream", 4, use_declared_stream},
                                  {NULL, 0, NULL}};
