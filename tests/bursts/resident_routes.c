/* Which bodies go to a resident kernel, and their order with all else. */
#include "resident.h"

#include <stdlib.h>
#include <string.h>

/* The word comes first, since a long wait for the result would stop the kernel to poll its stream.
 */
static void fold_and_wait(tally *t, uint32_t a)
{
    test_body body = {.word = t->word, .a = a};
    uint32_t value = 0;
    REQUIRE_OK(gpuctx_result_create(t->ctx, &body.result));
    CHECK_OK(test_op_body(t->ctx, 1, body));
    t->expected = test_folded(t->expected, 0, a);
    CHECK_OK(gpuctx_errors_poll(t->ctx));
    CHECK(arrives(t));
    CHECK_OK(gpuctx_result_wait(t->ctx, body.result, &value, sizeof value));
    CHECK_THAT(value, ==, t->expected);
}

static uint64_t launches(void)
{
    return test_calls(CALL(launch)) + test_calls(CALL(graph_launch));
}

static void a_loop_of_ops_and_waits_soon_needs_no_launch(void)
{
    enum { WARM_STEPS = 10, STEPS = 300 };
    needs_bodies();
    set_clocks(0);
    tally t = open_tally();
    uint64_t warm = 0;
    for (uint32_t i = 0; i < WARM_STEPS + STEPS; i++) {
        warm = i == WARM_STEPS ? launches() : warm;
        void *temporary = test_malloc(t.ctx, 4096);
        fold_body(&t, i);
        fold_and_wait(&t, 1);
        CHECK_OK(gpuctx_free(t.ctx, temporary));
    }
    CHECK_THAT(launches(), ==, warm);
    CHECK_THAT(counts().in_residents, >=, 2 * STEPS);
    close_tally(&t);
}

static void so_does_a_long_run_with_no_wait(void)
{
    tally t = open_bodies(0);
    t.ctx->bodies.credit = 0;
    for (uint32_t i = 0; i < 10 * GPUCTX_RING_LINES_; i++)
        fold_body(&t, i);
    CHECK_THAT(counts().in_residents, >, 9 * GPUCTX_RING_LINES_);
    close_tally(&t);
}

static void bodies_between_launches_stay_in_graphs(void)
{
    tally t = open_bodies(0);
    t.ctx->bodies.credit = 0;
    for (uint32_t i = 0; i < 50; i++) {
        fold(&t, 1, i);
        fold_body(&t, 1);
        fold_body(&t, 2);
        fold_and_wait(&t, 3);
    }
    CHECK_THAT(counts().in_residents, ==, 0);
    CHECK_THAT(counts().in_graphs, >, 150);
    close_tally(&t);
}

static void other_bodies_are_launched(void)
{
    tally t = open_bodies(0);
    gpuctx_graph *graph = NULL;
    gpuctx_op with_stream;
    post(&t, 2);
    CHECK_OK(test_op_body(t.ctx, 2, (test_body){.word = t.word, .a = 3}));
    t.expected = test_folded(t.expected, 0, 3);

    REQUIRE_OK(gpuctx_op_begin(t.ctx, 0, 0, 0, &with_stream));
    post(&t, 4);
    CHECK_OK(gpuctx_op_end(&with_stream, 0, NULL, 0));

    REQUIRE_OK(gpuctx_graph_begin(t.ctx));
    post(&t, 5);
    REQUIRE_OK(gpuctx_graph_end(t.ctx, &graph));
    CHECK_OK(gpuctx_graph_launch(t.ctx, graph));

    CHECK_OK(gpuctx_burst_end(t.ctx, GPUCTX_OK));
    post(&t, 6);
    CHECK_OK(gpuctx_burst_begin(t.ctx));
    check_tally(&t);
    char *report = NULL;
    REQUIRE_OK(gpuctx_report(GPUCTX_TEXT, &report));
    CHECK(strstr(report, "resident kernels: 1 ops with no launch"));
    free(report);
    CHECK_OK(gpuctx_graph_destroy(graph));
    close_tally(&t);
}

static gpuctx_status fold_as_a_library(gpuctx *ctx, gpuctx_stream stream, const void *key)
{
    (void)ctx;
    return test_plain_fold(stream, 0, *(uint32_t *const *)key, 7);
}

static void call_a_library(tally *t)
{
    gpuctx_op op;
    REQUIRE_OK(gpuctx_op_begin(t->ctx, 0, 0, GPUCTX_OP_NO_STREAM, &op));
    CHECK_OK(gpuctx_op_call(&op, fold_as_a_library, &t->word, sizeof t->word));
    CHECK_OK(gpuctx_op_end(&op, 0, NULL, 0));
    t->expected = test_folded(t->expected, 0, 7);
}

static void fold_on_the_host(void *word)
{
    *(uint32_t *)word = test_folded(*(uint32_t *)word, 0, 8);
}

static void queue_a_host_function(tally *t)
{
    CHECK_OK(gpuctx_launch_host(t->ctx, fold_on_the_host, t->word));
    t->expected = test_folded(t->expected, 0, 8);
}

