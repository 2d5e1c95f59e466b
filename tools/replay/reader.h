/* Reads both trace formats of docs/tools.md, a record at a time. */
#ifndef REPLAY_READER_H
#define REPLAY_READER_H

#include "lines.h"

#include <gpuctx/context.h>

enum { TRACE_VERSION = 1, TRACE_DEVICES = 64 };

typedef enum record_kind {
    RECORD_ALLOC,
    RECORD_PINNED,
    RECORD_FREE,
    RECORD_LABEL,
    RECORD_CONTEXT_END,
    RECORD_END
} record_kind;

/* What a plain trace leaves out is context 1, device 0 and alignment 1. */
typedef struct trace_record {
    record_kind kind;
    uint64_t id, bytes, context, device, alignment;
    char label[GPUCTX_MAX_LABEL + 1];
} trace_record;

/* Starts as all zero but for `lines.file`. */
typedef struct trace_reader {
    line_source lines;
    bool started;
    uint64_t version;       /* 0 for a plain trace */
    bool ended;             /* the last record was `end` */
    uint64_t doubtful_line; /* a last line that reads well but may be cut off, or 0 */
    char error[256];        /* about line `lines.number`; empty if there is none */
} trace_reader;

/* False at the end of the file, and after an error. */
bool reader_next(trace_reader *reader, trace_record *record);

#endif
