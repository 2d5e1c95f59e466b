/* Seeded random text for every option. TEST_SEED picks another run. */
#include "support/support.h"

#include "base/option_format.h"
#include "base/option_parse.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROUNDS = 20000, MAX_PIECES = 6 };

/* In a heap block of its own size, so that a sanitizer sees any read past the end. */
static char *random_text(test_random *random)
{
    /* clang-format off */
    static const char *const pieces[] = {
        "0", "1", "7", "63", "64", "100", "1024", "999999999", "18446744073709551615", ".", ".5",
        ",", "-", "_", " ", "\t", "%", "k", "M", "g", "P", "i", "B", "bytes", "none", "all", "auto",
        "on", "OFF", "round-robin", "host", "json", "slabs", "s", "ms"};
    /* clang-format on */
    char text[MAX_PIECES * 32] = "";
    size_t length = 0;
    for (size_t count = 1 + test_random_below(random, MAX_PIECES); count > 0; count--)
        length += (size_t)snprintf(text + length, sizeof text - length, "%s",
                                   pieces[test_random_below(random, TEST_COUNT(pieces))]);
    if (test_random_below(random, 8) == 0)
        text[test_random_below(random, length)] = (char)test_random_next(random);
    char *copy = malloc(strlen(text) + 1);
    REQUIRE(copy != NULL);
    return memcpy(copy, text, strlen(text) + 1);
}

/* Gives whether the option took the text. */
static bool check_text(const gx_option_spec *spec, const char *text)
{
    const uint64_t untouched = 0x5eed;
    uint64_t value = untouched, again = untouched;
    if (!gx_option_parse(spec, text, &value)) {
        CHECK(value == untouched);
        return false;
    }
    if (spec->kind == GX_KIND_PATH)
        return true;
    char spelling[GX_OPTION_TEXT_SIZE];
    gx_option_format(spec, value, spelling);
    if (!gx_option_parse(spec, spelling, &again) || again != value)
        FAIL("%s=\"%s\" is written \"%s\", which means something else", spec->name, text, spelling);
    return true;
}

static void what_is_taken_survives_being_written(void)
{
    test_random random = test_random_start(0);
    unsigned taken[GX_OPT_COUNT] = {0};
    for (int round = 0; round < ROUNDS && !test_failures(); round++) {
        char *text = random_text(&random);
        for (gx_option option = 0; option < GX_OPT_COUNT; option++)
            taken[option] += check_text(&gx_option_table[option], text);
        free(text);
    }
    for (gx_option option = 0; option < GX_OPT_COUNT; option++)
        if (!taken[option])
            FAIL("%s took nothing, so the run says little", gx_option_table[option].name);
}

static void sizes_agree_with_wide_arithmetic(void)
{
    test_random random = test_random_start(1);
    for (int round = 0; round < ROUNDS && !test_failures(); round++) {
        uint64_t whole = test_random_next(&random) >> test_random_below(&random, 64);
        size_t millionths = test_random_below(&random, GX_MILLION);
        size_t unit = test_random_below(&random, 5);
        char text[64];
        snprintf(text, sizeof text, "%" PRIu64 ".%06zu%c", whole, millionths, "kMgTp"[unit]);

        size_t shift = 10 * (unit + 1);
        __uint128_t exact =
            ((__uint128_t)whole << shift) + ((__uint128_t)millionths << shift) / GX_MILLION;
        uint64_t value = 0;
        bool taken = gx_option_parse(&gx_option_table[GX_OPT_DEVICE_LIMIT], text, &value);
        if (taken != (exact <= GX_OPTION_MAX_SIZE) || (taken && value != exact))
            FAIL("\"%s\" gave %" PRIu64, text, value);
    }
}

TEST_MAIN(TEST_CASE(what_is_taken_survives_being_written),
          TEST_CASE(sizes_agree_with_wide_arithmetic))
