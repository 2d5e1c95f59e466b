/* Option `trace`, checked by reading the file back. */
#include "support/support.h"

#include "../../tools/replay/reader.h"
#include "base/trace.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_RECORDS = 20000, THREADS = 4, PAIRS = 1500 };

static char path[64];
static trace_record records[MOST_RECORDS];
static size_t count;

static void trace_to_own_file(void)
{
    (void)snprintf(path, sizeof path, "test-%ld.trace", (long)getpid());
    test_option("trace", "%s", "test-%p.trace");
}

static void read_back(void)
{
    trace_reader reader = {.lines.file = fopen(path, "r")};
    REQUIRE(reader.lines.file);
    for (count = 0; count < MOST_RECORDS && reader_next(&reader, &records[count]);)
        count++;
    if (reader.error[0])
        FAIL("%s", reader.error);
    CHECK_THAT(reader.version, ==, 1);
    fclose(reader.lines.file);
    unlink(path);
}

static size_t count_of(record_kind kind)
{
    size_t found = 0;
    for (size_t i = 0; i < count; i++)
        found += records[i].kind == kind;
    return found;
}

static const trace_record *find(record_kind kind, const void *ptr)
{
    size_t at = 0;
    while (at < count && (records[at].kind != kind || records[at].id != (uintptr_t)ptr))
        at++;
    REQUIRE(at < count);
    return &records[at];
}

static void every_kind_of_call_is_recorded(void)
{
    static const char label[] = "a \"b\"\\ \n#\xff\xc3\xa9";
    trace_to_own_file();
    gpuctx *ctx = test_create(0), *other = test_current();
    void *aligned, *pinned, *foreign;
    REQUIRE_OK(gpuctx_set_label(ctx, label));
    REQUIRE_OK(gpuctx_malloc_aligned(ctx, 1000, 4096, &aligned));
    REQUIRE_OK(gpuctx_host_alloc(ctx, 300, &pinned));
    REQUIRE_OK(gpuctx_malloc_async(NULL, 77, &foreign));
    REQUIRE_OK(gpuctx_free(other, aligned));
    REQUIRE_OK(gpuctx_host_free(NULL, pinned));
    REQUIRE_OK(gpuctx_free_async(NULL, foreign));
    REQUIRE_OK(gpuctx_destroy(ctx));
    REQUIRE_OK(gpuctx_shutdown());
    read_back();
    uint64_t serial = find(RECORD_LABEL, NULL)->context;
    CHECK(serial != 0 && strcmp(find(RECORD_LABEL, NULL)->label, label) == 0);
    CHECK_THAT(find(RECORD_ALLOC, aligned)->bytes, ==, 1000);
    CHECK_THAT(find(RECORD_ALLOC, aligned)->alignment, ==, 4096);
    CHECK_THAT(find(RECORD_ALLOC, aligned)->context, ==, serial);
    CHECK_THAT(find(RECORD_FREE, aligned)->context, !=, serial);
    CHECK_THAT(find(RECORD_PINNED, pinned)->bytes, ==, 300);
    CHECK_THAT(find(RECORD_FREE, pinned)->context, ==, 0);
    CHECK_THAT(find(RECORD_ALLOC, foreign)->context, ==, 0);
    CHECK_THAT(find(RECORD_FREE, foreign)->context, ==, 0);
    CHECK_THAT(find(RECORD_CONTEXT_END, NULL)->context, ==, serial);
    CHECK_THAT(records[count - 1].kind, ==, RECORD_END);
}

static void churn(size_t index, void *unused)
{
    (void)unused;
    gpuctx *ctx = test_current();
    for (size_t i = 0; i < PAIRS; i++)
        CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, 1 + index + 4096 * (i % 300))));
}

static void threads_lose_no_record_and_free_before_reuse(void)
{
    trace_to_own_file();
    test_option("cache_limit", "0");
    test_run_threads(THREADS, churn, NULL);
    REQUIRE_OK(gpuctx_shutdown());
    read_back();
    CHECK_THAT(count_of(RECORD_ALLOC), ==, THREADS * PAIRS);
    CHECK_THAT(count_of(RECORD_FREE), ==, THREADS * PAIRS);
    for (size_t i = 0; i < count; i++) {
        size_t next = i + 1;
        while (records[i].kind == RECORD_ALLOC && next < count && records[next].id != records[i].id)
            next++;
        REQUIRE(records[i].kind != RECORD_ALLOC || records[next].kind == RECORD_FREE);
    }
}

