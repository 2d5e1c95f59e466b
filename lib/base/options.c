/* Which value each option has: a call's, else its variable's, else the default. */
#include "base/options.h"

#include "base/lifecycle.h"
#include "base/lock.h"
#include "base/option_format.h"
#include "base/option_parse.h"
#include "base/process.h"

#include <gpuctx/library.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct setting {
    uint64_t value;
    const char *text;
    gpuctx_option_source source;
} setting;

typedef struct short_text {
    char text[64];
} short_text;

/* The lock guards every write. Until start only the values that came from a call are valid. */
static gx_lock lock = GX_LOCK(GX_RANK_LEAF);
static bool started;
static _Atomic uint64_t values[GX_OPT_COUNT];
static gpuctx_option_source sources[GX_OPT_COUNT];
static char trace_path[GX_OPTION_TEXT_SIZE]; /* the only option that is text */

static void lock_options(void)
{
    gx_lock_take(&lock);
}

static void unlock_options(void)
{
    gx_lock_drop(&lock);
}

/* A child forked before first use may start the library, so it must find the lock free. */
__attribute__((constructor(101))) static void hold_lock_across_forks(void)
{
    (void)pthread_atfork(lock_options, unlock_options, unlock_options);
}

/* The start of what the user typed, safe to print. */
static short_text excerpt(const char *text)
{
    short_text out = {{0}};
    size_t length = 0;
    for (; text[length] && length < sizeof out.text - sizeof "..."; length++)
        out.text[length] = (char)(text[length] >= ' ' && text[length] <= '~' ? text[length] : '?');
    if (text[length])
        memcpy(out.text + length, "...", sizeof "...");
    return out;
}

static short_text variable_name(gx_option option)
{
    short_text name;
    (void)snprintf(name.text, sizeof name.text, "GPUCTX_%s", gx_option_table[option].name);
    for (char *c = name.text; *c; c++)
        if (*c >= 'a' && *c <= 'z')
            *c = (char)(*c - 'a' + 'A');
    return name;
}

static gpuctx_status find_option(const char *name, gx_option *option)
{
    char known[512];
    size_t length = 0;
    for (*option = 0; *option < GX_OPT_COUNT; ++*option) {
        const char *candidate = gx_option_table[*option].name;
        if (gx_option_spells(name, candidate))
            return GPUCTX_OK;
        if (length < sizeof known)
            length += (size_t)snprintf(known + length, sizeof known - length, "%s%s",
                                       length ? ", " : "", candidate);
    }
    return gx_fail(GPUCTX_ERR_INVALID, "there is no option \"%s\"; the options are %s",
                   excerpt(name).text, known);
}

/* What the option would be if a call gave it `text`, which may be blank. */
static gpuctx_status evaluate(gx_option option, const char *text, setting *out)
{
    const gx_option_spec *spec = &gx_option_table[option];
    short_text variable = variable_name(option);
    *out = (setting){.text = text, .source = GPUCTX_FROM_CALL};
    if (gx_option_blank(out->text))
        *out = (setting){.text = secure_getenv(variable.text), .source = GPUCTX_FROM_ENVIRONMENT};
    if (gx_option_blank(out->text))
        *out = (setting){.text = spec->fallback, .source = GPUCTX_FROM_DEFAULT};
    if (gx_option_parse(spec, out->text, &out->value))
        return GPUCTX_OK;
    return gx_fail(GPUCTX_ERR_INVALID, "%s is \"%s\", but option %s takes %s",
                   out->source == GPUCTX_FROM_CALL ? "the value" : variable.text,
                   excerpt(out->text).text, spec->name, spec->takes);
}

static bool differs(gx_option option, const setting *wanted)
{
    if (option == GX_OPT_TRACE)
        return strcmp(trace_path, wanted->text) != 0;
    return values[option] != wanted->value;
}

