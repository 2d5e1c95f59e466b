/* What a graph keeps: one record for each stream of each capture into it. It ends when the graph,
 * its executables and their launches are gone. */
#ifndef GX_HEAP_GRAPH_MEMORY_H
#define GX_HEAP_GRAPH_MEMORY_H

#include "base/cover.h"
#include "base/id_table.h"
#include "device/fence.h"
#include "heap/heap.h"

typedef struct gx_graph_memory {
    gx_id capture;
    _Atomic unsigned references; /* the graph's, the list's, and those shared out */
    atomic_bool ended;
    struct gx_graph_memory *next_ended; /* while it waits to be closed */
    struct gx_graph_memory *origin;     /* the capture's first record, shared if it is another */
    _Atomic size_t kept_bytes;          /* in that one: the most that the capture's end will free */

    /* In that one too, if it ends by hand: what its launches need. The graph keeps both. */
    _Atomic(struct gx_owned *) errors;
    _Atomic(struct gx_graph_result *) results;

    /* op/workspaces.c */
    _Atomic(struct gx_workspaces *) workspaces; /* in that one too */
    uint64_t last_workspace;                    /* that it has taken; under their lock */
    void *workspace;                            /* this stream's */

    /* Under the lock of the list that `link` is in. */
    gx_link link; /* in no list once it is closed */
    gx_id_link by_capture;
    gx_device *device;
    gpuctx_stream key; /* of its stream; NULL once that has gone on to another capture */
    gx_id witness;     /* 0 until the stream allocates or frees, and if it ends by hand */
    bool by_hand;
    bool is_group;                /* it is the first member of a gx_graph_group */
    struct gx_graph_group *group; /* NULL unless the capture shares its temporaries */
    gx_link deferrals;            /* that wait for its end */
    gx_stretch *needs;            /* the group's memory that its work uses, in whole pages */
    size_t need_count;

    /* Under `order_lock`: where the stream was when it last allocated or freed. */
    gx_lock order_lock;
    gpuctx_stream stream;
    gx_nodes front;

    /* Under the heap's lock: retained device blocks, for reuse by work that comes after `front`,
     * and those of branches that the stream has left. */
    gx_heap *heap;
    gx_arena arena;
    gx_block *left_behind;

    /* Under the heap's lock too. See pool/branches.h. */
    struct gx_graph_memory *parent; /* that has forked it last */
    uint64_t forked_at, joined_at, released_at, moved_at, lent_at;
    gx_arena *lent;       /* what was in `arena` at its own last fork; or NULL */
    gx_block *until_join; /* reusable once its parent has joined it */
} gx_graph_memory;

/* For graphs that share memory, whose replays must take turns. */
typedef struct gx_replay_order {
    gx_lock lock; /* held across a launch */
    gx_fence *last;
} gx_replay_order;

#define GX_REPLAY_ORDER ((gx_replay_order){.lock = GX_LOCK(GX_RANK_INNER_FEATURE)})

/* Graphs that share their temporaries. A capture borrows blocks from `memory`, and gives them back
 * at its end, so that the next one gets the same. What no capture needs any more becomes idle. */
typedef struct gx_graph_group {
    gx_graph_memory memory; /* of no stream; it ends with the last record that names the group */

    /* Under the lock of the list. */
    size_t records;
    gx_id open_capture; /* or 0 */
    gx_cover needed;
    bool needs_all; /* the host had no memory to note a need */

    _Atomic size_t borrowed; /* blocks that the open capture has allocated and not freed */

    /* Under the heap's lock: where it last grew, while it has memory there. */
    gx_segment *range;
    uintptr_t top;

    gx_replay_order replays;
} gx_graph_group;

/* That of the stream's capture, made if need be; NULL if it is not capturing. The pointer is valid
 * until the capture ends, or for as long as it is shared. */
gpuctx_status gx_graph_memory_of(gx_device *device, gpuctx_stream stream, gx_graph_memory **graph);

/* The same for the stream's own user, who will reuse what the record holds. So an earlier capture
 * into the same graph does not count. */
gpuctx_status gx_graph_memory_to_use(gx_device *device, gpuctx_stream stream,
                                     gx_graph_memory **graph);

/* The same for a stream that is in the capture of a record from that call. */
gpuctx_status gx_graph_memory_beside(const gx_graph_memory *known, gpuctx_stream stream,
                                     gx_graph_memory **graph);

/* For a caller that is in that capture: the record of a stream that it does not touch, or NULL. */
gx_graph_memory *gx_graph_memory_find(gx_id capture, const gx_device *device, gpuctx_stream stream);

/* A reference to any record of that capture, which may be 0; or NULL. */
gx_graph_memory *gx_graph_memory_seen(gx_id capture);

/* For a capture that has just begun: it will end with gx_graph_memory_end, not by CUDA's word. */
gpuctx_status gx_graph_memory_open_by_hand(gx_device *device, gpuctx_stream stream, gx_id *capture);
void gx_graph_memory_end(gx_id capture);

/* Makes such a capture, before it has done anything, one of `group`, or of a new one if that is
 * NULL. Refuses a group that has another capture open. */
gpuctx_status gx_graph_memory_join(gx_id capture, gx_graph_group *group);

/* The capture is over: gives its group, or NULL, and hands that the blocks which were freed in it.
 * `unfreed` gets the number of the others. */
gx_graph_group *gx_graph_memory_hand_back(gx_id capture, size_t *unfreed);

static inline gx_graph_memory *gx_graph_memory_share(gx_graph_memory *graph)
{
    graph->references++;
    return graph;
}

/* NULL does nothing. */
void gx_graph_memory_drop(gx_graph_memory *graph);

/* Makes a deferral of up to `bytes` wait for the graph's end. False if that has come. */
bool gx_graph_memory_delay(gx_graph_memory *graph, gx_link *deferral, size_t bytes);

/* The heap's lock is held for these three. The first takes a retained block from one of a graph's
 * arenas, or none if nothing fits. */
gpuctx_status gx_graph_arena_take(gx_arena *arena, const gx_request *request, gx_block **block);

/* Adds a list of retained blocks to `*to`. */
void gx_graph_blocks_add(gx_block **to, gx_block *list);

/* Nothing in the capture reuses the blocks that the record has now. */
void gx_graph_memory_leave_behind(gx_graph_memory *graph);

/* For a retained block that `borrower`, which may be NULL, had from the group. Nothing in that
 * capture reuses the block. */
void gx_graph_group_take_back(gx_graph_group *group, gx_graph_memory *borrower, gx_heap *heap,
                              gx_block *block);

/* Closes those that have ended, or all. Their blocks become idle, and their deferrals go to `due`.
 * Those that are not `wanted`, which runs under a lock, stay for a call in which that is NULL. */
void gx_graph_memory_close(bool all, bool (*wanted)(gx_link *deferral), gx_link *due);

#endif