static void copy_there_and_back(tally *t)
{
    uint32_t found = 0;
    void *block = test_malloc(t->ctx, sizeof found);
    CHECK_OK(gpuctx_copy(t->ctx, block, t->word, sizeof found));
    CHECK_OK(gpuctx_copy(t->ctx, &found, block, sizeof found));
    CHECK_THAT(found, ==, t->expected);
    CHECK_OK(gpuctx_free(t->ctx, block));
}

static void fold_on_another_context(tally *t)
{
    gpuctx *other = test_create(0);
    CHECK_OK(gpuctx_wait(other, t->ctx));
    fold_plainly(t, test_exec(other), 9);
    CHECK_OK(gpuctx_wait(t->ctx, other));
    CHECK_OK(gpuctx_destroy(other));
}

static void fold_after_a_flush(tally *t, gpuctx_stream kept)
{
    CHECK_OK(gpuctx_burst_flush(t->ctx));
    fold_plainly(t, kept, 10);
}

#define COMES_BETWEEN(work)                                                                        \
    do {                                                                                           \
        post(&t, __LINE__);                                                                        \
        CHECK(is_resident(&t));                                                                    \
        (work);                                                                                    \
        CHECK(!is_resident(&t));                                                                   \
    } while (0)

static void all_other_work_comes_between_its_bodies(void)
{
    tally t = open_bodies(0);
    gpuctx_stream kept = test_exec(t.ctx);
    for (int round = 0; round < 4; round++) {
        COMES_BETWEEN(fold(&t, 1, 2));
        COMES_BETWEEN(fold_plainly(&t, test_exec(t.ctx), 3));
        COMES_BETWEEN(call_a_library(&t));
        COMES_BETWEEN(queue_a_host_function(&t));
        COMES_BETWEEN(copy_there_and_back(&t));
        COMES_BETWEEN(fold_on_another_context(&t));
        COMES_BETWEEN(fold_after_a_flush(&t, kept));
        COMES_BETWEEN(check_tally(&t));
    }
    close_tally(&t);
}

static void a_block_that_a_body_will_write_reaches_nobody_early(void)
{
    confine_pool(POOL);
    tally t = open_bodies(0);
    char *block = test_malloc(t.ctx, POOL);
    test_hold *hold = test_hold_stream(test_exec(t.ctx));
    CHECK_OK(test_op_resident(t.ctx, (test_body){.zeroed = block, .bytes = POOL}));
    CHECK(is_resident(&t));
    CHECK_OK(gpuctx_free(t.ctx, block));
    check_next_owner_waits(&hold, 1);
    close_tally(&t);
}

/* The rest fill in a gpuctx_body themselves. tests/bursts/bodies.cu has them for a GPU. */
static uint32_t sum_of_bytes;

static void add_bytes(const void *closure)
{
    const unsigned char *bytes = closure;
    CHECK((uintptr_t)closure % 16 == 0);
    for (size_t i = 1; i < (size_t)bytes[0] * 3 + 1; i++)
        sum_of_bytes = test_folded(sum_of_bytes, 0, bytes[i]);
}

static void negate_the_sum(const void *unused)
{
    (void)unused;
    sum_of_bytes = ~sum_of_bytes;
}

static gpuctx_status run(gpuctx *ctx, const gpuctx_body *body, unsigned blocks, const void *closure,
                         size_t bytes)
{
    gpuctx_op op;
    REQUIRE_OK(gpuctx_op_begin(ctx, 0, 0, GPUCTX_OP_NO_STREAM, &op));
    return gpuctx_op_cancel(&op, gpuctx_op_run(&op, body, blocks, closure, bytes));
}

static void closures_of_every_size_arrive_whole(void)
{
    static uint64_t id;
    test_needs_host("it has a body of its own");
    tally t = open_bodies(0);
    const gpuctx_body body = {.id = &id, .host = add_bytes};
    uint32_t expected = sum_of_bytes;
    CHECK_OK(run(t.ctx, &body, 1, "", 1));
    check_tally(&t);
    test_favour_resident(t.ctx);
    for (unsigned thirds = 0; thirds <= UINT8_MAX; thirds++) {
        unsigned char closure[3 * UINT8_MAX + 1] = {(unsigned char)thirds};
        for (unsigned i = 1; i <= 3 * thirds; i++)
            expected = test_folded(expected, 0, closure[i] = (unsigned char)(i * 7 + thirds));
        CHECK_OK(run(t.ctx, &body, 1, closure, 3 * thirds + 1));
        CHECK(is_resident(&t) == (3 * thirds + 1 <= GPUCTX_MAX_RESIDENT_BYTES));
    }
    check_tally(&t);
    CHECK_THAT(sum_of_bytes, ==, expected);
    close_tally(&t);
}

