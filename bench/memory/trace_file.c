/* Reads the traces of docs/tools.md, both plain and as the library records them. */
#include "trace.h"

#include <glob.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define HEADER "gpuctx-trace 1\n"
#define LONGEST_LINE 512

enum { ID, BYTES, ALLOCATING_CONTEXT, DEVICE, MOST_NUMBERS };
enum { FREEING_CONTEXT = 1 };

typedef struct live_block {
    size_t id, serial; /* of the context that allocated it */
    uint32_t slot;
    bool pinned; /* then it has no slot, and is left out */
} live_block;

typedef struct reader {
    trace *script;
    size_t line_number;
    void *live; /* a search tree of live_block, because IDs may be addresses */
    size_t serials[TRACE_MOST_CONTEXTS];
    size_t serial_count;
} reader;

__attribute__((noreturn)) static void reject(const reader *self, const char *why)
{
    bench_fail("%s, line %zu: %s", self->script->name, self->line_number, why);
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

static void read_allocation(reader *self, const size_t *numbers, bool pinned)
{
    live_block *block = bench_calloc(1, sizeof(*block));
    *block =
        (live_block){.id = numbers[ID], .serial = numbers[ALLOCATING_CONTEXT], .pinned = pinned};
    live_block **entered = tsearch(block, &self->live, by_id);
    BENCH_REQUIRE(entered);
    if (*entered != block)
        reject(self, "the ID is live already");
    if (pinned)
        return;
    if (numbers[DEVICE] != 0)
        reject(self, "only device 0 can be replayed");
    switch_context(self, block->serial);
    block->slot = trace_allocate(self->script, numbers[BYTES]);
}

static void read_free(reader *self, const size_t *numbers)
{
    live_block **found = tfind(&(live_block){.id = numbers[ID]}, &self->live, by_id);
    if (!found)
        reject(self, "the ID is not live");
    live_block *block = *found;
    if (!block->pinned) {
        /* 0 names no context, as when the library frees scratch. */
        switch_context(self, numbers[FREEING_CONTEXT] ? numbers[FREEING_CONTEXT] : block->serial);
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

/* Gives how many there were. A plain trace leaves the others 0. */
static size_t read_numbers(const char *text, size_t *numbers)
{
    size_t count = 0;
    for (char *rest = NULL; count < MOST_NUMBERS; count++, text = rest) {
        numbers[count] = strtoull(text, &rest, 10);
        if (rest == text)
            break;
    }
    return count;
}

static void read_line(reader *self, const char *text)
{
    size_t numbers[MOST_NUMBERS] = {0};
    size_t count = text[0] ? read_numbers(text + 1, numbers) : 0;
    if ((text[0] == 'a' || text[0] == 'p') && count > BYTES)
        read_allocation(self, numbers, text[0] == 'p');
    else if (text[0] == 'f' && count > ID)
        read_free(self, numbers);
    else if (strcmp(text, "end\n") == 0)
        end_all_blocks(self);
    else if (!strchr("#\nlx", text[0]) && strcmp(text, HEADER) != 0)
        reject(self, "not a record of a trace");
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
    char text[LONGEST_LINE];
    for (self.line_number = 1; fgets(text, sizeof(text), file); self.line_number++)
        read_line(&self, text);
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
