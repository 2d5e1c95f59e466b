/* Explicit contexts: create, bind and destroy. */
#include "context/probes.h"

static void create_binds_and_makes_nothing(void)
{
    gpuctx *ctx = test_create(0);
    gpuctx *found = NULL;
    CHECK_STATUS(gpuctx_find_current(&found), GPUCTX_ERR_NOT_FOUND);
    CHECK_THAT(test_current_device(), ==, -1);
    CHECK_THAT(gpuctx_is_initialized(ctx), ==, 0);
    CHECK_THAT(driver_creations(), ==, 0);
    CHECK(test_current() != ctx);
    CHECK_OK(gpuctx_destroy(ctx));
    CHECK_THAT(gpuctx_device(ctx), ==, -1);
}

static void create_refuses_a_missing_device(void)
{
    int count = 0;
    gpuctx *ctx = NULL;
    REQUIRE_OK(gpuctx_device_count(&count));
    CHECK_STATUS(gpuctx_create(count, &ctx), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_create(-1, &ctx), GPUCTX_ERR_INVALID);
    CHECK(ctx == NULL);
}

static void the_bound_context_is_current_until_unbound(void)
{
    gpuctx *own = test_current();
    gpuctx *ctx = test_create(0);
    gpuctx *found = NULL;
    CHECK_OK(gpuctx_bind(ctx));
    CHECK_OK(gpuctx_bind(ctx));
    CHECK(test_current() == ctx);
    CHECK_OK(gpuctx_find_current(&found));
    CHECK(found == ctx);
    CHECK_OK(gpuctx_bind(NULL));
    CHECK_OK(gpuctx_bind(NULL));
    CHECK(test_current() == own);
    CHECK_OK(gpuctx_destroy(ctx));
}

static void binding_makes_the_device_current(void)
{
    test_needs_devices(2);
    test_use_device(0);
    gpuctx *ctx = test_create(1);
    CHECK_OK(gpuctx_bind(ctx));
    CHECK_THAT(test_current_device(), ==, 1);

    CHECK_STATUS(gpuctx_set_device(0), GPUCTX_ERR_STATE);
    CHECK_MESSAGE("bound");
    CHECK_THAT(test_current_device(), ==, 1);
    CHECK_OK(gpuctx_set_device(1));

    CHECK_OK(gpuctx_bind(NULL));
    CHECK_THAT(test_current_device(), ==, 1);
    CHECK(test_current() != ctx && gpuctx_device(test_current()) == 1);
    CHECK_OK(gpuctx_destroy(ctx));
}

static void the_bound_context_outranks_a_plain_device_switch(void)
{
    test_needs_devices(2);
    gpuctx *ctx = test_create(1);
    CHECK_OK(gpuctx_bind(ctx));
    test_use_device(0);
    CHECK(test_current() == ctx);
    CHECK_OK(gpuctx_destroy(ctx));
}

static void fail_to_take(void *ctx)
{
    gpuctx *found = NULL;
    CHECK_STATUS(gpuctx_bind(ctx), GPUCTX_ERR_STATE);
    CHECK_MESSAGE("thread");
    CHECK_THAT(test_current_device(), ==, -1);
    CHECK_STATUS(gpuctx_find_current(&found), GPUCTX_ERR_NOT_FOUND);
}

static void fail_to_destroy(void *ctx)
{
    CHECK_STATUS(gpuctx_destroy(ctx), GPUCTX_ERR_STATE);
}

static void bind_and_exit(void *ctx)
{
    CHECK_OK(gpuctx_bind(ctx));
    CHECK(test_current() == ctx);
}

static void a_context_bound_elsewhere_is_refused(void)
{
    gpuctx *ctx = test_create(0);
    gpuctx_stream exec = test_exec(ctx);
    CHECK_OK(gpuctx_bind(ctx));
    on_new_thread(fail_to_take, ctx);
    on_new_thread(fail_to_destroy, ctx);
    CHECK(test_current() == ctx && test_exec(ctx) == exec);
    CHECK_OK(gpuctx_destroy(ctx));
}

