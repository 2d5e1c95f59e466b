/* Host memory on the way to or from a device. Getting it never waits for another context. */
#ifndef GX_COPY_STAGE_H
#define GX_COPY_STAGE_H

#include "copy/queue.h"

/* The most that one copy takes of the pinned cache, so that several fit under its limit. */
size_t gx_staging_limit(void);

/* A pinned block for one copy. An upload first waits until the context's backlog has room for it.
 * At the pinned limit it waits for the queue, whose own blocks then come
 * back, and gives NULL if there is still no room. During a capture it never gives NULL. */
gpuctx_status gx_staging_take(const gx_queue *queue, size_t bytes, bool upload, char **block);

/* Frees it after the queued work, or at once if it is `idle`. A captured block is the graph's. */
void gx_staging_give(const gx_queue *queue, char *block, size_t bytes, bool idle);

/* Memory that is filled over several calls: pinned while there is plenty, else pageable.
 * Starts as all zero. */
typedef struct gx_stage {
    char *data;
    size_t bytes;
    bool pinned;
} gx_stage;

/* It may wait for the backlog, like an upload. */
gpuctx_status gx_stage_alloc(gpuctx *ctx, size_t bytes, gx_stage *stage);

/* Empties it. `ctx` is NULL if no queued copy reads it. */
void gx_stage_free(gpuctx *ctx, gx_stage *stage);

#endif
