/* Which addresses some stretches cover. Equal stretches share one entry, so many users of the same
 * memory cost no more than one. It starts as all zero, owns no memory while it is empty, and has no
 * lock. */
#ifndef GX_BASE_COVER_H
#define GX_BASE_COVER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct gx_stretch {
    uintptr_t start, end;
} gx_stretch;

typedef struct gx_cover {
    struct gx_cover_entry *entries; /* by start, and then by end */
    size_t count;
} gx_cover;

/* False if the host is out of memory. */
bool gx_cover_add(gx_cover *cover, gx_stretch stretch);

/* One that has been added. */
void gx_cover_remove(gx_cover *cover, gx_stretch stretch);

/* The lowest part of `within` that none covers, which may be empty. */
gx_stretch gx_cover_first_gap(const gx_cover *cover, gx_stretch within);

#endif
