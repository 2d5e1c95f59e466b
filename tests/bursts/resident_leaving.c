/* A resident kernel leaves, and comes back, and no body is lost or run twice. */
#include "resident.h"

#include "base/wait.h"
#include "burst/host_bodies.h"
#include "device/stream_zero.h"

enum { SHORT_NS = 20000 };

/* Holds the next kernel that leaves, before or after its announcement, until the test goes on. */
static struct {
    atomic_bool armed;
    int announced;
    test_signal reached, go_on;
} gate;

static void pass_gate(int announced)
{
    if (!gate.armed || announced != gate.announced || !atomic_exchange(&gate.armed, false))
        return;
    test_raise(&gate.reached);
    test_await(&gate.go_on, test_raised(&gate.reached));
}

static tally caught_leaving(bool announced)
{
    test_needs_host("it stops a kernel halfway; a GPU has the case that sweeps the moment");
    tally t = open_bodies(SHORT_NS);
    gx_host_resident_leaves = pass_gate;
    gate.announced = announced;
    const unsigned reached = test_raised(&gate.reached);
    gate.armed = true;
    post(&t, 1);
    REQUIRE(test_await(&gate.reached, reached + 1));
    return t;
}

static void a_post_just_before_the_announcement_is_found_by_the_last_look(void)
{
    tally t = caught_leaving(false);
    const uint64_t launched = test_calls(CALL(launch));
    for (uint32_t i = 0; i < 40; i++) /* more than one look holds */
        post(&t, i);
    CHECK_THAT(test_calls(CALL(launch)), ==, launched);
    test_raise(&gate.go_on);
    CHECK(arrives(&t));
    check_tally(&t);
    close_tally(&t);
}

static void a_post_just_after_it_runs_once_though_both_kernels_see_it(void)
{
    tally t = caught_leaving(true);
    const uint64_t launched = test_calls(CALL(launch));
    post(&t, 2);
    post(&t, 3);
    CHECK_THAT(test_calls(CALL(launch)), ==, launched + 1);
    test_raise(&gate.go_on);
    check_tally(&t);
    close_tally(&t);
}

static void neither_of_them_goes_past_a_stop(void)
{
    tally t = caught_leaving(true);
    post(&t, 2);
    fold(&t, 1, 3);
    post(&t, 9);
    test_raise(&gate.go_on);
    check_tally(&t);
    close_tally(&t);
}

static void open_gate(void *unused)
{
    (void)unused;
    test_raise(&gate.go_on);
}

static void if_the_second_kernel_is_refused_the_first_may_still_run_it(void)
{
    tally t = caught_leaving(true);
    test_fail_call(CALL(launch), 1, GX_OUT_OF_MEMORY, TEST_ONCE);
    test_before_call(CALL(stream_sync), 1, open_gate, NULL);
    post(&t, 2);
    CHECK(test_stop_failing_calls());
    check_tally(&t);
    close_tally(&t);
}

static void a_refused_kernel_leaves_its_body_to_a_launch(void)
{
    tally t = open_bodies(SHORT_NS);
    for (int has_left = 0; has_left < 2; has_left++) {
        if (has_left) {
            post(&t, 1);
            REQUIRE(gx_bare_driver.stream_sync(t.ctx->streams.handles[GPUCTX_EXEC]) == GX_SUCCESS);
        }
        test_fail_call(CALL(launch), 1, GX_OUT_OF_MEMORY, TEST_ONCE);
        post(&t, 2);
        CHECK(test_stop_failing_calls());
        post(&t, 3);
        CHECK(!is_resident(&t));
        CHECK_OK(gpuctx_burst_end(t.ctx, GPUCTX_OK));
        CHECK_OK(gpuctx_burst_begin(t.ctx));
        post(&t, 4);
        CHECK(is_resident(&t));
        check_tally(&t);
    }
    close_tally(&t);
}

static void refusals_do_not_fill_the_ring(void)
{
    tally t = open_bodies(0);
    for (uint32_t i = 0; i < GPUCTX_RING_LINES_ && !test_failures(); i++) {
        test_fail_call(CALL(launch), 1, GX_OUT_OF_MEMORY, TEST_ONCE);
        post(&t, i);
        CHECK_OK(gpuctx_burst_end(t.ctx, GPUCTX_OK));
        CHECK(test_stop_failing_calls());
        CHECK_OK(gpuctx_burst_begin(t.ctx));
    }
    post(&t, 1);
    CHECK(is_resident(&t));
    close_tally(&t);
}

static void with_no_pinned_memory_bodies_are_launched(void)
{
    needs_bodies();
    test_option("pinned_limit", "%zu", POOL);
    tally t = open_tally();
    void *all = pinned_block(t.ctx, POOL);
    for (uint32_t i = 0; i < 100; i++)
        post(&t, i);
    check_tally(&t);
    CHECK_THAT(counts().in_residents, ==, 0);
    CHECK_OK(gpuctx_host_free(t.ctx, all));
    close_tally(&t);
}

static void nor_do_they_wait_for_anothers(void)
{
    needs_bodies();
    test_option("pinned_limit", "%zu", POOL);
    tally t = open_tally();
    gpuctx *other = test_create(0);
    void *all = pinned_block(other, POOL);
    test_hold *hold = test_hold_stream(test_exec(other));
    CHECK_OK(gpuctx_host_free(other, all));
    post(&t, 1);
    CHECK(test_is_held(hold));
    test_release(hold);
    CHECK_OK(gpuctx_destroy(other));
    for (uint32_t i = 0; i < 2; i++) {
        post(&t, i);
        check_tally(&t);
    }
    CHECK_THAT(counts().in_residents, ==, 1);
    close_tally(&t);
}

