/* The findings as a chart of live and held bytes. */
#include "findings.h"

#include "base/units.h"

#include <inttypes.h>
#include <string.h>

enum { WIDTH = 960, LEFT = 100, RIGHT = 920, TOP = 70, BOTTOM = 370, ROW = 20, MOST_TICKS = 8 };

#define HELD_COLOUR "#c2410c"
#define LIVE_COLOUR "#1d4ed8"

typedef struct axes {
    size_t byte_step, bytes;
    uint64_t record_step, records;
} axes;

/* XML forbids control characters, U+FFFE and U+FFFF even as references. */
static void add_escaped(gx_text *out, const char *text)
{
    while (*text) {
        size_t length = gx_utf8_length(text);
        bool forbidden = length == 0 || (unsigned char)*text < ' ' ||
                         strncmp(text, "\xef\xbf\xbe", 3) == 0 ||
                         strncmp(text, "\xef\xbf\xbf", 3) == 0;
        if (forbidden)
            gx_text_add(out, "&#xfffd;");
        else if (strchr("<>&", *text))
            gx_text_add(out, "&#%d;", *text);
        else
            gx_text_add(out, "%.*s", (int)length, text);
        text += length ? length : 1;
    }
}

static void open_text(gx_text *out, double x, double y, const char *attributes)
{
    gx_text_add(out, "<text x='%.1f' y='%.1f' %s>", x, y, attributes);
}

static usage peak_of(const history *past)
{
    usage peak = {0};
    for (size_t i = 0; i < past->count; i++) {
        peak.live = gx_max(peak.live, past->points[i].live);
        peak.held = gx_max(peak.held, past->points[i].held);
    }
    return peak;
}

static axes choose_axes(const findings *found, usage peak)
{
    axes scale = {.byte_step = 1, .record_step = 1, .records = gx_max(found->records, 1)};
    size_t most = gx_max(gx_max(peak.live, peak.held), 1);
    while (most / scale.byte_step >= MOST_TICKS)
        scale.byte_step *= 2;
    scale.bytes = gx_round_up(most, scale.byte_step);
    for (int turn = 0; scale.records / scale.record_step >= MOST_TICKS; turn++)
        scale.record_step = turn % 3 == 1 ? scale.record_step / 2 * 5 : scale.record_step * 2;
    return scale;
}

static double x_of(const axes *scale, uint64_t record)
{
    return LEFT + (RIGHT - LEFT) * (double)gx_min(record, scale->records) / (double)scale->records;
}

static double y_of(const axes *scale, size_t bytes)
{
    return BOTTOM - (BOTTOM - TOP) * (double)bytes / (double)scale->bytes;
}

static void draw_axes(gx_text *out, const axes *scale)
{
    for (size_t bytes = 0; bytes <= scale->bytes; bytes += scale->byte_step) {
        double y = y_of(scale, bytes);
        gx_text_add(out, "<path d='M%d %.1fH%d' stroke='#ddd'/>", LEFT, y, RIGHT);
        open_text(out, LEFT - 8, y + 4, "text-anchor='end'");
        gx_text_add(out, "%s</text>\n", gx_size(bytes).text);
    }
    for (uint64_t record = 0; record <= scale->records; record += scale->record_step) {
        gx_text_add(out, "<path d='M%.1f %dv5' stroke='#888'/>", x_of(scale, record), BOTTOM);
        open_text(out, x_of(scale, record), BOTTOM + ROW, "text-anchor='middle'");
        gx_text_add(out, "%" PRIu64 "</text>\n", record);
    }
    open_text(out, (LEFT + RIGHT) / 2.0, BOTTOM + 2 * ROW, "text-anchor='middle'");
    gx_text_add(out, "records played</text>\n");
}

static void draw_curve(gx_text *out, const axes *scale, const history *past, bool held)
{
    gx_text_add(out, "<path id='%s' %s d='M%d %d", held ? "held" : "live",
                held ? "fill='none' stroke-width='2' stroke='" HELD_COLOUR "'"
                     : "fill-opacity='0.45' fill='" LIVE_COLOUR "'",
                LEFT, BOTTOM);
    for (size_t i = 0; i < past->count; i++)
        gx_text_add(out, "V%.1fH%.1f",
                    y_of(scale, held ? past->points[i].held : past->points[i].live),
                    x_of(scale, (uint64_t)(i + 1) << past->shift));
    if (!held)
        gx_text_add(out, "V%dZ", BOTTOM);
    gx_text_add(out, "'/>\n");
}

static void draw_heading(gx_text *out, const findings *found, usage peak)
{
    const char *slash = strrchr(found->file, '/');
    open_text(out, LEFT, 26, "font-size='16' font-weight='bold'");
    gx_text_add(out, "Device memory of ");
    add_escaped(out, slash ? slash + 1 : found->file);
    gx_text_add(out, "</text>\n");
    open_text(out, LEFT, 52, "fill='" HELD_COLOUR "'");
    gx_text_add(out, "held (line), peak %s</text>\n", gx_size(peak.held).text);
    open_text(out, LEFT + 240, 52, "fill='" LIVE_COLOUR "'");
    gx_text_add(out, "live (area), peak %s</text>\n", gx_size(peak.live).text);
    if (found->failed_line) {
        open_text(out, RIGHT, 52, "text-anchor='end' font-weight='bold'");
        gx_text_add(out, "out of memory at line %" PRIu64 "</text>\n", found->failed_line);
    }
}

void findings_write_svg(const findings *found, gx_text *out)
{
    int contexts = 0;
    while (contexts < TOP_CONTEXTS && found->top[contexts].peak)
        contexts++;
    int height = BOTTOM + (3 + contexts) * ROW;
    gx_text_add(out,
                "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' "
                "viewBox='0 0 %d %d' font-family='sans-serif' font-size='13'>\n"
                "<rect width='100%%' height='100%%' fill='white'/>\n",
                WIDTH, height, WIDTH, height);
    usage peak = peak_of(&found->history);
    axes scale = choose_axes(found, peak);
    draw_heading(out, found, peak);
    draw_axes(out, &scale);
    draw_curve(out, &scale, &found->history, false);
    draw_curve(out, &scale, &found->history, true);
    for (int i = 0; i < contexts; i++) {
        const context_findings *context = &found->top[i];
        open_text(out, LEFT, BOTTOM + (3 + i) * ROW + ROW / 2.0, "");
        gx_text_add(out, "context %" PRIu64 "%s", context->serial, context->label[0] ? " " : "");
        add_escaped(out, context->label);
        gx_text_add(out, ": peak live %s</text>\n", gx_size(context->peak).text);
    }
    gx_text_add(out, "</svg>\n");
}