static void a_restart_goes_on_in_the_file(void)
{
    trace_to_own_file();
    FILE *stale = fopen(path, "w");
    REQUIRE(stale);
    fputs("an older file, which is replaced\n", stale);
    fclose(stale);
    for (int run = 0; run < 2; run++) {
        test_malloc(test_current(), 100);
        REQUIRE_OK(gpuctx_shutdown());
    }
    read_back();
    CHECK_THAT(count_of(RECORD_ALLOC), ==, 2);
    CHECK_THAT(count_of(RECORD_END), ==, 2);
}

static void a_forked_child_writes_nothing(void)
{
    trace_to_own_file();
    test_malloc(test_current(), 100);
    pid_t child = fork();
    if (child == 0)
        _exit((int)gx_trace_stop());
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    REQUIRE_OK(gpuctx_shutdown());
    read_back();
    CHECK_THAT(count_of(RECORD_ALLOC), ==, 1);
    CHECK_THAT(count_of(RECORD_END), ==, 1);
}

static void allocate_and_exit(void)
{
    test_malloc(test_current(), 100);
}

static void exit_completes_the_file(void)
{
    static test_outcome outcome;
    trace_to_own_file();
    test_setenv("GPUCTX_TRACE", path);
    test_subprocess(allocate_and_exit, &outcome);
    CHECK_THAT(outcome.status, ==, 0);
    read_back();
    CHECK_THAT(count_of(RECORD_ALLOC), ==, 1);
    CHECK_THAT(count_of(RECORD_END), ==, 1);
}

static void start_and_be_refused(void)
{
    gpuctx *ctx;
    CHECK_STATUS(gpuctx_current(&ctx), GPUCTX_ERR_STATE);
    CHECK_MESSAGE("%p");
}

static void a_second_process_cannot_spoil_the_file(void)
{
    static test_outcome outcome;
    trace_to_own_file();
    test_malloc(test_current(), 100);
    test_setenv("GPUCTX_TRACE", path);
    test_subprocess(start_and_be_refused, &outcome);
    CHECK_THAT(outcome.status, ==, 0);
    REQUIRE_OK(gpuctx_shutdown());
    read_back();
    CHECK_THAT(count_of(RECORD_ALLOC), ==, 1);
}

static void a_file_that_cannot_be_made_is_named(void)
{
    gpuctx *ctx;
    test_option("trace", "no-such-folder/x.trace");
    CHECK_STATUS(gpuctx_current(&ctx), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("no-such-folder/x.trace");
    trace_to_own_file();
    test_current();
    REQUIRE_OK(gpuctx_shutdown());
    read_back();
}

static void a_failed_write_is_reported_at_the_end(void)
{
    struct rlimit usual;
    REQUIRE(getrlimit(RLIMIT_FSIZE, &usual) == 0 && signal(SIGXFSZ, SIG_IGN) != SIG_ERR);
    trace_to_own_file();
    test_malloc(test_current(), 100);
    REQUIRE(setrlimit(RLIMIT_FSIZE, &(struct rlimit){20, usual.rlim_max}) == 0);
    gpuctx_status status = gpuctx_shutdown();
    REQUIRE(setrlimit(RLIMIT_FSIZE, &usual) == 0);
    CHECK_STATUS(status, GPUCTX_ERR_STATE);
    CHECK_MESSAGE("incomplete");
    unlink(path);
}

static void record_while_cancelled(void *finished)
{
    pthread_cancel(pthread_self());
    for (int i = 0; i < 10000; i++)
        gx_trace_free(1, finished);
    *(bool *)finished = true;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
}

static void writing_is_no_cancellation_point(void)
{
    trace_to_own_file();
    test_current();
    bool finished = false;
    test_thread_join(test_thread_start(record_while_cancelled, &finished));
    REQUIRE(finished);
    REQUIRE_OK(gpuctx_shutdown());
    read_back();
    CHECK_THAT(count_of(RECORD_FREE), ==, 10000);
}

TEST_MAIN(TEST_CASE(every_kind_of_call_is_recorded),
          TEST_CASE(threads_lose_no_record_and_free_before_reuse),
          TEST_CASE(a_restart_goes_on_in_the_file), TEST_CASE(a_forked_child_writes_nothing),
          TEST_CASE(exit_completes_the_file), TEST_CASE(a_second_process_cannot_spoil_the_file),
          TEST_CASE(a_file_that_cannot_be_made_is_named),
          TEST_ISOLATED(a_failed_write_is_reported_at_the_end),
          TEST_CASE(writing_is_no_cancellation_point))
