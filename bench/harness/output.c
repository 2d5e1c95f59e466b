/* Rows, figures and facts as JSON, one object a line. */
#include "harness.h"

#include <stdarg.h>
#include <stdio.h>

static void print_text(const char *key, const char *text)
{
    printf(", \"%s\": \"", key);
    for (const char *at = text ? text : ""; *at; at++) {
        if (*at == '"' || *at == '\\' || (unsigned char)*at < ' ')
            printf("\\u%04x", (unsigned)*at);
        else
            putchar(*at);
    }
    putchar('"');
}

static void print_spread(const char *key, const bench_spread *spread)
{
    if (spread->samples)
        printf(", \"%s\": {\"samples\": %zu, \"median\": %.12g, \"q1\": %.12g, \"q3\": %.12g}", key,
               spread->samples, spread->median, spread->q1, spread->q3);
}

static void print_figure(const char *key, const bench_figure *figure)
{
    printf(", \"%s\": {\"samples\": %zu", key, figure->samples);
    print_text("name", figure->name);
    print_spread("baseline", &figure->baseline);
    print_spread("over_baseline", &figure->over_baseline);
    printf(", \"median\": %.12g, \"q1\": %.12g, \"q3\": %.12g, \"p99\": %.12g}", figure->median,
           figure->q1, figure->q3, figure->p99);
}

static void print_row(const bench_row *row, const char *format, va_list args)
{
    static const char *const goals[] = {"report", "faster", "within"};
    char title[256];
    (void)vsnprintf(title, sizeof(title), format, args);
    printf("{\"type\": \"row\"");
    print_text("title", title);
    print_text("unit", row->unit ? row->unit : "ns");
    print_text("goal", goals[row->goal]);
    printf(", \"target\": %.12g, \"slack\": %.12g, \"bytes\": %.12g", row->target, row->slack,
           row->bytes);
    print_figure("ours", &row->ours);
    print_figure("peer", &row->peer);
    print_text("note", row->note);
    puts("}");
}

void bench_report(const bench_row *row, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    print_row(row, format, args);
    va_end(args);
}

void bench_judge(bench_figure ours, bench_goal goal, double target, bench_figure peer,
                 const char *format, ...)
{
    bench_row row = {.ours = ours, .peer = peer, .goal = goal, .target = target};
    va_list args;
    va_start(args, format);
    print_row(&row, format, args);
    va_end(args);
}

void bench_skip(const char *title, const char *reason)
{
    bench_report(&(bench_row){.note = reason}, "%s", title);
}

void bench_record(const char *work, int threads, const char *unit, bench_figure figure)
{
    printf("{\"type\": \"measurement\", \"threads\": %d", threads);
    print_text("work", work);
    print_text("unit", unit ? unit : "ns");
    print_figure("figure", &figure);
    puts("}");
}

void bench_fact(const char *name, const char *value)
{
    printf("{\"type\": \"fact\"");
    print_text("name", name);
    print_text("value", value);
    puts("}");
}
