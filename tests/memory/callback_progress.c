/* The out-of-memory callback is called again for as long as it frees something, and no longer. */
#include "common.h"

#include "context/state.h"

#define PIECE (2 * GX_MIB)

enum { PIECES = 8, THEFTS = 4 };

/* One way to hold a piece of device memory and to give it up. */
typedef struct holding {
    const char *name;
    void *(*take)(gpuctx *ctx);
    gpuctx_status (*give)(gpuctx *ctx, void *held);
} holding;

static void *take_block(gpuctx *ctx)
{
    return test_malloc(ctx, PIECE);
}

static void *take_used_block(gpuctx *ctx)
{
    void *block = test_malloc(ctx, PIECE);
    CHECK_OK(gpuctx_record_use(test_special(ctx), block, GPUCTX_USE_UNTIL_FREE));
    return block;
}

static gpuctx_status give_on_stream(gpuctx *ctx, void *block)
{
    return gpuctx_free_async(test_exec(ctx), block);
}

static void use_context(void *ctx)
{
    CHECK_OK(gpuctx_sync(ctx));
}

static gpuctx_status give_after_another_thread(gpuctx *ctx, void *block)
{
    test_thread_join(test_thread_start(use_context, ctx));
    return gpuctx_free(ctx, block);
}

static void *take_buffer(gpuctx *ctx)
{
    gpuctx_buffer *buffer = NULL;
    REQUIRE_OK(gpuctx_buffer_create(ctx, GPUCTX_MEMORY_DEVICE, PIECE, &buffer));
    return buffer;
}

static gpuctx_status give_buffer(gpuctx *ctx, void *buffer)
{
    return gpuctx_buffer_release(ctx, buffer);
}

static void *take_table(gpuctx *ctx)
{
    gpuctx_table *table = NULL;
    REQUIRE_OK(gpuctx_table_create(ctx, 1, &table));
    REQUIRE_OK(gpuctx_table_set(ctx, table, "a", NULL, PIECE, 0));
    REQUIRE_OK(gpuctx_table_update(ctx, table));
    return table;
}

static gpuctx_status give_table(gpuctx *ctx, void *table)
{
    return gpuctx_table_destroy(ctx, table);
}

static void *take_context(gpuctx *ctx)
{
    gpuctx *made = test_create(gpuctx_device(ctx));
    REQUIRE_OK(gpuctx_scratch(made, GPUCTX_ALLOCATION, PIECE, &(void *){NULL}));
    return made;
}

static gpuctx_status give_context(gpuctx *ctx, void *made)
{
    (void)ctx;
    return gpuctx_destroy(made);
}

static void *take_graph(gpuctx *ctx)
{
    gpuctx_graph *graph = NULL;
    REQUIRE_OK(gpuctx_graph_begin(ctx));
    void *temporary = test_malloc(ctx, PIECE);
    CHECK_OK(gpuctx_fill(ctx, temporary, 1, PIECE));
    CHECK_OK(gpuctx_free(ctx, temporary));
    REQUIRE_OK(gpuctx_graph_end(ctx, &graph));
    return graph;
}

static gpuctx_status give_graph(gpuctx *ctx, void *graph)
{
    (void)ctx;
    return gpuctx_graph_destroy(graph);
}

static const holding holdings[] = {
    {"block", take_block, gpuctx_free},
    {"block with a deferred free", take_used_block, gpuctx_free},
    {"block freed on a stream", take_block, give_on_stream},
    {"block of a context that threads share", take_block, give_after_another_thread},
    {"buffer", take_buffer, give_buffer},
    {"table", take_table, give_table},
    {"context", take_context, give_context},
    {"graph", take_graph, give_graph},
};

typedef struct evictor {
    const holding *way;
    gpuctx *ctx;
    void *held[PIECES];
    size_t calls;
} evictor;

/* More than the callback has just freed, so the totals show no progress. */
static void steal(void *unused)
{
    (void)unused;
    test_malloc(test_current(), 2 * PIECE);
}

static int evict_and_be_robbed(int device, size_t bytes, void *user)
{
    (void)device, (void)bytes;
    evictor *self = user;
    if (self->calls < PIECES) {
        CHECK_OK(self->way->give(self->ctx, self->held[self->calls]));
        test_thread_join(test_thread_start(steal, NULL));
    }
    self->calls++;
    return 1;
}

/* A request that nothing satisfies, while smaller ones go on. */
static void ask_too_much(gpuctx *ctx, gpuctx_oom_callback callback, void *user)
{
    test_option("device_limit", "256M");
    CHECK_OK(gpuctx_set_oom_callback(callback, user));
    CHECK_STATUS(gpuctx_malloc(ctx, GX_GIB, &(void *){NULL}), GPUCTX_ERR_NO_MEMORY);
    CHECK_OK(gpuctx_set_oom_callback(NULL, NULL));
}

