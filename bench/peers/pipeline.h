/* What the pipeline's module gives the benchmark. */
#ifndef BENCH_PIPELINE_H
#define BENCH_PIPELINE_H

#include <gpuctx/types.h>

GPUCTX_BEGIN_DECLS

enum { PIPELINE_OURS, PIPELINE_RMM, PIPELINE_RMM_PINNED, PIPELINE_FLOOR, PIPELINE_WAYS };

typedef struct bench_pipeline {
    /* Fills `values`, which is host memory, and gives the right answer for them. */
    uint64_t (*pose)(unsigned *values, int count, unsigned seed);
    uint64_t (*ways[PIPELINE_WAYS])(const unsigned *values, int count);
} bench_pipeline;

extern const bench_pipeline bench_pipelines;

GPUCTX_END_DECLS

#endif
