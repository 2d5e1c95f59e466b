#include "trace.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define VACANT SIZE_MAX
#define MOST_IDS ((size_t)1 << 28)

/* New room is zero. */
static void *make_room(void *array, size_t *room, size_t index, size_t item_size)
{
    if (index < *room)
        return array;
    size_t before = *room;
    *room = 2 * index + 64;
    char *grown = realloc(array, *room * item_size);
    BENCH_REQUIRE(grown);
    memset(grown + before * item_size, 0, (*room - before) * item_size);
    return grown;
}

static void append(trace *self, uint32_t slot, bool frees)
{
    self->lines = make_room(self->lines, &self->line_room, self->line_count, sizeof(trace_line));
    self->lines[self->line_count++] = (trace_line){self->slot_bytes[slot], slot, frees};
}

uint32_t trace_allocate(trace *self, size_t bytes)
{
    size_t slot = self->first_vacant;
    while (slot < self->slot_count && self->slot_bytes[slot] != VACANT)
        slot++;
    self->first_vacant = slot + 1;
    self->slot_bytes = make_room(self->slot_bytes, &self->slot_room, slot, sizeof(size_t));
    self->slot_count += slot == self->slot_count;
    self->slot_bytes[slot] = bytes;
    self->live_bytes += bytes;
    if (self->live_bytes > self->live_peak)
        self->live_peak = self->live_bytes;
    append(self, (uint32_t)slot, false);
    return (uint32_t)slot;
}

void trace_free(trace *self, uint32_t slot)
{
    BENCH_REQUIRE(slot < self->slot_count && self->slot_bytes[slot] != VACANT);
    append(self, slot, true);
    self->live_bytes -= self->slot_bytes[slot];
    self->slot_bytes[slot] = VACANT;
    if (slot < self->first_vacant)
        self->first_vacant = slot;
}

void trace_finish(trace *self, trace_visitor *visit)
{
    for (uint32_t slot = 0; slot < self->slot_count; slot++)
        if (self->slot_bytes[slot] != VACANT)
            trace_free(self, slot);
    if (self->live_peak)
        visit(self);
    else
        bench_skip(self->name, "the trace allocates nothing");
    free(self->lines);
    free(self->slot_bytes);
}

static void read_lines(trace *self, FILE *file)
{
    uint32_t *slots = NULL; /* by ID, plus one; 0 where the ID is not live */
    size_t room = 0;
    char text[256];
    for (size_t number = 1; fgets(text, sizeof(text), file); number++) {
        if (text[0] == '#' || text[0] == '\n')
            continue;
        char *rest = NULL;
        size_t id = strtoull(text + 1, &rest, 10);
        if (rest == text + 1 || id >= MOST_IDS)
            bench_fail("%s, line %zu: no ID below %zu", self->name, number, MOST_IDS);
        slots = make_room(slots, &room, id, sizeof(*slots));
        if (text[0] == 'a' && !slots[id]) {
            slots[id] = trace_allocate(self, strtoull(rest, NULL, 10)) + 1;
        } else if (text[0] == 'f' && slots[id]) {
            trace_free(self, slots[id] - 1);
            slots[id] = 0;
        } else {
            bench_fail("%s, line %zu: neither `a NEW_ID BYTES` nor `f LIVE_ID`", self->name,
                       number);
        }
    }
    free(slots);
}

static void visit_file(const char *path, trace_visitor *visit)
{
    trace self = {0};
    const char *name = strrchr(path, '/') + 1;
    (void)snprintf(self.name, sizeof(self.name), "%.*s", (int)(strrchr(name, '.') - name), name);
    self.from_model = !strstr(name, "array");
    FILE *file = fopen(path, "r");
    if (!file)
        bench_fail("cannot read %s", path);
    read_lines(&self, file);
    (void)fclose(file);
    trace_finish(&self, visit);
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
        visit_file(found.gl_pathv[i], visit);
    globfree(&found);
}
