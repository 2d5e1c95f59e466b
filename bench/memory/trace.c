#include "trace.h"

#include <stdlib.h>
#include <string.h>

#define VACANT SIZE_MAX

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
    self->lines[self->line_count++] =
        (trace_line){self->slot_bytes[slot], slot, self->context, frees};
    if (self->context >= self->context_count)
        self->context_count = (size_t)self->context + 1;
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

void trace_free_all(trace *self)
{
    for (uint32_t slot = 0; slot < self->slot_count; slot++)
        if (self->slot_bytes[slot] != VACANT)
            trace_free(self, slot);
}

void trace_finish(trace *self, trace_visitor *visit)
{
    trace_free_all(self);
    if (self->live_peak)
        visit(self);
    else
        bench_skip(self->name, "the trace allocates nothing");
    free(self->lines);
    free(self->slot_bytes);
}
