/* What each kind of option takes and refuses. */
#include "options/expect.h"

#include "base/options.h"

#include <locale.h>

static void takes(const char *name, const char *typed, const char *meaning)
{
    CHECK_OK(gpuctx_set_option(name, typed));
    expect_option(name, meaning, GPUCTX_FROM_CALL);
}

static void refuses_each(const char *name, const char *const *texts)
{
    gpuctx_option_info before = option_info(name);
    for (; *texts; texts++) {
        if (gpuctx_set_option(name, *texts) != GPUCTX_ERR_INVALID)
            FAIL("%s took \"%s\"", name, *texts);
        CHECK_MESSAGE(name);
        CHECK_MESSAGE(before.takes);
        expect_option(name, before.value, before.source);
    }
}

#define REFUSES(name, ...) refuses_each(name, (const char *const[]){__VA_ARGS__, NULL})

static void sizes_are_binary_in_any_spelling(void)
{
    const char *const same[] = {"512M", "512 MiB", "512mb",     " 512\tMi\r\n",
                                ".5G",  "0.5 gIb", "536870912", "524288.0 KB"};
    for (size_t i = 0; i < TEST_COUNT(same); i++)
        takes("reduction_size", same[i], "512 MiB");
    takes("reduction_size", "1.5g", "1536 MiB");
    takes("reduction_size", "010 bytes", "10 B");
    takes("reduction_size", "2T", "2 TiB");
    takes("prefetch_threshold", "0", "0 B");
}

static void fractions_round_down_exactly(void)
{
    takes("scalar_size", "0.1k", "102 B");
    takes("scalar_size", "0.99999999999999999999999999999999P", "1125899906842623 B");
    takes("scalar_size", "1.000000000931322574615478515625G", "1073741825 B");
    takes("scalar_size", "1.000000000931322574615478515624G", "1 GiB");
}

static void bad_sizes_are_refused(void)
{
    REFUSES("allocation_size", "0", "0.0001k", "-1", "+1", "M", ".", ".k", "1.5", "1,5G", "1 2",
            "1e3", "0x10", "5 M B", "5MM", "5 megs", "1.2.3M", "50%", "none", "nan");
}

static void sizes_do_not_overflow(void)
{
    takes("allocation_size", "1024P", "1024 PiB");
    REFUSES("allocation_size", "1024.001P", "16385P", "18446744073709551615",
            "18446744073709551617", "18014398509481985k", "99999999999999999999999999");
    REFUSES("device_limit", "9223372036854775808", "1844674407370956%");
}

static void limits_take_sizes_shares_and_none(void)
{
    takes("device_limit", "80%", "80%");
    takes("device_limit", " 12.50 % ", "12.5%");
    takes("device_limit", "100%", "100%");
    takes("device_limit", "8 GiB", "8 GiB");
    takes("device_limit", "NONE", "none");
    takes("device_limit", "unlimited", "none");
    takes("idle_limit", "0", "0 B");
    takes("idle_limit", "0%", "0%");
    REFUSES("device_limit", "101%", "100.01%", "-5%", "%", "80%%", "8G%", "0.8");
}

static size_t limit_of(const char *text, size_t total)
{
    CHECK_OK(gpuctx_set_option("device_limit", text));
    return gx_option_limit(GX_OPT_DEVICE_LIMIT, total);
}

static void limits_become_bytes(void)
{
    CHECK_THAT(limit_of("80%", 80 * GX_GIB), ==, 64 * GX_GIB);
    CHECK_THAT(limit_of("0.25%", 1000), ==, 2);
    CHECK_THAT(limit_of("3G", GX_GIB), ==, 3 * GX_GIB);
    CHECK(limit_of("50%", SIZE_MAX) == SIZE_MAX / 2);
    CHECK(limit_of("none", GX_GIB) == SIZE_MAX);
}

static void times_become_nanoseconds(void)
{
    takes("idle_age", "10 s", "10 s");
    CHECK_THAT(gx_option_value(GX_OPT_IDLE_AGE), ==, 10000000000);
    takes("idle_age", "1.5s", "1500 ms");
    takes("idle_age", " 250 MS ", "250 ms");
    CHECK_THAT(gx_option_value(GX_OPT_IDLE_AGE), ==, 250000000);
    takes("idle_age", ".0015ms", "1500 ns");
    takes("idle_age", "3600000000us", "3600 s");
    takes("idle_age", "None", "none");
    CHECK(gx_option_value(GX_OPT_IDLE_AGE) == UINT64_MAX);
    REFUSES("idle_age", "0", "0 s", "0.1 ns", "10", "s", "-1 s", "1 m", "1 m s", "1,5 s", "50%",
            "1152921505 s", "18446744073709551615 ns");
}

