/* What the pool does before it reports out-of-memory, and what it says then. */
#include "common.h"

#define LIMIT (32 * GX_MIB)
#define PIECE (4 * GX_MIB)

enum { PIECES = LIMIT / PIECE };

static gpuctx *start_limited(void)
{
    test_option("device_limit", "%zu", LIMIT);
    warm_up();
    return test_current();
}

static void fill_pool(gpuctx *ctx, void **pieces)
{
    for (size_t i = 0; i < PIECES; i++)
        pieces[i] = test_malloc(ctx, PIECE);
}

static void the_limit_holds_and_the_message_explains(void)
{
    gpuctx *ctx = start_limited();
    void *first = test_malloc(ctx, 19 * GX_MIB);
    void *ptr = UNTOUCHED;
    CHECK_STATUS(gpuctx_malloc(ctx, 15 * GX_MIB, &ptr), GPUCTX_ERR_NO_MEMORY);
    char message[1024];
    snprintf(message, sizeof message, "%s", gpuctx_last_error());
    CHECK(ptr == UNTOUCHED);
    gpuctx_stats stats = test_stats(0);
    const size_t figures[] = {15 * GX_MIB, stats.live_bytes, stats.held_bytes, LIMIT};
    for (size_t i = 0; i < TEST_COUNT(figures); i++)
        if (!strstr(message, gx_size(figures[i]).text))
            FAIL("%s is not in \"%s\"", gx_size(figures[i]).text, message);
    CHECK(strstr(message, "device_limit") && strstr(message, "free"));
    CHECK_THAT(stats.live_bytes, ==, 19 * GX_MIB);

    CHECK_OK(gpuctx_free(ctx, first));
    test_malloc(ctx, LIMIT);
    CHECK_STATUS(gpuctx_malloc(ctx, 1, &ptr), GPUCTX_ERR_NO_MEMORY);
    CHECK_STATUS(gpuctx_malloc_async(NULL, 1, &ptr), GPUCTX_ERR_NO_MEMORY);
    CHECK_THAT(test_stats(0).held_peak, ==, LIMIT);
    test_option("device_limit", "none");
    test_malloc(ctx, 1);
}

static void a_full_device_is_recovered_from(void)
{
    test_needs_host("it fills the device");
    test_option("host_device_size", "%zu", LIMIT + PIECE);
    void *strangers = test_buffer_create(GX_DEVICE, 0, PIECE);
    gpuctx *ctx = test_current();
    void *pieces[PIECES];
    void *ptr;
    fill_pool(ctx, pieces);
    CHECK_STATUS(gpuctx_malloc(ctx, PIECE, &ptr), GPUCTX_ERR_NO_MEMORY);
    CHECK_MESSAGE("0 B");
    for (size_t i = 0; i < PIECES; i++)
        CHECK_OK(gpuctx_free(ctx, pieces[i]));
    CHECK_STATUS(gpuctx_malloc(ctx, LIMIT + 1, &ptr), GPUCTX_ERR_NO_MEMORY);
    CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, LIMIT)));
    test_buffer_destroy(strangers);
    test_malloc(ctx, LIMIT + PIECE);
}

typedef struct idlers {
    test_signal cached, done;
} idlers;

static void cache_and_idle(void *arg)
{
    idlers *shared = arg;
    gpuctx *ctx = test_current();
    void *blocks[] = {test_malloc(ctx, 256), test_malloc(ctx, 40000), test_malloc(ctx, PIECE)};
    for (size_t i = 0; i < TEST_COUNT(blocks); i++)
        CHECK_OK(gpuctx_free(ctx, blocks[i]));
    test_raise(&shared->cached);
    test_await(&shared->done, 1);
    CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, 256)));
}

static void idle_threads_give_up_their_caches(void)
{
    gpuctx *ctx = start_limited();
    for (int by_trim = 0; by_trim < 2; by_trim++) {
        idlers shared = {0};
        pthread_t threads[3];
        for (size_t i = 0; i < TEST_COUNT(threads); i++)
            threads[i] = test_thread_start(cache_and_idle, &shared);
        test_await(&shared.cached, TEST_COUNT(threads));
        void *all = NULL;
        if (by_trim)
            check_pool_empties(0);
        else
            CHECK_OK(gpuctx_malloc(ctx, LIMIT, &all));
        CHECK_OK(gpuctx_free(ctx, all));
        test_raise(&shared.done);
        for (size_t i = 0; i < TEST_COUNT(threads); i++)
            test_thread_join(threads[i]);
    }
}

