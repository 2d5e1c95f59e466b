/* Counting and logging transfers. */
#ifndef GX_DATA_TRANSFERS_H
#define GX_DATA_TRANSFERS_H

#include "data/queue.h"

#include <gpuctx/copy.h>

enum { GX_DIRECTIONS = 4 };

void gx_transfer_count(const gx_queue *queue, gpuctx_direction direction, size_t bytes);

#endif
