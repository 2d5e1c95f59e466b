/* Counting and logging transfers. */
#ifndef GX_COPY_TRANSFERS_H
#define GX_COPY_TRANSFERS_H

#include "copy/queue.h"

#include <gpuctx/copy.h>

enum { GX_DIRECTIONS = 4 };

void gx_transfer_count(const gx_queue *queue, gpuctx_direction direction, size_t bytes);

#endif
