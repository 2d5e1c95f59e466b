/* The thread that ages memory: when it exists, and that it is safe at each kind of ending. */
#include "support/support.h"

#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define LARGE (256 * GX_MIB)

static size_t housekeepers(void)
{
    glob_t threads;
    size_t count = 0;
    REQUIRE(glob("/proc/self/task/*/comm", 0, NULL, &threads) == 0);
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        char name[32] = "";
        FILE *file = fopen(threads.gl_pathv[i], "r");
        count += file && fgets(name, sizeof name, file) && strcmp(name, "gpuctx idle\n") == 0;
        if (file)
            (void)fclose(file);
    }
    globfree(&threads);
    return count;
}

static bool housekeepers_become(size_t count)
{
    for (double start = test_now_ms(); housekeepers() != count;)
        if (!test_keep_waiting(start, TEST_PATIENCE_MS))
            return false;
    return true;
}

static void leave_memory_cached(void)
{
    gpuctx *ctx = test_current();
    test_exec(ctx);
    CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, LARGE)));
}

static void it_exists_only_while_memory_is_free(void)
{
    gpuctx *ctx = test_current();
    test_exec(ctx);
    CHECK_THAT(housekeepers(), ==, 0);
    void *block = test_malloc(ctx, LARGE);
    test_option("idle_age", "10 ms");
    test_sleep_ms(100); /* a new thread is not counted until it has named itself */
    CHECK(housekeepers_become(0));
    test_option("idle_age", "10 s");
    CHECK_OK(gpuctx_free(ctx, block));
    CHECK(housekeepers_become(1));
    CHECK_OK(gpuctx_shutdown());
    CHECK(housekeepers_become(0));
}

static void end_stall_soon(void *unused)
{
    (void)unused;
    test_sleep_ms(50);
    test_end_stall();
}

static pthread_t stall_housekeeper_at(int call)
{
    leave_memory_cached();
    test_stall_call(call, 1);
    test_option("idle_age", "10 ms");
    REQUIRE(CHECK(test_await_stall()));
    return test_thread_start(end_stall_soon, NULL);
}

static void a_shutdown_waits_for_it(void)
{
    pthread_t ender = stall_housekeeper_at(CALL(pages_unmap));
    CHECK_OK(gpuctx_shutdown());
    CHECK_THAT(test_live(TEST_ALL_HANDLES), ==, 0);
    test_thread_join(ender);
}

/* A free that was under way at its last look but one has that rest to end in. */
static void a_new_age_does_not_cut_its_last_rest_short(void)
{
    pthread_t ender = stall_housekeeper_at(CALL(pages_unmap));
    test_option("idle_age", "60 s");
    test_thread_join(ender);
    test_sleep_ms(200);
    CHECK_THAT(housekeepers(), ==, 1);
}

static void a_reset_may_come_while_it_unmaps(void)
{
    test_needs_host("it resets the device");
    pthread_t ender = stall_housekeeper_at(CALL(pages_unmap));
    test_reset_device(0);
    test_malloc(test_current(), GX_MIB);
    CHECK_THAT(test_stats(0).held_bytes, ==, GX_PAGE_BYTES);
    test_thread_join(ender);
}

static void it_touches_no_handle_that_a_reset_has_ended(void)
{
    test_needs_host("it resets the device");
    test_option("idle_age", "200 ms");
    leave_memory_cached();
    test_reset_device(0);
    CHECK(housekeepers_become(1));
    CHECK(housekeepers_become(0));
    CHECK_THAT(test_take_dead_uses(), ==, 0);
}

static void it_waits_for_no_work_that_a_reset_has_ended(void)
{
    test_needs_host("it resets the device");
    test_option("idle_age", "none");
    test_option("cache_limit", "0");
    gpuctx *ctx = test_current();
    test_hold *hold = test_hold_stream(test_exec(ctx));
    CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, LARGE)));
    test_option("idle_age", "200 ms");
    CHECK(housekeepers_become(1));
    test_release(hold);
    test_reset_device(0);
    CHECK(housekeepers_become(0));
    CHECK_THAT(test_take_dead_uses(), ==, 0);
}

static void a_forked_child_exits_without_it(void)
{
    pthread_t ender = stall_housekeeper_at(CALL(pages_unmap));
    pid_t child = fork();
    if (child == 0)
        _exit(gpuctx_trim(0, 0) != GPUCTX_ERR_FORKED || housekeepers());
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    test_thread_join(ender);
}

/* The call that was under way has ended, and no other has begun. */
static void check_unmapping_has_stopped(void)
{
    if (test_live(TEST_MAPPED_PAGES) == (int64_t)(LARGE / GX_PAGE_BYTES) ||
        test_calls(CALL(pages_unmap)) != 1)
        _exit(3);
}

static void exit_and_check(void)
{
    /* Handlers run in reverse, so this one comes after the library's. */
    REQUIRE(atexit(check_unmapping_has_stopped) == 0);
    pthread_detach(stall_housekeeper_at(CALL(pages_unmap)));
}

static void the_process_may_exit_while_it_works(void)
{
    static test_outcome outcome;
    test_subprocess(exit_and_check, &outcome);
    CHECK_THAT(outcome.status, ==, 0);
}

static void it_takes_no_signal(void)
{
    CHECK_OK(gpuctx_free(test_current(), test_malloc(test_current(), LARGE)));
    REQUIRE(housekeepers_become(1));
    char line[128];
    glob_t threads;
    REQUIRE(glob("/proc/self/task/*/status", 0, NULL, &threads) == 0);
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        FILE *file = fopen(threads.gl_pathv[i], "r");
        bool ours = file && fgets(line, sizeof line, file) && strstr(line, "gpuctx idle");
        while (ours && fgets(line, sizeof line, file))
            if (strncmp(line, "SigBlk:", 7) == 0)
                CHECK(strtoull(line + 7, NULL, 16) >> (SIGUSR1 - 1) & 1);
        if (file)
            (void)fclose(file);
    }
    globfree(&threads);
}

TEST_MAIN(TEST_CASE(it_exists_only_while_memory_is_free), TEST_CASE(a_shutdown_waits_for_it),
          TEST_CASE(a_new_age_does_not_cut_its_last_rest_short),
          TEST_CASE(a_reset_may_come_while_it_unmaps),
          TEST_CASE(it_touches_no_handle_that_a_reset_has_ended),
          TEST_CASE(it_waits_for_no_work_that_a_reset_has_ended),
          TEST_CASE(a_forked_child_exits_without_it),
          TEST_CASE(the_process_may_exit_while_it_works), TEST_CASE(it_takes_no_signal))
