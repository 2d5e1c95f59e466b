/* The findings as text and as JSON. */
#include "findings.h"

#include "base/units.h"

#include <gpuctx/library.h>
#include <inttypes.h>
#include <string.h>

/* Finds the next option that the user has set, by flag or variable. */
static bool next_option(size_t *index, gpuctx_option_info *info)
{
    for (const char *name; (name = gpuctx_option_name((*index)++));) {
        info->struct_size = sizeof *info;
        bool ours = strcmp(name, "backend") == 0 || strcmp(name, "host_devices") == 0 ||
                    strcmp(name, "idle_age") == 0;
        if (!ours && gpuctx_get_option(name, info) == GPUCTX_OK &&
            info->source != GPUCTX_FROM_DEFAULT)
            return true;
    }
    return false;
}

static void write_pool_text(const pool_findings *pool, gx_text *out)
{
    gx_text_add(out, "peak live %s, peak held %s", gx_size(pool->peak.live).text,
                gx_size(pool->peak.held).text);
    if (pool->peak.live)
        gx_text_add(out, " (%.3f x live)", (double)pool->peak.held / (double)pool->peak.live);
    gx_text_add(out, ", live at the end %s\n", gx_size(pool->now.live).text);
}

void findings_write_text(const findings *found, gx_text *out)
{
    gpuctx_option_info info;
    for (size_t index = 0; next_option(&index, &info);)
        gx_text_add(out, "option %s: %s\n", info.name, info.value);
    gx_text_add(out, "allocations: %" PRIu64 ", frees: %" PRIu64 "\n", found->allocations,
                found->frees);
    for (int device = 0; device < TRACE_DEVICES; device++) {
        if (!found->devices[device].used)
            continue;
        gx_text_add(out, "device %d: ", device);
        write_pool_text(&found->devices[device], out);
    }
    if (found->pinned.used) {
        gx_text_add(out, "pinned: ");
        write_pool_text(&found->pinned, out);
    }
    for (size_t i = 0; i < TOP_CONTEXTS && found->top[i].peak; i++) {
        const context_findings *context = &found->top[i];
        gx_text_add(out, "context %" PRIu64 "%s", context->serial, context->label[0] ? " " : "");
        if (context->label[0])
            gx_text_add_json(out, context->label);
        gx_text_add(out, ": peak live %s\n", gx_size(context->peak).text);
    }
    if (found->failed_line)
        gx_text_add(out, "It does not fit; the figures end at line %" PRIu64 ": %s\n",
                    found->failed_line, found->failure);
    else
        gx_text_add(out, "It fits.\n");
}

static void write_pool_json(const pool_findings *pool, gx_text *out)
{
    gx_text_add(out, "\"live_peak\": %zu, \"held_peak\": %zu, \"live_bytes\": %zu}",
                pool->peak.live, pool->peak.held, pool->now.live);
}

void findings_write_json(const findings *found, gx_text *out)
{
    gx_text_add(out, "{\"fits\": %s, \"failure\": ", found->failed_line ? "false" : "true");
    if (found->failed_line) {
        gx_text_add(out, "{\"line\": %" PRIu64 ", \"message\": ", found->failed_line);
        gx_text_add_json(out, found->failure);
    }
    gx_text_add(out, "%s,\n \"options\": {", found->failed_line ? "}" : "null");
    const char *comma = "";
    gpuctx_option_info info;
    for (size_t index = 0; next_option(&index, &info); comma = ", ") {
        gx_text_add(out, "%s\"%s\": ", comma, info.name);
        gx_text_add_json(out, info.value);
    }
    gx_text_add(out, "},\n \"allocations\": %" PRIu64 ", \"frees\": %" PRIu64 ",\n \"devices\": [",
                found->allocations, found->frees);
    comma = "";
    for (int device = 0; device < TRACE_DEVICES; device++) {
        if (!found->devices[device].used)
            continue;
        gx_text_add(out, "%s\n  {\"device\": %d, ", comma, device);
        write_pool_json(&found->devices[device], out);
        comma = ",";
    }
    gx_text_add(out, "],\n \"pinned\": {");
    write_pool_json(&found->pinned, out);
    gx_text_add(out, ",\n \"contexts\": [");
    for (size_t i = 0; i < TOP_CONTEXTS && found->top[i].peak; i++) {
        gx_text_add(out, "%s\n  {\"context\": %" PRIu64 ", \"live_peak\": %zu, \"label\": ",
                    i ? "," : "", found->top[i].serial, found->top[i].peak);
        gx_text_add_json(out, found->top[i].label);
        gx_text_add(out, "}");
    }
    gx_text_add(out, "]}\n");
}
