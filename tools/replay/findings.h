/* What a replay finds out, in constant memory, and the ways to show it. */
#ifndef REPLAY_FINDINGS_H
#define REPLAY_FINDINGS_H

#include "base/text.h"
#include "reader.h"

enum { TOP_CONTEXTS = 8, HISTORY_POINTS = 1024 };

/* Live bytes are those asked for; held bytes are what the pool took from the driver. */
typedef struct usage {
    size_t live, held;
} usage;

typedef struct pool_findings {
    bool used;
    usage now, peak;
} pool_findings;

typedef struct context_findings {
    uint64_t serial;
    size_t peak; /* of the live device memory that it allocated */
    char label[GPUCTX_MAX_LABEL + 1];
} context_findings;

/* Each point is the most of 2^shift records. */
typedef struct history {
    usage points[HISTORY_POINTS];
    unsigned shift;
    size_t count;
} history;

typedef struct findings {
    const char *file;
    uint64_t records, allocations, frees;
    pool_findings devices[TRACE_DEVICES], pinned;
    context_findings top[TOP_CONTEXTS]; /* the largest first; unused ones have no peak */
    history history;                    /* of all devices together */
    uint64_t failed_line;               /* the first that did not fit, or 0 */
    char failure[1024];
} findings;

void findings_add_context(findings *found, const context_findings *context);

/* Notes the present use as that of the latest record. */
void findings_add_point(findings *found);

void findings_write_text(const findings *found, gx_text *out);
void findings_write_json(const findings *found, gx_text *out);
void findings_write_svg(const findings *found, gx_text *out);

#endif
