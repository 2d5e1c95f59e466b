/* Actions on results, errors, children, graphs, ownership and timers. */
#include "stress/stress.h"

typedef struct publication {
    gpuctx_result result;
    uint64_t value;
} publication;

static void publish(void *arg)
{
    const publication *p = arg;
    CHECK_OK(gpuctx_publish(p->result, &p->value, sizeof p->value));
}

static bool await_result(worker *w)
{
    publication p = {.value = test_random_next(&w->random)};
    uint64_t value = 0;
    if (!GOT(gpuctx_result_create(w->ctx, &p.result)))
        return false;
    REQUIRE_OK(gpuctx_launch_host(w->ctx, publish, &p));
    REQUIRE_OK(gpuctx_result_wait(w->ctx, p.result, &value, sizeof value));
    return CHECK_THAT(value, ==, p.value);
}

static bool raise_error(worker *w)
{
    gpuctx_error_slot *slot;
    int code = 1 + (int)pick(w, 1000);
    if (!GOT(gpuctx_errors(w->ctx, &slot)))
        return false;
    CHECK_OK(gpuctx_raise(slot, code, "planted"));
    CHECK_STATUS(gpuctx_sync(w->ctx), GPUCTX_ERR_KERNEL);
    return CHECK_THAT(gpuctx_last_code(), ==, code);
}

static bool fork_and_join(worker *w)
{
    gpuctx *children[3];
    block made[TEST_COUNT(children)] = {0};
    REQUIRE_OK(gpuctx_fork(w->ctx, TEST_COUNT(children), children));
    bool done = true;
    for (size_t i = 0; i < TEST_COUNT(children); i++)
        done &= block_create(w, children[i], &made[i]);
    REQUIRE_OK(gpuctx_join(w->ctx, TEST_COUNT(children), children, GPUCTX_JOIN_RELEASE));
    for (size_t i = 0; i < TEST_COUNT(children); i++)
        if (made[i].ptr) {
            block_verify(w, w->ctx, &made[i]);
            block_destroy(w, w->ctx, &made[i]);
        }
    return done;
}

/* The graph fills a temporary of its own, and copies that to a block of ours. */
static bool replay_graph(worker *w)
{
    block out, temporary;
    gpuctx_graph *graph;
    if (!block_create(w, w->ctx, &out))
        return false;
    REQUIRE_OK(gpuctx_graph_begin(w->ctx));
    temporary = out;
    bool done = GOT(gpuctx_malloc(w->ctx, out.bytes, &temporary.ptr));
    if (done) {
        block_fill(w, w->ctx, &temporary);
        out.byte = temporary.byte;
        CHECK_OK(gpuctx_copy(w->ctx, out.ptr, temporary.ptr, out.bytes));
        CHECK_OK(gpuctx_free(w->ctx, temporary.ptr));
    }
    REQUIRE_OK(gpuctx_graph_end(w->ctx, done ? &graph : NULL));
    if (done) {
        CHECK_OK(gpuctx_graph_launch(w->ctx, graph));
        CHECK_OK(gpuctx_graph_launch(w->ctx, graph));
        CHECK_OK(gpuctx_graph_destroy(graph));
    }
    block_verify(w, w->ctx, &out);
    block_destroy(w, w->ctx, &out);
    return done;
}

static bool hand_to_another_context(worker *w)
{
    block b;
    if (!block_create(w, w->ctx, &b))
        return false;
    gpuctx *other = test_create((int)pick(w, (size_t)w->devices));
    CHECK_OK(gpuctx_wait(other, w->ctx));
    block_verify(w, other, &b);
    block_destroy(w, other, &b);
    return CHECK_OK(gpuctx_destroy(other));
}

static bool adopt_and_move(worker *w)
{
    block b;
    gpuctx *first = test_create(gpuctx_device(w->ctx));
    gpuctx *second = test_create(gpuctx_device(w->ctx));
    bool done = block_create(w, first, &b);
    if (done) {
        CHECK_OK(gpuctx_adopt_scratch(first, GPUCTX_SCALAR, b.ptr, b.bytes, GPUCTX_OWNED, NULL));
        CHECK_OK(gpuctx_move(second, first));
        CHECK_OK(gpuctx_scratch(second, GPUCTX_SCALAR, 0, &b.ptr));
        block_verify(w, second, &b);
    }
    CHECK_OK(gpuctx_destroy(first));
    CHECK_OK(gpuctx_destroy(second));
    return done;
}

static bool time_work(worker *w)
{
    gpuctx_timer *timer;
    double milliseconds = -1;
    REQUIRE_OK(gpuctx_timer_start(w->ctx, &timer));
    CHECK_OK(gpuctx_timer_stop(w->ctx, timer, &milliseconds));
    return CHECK(milliseconds >= 0);
}

static bool release(worker *w)
{
    return CHECK_OK(gpuctx_release(w->ctx));
}

const action work_actions[] = {{"await a result", 8, await_result},
                               {"raise an error", 2, raise_error},
                               {"fork and join", 4, fork_and_join},
                               {"replay a graph", 4, replay_graph},
                               {"access a shared block", 2, access_shared_block},
                               {"hand to another context", 4, hand_to_another_context},
                               {"adopt and move", 2, adopt_and_move},
                               {"time work", 2, time_work},
                               {"release", 2, release},
                               {NULL, 0, NULL}};
