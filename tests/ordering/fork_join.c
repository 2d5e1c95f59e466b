/* Fork and join. */
#include "context/probes.h"

enum { COUNT = 4 };

static void fork_children(gpuctx *parent, size_t count, gpuctx **children)
{
    REQUIRE_OK(gpuctx_fork(parent, count, children));
}

static void release_children(gpuctx *parent, size_t count, gpuctx **children)
{
    CHECK_OK(gpuctx_join(parent, count, children, GPUCTX_JOIN_RELEASE));
}

static void children_have_their_own_streams_and_scratch(void)
{
    gpuctx *family[COUNT + 1] = {test_current()};
    fork_children(family[0], COUNT, family + 1);
    for (size_t i = 0; i <= COUNT; i++) {
        CHECK_THAT(gpuctx_device(family[i]), ==, 0);
        for (size_t j = 0; j < i; j++) {
            CHECK(test_exec(family[i]) != test_exec(family[j]));
            CHECK(!ranges_overlap(scratch_of(family[i], GPUCTX_REDUCTION, 1), 65540,
                                  scratch_of(family[j], GPUCTX_REDUCTION, 1), 65540));
        }
    }
    test_hold *hold = test_hold_stream(test_exec(family[1]));
    CHECK(stream_runs(test_exec(family[0])) && stream_runs(test_exec(family[2])));
    test_release(hold);
    release_children(family[0], COUNT, family + 1);
}

static void children_are_ordered_after_the_parent(void)
{
    gpuctx *parent = test_current();
    gpuctx *children[COUNT];
    for (int round = 0; round < 2; round++) {
        test_hold *hold = test_hold_stream(test_exec(parent));
        fork_children(parent, COUNT, children);
        test_hold *later = test_hold_stream(test_exec(parent));
        for (size_t i = 0; i < COUNT; i++)
            CHECK(stream_is_stalled(test_exec(children[i])));
        test_release(hold);
        for (size_t i = 0; i < COUNT; i++)
            CHECK(stream_runs(test_exec(children[i])));
        test_release(later);
        release_children(parent, COUNT, children);
    }
}

static void a_childs_special_stream_follows_the_parent_on_request(void)
{
    gpuctx *parent = test_current();
    gpuctx *child = NULL;
    for (int round = 0; round < 2; round++) {
        test_hold *hold = test_hold_stream(test_exec(parent));
        fork_children(parent, 1, &child);
        CHECK(stream_runs(test_special(child)));
        CHECK_OK(gpuctx_order_streams(child, GPUCTX_SPECIAL));
        CHECK(waits_for(test_special(child), hold));
        release_children(parent, 1, &child);
    }
}

static void check_join_waits(gpuctx_join_mode mode, gpuctx_stream (*stream_of)(gpuctx *ctx))
{
    gpuctx *parent = test_current();
    gpuctx *children[2];
    for (size_t slow = 0; slow < 2; slow++) {
        fork_children(parent, 2, children);
        test_hold *hold = test_hold_stream(stream_of(children[slow]));
        CHECK_OK(gpuctx_join(parent, 2, children, mode));
        CHECK(waits_for(test_exec(parent), hold));
        if (mode != GPUCTX_JOIN_RELEASE)
            release_children(parent, 2, children);
    }
}

static void every_join_orders_the_parent_after_both_streams(void)
{
    for (unsigned mode = GPUCTX_JOIN_RELEASE; mode <= GPUCTX_JOIN_KEEP; mode++) {
        check_join_waits((gpuctx_join_mode)mode, test_exec);
        check_join_waits((gpuctx_join_mode)mode, test_special);
    }
}

