/* An edition: constants that all contexts of a device share, in one block that only fills up.
 *
 * A full one is replaced whole, and lives on while an op or queued work may use it.
 * So a lookup writes nothing, and no constant needs a count of its own. Uploads run in order on a
 * stream of the edition's, where they wait for nobody's kernels. */
#ifndef GX_COPY_EDITION_H
#define GX_COPY_EDITION_H

#include "context/context.h"

typedef struct gx_edition {
    char *on_device;
    char *on_host; /* the same bytes, pinned */
    size_t capacity;

    /* An open hash table that is never more than half full. Each entry is a constant's size above
     * its offset, and is stored once its upload is queued. */
    _Atomic uint64_t *entries;
    size_t mask;

    gx_owned *blocks[2];
    gx_stream *stream;

    gx_lock lock;
    size_t used;
    gx_fence *uploaded; /* behind all that is used */
} gx_edition;

#define GX_NO_CONSTANT SIZE_MAX

/* Offsets have 32 bits. */
#define GX_LARGEST_EDITION GX_GIB

static inline gx_edition *gx_edition_of(const gx_owned *owned)
{
    return owned->handle;
}

gpuctx_status gx_edition_create(gpuctx *ctx, size_t capacity, gx_owned **owned);

/* The offset of these bytes, or GX_NO_CONSTANT. It takes no lock. */
size_t gx_edition_find(const gx_edition *edition, const void *data, size_t bytes);

/* What gx_edition_place gives. */
typedef struct gx_placement {
    size_t offset; /* GX_NO_CONSTANT if the edition is full */
    bool is_new;
    size_t used;        /* all of this is on the device */
    gx_fence *uploaded; /* after this fence, which the caller drops */
} gx_placement;

/* Finds the bytes, or adds and uploads them. */
gpuctx_status gx_edition_place(gx_edition *edition, const void *data, size_t bytes,
                               gx_placement *placed);

#endif
