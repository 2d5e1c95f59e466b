#include "base/process.h"
#include "pool/debug.h"
#include "support/internal.h"

#include <CUnit/CUnit.h>
#include <fnmatch.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { WATCHDOG_SECONDS = 60, LONGEST_NAME = 200, USAGE_ERROR = 2 };

/* CUnit's test functions take no argument. */
static struct {
    const test_case *test;
    const char *setting;
    char name[LONGEST_NAME];
    bool leaks_allowed;
    int verdict;
} now;

/* A case left threads, contexts or handles behind, so this process can run no more of them. */
static bool spoiled;

static void on_alarm(int signal_number)
{
    (void)signal_number;
    static const char text[] = "the watchdog ran out in ";
    bool written = write(STDOUT_FILENO, text, sizeof text - 1) > 0 &&
                   write(STDOUT_FILENO, now.name, strlen(now.name)) > 0 &&
                   write(STDOUT_FILENO, "\n", 1) > 0;
    (void)written;
    abort();
}

void test_watchdog(unsigned seconds)
{
    struct sigaction action = {.sa_handler = on_alarm};
    sigaction(SIGALRM, &action, NULL);
    alarm((unsigned)(seconds * test_time_scale()));
}

void test_allow_leaks(void)
{
    now.leaks_allowed = true;
}

static bool begin_case(void (*body)(void))
{
    now.leaks_allowed = false;
    test_watchdog(WATCHDOG_SECONDS);
    if (now.setting) {
        char name[LONGEST_NAME];
        int length = (int)strcspn(now.setting, "=");
        snprintf(name, sizeof name, "%.*s", length, now.setting);
        const char *value = now.setting + length + 1;
        CHECK_OK(gpuctx_set_option(name, value));
        if (strcmp(name, "backing") == 0)
            CHECK_OK(gpuctx_set_option("pinned_backing", value));
    }
    return test_run_body(body);
}

static void let_everything_go(void)
{
    test_unwatched = 0;
    test_spy_disarm();
    test_mallocs_reset();
    test_holds_release();
}

/* False if the next case could not start afresh. */
static bool end_case(void)
{
    unsigned failures = test_failures();
    CHECK_OK(gx_pools_check());
    if (!CHECK_OK(gpuctx_shutdown()))
        return false;
    if (!now.leaks_allowed)
        test_spy_check_leaks();
    if (test_failures() > failures)
        return false;
    CHECK_THAT(test_take_dead_uses(), ==, 0);
    CHECK_THAT(test_take_trespasses(), ==, 0);
    gx_host_restore();
    test_holds_free();
    test_setup_reset();
    test_spy_reset();
    test_mallocs_reset();
    return true;
}

static int run_here(void (*body)(void))
{
    bool finished = begin_case(body);
    let_everything_go();
    spoiled = !finished || !end_case();
    return test_take_verdict();
}

static int run_elsewhere(void)
{
    test_watchdog(0);
    int status = test_spawn(&(test_child){now.test->run, now.setting, now.test->isolated}, -1);
    if (status == TEST_PASSED || status == TEST_SKIPPED)
        return status;
    printf("  its process ended with status %d\n", status);
    return TEST_FAILED;
}

static void run_under_cunit(void)
{
    now.verdict = now.test->isolated || spoiled ? run_elsewhere() : run_here(now.test->run);
    CU_ASSERT_NOT_EQUAL(now.verdict, TEST_FAILED);
}

static int run_case(CU_pSuite suite)
{
    double start = test_now_ms();
    CU_pTest test = CU_add_test(suite, now.name, run_under_cunit);
    if (!test || CU_run_test(suite, test) != CUE_SUCCESS || CU_get_number_of_failures() > 0)
        now.verdict = TEST_FAILED;
    const char *word = now.verdict == TEST_PASSED   ? "ok  "
                       : now.verdict == TEST_FAILED ? "FAIL"
                                                    : "skip";
    printf("%s %s (%.0f ms)\n", word, now.name, test_now_ms() - start);
    return now.verdict;
}

static bool matches(const char *pattern)
{
    return fnmatch(pattern, now.test->name, 0) == 0 || strcmp(pattern, now.name) == 0;
}

static bool is_picked(int argc, char **argv)
{
    bool any_named = false;
    bool named = false;
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--list") == 0)
            continue;
        if (argv[i][0] == '-' && matches(argv[i] + 1))
            return false;
        any_named |= argv[i][0] != '-';
        named |= matches(argv[i]);
    }
    return named || !any_named;
}

static void select_case(const test_case *test, const char *setting)
{
    now.test = test;
    now.setting = setting;
    snprintf(now.name, sizeof now.name, "%s%s%s", test->name, setting ? "/" : "",
             setting ? setting : "");
}

static int run_picked(int argc, char **argv, const test_case *cases, size_t count,
                      const char *const *settings)
{
    CU_pSuite suite = CU_add_suite(argv[0], NULL, NULL);
    bool listing = argc > 1 && strcmp(argv[1], "--list") == 0;
    unsigned passed = 0;
    unsigned failed = 0;
    unsigned skipped = 0;
    for (size_t round = 0; settings ? settings[round] != NULL : round == 0; round++) {
        for (size_t i = 0; i < count; i++) {
            select_case(&cases[i], settings ? settings[round] : NULL);
            if (!is_picked(argc, argv))
                continue;
            if (listing) {
                printf("%s\n", now.name);
                continue;
            }
            int verdict = run_case(suite);
            passed += verdict == TEST_PASSED;
            failed += verdict == TEST_FAILED;
            skipped += verdict == TEST_SKIPPED;
        }
    }
    if (listing)
        return EXIT_SUCCESS;
    if (passed + failed + skipped == 0) {
        printf("no case matches; try --list\n");
        return USAGE_ERROR;
    }
    printf("%u passed, %u failed, %u skipped\n", passed, failed, skipped);
    return failed ? TEST_FAILED : passed ? TEST_PASSED : TEST_SKIPPED;
}

static int run_as_child(const test_child *child)
{
    snprintf(now.name, sizeof now.name, "a subprocess");
    now.setting = child->setting;
    if (!child->isolated)
        return run_here(child->body);
    begin_case(child->body);
    /* A stalled thread may have a lock that the check needs. */
    if (gx_process_usable() && !test_spy_is_stalling())
        CHECK_OK(gx_pools_check());
    return test_take_verdict();
}

int test_main(int argc, char **argv, const test_case *cases, size_t count,
              const char *const *settings)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "16", 0);
    gx_backend_wrapper = test_spy_wrap;
    test_child child;
    if (test_was_spawned(argc, argv, &child))
        return run_as_child(&child);
    if (CU_initialize_registry() != CUE_SUCCESS)
        return TEST_FAILED;
    int status = run_picked(argc, argv, cases, count, settings);
    CU_cleanup_registry();
    return status;
}
