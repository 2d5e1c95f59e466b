#include "base/option_parse.h"

#include <string.h>

/* A number as typed: its whole part, and its digits after the point. */
typedef struct decimal {
    uint64_t whole;
    const char *fraction;
    size_t fraction_length;
} decimal;

static const char *skip_spaces(const char *text)
{
    return text + strspn(text, " \t\r\n");
}

static size_t count_digits(const char *text)
{
    return strspn(text, "0123456789");
}

static int fold(char c)
{
    if (c >= 'A' && c <= 'Z')
        return c - 'A' + 'a';
    return c == '-' ? '_' : c;
}

bool gx_option_blank(const char *text)
{
    return !text || !*skip_spaces(text);
}

bool gx_option_spells(const char *text, const char *word)
{
    for (text = skip_spaces(text); *word; text++, word++)
        if (fold(*text) != fold(*word))
            return false;
    return gx_option_blank(text);
}

static bool find_word(const char *text, const char *const *words, uint64_t *index)
{
    for (*index = 0; words[*index]; ++*index)
        if (gx_option_spells(text, words[*index]))
            return true;
    return false;
}

/* The read_ functions return what follows the number, or NULL. */
static const char *read_whole(const char *text, uint64_t *value)
{
    text = skip_spaces(text);
    size_t length = count_digits(text);
    *value = 0;
    for (size_t i = 0; i < length; i++)
        if (__builtin_mul_overflow(*value, 10, value) ||
            __builtin_add_overflow(*value, text[i] - '0', value))
            return NULL;
    return length ? text + length : NULL;
}

static const char *read_decimal(const char *text, decimal *number)
{
    *number = (decimal){0};
    text = skip_spaces(text);
    if (text[0] != '.' || !count_digits(text + 1))
        text = read_whole(text, &number->whole);
    if (!text || *text != '.')
        return text;
    number->fraction = text + 1;
    number->fraction_length = count_digits(number->fraction);
    return number->fraction + number->fraction_length;
}

/* number * unit, rounded down exactly however many digits there are. False above `most`. */
static bool scale(decimal number, uint64_t unit, uint64_t most, uint64_t *value)
{
    uint64_t part = 0;
    for (size_t i = number.fraction_length; i-- > 0;)
        part = (part + unit * (uint64_t)(number.fraction[i] - '0')) / 10;
    if (number.whole > most / unit)
        return false;
    *value = number.whole * unit + part;
    return *value <= most;
}

/* The bytes in a unit, or 0. */
static uint64_t unit_size(const char *text)
{
    static const char *const bytes[] = {"", "b", "byte", "bytes", NULL};
    static const char *const endings[] = {"", "b", "i", "ib", NULL};
    static const char prefixes[] = "kmgtp";
    uint64_t which;
    if (find_word(text, bytes, &which))
        return 1;
    text = skip_spaces(text);
    const char *prefix = strchr(prefixes, fold(*text));
    if (!prefix || !find_word(text + 1, endings, &which))
        return 0;
    if (*endings[which] && skip_spaces(text + 1) != text + 1)
        return 0; /* "M B" */
    return (uint64_t)1024 << (10 * (prefix - prefixes));
}

static bool parse_size(const char *text, uint64_t *value)
{
    decimal number;
    text = read_decimal(text, &number);
    uint64_t unit = text ? unit_size(text) : 0;
    /* "0.8" is a forgotten unit or a share, never a number of bytes. */
    if (unit == 1 && number.fraction && strspn(number.fraction, "0") < number.fraction_length)
        return false;
    return unit && scale(number, unit, GX_OPTION_MAX_SIZE, value);
}

static bool parse_limit(const char *text, uint64_t *value)
{
    *value = GX_LIMIT_NONE;
    if (gx_option_spells(text, "none") || gx_option_spells(text, "unlimited"))
        return true;
    decimal number;
    const char *rest = read_decimal(text, &number);
    if (!rest || !gx_option_spells(rest, "%"))
        return parse_size(text, value);
    if (!scale(number, GX_MILLION / 100, GX_MILLION, value))
        return false;
    *value |= GX_LIMIT_SHARE;
    return true;
}

static bool parse_time(const char *text, uint64_t *value)
{
    static const char *const units[] = {"ns", "us", "ms", "s", NULL};
    static const uint64_t nanoseconds[] = {1, 1000, GX_MILLION, 1000 * GX_MILLION};
    *value = GX_OPT_NEVER;
    if (gx_option_spells(text, "none"))
        return true;
    decimal number;
    uint64_t unit;
    text = read_decimal(text, &number);
    return text && find_word(text, units, &unit) &&
           scale(number, nanoseconds[unit], GX_OPTION_MAX_TIME, value) && *value > 0;
}

static bool parse_number(const gx_option_spec *spec, const char *text, uint64_t *value)
{
    if (find_word(text, spec->words, value)) {
        *value = GX_OPT_AUTO;
        return true;
    }
    text = read_whole(text, value);
    return text && gx_option_blank(text) && *value >= spec->least && *value <= spec->most;
}

static bool parse_choice(const gx_option_spec *spec, const char *text, uint64_t *value)
{
    static const char *const switches[] = {"off", "on",    "0",    "1", "no",
                                           "yes", "false", "true", NULL};
    if (find_word(text, spec->words, value))
        return true;
    /* What can be off can be switched on, to its second word. */
    if (strcmp(spec->words[0], "off") != 0 || !find_word(text, switches, value))
        return false;
    *value %= 2;
    return true;
}

static const char *read_device_range(const char *text, uint64_t *devices)
{
    uint64_t first;
    text = read_whole(text, &first);
    uint64_t last = first;
    if (text && *skip_spaces(text) == '-')
        text = read_whole(skip_spaces(text) + 1, &last);
    if (!text || first > last || last > 63)
        return NULL;
    *devices |= (UINT64_MAX << first) & (UINT64_MAX >> (63 - last));
    return skip_spaces(text);
}

static bool parse_devices(const char *text, uint64_t *value)
{
    *value = UINT64_MAX;
    if (gx_option_spells(text, "all"))
        return true;
    *value = 0;
    text = read_device_range(text, value);
    while (text && *text == ',')
        text = read_device_range(text + 1, value);
    return text && !*text;
}

static bool parse_kind(const gx_option_spec *spec, const char *text, uint64_t *value)
{
    switch (spec->kind) {
    case GX_KIND_CHOICE:
        return parse_choice(spec, text, value);
    case GX_KIND_NUMBER:
        return parse_number(spec, text, value);
    case GX_KIND_SIZE:
        return parse_size(text, value) && *value >= spec->least;
    case GX_KIND_LIMIT:
        return parse_limit(text, value);
    case GX_KIND_TIME:
        return parse_time(text, value);
    case GX_KIND_DEVICES:
        return parse_devices(text, value);
    default:
        return strlen(text) < GX_OPTION_TEXT_SIZE;
    }
}

bool gx_option_parse(const gx_option_spec *spec, const char *text, uint64_t *value)
{
    uint64_t parsed = 0;
    if (!parse_kind(spec, text, &parsed))
        return false;
    *value = parsed;
    return true;
}
