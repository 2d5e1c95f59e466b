/* Where a value comes from, and when it may change. */
#include "options/expect.h"

#include "base/option_table.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static void a_call_beats_the_variable_beats_the_default(void)
{
    test_setenv("GPUCTX_CACHE_LIMIT", NULL);
    expect_option("cache_limit", "none", GPUCTX_FROM_DEFAULT);
    test_setenv("GPUCTX_CACHE_LIMIT", "1g");
    expect_option("cache_limit", "1 GiB", GPUCTX_FROM_ENVIRONMENT);
    for (int started = 0; started < 2; started++) {
        CHECK_OK(gpuctx_set_option(" Cache-LIMIT ", "2g"));
        expect_option("cache_limit", "2 GiB", GPUCTX_FROM_CALL);
        CHECK_OK(gpuctx_set_option("cache_limit", started ? "" : NULL));
        expect_option("cache_limit", "1 GiB", GPUCTX_FROM_ENVIRONMENT);
        test_current();
        CHECK_THAT(gx_option_limit(GX_OPT_CACHE_LIMIT, 0), ==, GX_GIB);
    }
}

static void an_empty_variable_is_unset(void)
{
    test_setenv("GPUCTX_SCALAR_SIZE", "");
    test_setenv("GPUCTX_TRACE", "  ");
    test_current();
    expect_option("scalar_size", "16 B", GPUCTX_FROM_DEFAULT);
    expect_option("trace", "", GPUCTX_FROM_DEFAULT);
}

static void a_bad_variable_is_named_and_can_be_overridden(void)
{
    gpuctx *ctx = NULL;
    gpuctx_option_info info = {.struct_size = sizeof info};
    test_setenv("GPUCTX_DEVICE_LIMIT", "lots");
    CHECK_STATUS(gpuctx_current(&ctx), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("GPUCTX_DEVICE_LIMIT is \"lots\", but option device_limit takes a size");
    CHECK_STATUS(gpuctx_get_option("device_limit", &info), GPUCTX_ERR_INVALID);
    CHECK(!ctx && !info.name);
    CHECK_OK(gpuctx_get_option("pinned_limit", &info));

    CHECK_OK(gpuctx_set_option("device_limit", "1g"));
    CHECK_OK(gpuctx_current(&ctx));
    CHECK_STATUS(gpuctx_set_option("device_limit", NULL), GPUCTX_ERR_INVALID);
    expect_option("device_limit", "1 GiB", GPUCTX_FROM_CALL);
}

static void variables_are_read_at_each_start(void)
{
    test_setenv("GPUCTX_EVENT_CACHE", "7");
    test_current();
    test_setenv("GPUCTX_EVENT_CACHE", "8");
    expect_option("event_cache", "7", GPUCTX_FROM_ENVIRONMENT);
    CHECK_OK(gpuctx_set_option("stream_cache", "3"));
    REQUIRE_OK(gpuctx_shutdown());
    test_current();
    expect_option("event_cache", "8", GPUCTX_FROM_ENVIRONMENT);
    expect_option("stream_cache", "3", GPUCTX_FROM_CALL);
}

static void start_up_options_wait_for_shutdown(void)
{
    test_setenv("GPUCTX_BACKING", NULL);
    CHECK_OK(gpuctx_set_option("backing", "slabs"));
    test_current();
    CHECK_OK(gpuctx_set_option("backing", "SLABS"));
    CHECK_STATUS(gpuctx_set_option("backing", "pages"), GPUCTX_ERR_STATE);
    CHECK_MESSAGE("option backing is read at start-up");
    CHECK_STATUS(gpuctx_set_option("backing", NULL), GPUCTX_ERR_STATE);
    CHECK_STATUS(gpuctx_set_option("trace", "late.txt"), GPUCTX_ERR_STATE);
    expect_option("backing", "slabs", GPUCTX_FROM_CALL);
    REQUIRE_OK(gpuctx_shutdown());
    CHECK_OK(gpuctx_set_option("backing", "pages"));
}

static void bad_arguments_are_refused(void)
{
    gpuctx_option_info info = {0};
    CHECK_STATUS(gpuctx_get_option("debug", &info), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("struct_size");
    info.struct_size = sizeof info;
    CHECK_STATUS(gpuctx_get_option("debug", NULL), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_get_option(NULL, &info), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_get_option("", &info), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_set_option(NULL, "1"), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_set_option("device_limt", "1"), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("gpuctx_set_option: there is no option \"device_limt\"");
    for (size_t i = 0; gpuctx_option_name(i); i++)
        CHECK_MESSAGE(gpuctx_option_name(i));
    CHECK(!gpuctx_option_name(SIZE_MAX));
}

static void options_allocate_nothing(void)
{
    uint64_t before = test_mallocs();
    CHECK_OK(gpuctx_set_option("trace", "a file"));
    expect_option("trace", "a file", GPUCTX_FROM_CALL);
    CHECK_THAT(test_mallocs(), ==, before);
}

static void keep_setting(void *stop)
{
    while (!*(atomic_bool *)stop)
        CHECK_OK(gpuctx_set_option("idle_limit", "10%"));
}

static void a_fork_before_first_use_holds_no_lock(void)
{
    atomic_bool stop = false;
    pthread_t setter = test_thread_start(keep_setting, &stop);
    for (int i = 0; i < 40 && !test_failures(); i++) {
        pid_t child = fork();
        if (child == 0) {
            alarm(20);
            /* An exec, because sanitizers would report the setter at any kind of exit. */
            execlp(gpuctx_set_option("debug", "on") ? "false" : "true", "child", NULL);
            abort();
        }
        int status = -1;
        CHECK(child > 0 && waitpid(child, &status, 0) == child);
        CHECK_THAT(status, ==, 0);
    }
    stop = true;
    test_thread_join(setter);
}

static void the_manual_lists_every_option(void)
{
    static char page[32768];
    char line[4096];
    const char *root = getenv("top_srcdir");
    snprintf(line, sizeof line, "%s/docs/options.md", root ? root : ".");
    FILE *file = fopen(line, "r");
    if (!file && !root)
        test_skip("needs top_srcdir, which `make check` sets");
    REQUIRE(file != NULL);
    page[fread(page, 1, sizeof page - 1, file)] = '\0';
    fclose(file);

    for (gx_option option = 0; option < GX_OPT_COUNT; option++) {
        const gx_option_spec *spec = &gx_option_table[option];
        const char *fallback = *spec->fallback ? spec->fallback : "unset";
        snprintf(line, sizeof line, "\n| `%s` | %s | %s |", spec->name,
                 option == GX_OPT_BACKEND ? "cuda" : fallback, spec->at_start ? "start" : "any");
        if (!strstr(page, line))
            FAIL("docs/options.md has no row that starts%s", line);
    }
    size_t rows = 0;
    for (const char *at = page; (at = strstr(at, "\n| `")); at++)
        rows++;
    CHECK_THAT(rows, ==, GX_OPT_COUNT);
}

TEST_MAIN(TEST_CASE(a_call_beats_the_variable_beats_the_default),
          TEST_CASE(an_empty_variable_is_unset),
          TEST_CASE(a_bad_variable_is_named_and_can_be_overridden),
          TEST_CASE(variables_are_read_at_each_start),
          TEST_CASE(start_up_options_wait_for_shutdown), TEST_CASE(bad_arguments_are_refused),
          TEST_CASE(options_allocate_nothing), TEST_ISOLATED(a_fork_before_first_use_holds_no_lock),
          TEST_CASE(the_manual_lists_every_option))