static void each_file_has_its_own_kernel(void)
{
    static uint64_t id;
    test_needs_host("it has a body of its own");
    tally t = open_bodies(0);
    const gpuctx_body other = {&id, negate_the_sum, .resident.kernel = (struct CUkern_st *)&id};
    CHECK_OK(run(t.ctx, &other, 1, "", 1));
    check_tally(&t);
    post(&t, 1);
    const uint64_t before = launches();
    for (int i = 0; i < 4; i++)
        CHECK_OK(run(t.ctx, &other, 1, "", 1));
    CHECK(is_resident(&t));
    CHECK_THAT(launches(), ==, before + 1);

    for (uint32_t i = 0; i < 10; i++) {
        fold_body(&t, i);
        CHECK_OK(run(t.ctx, &other, 1, "", 1));
    }
    CHECK(!is_resident(&t));
    close_tally(&t);
}

/* More than it has places for, while the first launches of some are still queued. */
static void thousands_of_bodies_keep_their_own_addresses(void)
{
    enum { BODIES = 1501 };
    static uint64_t ids[BODIES];
    test_needs_host("it has bodies of its own");
    tally t = open_bodies(0);
    uint32_t expected = sum_of_bytes;
    const unsigned char closure[] = {1, 2, 3, 4};
    use_real_clocks();
    test_hold_for(test_exec(t.ctx), SETTLE_MS);
    for (size_t i = 0; i < (size_t)3 * BODIES; i++) {
        const bool adds = i % BODIES % 3 == 0;
        const gpuctx_body body = {.id = &ids[i % BODIES],
                                  .host = adds ? add_bytes : negate_the_sum};
        if (i % BODIES == 0 && i)
            check_tally(&t);
        for (int twice = 0; twice < 2; twice++) {
            test_favour_resident(t.ctx);
            CHECK_OK(run(t.ctx, &body, 1, closure, sizeof closure));
            for (size_t at = 1; adds && at < sizeof closure; at++)
                expected = test_folded(expected, 0, closure[at]);
            expected = adds ? expected : ~expected;
        }
    }
    check_tally(&t);
    CHECK_THAT(sum_of_bytes, ==, expected);
    close_tally(&t);
}

static void an_address_that_comes_late_is_not_taken_for_anothers(void)
{
    uint64_t ids[] = {(uint64_t)1 << 40, (uint64_t)2 << 40}; /* which want the same place */
    test_needs_host("it has bodies of its own");
    tally t = open_bodies(0);
    const gpuctx_body negates = {.id = &ids[0], .host = negate_the_sum};
    const gpuctx_body adds_nothing = {.id = &ids[1], .host = add_bytes};
    const uint32_t expected = ~sum_of_bytes;
    test_hold *first = test_hold_stream(test_exec(t.ctx));
    CHECK_OK(run(t.ctx, &negates, 1, "", 1));
    fold(&t, 0, 1);
    test_hold *second = test_hold_stream(test_exec(t.ctx));
    CHECK_OK(run(t.ctx, &adds_nothing, 1, "", 1));
    test_release(first);
    CHECK(arrives(&t));
    test_favour_resident(t.ctx);
    CHECK_OK(run(t.ctx, &adds_nothing, 1, "", 1));
    test_release(second);
    check_tally(&t);
    CHECK_THAT(sum_of_bytes, ==, expected);
    close_tally(&t);
}

static void a_bad_body_is_refused_and_nothing_is_lost(void)
{
    static uint64_t id;
    tally t = open_bodies(0);
    const gpuctx_body body = {.id = &id, .host = negate_the_sum};
    post(&t, 1);
    CHECK_STATUS(run(t.ctx, NULL, 1, "", 1), GPUCTX_ERR_INVALID);
    CHECK_STATUS(run(t.ctx, &(gpuctx_body){.host = negate_the_sum}, 1, "", 1), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("id");
    CHECK_STATUS(run(t.ctx, &(gpuctx_body){.id = &id}, 1, "", 1), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE(test_on_host() ? "body->host" : "body.hpp");
    CHECK_STATUS(run(t.ctx, &body, 1, NULL, 1), GPUCTX_ERR_INVALID);
    CHECK_STATUS(run(t.ctx, &body, 1, "", 0), GPUCTX_ERR_INVALID);
    CHECK_STATUS(test_op_body(t.ctx, 0, (test_body){0}), GPUCTX_ERR_CUDA);
    post(&t, 2);
    close_tally(&t);
}

TEST_MAIN(TEST_CASE(a_loop_of_ops_and_waits_soon_needs_no_launch),
          TEST_CASE(so_does_a_long_run_with_no_wait),
          TEST_CASE(bodies_between_launches_stay_in_graphs), TEST_CASE(other_bodies_are_launched),
          TEST_CASE(all_other_work_comes_between_its_bodies),
          TEST_CASE(a_block_that_a_body_will_write_reaches_nobody_early),
          TEST_CASE(closures_of_every_size_arrive_whole), TEST_CASE(each_file_has_its_own_kernel),
          TEST_CASE(thousands_of_bodies_keep_their_own_addresses),
          TEST_CASE(an_address_that_comes_late_is_not_taken_for_anothers),
          TEST_CASE(a_bad_body_is_refused_and_nothing_is_lost))
