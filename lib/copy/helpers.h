/* Threads that help with large pageable copies.
 *
 * A caller opens a list and offers numbered pieces of work on it. Helpers take one piece from each
 * list in turn, so callers share them evenly. A piece only moves host memory: a helper never calls
 * the driver, and so never waits for anyone's stream. Callers take pieces too, and would finish
 * with no helper at all. */
#ifndef GX_COPY_HELPERS_H
#define GX_COPY_HELPERS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef void (*gx_piece_work)(void *job, size_t piece);

/* The counts run on from job to job, so a helper that is late cannot claim a piece twice. */
typedef struct gx_worklist {
    _Alignas(128) _Atomic uint64_t claimed;
    _Atomic uint64_t offered;
    uint64_t first; /* the count at this job's piece 0 */
    gx_piece_work work;
    void *job;
    atomic_bool open;
} gx_worklist;

/* A list that helpers watch if `helped` and one is free, else `own`. Starts them on first need. */
gx_worklist *gx_worklist_open(gx_worklist *own, bool helped, gx_piece_work work, void *job);

bool gx_worklist_is_helped(const gx_worklist *list);

/* The job's first `pieces` pieces may now be done. */
void gx_worklist_offer(gx_worklist *list, size_t pieces);

/* Pieces that are offered and not yet taken. */
size_t gx_worklist_backlog(const gx_worklist *list);

/* Does one piece; false if there is none to take. */
bool gx_worklist_work(gx_worklist *list);

/* Every piece that was offered must be done. */
void gx_worklist_close(gx_worklist *list);

void gx_helpers_stop(void);

#endif