static void refork_orders_children_after_the_parent_and_each_other(void)
{
    gpuctx *parent = test_current();
    gpuctx *children[2];
    fork_children(parent, 2, children);
    gpuctx_stream earlier[] = {test_exec(parent), test_exec(children[0])};
    for (size_t i = 0; i < TEST_COUNT(earlier); i++) {
        test_hold *hold = test_hold_stream(earlier[i]);
        CHECK_OK(gpuctx_join(parent, 2, children, GPUCTX_JOIN_REFORK));
        CHECK(waits_for(test_exec(children[1]), hold));
    }
    release_children(parent, 2, children);
}

static void keep_leaves_children_as_they_are(void)
{
    gpuctx *parent = test_current();
    gpuctx *child = NULL;
    fork_children(parent, 1, &child);
    publisher op;
    queue_publisher(child, &op, 12);
    test_hold *hold = test_hold_stream(test_exec(parent));
    CHECK_OK(gpuctx_join(parent, 1, &child, GPUCTX_JOIN_KEEP));
    CHECK(stream_runs(test_exec(child)));
    CHECK_THAT(wait_value(child, op.result), ==, 12);
    test_release(hold);
    release_children(parent, 1, &child);
}

static void a_released_childs_work_keeps_its_memory_and_stream(void)
{
    gpuctx *parent = test_current();
    gpuctx *stranger = test_create(0);
    gpuctx *child = NULL;
    void *kept = test_malloc(parent, 4096);
    fork_children(parent, 1, &child);
    void *scratch = scratch_of(child, GPUCTX_ALLOCATION, WHOLE_BLOCK);
    CHECK_OK(gpuctx_fill(child, scratch, 0x29, 4096));
    test_hold *hold = test_hold_stream(test_exec(child));
    CHECK_OK(gpuctx_copy(child, kept, scratch, 4096));
    release_children(parent, 1, &child);
    CHECK_THAT(gpuctx_device(child), ==, -1);

    scribble_on_pool(stranger, WHOLE_BLOCK);
    CHECK(stream_runs(test_exec(stranger)));
    scribble_on_pool(parent, WHOLE_BLOCK);
    fork_children(parent, 1, &child);
    scribble_on_pool(child, WHOLE_BLOCK);
    release_children(parent, 1, &child);
    CHECK(waits_for(test_exec(parent), hold));
    CHECK(test_all_bytes(test_exec(parent), kept, 0x29, 4096));
    CHECK_OK(gpuctx_destroy(stranger));
}

static void warm_forks_create_nothing_and_never_block(void)
{
    gpuctx *parent = test_current();
    gpuctx *children[COUNT];
    uint64_t creations = 0;
    for (int round = 0; round < 30; round++) {
        fork_children(parent, COUNT, children);
        for (size_t i = 0; i < COUNT; i++) {
            scratch_of(children[i], GPUCTX_REDUCTION, 1);
            tickets_of(children[i], 1);
            CHECK_OK(gpuctx_free(children[i], test_malloc(children[i], 1000)));
        }
        release_children(parent, COUNT, children);
        if (round == 1)
            creations = driver_creations();
    }
    CHECK_THAT(driver_creations(), ==, creations);
    CHECK_THAT(test_calls(ANY_WAIT), ==, 0);
    CHECK_OK(gpuctx_release(parent));
    CHECK_THAT(test_stats(0).live_bytes, ==, 0);
    CHECK_THAT(test_stats(0).contexts, ==, 1);
}