static void store(gx_option option, const setting *wanted)
{
    /* Readers of the path take no lock, so an equal one is not written again. */
    if (option == GX_OPT_TRACE && differs(option, wanted))
        memcpy(trace_path, wanted->text, strlen(wanted->text) + 1);
    values[option] = wanted->value;
    sources[option] = wanted->source;
}

static gpuctx_status set(gx_option option, const char *text)
{
    GX_LOCKED(&lock);
    if (!started && gx_option_blank(text)) {
        sources[option] = GPUCTX_FROM_DEFAULT; /* start will read the variable */
        return GPUCTX_OK;
    }
    setting wanted;
    GX_TRY(evaluate(option, text, &wanted));
    if (started && gx_option_table[option].at_start && differs(option, &wanted))
        return gx_fail(GPUCTX_ERR_STATE,
                       "option %s is read at start-up; set it before first use, or after "
                       "gpuctx_shutdown",
                       gx_option_table[option].name);
    store(option, &wanted);
    return GPUCTX_OK;
}

static gpuctx_status get(gx_option option, gpuctx_option_info *info)
{
    GX_LOCKED(&lock);
    setting now = {values[option], trace_path, sources[option]};
    if (!started && now.source != GPUCTX_FROM_CALL)
        GX_TRY(evaluate(option, NULL, &now));
    info->source = now.source;
    if (option == GX_OPT_TRACE)
        (void)snprintf(info->value, sizeof info->value, "%s", now.text);
    else
        gx_option_format(&gx_option_table[option], now.value, info->value);
    return GPUCTX_OK;
}

gpuctx_status gx_options_start(void)
{
    GX_LOCKED(&lock);
    for (gx_option option = 0; !started && option < GX_OPT_COUNT; option++) {
        if (sources[option] == GPUCTX_FROM_CALL)
            continue;
        setting wanted;
        GX_TRY(evaluate(option, NULL, &wanted));
        store(option, &wanted);
    }
    started = true;
    return GPUCTX_OK;
}

void gx_options_stop(void)
{
    GX_LOCKED(&lock);
    started = false;
}

uint64_t gx_option_value(gx_option option)
{
    return atomic_load_explicit(&values[option], memory_order_relaxed);
}

size_t gx_option_limit(gx_option option, size_t total)
{
    uint64_t limit = gx_option_value(option);
    if (limit == GX_LIMIT_NONE)
        return SIZE_MAX;
    if (!(limit & GX_LIMIT_SHARE))
        return limit;
    uint64_t millionths = limit & ~GX_LIMIT_SHARE;
    return total / GX_MILLION * millionths + total % GX_MILLION * millionths / GX_MILLION;
}

const char *gx_option_text(gx_option option)
{
    if (option == GX_OPT_TRACE)
        return trace_path;
    return gx_option_table[option].words[gx_option_value(option)];
}

gpuctx_status gpuctx_set_option(const char *name, const char *value)
{
    GX_PLAIN_CALL();
    GX_REQUIRE(name);
    gx_option option;
    GX_TRY(find_option(name, &option));
    GX_TRY(set(option, value));
    if (option == GX_OPT_DEVICE_LIMIT || option == GX_OPT_PINNED_LIMIT ||
        option == GX_OPT_IDLE_LIMIT || option == GX_OPT_IDLE_AGE)
        gx_lifecycle.limit_changed();
    return GPUCTX_OK;
}

gpuctx_status gpuctx_get_option(const char *name, gpuctx_option_info *info)
{
    GX_PLAIN_CALL();
    GX_REQUIRE(name);
    GX_REQUIRE(info);
    gx_option option;
    GX_TRY(find_option(name, &option));
    const gx_option_spec *spec = &gx_option_table[option];
    gpuctx_option_info full = {.name = spec->name, .takes = spec->takes, .help = spec->help};
    GX_TRY(get(option, &full));
    return gx_struct_out(info, &full, sizeof full,
                         offsetof(gpuctx_option_info, value) + sizeof full.value);
}

const char *gpuctx_option_name(size_t index)
{
    return index < GX_OPT_COUNT ? gx_option_table[index].name : NULL;
}
