/* What the example programs share. Unlike the library, these exit when something fails. */
#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <gpuctx/gpuctx.h>
#include <stdbool.h>

GPUCTX_BEGIN_DECLS

/* The exit status of an example that cannot run here. */
#define EXAMPLE_SKIPPED 77

void die(const char *format, ...) __attribute__((noreturn, format(printf, 1, 2)));

/* Exits with gpuctx_last_error() unless `status` is GPUCTX_OK. */
void must(gpuctx_status status);

bool example_on_host(void);
void example_needs_gpu(void);

/* Zeroed host memory, which the caller frees. */
void *example_calloc(size_t count, size_t size);

/* Argument number `index`, from 1 to `most`, or `fallback` if there is none. */
int example_argument(int argc, char **argv, int index, int fallback, int most, const char *usage);

/* Number `index` of a pseudo-random sequence in [-1, 1). */
float example_random(uint64_t seed, uint64_t index);

double example_seconds(void);

/* Runs fn(0, arg) to fn(count - 1, arg), each on a new thread, and joins them. */
void example_run_threads(int count, void (*fn)(int index, void *arg), void *arg);

GPUCTX_END_DECLS

#endif