static void a_threads_own_context_is_not_for_taking(void)
{
    gpuctx *own = test_current();
    on_new_thread(fail_to_take, own);
    CHECK_STATUS(gpuctx_destroy(own), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("gpuctx_release");
    CHECK_OK(gpuctx_bind(own));
    CHECK_OK(gpuctx_bind(NULL));
    on_new_thread(fail_to_take, own);
    CHECK(test_current() == own);
}

static void binding_another_frees_the_first(void)
{
    gpuctx *first = test_create(0);
    gpuctx *second = test_create(0);
    CHECK_OK(gpuctx_bind(first));
    CHECK_OK(gpuctx_bind(second));
    on_new_thread(bind_and_exit, first);
    on_new_thread(fail_to_take, second);
    CHECK_OK(gpuctx_destroy(first));
    CHECK(test_current() == second);
    CHECK_OK(gpuctx_destroy(second));
    CHECK_THAT(gpuctx_device(test_current()), ==, 0);
}

static void keep_own_binding(void *taken)
{
    gpuctx *mine = test_create(0);
    CHECK_OK(gpuctx_bind(mine));
    CHECK_STATUS(gpuctx_bind(taken), GPUCTX_ERR_STATE);
    CHECK(test_current() == mine);
    CHECK_OK(gpuctx_destroy(mine));
}

static void a_refused_bind_keeps_the_old_binding(void)
{
    on_new_thread(keep_own_binding, test_current());
}

typedef struct task {
    gpuctx *ctx;
    test_signal done;
    publisher op;
} task;

static void start_task(void *arg)
{
    task *self = arg;
    REQUIRE_OK(gpuctx_bind(self->ctx));
    CHECK_OK(gpuctx_fill(self->ctx, scratch_of(test_current(), GPUCTX_SCALAR, 0), 0x42, 16));
    queue_slow_work(test_exec(self->ctx), &self->done);
    queue_publisher(self->ctx, &self->op, 77);
}

static void exit_syncs_and_unbinds_but_keeps_the_context(void)
{
    task moving = {.ctx = test_create(0)};
    on_new_thread(start_task, &moving);
    CHECK_THAT(test_raised(&moving.done), ==, 1);
    CHECK_OK(gpuctx_bind(moving.ctx));
    void *scratch = scratch_of(moving.ctx, GPUCTX_SCALAR, 0);
    CHECK(test_all_bytes(test_exec(moving.ctx), scratch, 0x42, 16));
    CHECK_THAT(wait_value(moving.ctx, moving.op.result), ==, 77);
    CHECK_OK(gpuctx_destroy(moving.ctx));
}

enum { RIVALS = 4, TURNS = 200 };

typedef struct contest {
    gpuctx *ctx;
    unsigned turns; /* guarded by the binding alone */
} contest;

static void take_turns(size_t index, void *arg)
{
    (void)index;
    contest *shared = arg;
    for (unsigned won = 0; won < TURNS;) {
        gpuctx_status status = gpuctx_bind(shared->ctx);
        if (status == GPUCTX_ERR_STATE) {
            test_sleep_ms(0.01);
            continue;
        }
        REQUIRE_OK(status);
        unsigned before = shared->turns;
        CHECK_OK(gpuctx_free(shared->ctx, test_malloc(test_current(), 512)));
        shared->turns = before + 1;
        won++;
        CHECK_OK(gpuctx_bind(NULL));
    }
}

static void one_thread_at_a_time_wins_a_binding(void)
{
    contest shared = {.ctx = test_create(0)};
    test_run_threads(RIVALS, take_turns, &shared);
    CHECK_THAT(shared.turns, ==, RIVALS * TURNS);
    CHECK_OK(gpuctx_destroy(shared.ctx));
}

TEST_MAIN(TEST_CASE(create_binds_and_makes_nothing), TEST_CASE(create_refuses_a_missing_device),
          TEST_CASE(the_bound_context_is_current_until_unbound),
          TEST_CASE(binding_makes_the_device_current),
          TEST_CASE(the_bound_context_outranks_a_plain_device_switch),
          TEST_CASE(a_context_bound_elsewhere_is_refused),
          TEST_CASE(a_threads_own_context_is_not_for_taking),
          TEST_CASE(binding_another_frees_the_first),
          TEST_CASE(a_refused_bind_keeps_the_old_binding),
          TEST_CASE(exit_syncs_and_unbinds_but_keeps_the_context),
          TEST_CASE(one_thread_at_a_time_wins_a_binding))