/* A slab that is partly live cannot move, so slabs may refuse. */
static void holes_do_not_cause_out_of_memory(void)
{
    gpuctx *ctx = start_limited();
    void *pieces[PIECES];
    fill_pool(ctx, pieces);
    test_hold_for(test_exec(ctx), SETTLE_MS);
    for (size_t i = 0; i < PIECES; i++) {
        CHECK_OK(gpuctx_fill(ctx, pieces[i], (int)i, PIECE));
        if (i % 2)
            CHECK_OK(gpuctx_free(ctx, pieces[i]));
    }
    void *large = NULL;
    gpuctx_status status = gpuctx_malloc(ctx, LIMIT / 2, &large);
    CHECK(status == GPUCTX_OK || (status == GPUCTX_ERR_NO_MEMORY && !on_pages()));
    if (large)
        CHECK_OK(gpuctx_fill(ctx, large, 99, LIMIT / 2));
    for (size_t i = 0; i < PIECES; i += 2)
        CHECK(test_all_bytes(test_exec(ctx), pieces[i], (int)i, PIECE));
    CHECK_OK(gpuctx_sync(ctx));
    CHECK_THAT(test_stats(0).held_peak, <=, LIMIT);
}

typedef struct rescue {
    gpuctx *ctx;
    void *pieces[PIECES];
    size_t calls, frees_allowed;
    int answer;
} rescue;

static int free_one_piece(int device, size_t bytes, void *user)
{
    rescue *self = user;
    CHECK_THAT(device, ==, 0);
    CHECK_THAT(bytes, ==, 3 * PIECE);
    CHECK_THAT(test_stats(0).live_bytes, <=, LIMIT);
    if (self->calls < self->frees_allowed)
        CHECK_OK(gpuctx_free(self->ctx, self->pieces[self->calls]));
    self->calls++;
    return self->answer;
}

static void check_rescue(size_t frees_allowed, int answer, gpuctx_status status, size_t calls)
{
    rescue state = {.ctx = test_current(), .frees_allowed = frees_allowed, .answer = answer};
    CHECK_OK(gpuctx_set_oom_callback(free_one_piece, &state));
    fill_pool(state.ctx, state.pieces);
    CHECK_THAT(state.calls, ==, 0);
    void *ptr = NULL;
    CHECK_STATUS(gpuctx_malloc(state.ctx, 3 * PIECE, &ptr), status);
    CHECK_THAT(state.calls, ==, calls);
    CHECK_OK(gpuctx_set_oom_callback(NULL, NULL));
    CHECK_OK(gpuctx_free(state.ctx, ptr));
    for (size_t i = gx_min(state.calls, frees_allowed); i < PIECES; i++)
        CHECK_OK(gpuctx_free(state.ctx, state.pieces[i]));
}

static void the_callback_runs_last_and_while_it_helps(void)
{
    confine_pool(LIMIT);
    check_rescue(PIECES, 1, GPUCTX_OK, 3);
    check_rescue(1, 1, GPUCTX_ERR_NO_MEMORY, 2);
    check_rescue(0, 1, GPUCTX_ERR_NO_MEMORY, 1);
    check_rescue(PIECES, 0, GPUCTX_ERR_NO_MEMORY, 1);
}

static int free_foreign_buffer(int device, size_t bytes, void *buffers)
{
    (void)device, (void)bytes;
    void **each = buffers;
    while (!*each)
        each++;
    test_buffer_destroy(*each);
    *each = NULL;
    return 1;
}

