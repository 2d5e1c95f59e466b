/* The workspace of a library such as cuBLAS. It is large, and a smaller one makes products up to
 * three times as slow, so it is shared wherever we can keep its users apart:
 *
 * - Outside a capture it is an attachment, and stream order does that.
 * - Our own graphs share theirs with their group, or else with all that began on the same stream.
 *   Their replays take turns. Each stream of a capture has another, since branches overlap.
 * - A plain capture has its own, because we never see its launches. */
#ifndef GX_OP_WORKSPACES_H
#define GX_OP_WORKSPACES_H

#include "context/owned.h"
#include "heap/graph_memory.h"

/* What some graphs share. It lasts as long as the memory of any of their captures. */
typedef struct gx_workspaces {
    gx_device *device;
    uint64_t generation;
    uint64_t key; /* by which later captures find it; 0 if none may */

    /* Under the lock of the list. */
    gx_link link;
    gx_link parts;

    gx_replay_order replays; /* unused in a group, which has its own */
} gx_workspaces;

/* Frees those of idle streams; true if it did. No lock is held. */
bool gx_workspaces_trim(gx_device *device);

#endif
