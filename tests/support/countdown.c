#include "support/internal.h"

void test_countdown_arm(test_countdown *countdown, uint64_t nth, test_repeat repeat)
{
    countdown->left = (int64_t)nth;
    countdown->for_good = repeat == TEST_FOR_GOOD;
    countdown->armed = true;
}

bool test_countdown_fires(test_countdown *countdown)
{
    if (!atomic_load_explicit(&countdown->armed, memory_order_acquire))
        return false;
    int64_t left = atomic_fetch_sub_explicit(&countdown->left, 1, memory_order_relaxed) - 1;
    return left == 0 || (left < 0 && countdown->for_good);
}