static void numbers_keep_to_their_range(void)
{
    takes("host_devices", " 64 ", "64");
    REFUSES("host_devices", "0", "65", "-1", "2.0", "2k", "two", "auto", "18446744073709551618");
    takes("copy_threads", "0", "0");
    takes("copy_threads", "Auto", "auto");
    CHECK(gx_option_value(GX_OPT_COPY_THREADS) == GX_OPT_AUTO);
    REFUSES("copy_threads", "65", "18446744073709551615");
}

static void flags_take_the_usual_words(void)
{
    const char *const words[] = {"0", "1", "OFF", "On", "no", "YES", "False", "true"};
    for (size_t i = 0; i < TEST_COUNT(words); i++) {
        takes("debug", words[i], i % 2 ? "on" : "off");
        CHECK_THAT(gx_option_value(GX_OPT_DEBUG), ==, i % 2);
    }
    REFUSES("debug", "2", "o", "onn", "on off");
    takes("report", "1", "text");
}

static void means(gx_option option, const char *word, uint64_t value)
{
    takes(gpuctx_option_name(option), word, word);
    CHECK_THAT(gx_option_value(option), ==, value);
}

static void choices_match_their_enumerators(void)
{
    means(GX_OPT_AFFINITY, "follow", GX_AFFINITY_FOLLOW);
    means(GX_OPT_AFFINITY, "round-robin", GX_AFFINITY_ROUND_ROBIN);
    means(GX_OPT_AFFINITY, "least-loaded", GX_AFFINITY_LEAST_LOADED);
    means(GX_OPT_AFFINITY, "local-rank", GX_AFFINITY_LOCAL_RANK);
    means(GX_OPT_AFFINITY, "numa", GX_AFFINITY_NUMA);
    means(GX_OPT_BACKING, "auto", GX_BACKING_AUTO);
    means(GX_OPT_BACKING, "pages", GX_BACKING_PAGES);
    means(GX_OPT_BACKING, "slabs", GX_BACKING_SLABS);
    means(GX_OPT_REPORT, "off", GX_REPORT_OFF);
    means(GX_OPT_REPORT, "text", GX_REPORT_TEXT);
    means(GX_OPT_REPORT, "json", GX_REPORT_JSON);
    takes("affinity", " ROUND_Robin ", "round-robin");
    REFUSES("affinity", "round", "1", "on");
}

static void devices_are_a_list_of_ranges(void)
{
    takes("devices", " 3 , 1,1, 5 - 7 ", "1,3,5,6,7");
    CHECK_THAT(gx_option_value(GX_OPT_DEVICES), ==, 0xea);
    takes("devices", "63", "63");
    takes("devices", "0-63", "all");
    takes("devices", "ALL", "all");
    REFUSES("devices", "64", "0-64", "3-1", "-1", "1-", ",", "0,", "0,,1", "0 1", "all,1", "gpu0");
}

static void a_path_is_kept_as_it_is(void)
{
    char path[4097] = {0};
    takes("trace", "My Traces/ü.txt", "My Traces/ü.txt");
    memset(path, 'a', 4095);
    takes("trace", path, path);
    path[4095] = 'a';
    REFUSES("trace", path);
}

static void messages_quote_only_printable_text(void)
{
    REFUSES("debug", "\033[2J\xff%s");
    CHECK_MESSAGE("\"?[2J?%s\"");
}

static void the_locale_changes_nothing(void)
{
    /* Turkish has a decimal comma, and its I is not the capital of i. */
    if (!setlocale(LC_ALL, "tr_TR.UTF-8"))
        test_skip("needs the locale tr_TR.UTF-8");
    takes("DEVICE_LIMIT", "1.5 GIB", "1536 MiB");
    takes("idle_limit", "12.5%", "12.5%");
    test_setenv("GPUCTX_PINNED_LIMIT", "2g");
    expect_option("pinned_limit", "2 GiB", GPUCTX_FROM_ENVIRONMENT);
}

TEST_MAIN(TEST_CASE(sizes_are_binary_in_any_spelling), TEST_CASE(fractions_round_down_exactly),
          TEST_CASE(bad_sizes_are_refused), TEST_CASE(sizes_do_not_overflow),
          TEST_CASE(limits_take_sizes_shares_and_none), TEST_CASE(limits_become_bytes),
          TEST_CASE(times_become_nanoseconds), TEST_CASE(numbers_keep_to_their_range),
          TEST_CASE(flags_take_the_usual_words), TEST_CASE(choices_match_their_enumerators),
          TEST_CASE(devices_are_a_list_of_ranges), TEST_CASE(a_path_is_kept_as_it_is),
          TEST_CASE(messages_quote_only_printable_text), TEST_ISOLATED(the_locale_changes_nothing))
