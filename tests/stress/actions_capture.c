/* Capturing again and again, while others free this worker's blocks, trim and run short. */
#include "stress/stress.h"

#include "memory/common.h"

enum { CAPTURES = 8 };

/* A stream's first plain capture comes before anyone could need a fence there: guarantees.md. */
void maybe_capture_plainly(worker *w)
{
    w->captures_plainly = pick(w, 3) == 0;
    if (w->captures_plainly)
        show_a_plain_capture(w->ctx);
}

/* Copies a temporary to `out`. Now and then it falls silent for long enough to be passed over. */
static bool capture_work(worker *w, block *out)
{
    block temporary = *out;
    if (pick(w, 4) == 0)
        sleep_briefly(NULL);
    if (!GOT(gpuctx_malloc(w->ctx, out->bytes, &temporary.ptr)))
        return false;
    block_fill(w, w->ctx, &temporary);
    out->byte = temporary.byte;
    CHECK_OK(gpuctx_copy(w->ctx, out->ptr, temporary.ptr, out->bytes));
    return CHECK_OK(gpuctx_free(w->ctx, temporary.ptr));
}

static bool capture_our_way(worker *w, block *out)
{
    gpuctx_graph *graph = NULL;
    REQUIRE_OK(gpuctx_graph_begin(w->ctx));
    bool done = capture_work(w, out);
    REQUIRE_OK(gpuctx_graph_end(w->ctx, &graph));
    CHECK_OK(gpuctx_graph_launch(w->ctx, graph));
    CHECK_OK(gpuctx_graph_destroy(graph));
    return done;
}

static bool capture_plainly(worker *w, block *out)
{
    gpuctx_stream stream = test_exec(w->ctx);
    test_graph graph;
    test_capture_begin(stream, GX_MODE_THREAD_LOCAL);
    bool done = capture_work(w, out);
    REQUIRE(CHECK_THAT(test_capture_end(stream, &graph), ==, GX_SUCCESS));
    test_graph_launch(&graph, stream);
    test_graph_destroy(&graph);
    return done;
}

static bool capture_beside_others(worker *w, bool (*capture)(worker *w, block *out))
{
    block out;
    if (!block_create(w, w->ctx, &out))
        return false;
    bool done = true;
    for (int i = 0; i < CAPTURES && done; i++) {
        done = exchange_block(w);
        if (pick(w, 4) == 0)
            sleep_briefly(NULL);
        done &= capture(w, &out);
    }
    block_verify(w, w->ctx, &out);
    block_destroy(w, w->ctx, &out);
    return done;
}

static bool keep_capturing_our_way(worker *w)
{
    return capture_beside_others(w, capture_our_way);
}

static bool keep_capturing_plainly(worker *w)
{
    return w->captures_plainly && capture_beside_others(w, capture_plainly);
}

const action capture_actions[] = {{"keep capturing our way", 2, keep_capturing_our_way},
                                  {"keep capturing plainly", 6, keep_capturing_plainly},
                                  {NULL, 0, NULL}};
