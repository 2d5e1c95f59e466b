#include "arguments.h"

#include "../common/output.h"

#include <gpuctx/library.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char help[] =
    "Usage: gpuctx-replay [OPTION]... TRACE\n"
    "Plays a trace on libgpuctx's allocator, with no GPU, and prints the peaks.\n"
    "TRACE is a file that GPUCTX_TRACE wrote, lines of `a ID BYTES` and `f ID`, or - for stdin.\n"
    "\n"
    "  --device-limit SIZE      would it fit in SIZE? Such as 8G, or 50%\n"
    "  --host-device-size SIZE  the memory of each device (64 GiB)\n"
    "  --backing KIND           pages or slabs\n"
    "  --NAME VALUE             any other option that gpuctx-info lists\n"
    "  --svg FILE               draw live and held bytes over time\n"
    "  --json                   print JSON\n"
    "  --quiet                  show no progress\n"
    "  --help, --version\n"
    "\n"
    "The exit status is 0 if it fits, 1 if it does not, and 2 after an error.\n";

static bool set_library_option(char *name, const char *value)
{
    for (char *dash = name; (dash = strchr(dash, '-'));)
        *dash = '_';
    gpuctx_option_info info = {.struct_size = sizeof info};
    if (gpuctx_set_option(name, value) != GPUCTX_OK || gpuctx_get_option(name, &info) != GPUCTX_OK)
        return output_error("%s", gpuctx_last_error());
    if (strcmp(info.name, "backend") == 0 || strcmp(info.name, "trace") == 0)
        return output_error("option %s cannot be set for a replay", info.name);
    return true;
}

/* Takes `--NAME=VALUE` or `--NAME VALUE`, and leaves `*at` on the last word that it took. */
static bool read_valued(char ***at, arguments *given)
{
    char *name = **at + 2;
    char *value = strchr(name, '=');
    if (value)
        *value++ = '\0';
    else
        value = *++*at;
    if (!value || !*value)
        return output_error("--%s is unknown or needs a value; see --help", name);
    if (strcmp(name, "svg") != 0)
        return set_library_option(name, value);
    given->svg = value;
    return true;
}

static bool read_word(char ***at, arguments *given)
{
    const char *word = **at;
    if (strcmp(word, "--json") == 0)
        given->json = true;
    else if (strcmp(word, "--quiet") == 0)
        given->quiet = true;
    else if (output_about(word, help))
        given->done = true;
    else if (strncmp(word, "--", 2) == 0)
        return read_valued(at, given);
    else if (word[0] == '-' && word[1])
        return output_error("there is no option %s; see --help", word);
    else if (given->trace)
        return output_error("it takes one trace, but got %s and %s", given->trace, word);
    else
        given->trace = word;
    return true;
}

bool arguments_read(char **argv, arguments *given)
{
    /* In the shell that made the trace, the library would overwrite it. */
    unsetenv("GPUCTX_TRACE");
    if (gpuctx_set_option("backend", "host") != GPUCTX_OK ||
        gpuctx_set_option("host_devices", "64") != GPUCTX_OK ||
        gpuctx_set_option("idle_age", "none") != GPUCTX_OK)
        return output_error("%s", gpuctx_last_error());
    for (char **at = argv + 1; *at && !given->done; at++)
        if (!read_word(&at, given))
            return false;
    return given->done || given->trace || output_error("name a trace; see --help");
}
