/* The sizes that steer staged copies. */
#ifndef GX_DATA_TUNING_H
#define GX_DATA_TUNING_H

#include <stddef.h>

typedef struct gx_tuning {
    size_t helpers, linger_ns, piece, least_chunk, most_chunk, slots, split, helped_from;
    size_t whole_up_to, up_whole, up_mid, up_big, down_mid, down_big, early_wakes, stage_mode,
        direct_up_to;
} gx_tuning;

extern gx_tuning gx_tuned;
#define GX_TUNING(name) (gx_tuned.name)

#endif
