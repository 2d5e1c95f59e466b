/* A seeded generator. Give each thread its own. */
#ifndef TEST_RANDOM_H
#define TEST_RANDOM_H

#include <stddef.h>
#include <stdint.h>

typedef struct test_random {
    uint64_t state;
} test_random;

/* Sequence number `sequence` of the run's seed, which is 1 unless TEST_SEED gives another. */
test_random test_random_start(uint64_t sequence);

uint64_t test_random_next(test_random *random);

/* From 0 to `bound` - 1. */
size_t test_random_below(test_random *random, size_t bound);

/* From `least` to `most`, with each power of two about as likely as the next. */
size_t test_random_size(test_random *random, size_t least, size_t most);

#endif
