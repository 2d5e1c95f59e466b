/* Threads that help with large pageable copies.
 *
 * A caller opens a lane and offers numbered pieces of work on it. Helpers take one piece from each
 * lane in turn, so callers share them evenly. A piece only moves host memory: a helper never calls
 * the driver, and so never waits for anyone's stream. Callers take pieces too, and would finish
 * with no helper at all. */
#ifndef GX_HELPERS_H
#define GX_HELPERS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef void (*gx_piece_work)(void *job, size_t piece);

/* The counts run on from job to job, so a helper that is late cannot claim a piece twice. */
typedef struct gx_lane {
    _Alignas(128) _Atomic uint64_t claimed;
    _Atomic uint64_t offered;
    uint64_t first; /* the count at this job's piece 0 */
    gx_piece_work work;
    void *job;
    atomic_bool open;
} gx_lane;

/* A lane that helpers watch if `helped` and one is free, else `own`. Starts them on first need. */
gx_lane *gx_lane_open(gx_lane *own, bool helped, gx_piece_work work, void *job);

/* The job's first `pieces` pieces may now be done. */
void gx_lane_offer(gx_lane *lane, size_t pieces);

/* Pieces that are offered and not yet taken. */
size_t gx_lane_backlog(const gx_lane *lane);

/* Does one piece; false if there is none to take. */
bool gx_lane_work(gx_lane *lane);

/* Every piece that was offered must be done. */
void gx_lane_close(gx_lane *lane);

#endif
