/* What a program needs of the device. Each side of a row has its own kind of runner, and they all
 * run the jobs of examples/ndarray, so they do the same arithmetic. A runner serves one thread.
 *
 * - libgpuctx: the thread's context, with a burst around each solve or chain.
 * - A burst of launches: the same with kernels in place of bodies, and so with no resident kernel.
 *   Its small maps have many blocks, as best plain's do.
 * - No burst: ours without the two calls that begin and end one.
 * - Best plain: plain launches (peer.h), with a free list for each thread and power of two.
 * - RMM pool: best plain, but with its blocks from one RMM pool that is sized ahead.
 * - Hand-captured graph: best plain, but each pass of the loop is one launch of a graph that was
 *   captured before the clock started. L-BFGS and the chains have none, because their scalars
 *   change at every pass.
 *
 * Products are cuBLAS's. Ours takes its workspace from gpuctx_library_workspace, and the peers take
 * theirs from cudaMalloc. */
#ifndef BENCH_RUNNER_H
#define BENCH_RUNNER_H

#include "harness/harness.h"

#include "ndarray/jobs.h"

GPUCTX_BEGIN_DECLS

typedef struct runner {
    const struct runner_kind *kind;
    gpuctx *ctx;          /* ours has this, */
    gpuctx_stream stream; /* and a peer has this */
} runner;

/* One pass of a program's loop. It changes only `state`, and ends with its one wait for a value. */
typedef float (*step_function)(runner *on, void *state);

typedef struct runner_kind {
    const char *name;
    /* No array is larger than `most_bytes`, and nor are all uploads between two waits. */
    runner *(*open)(size_t most_bytes);
    void (*close)(runner *on);

    /* Around each solve. These three may be NULL. */
    void (*begin)(runner *on);
    void (*end)(runner *on);
    float (*step)(runner *on, step_function step, void *state, size_t state_bytes);

    void *(*allocate)(runner *on, size_t bytes);
    void (*release)(runner *on, void *block, size_t bytes);

    /* The host's memory is pageable. */
    void (*upload)(runner *on, void *device, const void *host, size_t bytes);
    void (*download)(runner *on, void *host, const void *device, size_t bytes);

    void (*map)(runner *on, const nd_map *job);
    void (*reduce)(runner *on, nd_reduction *job, float *value); /* waits, unless that is NULL */
    void (*product)(runner *on, const nd_product *job);
} runner_kind;

extern const runner_kind burst_runner, launches_runner, no_burst_runner;
extern const runner_kind plain_runner, rmm_runner, captured_runner;

/* Makes the pool that RMM's runners share, or gives false if there is no RMM. */
bool rmm_open(size_t live_bytes);
void rmm_close(void);

GPUCTX_END_DECLS

#endif
