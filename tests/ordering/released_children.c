/* A join in a capture cannot order the parent after a child's work from outside the capture. The
 * released child stays with its parent, which must wait for that work before it gives anything of
 * the child's back. */
#include "ordering/captures.h"

/* Leaves the parent's streams idle, and slow work on a buffer that its released child owned. */
static void release_busy_child_in_a_capture(gpuctx *parent, release_log *log)
{
    gpuctx *child = NULL;
    void *buffer = test_buffer_create(GX_DEVICE, 0, PORT_BYTES);
    gpuctx_deleter deleter = logging_deleter(log);
    REQUIRE_OK(gpuctx_fork(parent, 1, &child));
    REQUIRE_OK(
        gpuctx_adopt_scratch(child, GPUCTX_SCALAR, buffer, PORT_BYTES, GPUCTX_OWNED, &deleter));
    queue_slow_work(test_special(child), &log->work);
    REQUIRE_OK(gpuctx_graph_begin(parent));
    CHECK_OK(gpuctx_wait(child, parent));
    CHECK_OK(gpuctx_join(parent, 1, &child, GPUCTX_JOIN_RELEASE));
    CHECK_OK(gpuctx_graph_end(parent, NULL));
    /* This collects the discarded graph, which has kept the buffer too. */
    CHECK_OK(gpuctx_trim(0, SIZE_MAX));
}

static void check_deleter_runs_after_the_work(gpuctx_status (*call)(gpuctx *parent))
{
    gpuctx *parent = test_current();
    release_log log = {0};
    release_busy_child_in_a_capture(parent, &log);
    CHECK_OK(call(parent));
    /* The log must outlive the work, even if the call did not wait. */
    test_await(&log.work, 1);
    CHECK_OK(gpuctx_sync(parent));
    REQUIRE(CHECK_THAT(log.releases, ==, 1));
    CHECK_THAT(log.work_done_at_release, ==, 1);
    test_buffer_destroy(log.resource);
}

static void a_sync_of_the_parent_waits_before_it_deletes(void)
{
    check_deleter_runs_after_the_work(gpuctx_sync);
}

static void a_release_of_the_parent_waits_before_it_deletes(void)
{
    check_deleter_runs_after_the_work(gpuctx_release);
}

TEST_MAIN(TEST_CASE(a_sync_of_the_parent_waits_before_it_deletes),
          TEST_CASE(a_release_of_the_parent_waits_before_it_deletes))
