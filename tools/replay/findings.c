#include "findings.h"

#include "base/units.h"

void findings_add_context(findings *found, const context_findings *context)
{
    size_t place = TOP_CONTEXTS;
    for (; place > 0 && found->top[place - 1].peak < context->peak; place--)
        if (place < TOP_CONTEXTS)
            found->top[place] = found->top[place - 1];
    if (place < TOP_CONTEXTS)
        found->top[place] = *context;
}

static usage larger(usage a, usage b)
{
    return (usage){gx_max(a.live, b.live), gx_max(a.held, b.held)};
}

static void halve(history *past)
{
    for (size_t i = 0; i < HISTORY_POINTS / 2; i++)
        past->points[i] = larger(past->points[2 * i], past->points[2 * i + 1]);
    past->count = HISTORY_POINTS / 2;
    past->shift++;
}

void findings_add_point(findings *found)
{
    usage total = {0};
    for (int device = 0; device < TRACE_DEVICES; device++) {
        total.live += found->devices[device].now.live;
        total.held += found->devices[device].now.held;
    }
    history *past = &found->history;
    if ((found->records - 1) >> past->shift == HISTORY_POINTS)
        halve(past);
    size_t at = (found->records - 1) >> past->shift;
    past->points[at] = at < past->count ? larger(past->points[at], total) : total;
    past->count = at + 1;
}
