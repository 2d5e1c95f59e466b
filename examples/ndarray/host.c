/* The jobs as host functions: a grid's blocks one after another, each with one lane. */
#include "arithmetic.h"

void nd_host_reduce(void *job)
{
    const nd_reduction *reduction = job;
    const nd_reduction_kind kind = reduction->kind;

    for (size_t row = 0; row < reduction->rows.length; row++) {
        nd_partial whole;
        if (reduction->splits == 1) {
            whole = nd_reduce_split(kind, reduction, row, 0, 0, 1);
        } else {
            for (unsigned split = 0; split < reduction->splits; split++)
                reduction->partials[row * reduction->splits + split] =
                    nd_reduce_split(kind, reduction, row, split, 0, 1);
            whole = nd_merge_splits(kind, reduction, row, 0, 1);
        }
        nd_finish_row(kind, reduction, row, whole);
    }
}

void nd_host_map(void *job)
{
    const nd_map *map = job;

    for (size_t index = 0; index < map->walk.length; index++)
        nd_map_element(map, index);
}
