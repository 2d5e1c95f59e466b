/* Counting and failing the host allocations of the library, its host backend and the test itself,
 * through the linker's --wrap: malloc, calloc, realloc, aligned_alloc and mmap. Those of
 * tests/support, libc and CUDA are never failed. */
#ifndef TEST_MALLOCS_H
#define TEST_MALLOCS_H

#include "support/spy.h"

/* Allocations asked for so far in this case. */
uint64_t test_mallocs(void);

/* Heap blocks that are not freed yet; compare two readings, each with the library shut down.
 * Freeing what libc allocated (strdup, getline) counts as -1. */
int64_t test_live_mallocs(void);

/* The `nth` allocation from now (1 is the next) fails, on whichever thread. */
void test_fail_malloc(uint64_t nth, test_repeat repeat);

/* Until the case ends, leaves the host backend's own allocations uncounted and never fails them. */
void test_spare_backend_mallocs(void);

/* Disarms it, and gives whether an allocation was failed. */
bool test_stop_failing_mallocs(void);

#endif
