/* The rows for copies and packed tables. */
#ifndef BENCH_DATA_H
#define BENCH_DATA_H

#include "harness/harness.h"

#include <cuda_runtime_api.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

/* `bytes` is a multiple of 8. */
void fill_random(void *data, size_t bytes, uint64_t seed);

void copies_by_one_caller(void);
void copies_by_eight_callers(void);
void small_uploads(void);
void tables(void);

#endif
