#include "support/random.h"

#include <stdlib.h>

/* SplitMix64. */
uint64_t test_random_next(test_random *random)
{
    uint64_t bits = random->state += 0x9E3779B97F4A7C15U;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
    return bits ^ bits >> 31;
}

test_random test_random_start(uint64_t sequence)
{
    const char *text = getenv("TEST_SEED");
    test_random random = {text ? strtoull(text, NULL, 0) : 1};
    random.state = test_random_next(&random) ^ sequence;
    random.state = test_random_next(&random);
    return random;
}

size_t test_random_below(test_random *random, size_t bound)
{
    return test_random_next(random) % bound;
}

size_t test_random_size(test_random *random, size_t least, size_t most)
{
    size_t halvings = 0;
    while (most >> halvings > 1 && most >> (halvings + 1) >= least)
        halvings++;
    size_t top = most >> test_random_below(random, halvings + 1);
    size_t bottom = top / 2 > least ? top / 2 : least;
    return bottom + test_random_below(random, top - bottom + 1);
}
