/* gpuctx_op_constant. */
#include "ordering/captures.h"

#include "heap/sizes.h"

#include <string.h>

typedef struct shape {
    uint64_t sizes[5];
} shape;

static shape shape_of(uint64_t number)
{
    return (shape){{3, number, 7, 1, ~number}};
}

static const void *constant(const gpuctx_op *op, uint64_t number)
{
    const shape data = shape_of(number);
    const void *address = NULL;
    REQUIRE_OK(gpuctx_op_constant(op, &data, sizeof data, &address));
    CHECK_THAT((uintptr_t)address % 16, ==, 0);
    return address;
}

static bool is_shape(const shape *seen, uint64_t number)
{
    const shape expected = shape_of(number);
    return memcmp(seen, &expected, sizeof expected) == 0;
}

static bool holds(const gpuctx_op *op, const void *address, uint64_t number)
{
    shape seen;
    test_read(op->stream, &seen, address, sizeof seen);
    return is_shape(&seen, number);
}

/* Asks for new constants, each in an op of its own. */
static void churn(uint64_t first, uint64_t count)
{
    for (uint64_t number = first; number < first + count; number++) {
        gpuctx_op op = begin_op(NULL, 0, 0, 0);
        constant(&op, number);
        end_op(&op);
    }
}

static void churn_and_scribble(void *first)
{
    churn((uintptr_t)first, 500);
    CHECK_OK(gpuctx_sync(test_current()));
    scribble_on_pool(test_current(), 4096);
}

static uint64_t uploads(void)
{
    gpuctx_transfer_stats stats = {.struct_size = sizeof stats};
    CHECK_OK(gpuctx_get_transfer_stats(&stats));
    return stats.transfers[GPUCTX_HOST_TO_DEVICE];
}

enum { SHAPES = 600, THREADS = 8 };

static void use_all_shapes(size_t thread, void *arg)
{
    const void *(*addresses)[SHAPES] = arg;
    for (uint64_t step = 0; step < SHAPES; step++) {
        const uint64_t number = (step + thread * 7) % SHAPES;
        gpuctx_op op = begin_op(NULL, 0, 0, 0);
        addresses[thread][number] = constant(&op, number);
        CHECK(holds(&op, addresses[thread][number], number));
        end_op(&op);
    }
}

static void equal_bytes_are_uploaded_once_for_all_threads(void)
{
    static const void *addresses[THREADS][SHAPES];
    const uint64_t before = uploads();
    test_run_threads(THREADS, use_all_shapes, addresses);
    test_run_threads(1, use_all_shapes, addresses);
    CHECK_THAT(uploads() - before, ==, SHAPES);
    for (size_t thread = 1; thread < THREADS; thread++)
        CHECK(memcmp(addresses[0], addresses[thread], sizeof *addresses) == 0);
}

static void threads_get_right_bytes_under_steady_eviction(void)
{
    static const void *addresses[THREADS][SHAPES];
    test_option("constant_limit", "1K");
    test_run_threads(THREADS, use_all_shapes, addresses);
    CHECK_THAT(test_stats(0).live_bytes, ==, 1024);
}

static void sizes_tell_constants_apart(void)
{
    static const char zeros[100];
    gpuctx_op op = begin_op(NULL, 0, 0, 0);
    const void *last = zeros;
    for (size_t bytes = 0; bytes <= sizeof zeros; bytes++) {
        const void *address = NULL;
        CHECK_OK(gpuctx_op_constant(&op, zeros, bytes, &address));
        CHECK(address != last && (bytes ? test_all_bytes(op.stream, address, 0, bytes) : !address));
        last = address;
    }
    end_op(&op);
}

