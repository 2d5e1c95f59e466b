/* The ways to get a small sum to the host. All but CUB's run the same kernel.
 *
 * The eager design, as in libnd4j, makes three buffers with cudaMalloc and two blocking streams at
 * a thread's first use, and ends them at its exit. Its result goes to device memory, and is copied
 * to the stack before a sync. */
#ifndef BENCH_WAYS_H
#define BENCH_WAYS_H

#include "plain.h"

#define SMALL_COUNT 4096

typedef struct summer summer;

typedef struct sum_way {
    const char *name;
    void (*set_up)(summer *self);
    float (*sum)(summer *self, size_t input);
} sum_way;

extern const sum_way way_ours;
extern const sum_way way_polling;     /* kept stream, mapped result, the host polls a tag */
extern const sum_way way_kept_stream; /* kept stream, mapped result, sync */
extern const sum_way way_eager;       /* libnd4j's design */
extern const sum_way way_cub;         /* CUB, cudaMallocAsync, copy, sync */
extern const sum_way way_cub_kept;    /* CUB, kept storage, mapped result, sync */

/* Makes the inputs, and loads the kernels. */
void prepare_small_sums(void);

/* One thread's resources for a way. Each sum is checked, and has another input than the last. */
summer *summer_open(const sum_way *way);
void summer_run(void *self, size_t ops);
void summer_close(void *self);

#endif
