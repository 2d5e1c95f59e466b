/* Makes traces from the files that gpuctx-replay reads, in which the simplest lines are `a ID
 * BYTES` and `f ID`. A file with "array" in its name has the targets for array code, and any other
 * those for models.
 *
 * The recorded traces of the published figures are of PyTorch runs with random weights and inputs
 * of varying size, and are not distributed. */
#include "trace.h"

#include "../../tools/replay/reader.h"

#include <glob.h>
#include <inttypes.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct live_block {
    size_t id, serial; /* of the context that allocated it */
    uint32_t slot;
    bool pinned; /* then it has no slot, and is left out */
} live_block;

typedef struct reader {
    trace *script;
    trace_reader records;
    void *live; /* a search tree of live_block, because IDs may be addresses */
    size_t serials[TRACE_MOST_CONTEXTS];
    size_t serial_count;
} reader;

__attribute__((noreturn)) static void reject(const reader *self, const char *why)
{
    bench_fail("%s, line %" PRIu64 ": %s", self->script->name, self->records.lines.number, why);
}

static int by_id(const void *left, const void *right)
{
    size_t a = ((const live_block *)left)->id;
    size_t b = ((const live_block *)right)->id;
    return (a > b) - (a < b);
}

static void switch_context(reader *self, size_t serial)
{
    size_t index = 0;
    while (index < self->serial_count && self->serials[index] != serial)
        index++;
    if (index == TRACE_MOST_CONTEXTS)
        reject(self, "too many contexts");
    self->serials[index] = serial;
    self->serial_count += index == self->serial_count;
    self->script->context = (uint16_t)index;
}

static void read_allocation(reader *self, const trace_record *record)
{
    bool pinned = record->kind == RECORD_PINNED;
    live_block *block = bench_calloc(1, sizeof(*block));
    *block = (live_block){.id = record->id, .serial = record->context, .pinned = pinned};
    live_block **entered = tsearch(block, &self->live, by_id);
    BENCH_REQUIRE(entered);
    if (*entered != block)
        reject(self, "the ID is live already");
    if (pinned)
        return;
    if (record->device != 0)
        reject(self, "only device 0 can be replayed");
    switch_context(self, block->serial);
    block->slot = trace_allocate(self->script, record->bytes);
}

static void read_free(reader *self, const trace_record *record)
{
    live_block **found = tfind(&(live_block){.id = record->id}, &self->live, by_id);
    if (!found)
        reject(self, "the ID is not live");
    live_block *block = *found;
    if (!block->pinned) {
        /* 0 names no context, as when the library frees scratch. */
        switch_context(self, record->context ? record->context : block->serial);
        trace_free(self->script, block->slot);
    }
    tdelete(block, &self->live, by_id);
    free(block);
}

static void end_all_blocks(reader *self)
{
    trace_free_all(self->script);
    tdestroy(self->live, free);
    self->live = NULL;
}

static void read_records(reader *self)
{
    for (trace_record record; reader_next(&self->records, &record);) {
        if (record.kind == RECORD_ALLOC || record.kind == RECORD_PINNED)
            read_allocation(self, &record);
        else if (record.kind == RECORD_FREE)
            read_free(self, &record);
        else if (record.kind == RECORD_END)
            end_all_blocks(self);
    }
    if (self->records.error[0])
        reject(self, self->records.error);
}

void visit_trace_file(const char *path, trace_visitor *visit)
{
    trace script = {0};
    reader self = {.script = &script};
    const char *name = strrchr(path, '/') + 1;
    (void)snprintf(script.name, sizeof(script.name), "%.*s", (int)(strrchr(name, '.') - name),
                   name);
    script.from_model = !strstr(name, "array");
    FILE *file = fopen(path, "r");
    if (!file)
        bench_fail("cannot read %s", path);
    self.records.lines.file = file;
    read_records(&self);
    (void)fclose(file);
    end_all_blocks(&self);
    trace_finish(&script, visit);
}

void visit_trace_files(trace_visitor *visit, const char *title)
{
    const char *folder = getenv("BENCH_TRACES");
    if (!folder || !*folder) {
        bench_skip(title, "BENCH_TRACES names no folder");
        return;
    }
    char pattern[4096];
    glob_t found;
    (void)snprintf(pattern, sizeof(pattern), "%s/*.trace", folder);
    if (glob(pattern, 0, NULL, &found) != 0)
        bench_fail("nothing matches %s", pattern);
    for (size_t i = 0; i < found.gl_pathc; i++)
        visit_trace_file(found.gl_pathv[i], visit);
    globfree(&found);
}
