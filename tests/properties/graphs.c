/* Captures of every kind, with temporaries of their own, while the other threads go on. */
#include "world.h"

enum { TEMPORARIES = 3, EXCLUSIVE = 1 << 16 };

/* Relaxed, so that ThreadSanitizer takes no order from it. */
static unsigned add_to_steps(unsigned change)
{
    return atomic_fetch_add_explicit(&world.in_steps, change, memory_order_relaxed);
}

void begin_step(void)
{
    while (add_to_steps(1) >= EXCLUSIVE) {
        end_step();
        test_sleep_ms(0.05);
    }
}

void end_step(void)
{
    add_to_steps(-1U);
}

static void begin_blocking_capture(gpuctx_stream stream)
{
    add_to_steps(EXCLUSIVE);
    while (add_to_steps(0) % EXCLUSIVE)
        test_sleep_ms(0.05);
    world.blocking_captures++;
    test_capture_begin(stream, GX_MODE_RELAXED);
    add_to_steps(-(unsigned)EXCLUSIVE);
}

static void use_temporaries(actor *self, const lane *on)
{
    for (int i = 0; i < TEMPORARIES; i++) {
        block made = {.bytes = test_random_size(&self->random, SMALLEST, 64 * GX_KIB),
                      .tag = (unsigned char)(1 + pick(self, 255))};
        void *ptr = NULL;
        gpuctx_status status = on->ctx ? gpuctx_malloc(on->ctx, made.bytes, &ptr)
                                       : gpuctx_malloc_async(on->stream, made.bytes, &ptr);
        if ((status == GPUCTX_ERR_NO_MEMORY && world.tight) || !CHECK_OK(status))
            return;
        made.ptr = ptr;
        test_fill(on->stream, ptr, made.tag, made.bytes);
        use_part(self, on->stream, &made, pick(self, PARTS));
        CHECK_OK(on->ctx ? gpuctx_free(on->ctx, ptr) : gpuctx_free_async(on->stream, ptr));
    }
    test_sleep_ms(1);
}

static void capture_our_way(actor *self, const lane *on)
{
    gpuctx_graph *graph = NULL;
    REQUIRE_OK(gpuctx_graph_begin(on->ctx));
    use_temporaries(self, on);
    REQUIRE_OK(gpuctx_graph_end(on->ctx, &graph));
    test_hold_for(on->stream, 1);
    CHECK_OK(gpuctx_graph_launch(on->ctx, graph));
    CHECK_OK(gpuctx_graph_destroy(graph));
}

static void capture_plainly(actor *self, const lane *on, bool blocking)
{
    test_graph graph;
    if (blocking)
        begin_blocking_capture(on->stream);
    else
        test_capture_begin(on->stream, GX_MODE_THREAD_LOCAL);
    use_temporaries(self, on);
    gx_code code = test_capture_end(on->stream, &graph);
    world.blocking_captures -= blocking;
    REQUIRE(CHECK_THAT(code, ==, GX_SUCCESS));
    test_hold_for(on->stream, 1);
    test_graph_launch(&graph, on->stream);
    test_graph_destroy(&graph);
}

void capture_and_replay(actor *self)
{
    static const lane_kind kinds[] = {EXEC, CHILD, DECLARED, FOREIGN, GREEN, BLOCKING, PER_THREAD};
    lane_kind kind = kinds[self->graph_count++ % TEST_COUNT(kinds)];
    const lane *on = enter_lane(self, kind == DECLARED && !self->captures_plainly ? EXEC : kind);
    world.captures_begun++;
    if (on->ctx && (!self->captures_plainly || pick(self, 2)))
        capture_our_way(self, on);
    else
        capture_plainly(self, on, kind == BLOCKING || kind == PER_THREAD);
    world.captures_ended++;
}