static void its_frees_count_whatever_others_allocate(void)
{
    for (size_t i = 0; i < TEST_COUNT(holdings); i++) {
        evictor state = {.way = &holdings[i], .ctx = test_current()};
        for (size_t k = 0; k < PIECES; k++)
            state.held[k] = state.way->take(state.ctx);
        ask_too_much(state.ctx, evict_and_be_robbed, &state);
        if (state.calls != PIECES + 1)
            FAIL("giving up a %s each time, it had %zu calls", state.way->name, state.calls);
        for (size_t k = state.calls; k < PIECES; k++)
            CHECK_OK(state.way->give(state.ctx, state.held[k]));
        CHECK_OK(gpuctx_shutdown());
    }
}

static int make_and_give_up(int device, size_t bytes, void *user)
{
    (void)device, (void)bytes;
    evictor *self = user;
    CHECK_OK(self->way->give(self->ctx, self->way->take(self->ctx)));
    return ++self->calls < 100;
}

static void its_own_temporaries_do_not_count(void)
{
    for (size_t i = 0; i < TEST_COUNT(holdings); i++) {
        evictor state = {.way = &holdings[i], .ctx = test_create(0)};
        ask_too_much(test_current(), make_and_give_up, &state);
        if (state.calls != 1)
            FAIL("with a temporary %s, it had %zu calls", state.way->name, state.calls);
        CHECK_OK(gpuctx_destroy(state.ctx));
    }
}

static int evict_elsewhere(int device, size_t bytes, void *user)
{
    (void)device, (void)bytes;
    evictor *self = user;
    CHECK_OK(gpuctx_free(self->ctx, self->held[self->calls]));
    return ++self->calls < PIECES;
}

static void frees_on_another_device_do_not_count(void)
{
    test_needs_devices(2);
    evictor state = {.ctx = test_create(1)};
    gpuctx *asker = test_create(0);
    for (size_t k = 0; k < PIECES; k++)
        state.held[k] = take_block(state.ctx);
    ask_too_much(asker, evict_elsewhere, &state);
    CHECK_THAT(state.calls, ==, 1);
    CHECK_OK(gpuctx_destroy(state.ctx));
    CHECK_OK(gpuctx_destroy(asker));
}

static void free_block(void *block)
{
    CHECK_OK(gpuctx_free(test_current(), block));
}

static int have_another_thread_evict(int device, size_t bytes, void *user)
{
    (void)device, (void)bytes;
    evictor *self = user;
    test_thread_join(test_thread_start(free_block, self->held[self->calls]));
    return ++self->calls < PIECES;
}

static void it_may_have_another_thread_free(void)
{
    evictor state = {.ctx = test_current()};
    for (size_t k = 0; k < PIECES; k++)
        state.held[k] = take_block(state.ctx);
    ask_too_much(state.ctx, have_another_thread_evict, &state);
    CHECK_THAT(state.calls, ==, PIECES);
}

static void steal_one_piece(void *unused)
{
    (void)unused;
    test_malloc(test_current(), PIECE);
}

static int free_foreign_and_be_robbed(int device, size_t bytes, void *user)
{
    (void)device, (void)bytes;
    evictor *self = user;
    test_buffer_destroy(self->held[self->calls]);
    if (self->calls++ < THEFTS)
        test_thread_join(test_thread_start(steal_one_piece, NULL));
    return 1;
}

static void foreign_memory_counts_though_the_pool_takes_it(void)
{
    test_needs_host("it fills the device");
    test_option("host_device_size", "%zu", PIECES * PIECE);
    evictor state = {.ctx = test_current()};
    for (size_t k = 0; k < PIECES; k++)
        state.held[k] = test_buffer_create(GX_DEVICE, 0, PIECE);
    CHECK_OK(gpuctx_set_oom_callback(free_foreign_and_be_robbed, &state));
    CHECK_OK(gpuctx_malloc(state.ctx, PIECE, &(void *){NULL}));
    CHECK_OK(gpuctx_set_oom_callback(NULL, NULL));
    CHECK_THAT(state.calls, ==, THEFTS + 1);
    for (size_t k = state.calls; k < PIECES; k++)
        test_buffer_destroy(state.held[k]);
}

static void contexts_are_warm_again_afterwards(void)
{
    evictor state = {.way = &holdings[0], .ctx = test_current()};
    ask_too_much(state.ctx, make_and_give_up, &state);
    CHECK_OK(gpuctx_free(state.ctx, test_malloc(state.ctx, 256)));
    CHECK(gx_context_is_warm(state.ctx));
}

ON_BOTH_BACKINGS(TEST_CASE(its_frees_count_whatever_others_allocate),
                 TEST_CASE(its_own_temporaries_do_not_count),
                 TEST_CASE(frees_on_another_device_do_not_count),
                 TEST_CASE(it_may_have_another_thread_free),
                 TEST_CASE(foreign_memory_counts_though_the_pool_takes_it),
                 TEST_CASE(contexts_are_warm_again_afterwards))