static void a_known_constant_costs_no_driver_work(void)
{
    churn(0, 60);
    const uint64_t work = test_calls(CALL(copy)) + test_calls(CALL(event_query)) +
                          test_calls(CALL(stream_wait)) + test_mallocs();
    churn(0, 60);
    CHECK_THAT(test_calls(CALL(copy)) + test_calls(CALL(event_query)) +
                   test_calls(CALL(stream_wait)) + test_mallocs(),
               ==, work);
}

static void use_shape_one(void *unused)
{
    (void)unused;
    gpuctx_op op = begin_op(NULL, 0, 0, 0);
    CHECK(holds(&op, constant(&op, 1), 1));
    end_op(&op);
}

static void nobody_waits_for_the_first_askers_stream(void)
{
    churn(0, 1);
    test_hold *hold = test_hold_stream(test_exec(test_current()));
    churn(1, 1);
    on_new_thread(use_shape_one, NULL);
    CHECK(test_is_held(hold));
}

static gx_code (*real_copy)(void *dst, const void *src, size_t bytes, gpuctx_stream stream);

static gx_code copy_late(void *dst, const void *src, size_t bytes, gpuctx_stream stream)
{
    gx_driver.copy = real_copy;
    test_hold_for(stream, 100);
    return real_copy(dst, src, bytes, stream);
}

static void delay_the_next_copy(void)
{
    real_copy = gx_driver.copy;
    gx_driver.copy = copy_late;
}

static void every_user_comes_after_a_slow_upload(void)
{
    gpuctx *other = test_create(0);
    gpuctx_op ops[] = {begin_op(NULL, 0, 0, 0), begin_op(other, 0, 0, 0)};
    constant(&ops[0], 0);
    constant(&ops[1], 0);
    for (size_t reader = 0; reader < 2; reader++) {
        delay_the_next_copy();
        constant(&ops[0], 10 + reader);
        CHECK(holds(&ops[reader], constant(&ops[reader], 10 + reader), 10 + reader));
    }
    end_op(&ops[0]);
    CHECK_OK(gpuctx_destroy(other));
}

static void an_open_op_keeps_its_constants_through_eviction(void)
{
    test_option("constant_limit", "4K");
    gpuctx_op op = begin_op(NULL, 0, 0, 0);
    const void *addresses[200];
    for (uint64_t i = 0; i < TEST_COUNT(addresses); i++)
        addresses[i] = constant(&op, i);
    churn_and_scribble((void *)1000);
    on_new_thread(churn_and_scribble, (void *)2000);
    for (uint64_t i = 0; i < TEST_COUNT(addresses); i++)
        CHECK(holds(&op, addresses[i], i));
    end_op(&op);
}

static void queued_work_keeps_its_constants_through_eviction(void)
{
    test_option("constant_limit", "4K");
    shape *seen = (shape *)pinned_block(test_current(), sizeof *seen);
    gpuctx_op op = begin_op(NULL, 0, 0, 0);
    const void *address = constant(&op, 1);
    test_hold *hold = test_hold_stream(op.stream);
    test_copy(op.stream, seen, address, sizeof *seen);
    end_op(&op);
    churn(100, 100);
    on_new_thread(churn_and_scribble, (void *)2000);
    test_release(hold);
    CHECK_OK(gpuctx_sync(op.ctx));
    CHECK(is_shape(seen, 1));
}

GRAPH_CASE(a_graph_keeps_its_constants_and_uploads_none)
{
    test_option("constant_limit", "4K");
    gpuctx *other = test_create(0);
    shape *seen = (shape *)pinned_block(other, 2 * sizeof *seen);
    churn(0, 1);
    capture_begin(graph, test_current());
    gpuctx_op op = begin_op(NULL, 0, 0, 0);
    delay_the_next_copy();
    const void *addresses[] = {constant(&op, 0), constant(&op, 1)};
    for (size_t i = 0; i < 2; i++)
        test_copy(op.stream, &seen[i], addresses[i], sizeof *seen);
    end_op(&op);
    capture_end(graph, op.ctx);
    for (int replay = 0; replay < 2; replay++) {
        memset(seen, 0, 2 * sizeof *seen);
        capture_replay(graph, other);
        CHECK_OK(gpuctx_sync(other));
        CHECK(is_shape(&seen[0], 0) && is_shape(&seen[1], 1));
        churn_and_scribble((void *)1000);
    }
    capture_destroy(graph);
    CHECK_OK(gpuctx_destroy(other));
    CHECK(live_bytes_return_to(0, 4096));
}

