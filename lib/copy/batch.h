/* Many copies at once. */
#ifndef GX_COPY_BATCH_H
#define GX_COPY_BATCH_H

#include "copy/copy.h"

/* In the order in which they run: what only queues comes before what waits. */
typedef enum gx_batch_path { GX_DIRECT, GX_PACKED_UP, GX_ALONE, GX_PACKED_DOWN } gx_batch_path;

typedef struct gx_batch_entry {
    gx_copy copy; /* one row */
    size_t item;
    gx_batch_path path;
} gx_batch_entry;

/* The entries are checked, and sorted by path and then by device address. Needs the device guard.
 */
gpuctx_status gx_batch_run(const gx_queue *queue, const gx_batch_entry *entries, size_t count);

#endif