static void a_recycled_child_inherits_nothing(void)
{
    gpuctx *parent = test_current();
    gpuctx *child = NULL;
    release_log log = {.resource = test_buffer_create(GX_DEVICE, 0, 256)};
    gpuctx_deleter deleter = logging_deleter(&log);
    fork_children(parent, 1, &child);
    CHECK_OK(gpuctx_adopt_scratch(child, GPUCTX_SCALAR, log.resource, 256, GPUCTX_OWNED, &deleter));
    CHECK_OK(gpuctx_fill(child, scratch_of(child, GPUCTX_REDUCTION, 1), 0xFF, 65540));
    test_hold *hold = test_hold_stream(test_exec(child));
    CHECK_OK(gpuctx_launch_host(child, test_raise, &log.work));
    publisher unread;
    queue_publisher(child, &unread, 1);
    release_children(parent, 1, &child);

    fork_children(parent, 1, &child);
    CHECK(scratch_of(child, GPUCTX_SCALAR, 0) != log.resource);
    CHECK_STATUS(gpuctx_result_discard(child, unread.result), GPUCTX_ERR_INVALID);
    publisher fresh = {new_result(child), 2};
    publish_value(&fresh);
    test_release(hold);
    CHECK(test_all_bytes(test_exec(child), scratch_of(child, GPUCTX_REDUCTION, 1), 0, 65540));
    CHECK_THAT(wait_value(child, fresh.result), ==, 2);
    release_children(parent, 1, &child);
    CHECK_OK(gpuctx_sync(parent));
    CHECK(log.releases == 1 && log.work_done_at_release == 1);
    test_buffer_destroy(log.resource);
}

static void a_childs_error_reaches_the_parent(void)
{
    gpuctx *parent = test_current();
    gpuctx *child = NULL;
    raiser op;
    fork_children(parent, 1, &child);
    queue_raiser(child, &op, 17, "in a child");
    release_children(parent, 1, &child);
    CHECK_STATUS(gpuctx_sync(parent), GPUCTX_ERR_KERNEL);
    CHECK_THAT(gpuctx_last_code(), ==, 17);
}

static void children_can_fork(void)
{
    gpuctx *parent = test_current();
    gpuctx *child = NULL;
    gpuctx *grandchild = NULL;
    test_hold *hold = test_hold_stream(test_exec(parent));
    fork_children(parent, 1, &child);
    fork_children(child, 1, &grandchild);
    CHECK(waits_for(test_exec(grandchild), hold));
    CHECK(errors_of(grandchild) == errors_of(parent));
    CHECK_STATUS(gpuctx_join(parent, 1, &child, GPUCTX_JOIN_RELEASE), GPUCTX_ERR_STATE);

    hold = test_hold_stream(test_exec(grandchild));
    release_children(child, 1, &grandchild);
    release_children(parent, 1, &child);
    CHECK(waits_for(test_exec(parent), hold));
}

static void only_a_parent_ends_its_own_children(void)
{
    gpuctx *parent = test_create(0);
    gpuctx *children[2];
    fork_children(parent, 2, children);
    gpuctx *with_stranger[] = {children[0], test_current()};
    gpuctx *twice[] = {children[0], children[0]};
    CHECK_STATUS(gpuctx_join(test_current(), 2, children, GPUCTX_JOIN_RELEASE), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_join(parent, 2, with_stranger, GPUCTX_JOIN_RELEASE), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_join(parent, 2, twice, GPUCTX_JOIN_RELEASE), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_destroy(children[0]), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_release(parent), GPUCTX_ERR_STATE);
    CHECK_STATUS(gpuctx_destroy(parent), GPUCTX_ERR_STATE);

    release_children(parent, 1, &children[1]);
    CHECK_STATUS(gpuctx_join(parent, 2, children, GPUCTX_JOIN_RELEASE), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_release(parent), GPUCTX_ERR_STATE);
    release_children(parent, 1, &children[0]);
    CHECK_OK(gpuctx_destroy(parent));
}

static void fill_own_part(size_t index, void *children)
{
    gpuctx *child = ((gpuctx **)children)[index];
    REQUIRE_OK(gpuctx_bind(child));
    CHECK_OK(gpuctx_fill(test_current(), scratch_of(child, GPUCTX_SCALAR, 0), (int)index, 16));
    errors_of(child);
    CHECK_OK(gpuctx_bind(NULL));
}