/* The host's delay sweeps across the kernel's silence. */
static void posts_at_every_moment_of_its_leaving_run_once(void)
{
    enum { SILENCE_NS = 4000, POSTS = 20000 };
    tally t = open_bodies(SILENCE_NS);
    const uint64_t launched = test_calls(CALL(launch));
    for (uint32_t i = 0; i < POSTS; i++) {
        post(&t, i);
        for (uint64_t start = gx_now_ns(); word_now(&t) != t.expected;) {
            REQUIRE(gx_now_ns() - start < (uint64_t)(TEST_PATIENCE_MS * 1e6));
            gx_pause(0);
        }
        for (uint64_t start = gx_now_ns(); gx_now_ns() - start < i % (2 * SILENCE_NS);)
            continue;
    }
    CHECK_THAT(test_calls(CALL(launch)) - launched, >, 1);
    check_tally(&t);
    close_tally(&t);
}

static void wait_for_the_device(void *done)
{
    for (int i = 0; i < 20; i++)
        test_buffer_destroy(test_buffer_create(GX_DEVICE, 0, 1));
    test_raise(done);
}

static void a_silent_thread_holds_nobody_up(void)
{
    test_signal done = {0};
    tally t = open_bodies(0);
    use_real_clocks();
    post(&t, 1);
    pthread_t other = test_thread_start(wait_for_the_device, &done);
    CHECK(test_await(&done, 1));
    CHECK(is_resident(&t));
    post(&t, 2);
    close_tally(&t);
    test_thread_join(other);
}

static void nor_does_a_busy_one(void)
{
    test_signal done = {0};
    tally t = open_bodies(0);
    gx_resident_waits.lifetime_ns = ((gx_resident_times)GX_RESIDENT_TIMES).lifetime_ns;
    post(&t, 1);
    pthread_t other = test_thread_start(wait_for_the_device, &done);
    for (double start = test_now_ms(); !test_raised(&done); post(&t, 2))
        if (!CHECK(test_now_ms() - start < TEST_PATIENCE_MS))
            break;
    close_tally(&t);
    test_thread_join(other);
}

static void a_full_ring_makes_the_caller_wait(void)
{
    tally t = open_bodies(0);
    test_hold *hold = test_hold_for(test_exec(t.ctx), SETTLE_MS);
    for (uint32_t i = 0; i < GPUCTX_RING_LINES_; i++)
        post(&t, i);
    CHECK(!test_is_held(hold));
    CHECK_THAT(counts().in_residents, ==, GPUCTX_RING_LINES_);
    check_tally(&t);
    close_tally(&t);
}

static void one_that_stays_full_leaves_the_rest_to_launches(void)
{
    tally t = open_bodies(0);
    use_real_clocks();
    for (uint32_t i = 0; i < 100; i++) /* makes the graphs, which may wait for the device */
        CHECK_OK(test_op_body(t.ctx, 2, (test_body){0}));
    test_hold *hold = test_hold_stream(test_exec(t.ctx));
    for (uint32_t i = 0; i < GPUCTX_RING_LINES_; i++)
        fold_body(&t, i);
    CHECK(test_is_held(hold));
    test_release(hold);
    check_tally(&t);
    close_tally(&t);
}

enum { THREADS = 16, BURSTS_EACH = 40 };

static void post_in_turns(size_t thread, void *all)
{
    tally *own = (tally *)all + thread * BURSTS_EACH;
    for (uint32_t i = 0; i < 10 * BURSTS_EACH; i++) {
        post(&own[i % BURSTS_EACH], i);
        if (i % 7 == 0)
            fold(&own[i % BURSTS_EACH], 1, i);
    }
    for (size_t i = 0; i < BURSTS_EACH; i++)
        check_tally(&own[i]);
}

/* A device runs at most 128 kernels at once, and its streams share a few hardware queues. */
static void more_bursts_than_the_device_has_room_for_all_finish(void)
{
    static tally all[THREADS * BURSTS_EACH];
    needs_bodies();
    use_real_clocks();
    gx_resident_waits.silence_ns *= test_on_host() ? 1 : 50;
    for (tally *each = all; each < all + TEST_COUNT(all); each++)
        *each = open_bodies_on(test_create(0));
    test_run_threads(THREADS, post_in_turns, all);
    CHECK_THAT(counts().in_residents, >, TEST_COUNT(all));
    for (tally *each = all; each < all + TEST_COUNT(all); each++)
        close_tally(each);
}

TEST_MAIN(TEST_CASE(a_post_just_before_the_announcement_is_found_by_the_last_look),
          TEST_CASE(a_post_just_after_it_runs_once_though_both_kernels_see_it),
          TEST_CASE(neither_of_them_goes_past_a_stop),
          TEST_CASE(if_the_second_kernel_is_refused_the_first_may_still_run_it),
          TEST_CASE(a_refused_kernel_leaves_its_body_to_a_launch),
          TEST_CASE(refusals_do_not_fill_the_ring),
          TEST_CASE(with_no_pinned_memory_bodies_are_launched),
          TEST_CASE(nor_do_they_wait_for_anothers),
          TEST_CASE(posts_at_every_moment_of_its_leaving_run_once),
          TEST_CASE(a_silent_thread_holds_nobody_up), TEST_CASE(nor_does_a_busy_one),
          TEST_CASE(a_full_ring_makes_the_caller_wait),
          TEST_CASE(one_that_stays_full_leaves_the_rest_to_launches),
          TEST_CASE(more_bursts_than_the_device_has_room_for_all_finish))