static void freeing_foreign_memory_helps_only_a_full_device(void)
{
    test_needs_host("it fills the device");
    test_option("host_device_size", "%zu", LIMIT);
    void *buffers[PIECES];
    for (size_t i = 0; i < PIECES; i++)
        buffers[i] = test_buffer_create(GX_DEVICE, 0, PIECE);
    gpuctx *ctx = test_current();
    CHECK_OK(gpuctx_set_oom_callback(free_foreign_buffer, buffers));
    test_malloc(ctx, 2 * PIECE);
    CHECK(!buffers[1] && buffers[2]);

    test_option("device_limit", "%zu", 2 * PIECE);
    for (size_t i = 2; i < 5; i++)
        free_foreign_buffer(0, 0, buffers);
    void *ptr;
    CHECK_STATUS(gpuctx_malloc(ctx, 1, &ptr), GPUCTX_ERR_NO_MEMORY);
    CHECK(!buffers[5] && buffers[6]);
    CHECK_OK(gpuctx_set_oom_callback(NULL, NULL));
    for (size_t i = 0; i < PIECES; i++)
        test_buffer_destroy(buffers[i]);
}

static int allocate_too(int device, size_t bytes, void *calls)
{
    (void)device;
    void *ptr;
    if (++*(int *)calls < 100)
        CHECK_STATUS(gpuctx_malloc(test_current(), bytes, &ptr), GPUCTX_ERR_NO_MEMORY);
    return 1;
}

static void a_callback_that_allocates_does_not_recurse(void)
{
    gpuctx *ctx = start_limited();
    int calls = 0;
    void *ptr;
    test_malloc(ctx, LIMIT);
    CHECK_OK(gpuctx_set_oom_callback(allocate_too, &calls));
    CHECK_STATUS(gpuctx_malloc(ctx, 1, &ptr), GPUCTX_ERR_NO_MEMORY);
    CHECK_THAT(calls, ==, 1);
    CHECK_OK(gpuctx_set_oom_callback(NULL, NULL));
}

static void churn_within_a_share(size_t index, void *unused)
{
    (void)unused;
    gpuctx *ctx = test_current();
    test_random random = test_random_start(index);
    for (int i = 0; i < 300; i++) {
        void *ptr = NULL;
        CHECK_OK(gpuctx_malloc(ctx, test_random_below(&random, 2) ? PIECE : 2 * GX_MIB, &ptr));
        CHECK_OK(gpuctx_free(ctx, ptr));
    }
}

/* Memory is always on its way between caches here, and none of it may be overlooked. */
static void threads_whose_blocks_fit_never_run_out(void)
{
    start_limited();
    test_option("cache_limit", "%zu", PIECE);
    test_run_threads(on_pages() ? PIECES : PIECES / 2, churn_within_a_share, NULL);
    CHECK_THAT(test_stats(0).held_peak, <=, LIMIT);
    check_pool_empties(0);
}

static void idle_pieces_move_before_a_stream_is_made_to_wait(void)
{
    enum { HOLES = 4 };
    const size_t bytes = HOLES * GX_PAGE_BYTES;
    if (!on_pages())
        test_skip("slabs do not move");
    confine_pool(3 * bytes);
    gpuctx *busy = test_create(0);
    gpuctx *ctx = test_current();
    void *pending = test_malloc(busy, bytes);
    void *pages[2 * HOLES];
    for (size_t i = 0; i < TEST_COUNT(pages); i++)
        pages[i] = test_malloc(ctx, GX_PAGE_BYTES);
    for (size_t i = 0; i < TEST_COUNT(pages); i += 2)
        CHECK_OK(gpuctx_free(ctx, pages[i]));
    test_hold *hold = test_hold_stream(test_exec(busy));
    CHECK_OK(gpuctx_free(busy, pending));
    CHECK(!overlap(test_malloc(ctx, bytes), bytes, pending, bytes));
    CHECK(test_stream_finishes(test_exec(ctx), TEST_PATIENCE_MS));
    test_release(hold);
    CHECK_OK(gpuctx_destroy(busy));
}

ON_BOTH_BACKINGS(TEST_CASE(idle_pieces_move_before_a_stream_is_made_to_wait),
                 TEST_CASE(the_limit_holds_and_the_message_explains),
                 TEST_CASE(a_full_device_is_recovered_from),
                 TEST_CASE(idle_threads_give_up_their_caches),
                 TEST_CASE(holes_do_not_cause_out_of_memory),
                 TEST_CASE(the_callback_runs_last_and_while_it_helps),
                 TEST_CASE(freeing_foreign_memory_helps_only_a_full_device),
                 TEST_CASE(a_callback_that_allocates_does_not_recurse),
                 TEST_CASE(threads_whose_blocks_fit_never_run_out))
