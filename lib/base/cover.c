#include "base/cover.h"

#include "base/units.h"

#include <stdlib.h>
#include <string.h>

typedef struct gx_cover_entry {
    gx_stretch stretch;
    size_t times;
} entry;

static bool is_before(gx_stretch a, gx_stretch b)
{
    return a.start != b.start ? a.start < b.start : a.end < b.end;
}

static size_t place_of(const gx_cover *cover, gx_stretch stretch)
{
    size_t place = 0;
    while (place < cover->count && is_before(cover->entries[place].stretch, stretch))
        place++;
    return place;
}

bool gx_cover_add(gx_cover *cover, gx_stretch stretch)
{
    size_t place = place_of(cover, stretch);
    if (place == cover->count || is_before(stretch, cover->entries[place].stretch)) {
        entry *grown = realloc(cover->entries, (cover->count + 1) * sizeof *grown);
        if (!grown)
            return false;
        memmove(grown + place + 1, grown + place, (cover->count++ - place) * sizeof *grown);
        grown[place] = (entry){stretch, 0};
        cover->entries = grown;
    }
    cover->entries[place].times++;
    return true;
}

void gx_cover_remove(gx_cover *cover, gx_stretch stretch)
{
    size_t place = place_of(cover, stretch);
    entry *found = &cover->entries[place];
    if (--found->times)
        return;
    memmove(found, found + 1, (--cover->count - place) * sizeof *found);
    if (!cover->count) {
        free(cover->entries);
        cover->entries = NULL;
    }
}

gx_stretch gx_cover_first_gap(const gx_cover *cover, gx_stretch within)
{
    for (size_t i = 0; i < cover->count; i++) {
        const gx_stretch each = cover->entries[i].stretch;
        if (each.start > within.start)
            return (gx_stretch){within.start, gx_min(each.start, within.end)};
        within.start = gx_min(gx_max(within.start, each.end), within.end);
    }
    return within;
}
