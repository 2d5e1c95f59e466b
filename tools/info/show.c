/* The survey as text and as JSON. */
#include "survey.h"

#include "base/units.h"

#include <stdio.h>
#include <string.h>

typedef struct problem {
    char text[1024];
} problem;

/* Copies the problem at `*offset`, and moves past it. */
static bool next_problem(const survey *found, size_t *offset, problem *out)
{
    if (*offset >= found->problems.length)
        return false;
    const char *start = found->problems.data + *offset;
    size_t length = strcspn(start, "\n");
    (void)snprintf(out->text, sizeof out->text, "%.*s", (int)length, start);
    *offset += length + 1;
    return true;
}

static const char *source_of(const gpuctx_option_info *option)
{
    return option->source == GPUCTX_FROM_DEFAULT ? "default" : "environment";
}

void survey_write_text(const survey *found, gx_text *out)
{
    gx_text_add(out, "libgpuctx %s, backend %s\n\nDevices:%s\n", gpuctx_version(),
                found->backend ? found->backend : "unknown", found->device_count ? "" : " none");
    for (size_t i = 0; i < found->device_count; i++) {
        const gpuctx_device_info *device = &found->devices[i];
        gx_text_add(out, "  %zu: %s, %s, %d multiprocessors", i, device->name,
                    gx_size(device->total_bytes).text, device->multiprocessors);
        if (device->numa_node >= 0)
            gx_text_add(out, ", NUMA node %d", device->numa_node);
        gx_text_add(out, "%s\n", device->allowed ? "" : " (left out by option devices)");
    }
    gx_text_add(out, "\nOptions:\n");
    for (size_t i = 0; i < found->option_count; i++) {
        const gpuctx_option_info *option = &found->options[i];
        const char *value = option->value[0] ? option->value : "(empty)";
        gx_text_add(out, "  %-19s %-12s %-12s %s\n", option->name, option->takes ? value : "(bad)",
                    source_of(option), option->takes ? option->help : "See below");
    }
    if (found->problems.length)
        gx_text_add(out, "\nProblems:\n");
    problem each;
    for (size_t offset = 0; next_problem(found, &offset, &each);)
        gx_text_add(out, "  %s\n", each.text);
}

static void add_text_or_null(gx_text *out, const char *text)
{
    if (text)
        gx_text_add_json(out, text);
    else
        gx_text_add(out, "null");
}

void survey_write_json(const survey *found, gx_text *out)
{
    gx_text_add(out, "{\"version\": \"%s\", \"backend\": ", gpuctx_version());
    add_text_or_null(out, found->backend);
    gx_text_add(out, ",\n \"devices\": [");
    for (size_t i = 0; i < found->device_count; i++) {
        const gpuctx_device_info *device = &found->devices[i];
        gx_text_add(out, "%s\n  {\"device\": %zu, \"name\": ", i ? "," : "", i);
        gx_text_add_json(out, device->name);
        gx_text_add(out,
                    ", \"total_bytes\": %zu, \"multiprocessors\": %d, \"numa_node\": %d, "
                    "\"allowed\": %s}",
                    device->total_bytes, device->multiprocessors, device->numa_node,
                    device->allowed ? "true" : "false");
    }
    gx_text_add(out, "],\n \"options\": {");
    for (size_t i = 0; i < found->option_count; i++) {
        const gpuctx_option_info *option = &found->options[i];
        gx_text_add(out, "%s\n  \"%s\": {\"source\": \"%s\", \"value\": ", i ? "," : "",
                    option->name, source_of(option));
        add_text_or_null(out, option->takes ? option->value : NULL);
        gx_text_add(out, "}");
    }
    gx_text_add(out, "},\n \"problems\": [");
    problem each;
    const char *comma = "";
    for (size_t offset = 0; next_problem(found, &offset, &each); comma = ",") {
        gx_text_add(out, "%s\n  ", comma);
        gx_text_add_json(out, each.text);
    }
    gx_text_add(out, "]}\n");
}
