/* One copy: checking it, and choosing its path. */
#ifndef GX_COPY_COPY_H
#define GX_COPY_COPY_H

#include "context/locate.h"
#include "copy/queue.h"

#include <gpuctx/copy.h>

typedef struct gx_copy {
    gx_rows dst, src;
    gx_location to, from;
    bool needs_peer_call;
} gx_copy;

static inline bool gx_is_host_memory(gx_memory_kind kind)
{
    return kind == GX_PAGEABLE || kind == GX_PINNED;
}

/* The whole of one copy: it checks, runs and counts it. The rows may be empty. */
gpuctx_status gx_copy_rows(const gx_queue *queue, gx_rows dst, gx_rows src);

/* Fills in the locations, and refuses what the queue cannot copy. */
gpuctx_status gx_copy_check(const gx_queue *queue, gx_copy *copy);

gpuctx_direction gx_copy_direction(const gx_copy *copy);

/* Runs a checked copy, and does not count it. Needs the device guard, as does the next. */
gpuctx_status gx_copy_run(const gx_queue *queue, const gx_copy *copy);

/* Once a copy is queued where a free would not wait for it, keeps its blocks for it. */
gpuctx_status gx_copy_keep_blocks(const gx_queue *queue, const gx_copy *copy);

#endif