static void children_can_work_on_other_threads(void)
{
    gpuctx *parent = test_current();
    gpuctx *children[COUNT];
    fork_children(parent, COUNT, children);
    test_run_threads(COUNT, fill_own_part, (void *)children);
    CHECK_OK(gpuctx_join(parent, COUNT, children, GPUCTX_JOIN_KEEP));
    for (int i = 0; i < COUNT; i++)
        CHECK(test_all_bytes(test_exec(parent), scratch_of(children[i], GPUCTX_SCALAR, 0), i, 16));
    release_children(parent, COUNT, children);
}

static void fork_and_exit(void *done)
{
    gpuctx *child = NULL;
    fork_children(test_current(), 1, &child);
    make_all_resources(child);
    queue_slow_work(test_exec(child), done);
}

static void a_thread_that_exits_without_joining_leaves_nothing(void)
{
    test_signal done = {0};
    on_new_thread(fork_and_exit, &done);
    CHECK_THAT(test_raised(&done), ==, 1);
    CHECK_THAT(test_stats(0).contexts, ==, 0);
    CHECK_THAT(test_stats(0).live_bytes, ==, 0);
}

static void children_are_on_the_parents_device(void)
{
    test_needs_devices(2);
    test_use_device(0);
    gpuctx *parent = test_create(1);
    gpuctx *child = NULL;
    test_hold *hold = test_hold_stream(test_exec(parent));
    fork_children(parent, 1, &child);
    CHECK(gpuctx_device(child) == 1 && test_current_device() == 0);
    CHECK(waits_for(test_exec(child), hold));
    release_children(parent, 1, &child);
    CHECK_OK(gpuctx_destroy(parent));
}

static void a_sync_bounds_the_children_that_are_kept(void)
{
    gpuctx *parent = test_current();
    gpuctx *children[100];
    fork_children(parent, TEST_COUNT(children), children);
    release_children(parent, TEST_COUNT(children), children);
    CHECK_OK(gpuctx_sync(parent));
    CHECK_THAT(test_stats(0).contexts, <, TEST_COUNT(children) / 2);
}

static void a_released_child_lets_go_of_a_borrowed_stream(void)
{
    gpuctx *parent = test_current();
    gpuctx *child = NULL;
    gpuctx_stream stream = test_stream_create(0);
    fork_children(parent, 1, &child);
    CHECK_OK(gpuctx_adopt_stream(child, GPUCTX_EXEC, stream, GPUCTX_BORROWED, NULL));
    test_hold *hold = test_hold_stream(stream);
    release_children(parent, 1, &child);
    CHECK(waits_for(test_exec(parent), hold));
    test_stream_destroy(stream);
    fork_children(parent, 1, &child);
    CHECK(!resource_of(child, GPUCTX_RESOURCE_EXEC_STREAM).adopted);
    release_children(parent, 1, &child);
}

TEST_MAIN(TEST_CASE(children_have_their_own_streams_and_scratch),
          TEST_CASE(children_are_ordered_after_the_parent),
          TEST_CASE(a_childs_special_stream_follows_the_parent_on_request),
          TEST_CASE(every_join_orders_the_parent_after_both_streams),
          TEST_CASE(refork_orders_children_after_the_parent_and_each_other),
          TEST_CASE(keep_leaves_children_as_they_are),
          TEST_CASE(a_released_childs_work_keeps_its_memory_and_stream),
          TEST_CASE(warm_forks_create_nothing_and_never_block),
          TEST_CASE(a_recycled_child_inherits_nothing),
          TEST_CASE(a_childs_error_reaches_the_parent), TEST_CASE(children_can_fork),
          TEST_CASE(only_a_parent_ends_its_own_children),
          TEST_CASE(children_can_work_on_other_threads),
          TEST_CASE(a_thread_that_exits_without_joining_leaves_nothing),
          TEST_CASE(children_are_on_the_parents_device),
          TEST_CASE(a_sync_bounds_the_children_that_are_kept),
          TEST_CASE(a_released_child_lets_go_of_a_borrowed_stream))
