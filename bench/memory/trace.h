/* Allocation traces, read from files or generated. */
#ifndef BENCH_TRACE_H
#define BENCH_TRACE_H

#include "field.h"

#define TRACE_MOST_CONTEXTS 1024

typedef struct trace_line {
    size_t bytes;     /* of the block */
    uint32_t slot;    /* reused, so that the replay's own table stays small */
    uint16_t context; /* numbered from 0 as they appear */
    bool frees;
} trace_line;

typedef struct trace {
    char name[256];
    trace_line *lines;
    size_t line_count, line_room;
    size_t *slot_bytes; /* SIZE_MAX where a slot is vacant */
    size_t slot_count, slot_room;
    size_t first_vacant; /* no slot below it is vacant */
    size_t live_bytes, live_peak;
    size_t context_count;
    uint16_t context; /* of the lines that are added next */
    bool from_model;  /* as opposed to array code, whose sizes and lifetimes follow no pattern */
} trace;

uint32_t trace_allocate(trace *self, size_t bytes); /* gives the slot */
void trace_free(trace *self, uint32_t slot);
void trace_free_all(trace *self);

typedef void trace_visitor(const trace *one);

/* Frees what is still live, so that replays can repeat; shows the trace to `visit`; and ends it. */
void trace_finish(trace *self, trace_visitor *visit);

/* Its device blocks. `path` has a folder and an extension, and the name lies between them. */
void visit_trace_file(const char *path, trace_visitor *visit);

/* Each *.trace in the folder that BENCH_TRACES names. Without one, `title` is a skipped row. */
void visit_trace_files(trace_visitor *visit, const char *title);
void visit_generated_traces(trace_visitor *visit);

#endif
