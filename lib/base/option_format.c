#include "base/option_format.h"

#include <inttypes.h>
#include <stdio.h>

/* Unlike gx_size this never rounds: 1.5 GiB is "1536 MiB". */
static void format_size(uint64_t bytes, char *text)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", NULL};
    size_t unit = 0;
    for (; bytes && bytes % 1024 == 0 && units[unit + 1]; bytes /= 1024)
        unit++;
    (void)snprintf(text, GX_OPTION_TEXT_SIZE, "%" PRIu64 " %s", bytes, units[unit]);
}

static void format_time(uint64_t nanoseconds, char *text)
{
    static const char *const units[] = {"ns", "us", "ms", "s", NULL};
    size_t unit = 0;
    uint64_t count = nanoseconds;
    for (; count % 1000 == 0 && units[unit + 1]; count /= 1000)
        unit++;
    (void)snprintf(text, GX_OPTION_TEXT_SIZE, "%" PRIu64 " %s", count, units[unit]);
}

static void format_share(uint64_t millionths, char *text)
{
    int length = snprintf(text, GX_OPTION_TEXT_SIZE, "%" PRIu64 ".%04" PRIu64, millionths / 10000,
                          millionths % 10000);
    while (text[length - 1] == '0')
        length--;
    if (text[length - 1] == '.')
        length--;
    text[length] = '%';
    text[length + 1] = '\0';
}

static void format_devices(uint64_t devices, char *text)
{
    size_t length = 0;
    for (; devices; devices &= devices - 1)
        length += (size_t)snprintf(text + length, GX_OPTION_TEXT_SIZE - length, "%s%d",
                                   length ? "," : "", __builtin_ctzll(devices));
}

/* The word that stands for the value, or NULL. */
static const char *word_for(const gx_option_spec *spec, uint64_t value)
{
    if (spec->kind == GX_KIND_CHOICE)
        return spec->words[value];
    if (value != UINT64_MAX)
        return NULL;
    if (spec->kind == GX_KIND_NUMBER)
        return spec->words[0];
    return spec->kind == GX_KIND_DEVICES ? "all" : "none";
}

void gx_option_format(const gx_option_spec *spec, uint64_t value, char text[GX_OPTION_TEXT_SIZE])
{
    const char *word = word_for(spec, value);
    if (word)
        (void)snprintf(text, GX_OPTION_TEXT_SIZE, "%s", word);
    else if (spec->kind == GX_KIND_NUMBER)
        (void)snprintf(text, GX_OPTION_TEXT_SIZE, "%" PRIu64, value);
    else if (spec->kind == GX_KIND_DEVICES)
        format_devices(value, text);
    else if (spec->kind == GX_KIND_TIME)
        format_time(value, text);
    else if (value & GX_LIMIT_SHARE)
        format_share(value & ~GX_LIMIT_SHARE, text);
    else
        format_size(value, text);
}