static void memory_stays_bounded_and_a_trim_takes_the_rest(void)
{
    test_option("constant_limit", "4K");
    churn(0, 20000);
    CHECK_OK(gpuctx_sync(test_current()));
    CHECK_THAT(test_stats(0).live_bytes, ==, 4096);
    CHECK_THAT(test_stats(0).held_peak, <=, 4 * GX_MIB);
    CHECK_OK(gpuctx_release(test_current()));
    CHECK_OK(gpuctx_trim(0, 0));
    CHECK_THAT(test_stats(0).held_bytes + test_stats(0).pinned_held_bytes, ==, 0);
}

static void one_above_the_limit_is_refused_until_that_is_raised(void)
{
    static const char large[GX_MIB + 1];
    const void *address = NULL;
    gpuctx_op op = begin_op(NULL, 0, 0, 0);
    CHECK_OK(gpuctx_op_constant(&op, large, GX_MIB, &address));
    CHECK_STATUS(gpuctx_op_constant(&op, large, sizeof large, &address), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("constant_limit");
    test_option("constant_limit", "2M");
    CHECK_OK(gpuctx_op_constant(&op, large, sizeof large, &address));
    CHECK(test_all_bytes(op.stream, address, 0, sizeof large));
    end_op(&op);
}

static void each_device_has_its_own(void)
{
    test_needs_devices(2);
    gpuctx *second = test_create(1);
    gpuctx_op ops[] = {begin_op(NULL, 0, 0, 0), begin_op(second, 0, 0, 0)};
    CHECK(constant(&ops[0], 1) != constant(&ops[1], 1));
    CHECK_THAT(test_stats(1).live_bytes, ==, GX_MIB);
    end_op(&ops[0]);
    CHECK_OK(gpuctx_destroy(second));
}

static void a_reset_forgets_them(void)
{
    test_needs_host("a reset would harm the machine's other users");
    use_shape_one(NULL);
    test_reset_device(0);
    use_shape_one(NULL);
}

GRAPH_CASE(graphs_keep_only_their_own_constants_and_share_those)
{
    enum { GRAPHS = 6, LIMIT = 4096 };
    test_option("constant_limit", "4K");
    capture graphs[GRAPHS];
    const void *common[GRAPHS];
    for (uint64_t i = 0; i < GRAPHS; i++) {
        graphs[i] = *graph;
        capture_begin(&graphs[i], test_current());
        gpuctx_op op = begin_op(NULL, 0, 0, 0);
        common[i] = constant(&op, 0);
        CHECK(constant(&op, 1 + i) != common[i] && common[i] == common[0]);
        end_op(&op);
        capture_end(&graphs[i], op.ctx);
        churn(1000 * (i + 1), 200);
    }
    CHECK(live_bytes_return_to(0, LIMIT + (GRAPHS + 1) * GX_GRANULE));
    for (size_t i = 0; i < GRAPHS; i++)
        capture_destroy(&graphs[i]);
    CHECK(live_bytes_return_to(0, LIMIT));
}

static void an_op_from_before_a_capture_keeps_a_constant_past_its_graph(void)
{
    gpuctx_op op = begin_op(NULL, 0, 0, 0);
    REQUIRE_OK(gpuctx_graph_begin(op.ctx));
    const void *address = constant(&op, 1);
    CHECK_OK(gpuctx_graph_end(op.ctx, NULL));
    CHECK_OK(gpuctx_sync(op.ctx));
    CHECK(pool_avoids(op.ctx, address, GX_GRANULE));
    CHECK(holds(&op, address, 1));
    end_op(&op);
}

static void a_resting_context_keeps_no_old_ones_but_its_work_does(void)
{
    enum { RESTING = 5 };
    test_option("constant_limit", "4K");
    gpuctx *resting[RESTING];
    test_hold *held[RESTING];
    shape *seen = (shape *)pinned_block(test_current(), RESTING * sizeof *seen);
    for (uint64_t i = 0; i < RESTING; i++) {
        gpuctx_op op = begin_op(resting[i] = test_create(0), 0, 0, 0);
        const void *address = constant(&op, i);
        held[i] = test_hold_stream(op.stream);
        test_copy(op.stream, &seen[i], address, sizeof *seen);
        end_op(&op);
        churn_and_scribble((void *)(uintptr_t)(1000 * (i + 1)));
    }
    CHECK_THAT(test_stats(0).live_bytes, ==, 4096);
    for (uint64_t i = 0; i < RESTING; i++) {
        test_release(held[i]);
        gpuctx_op op = begin_op(resting[i], 0, 0, 0);
        constant(&op, i);
        end_op(&op);
        CHECK_OK(gpuctx_destroy(resting[i]));
        CHECK(is_shape(&seen[i], i));
    }
}

static void a_warm_up_without_a_capture_does_for_a_sealed_device(void)
{
    gpuctx_op op = begin_op(NULL, 0, 0, 0);
    constant(&op, 1);
    end_op(&op);
    CHECK_OK(gpuctx_set_sealed(0, 1));
    REQUIRE_OK(gpuctx_graph_begin(op.ctx));
    op = begin_op(NULL, 0, 0, 0);
    CHECK(constant(&op, 1) != NULL);
    end_op(&op);
    CHECK_OK(gpuctx_graph_end(op.ctx, NULL));
}

static void old_ones_do_not_wait_for_a_graph_that_their_user_is_capturing(void)
{
    test_option("constant_limit", "4K");
    gpuctx *capturer = test_create(0);
    capture graph = {0};
    gpuctx_op op = begin_op(capturer, 0, 0, 0);
    constant(&op, 1);
    end_op(&op);
    capture_begin(&graph, capturer);
    churn(1000, 200);
    capture_end(&graph, capturer);
    CHECK(live_bytes_return_to(0, 4096));
    capture_destroy(&graph);
    CHECK_OK(gpuctx_destroy(capturer));
}

TEST_MAIN(TEST_CASE(equal_bytes_are_uploaded_once_for_all_threads),
          TEST_CASE(threads_get_right_bytes_under_steady_eviction),
          TEST_CASE(sizes_tell_constants_apart), TEST_CASE(a_known_constant_costs_no_driver_work),
          TEST_CASE(nobody_waits_for_the_first_askers_stream),
          TEST_CASE(every_user_comes_after_a_slow_upload),
          TEST_CASE(an_open_op_keeps_its_constants_through_eviction),
          TEST_CASE(queued_work_keeps_its_constants_through_eviction),
          BOTH_CASES(a_graph_keeps_its_constants_and_uploads_none),
          TEST_CASE(memory_stays_bounded_and_a_trim_takes_the_rest),
          TEST_CASE(one_above_the_limit_is_refused_until_that_is_raised),
          TEST_CASE(each_device_has_its_own), TEST_CASE(a_reset_forgets_them),
          BOTH_CASES(graphs_keep_only_their_own_constants_and_share_those),
          TEST_CASE(an_op_from_before_a_capture_keeps_a_constant_past_its_graph),
          TEST_CASE(a_resting_context_keeps_no_old_ones_but_its_work_does),
          TEST_CASE(a_warm_up_without_a_capture_does_for_a_sealed_device),
          TEST_CASE(old_ones_do_not_wait_for_a_graph_that_their_user_is_capturing))
