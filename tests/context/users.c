/* A block waits for each context that gpuctx_record_user has named, whatever happens to that. */
#include "context/probes.h"

static void check_waits_for(gpuctx *user, gpuctx *maker, void *block)
{
    test_hold *hold = test_hold_stream(test_exec(user));
    CHECK_OK(gpuctx_free(maker, block));
    CHECK_OK(gpuctx_sync(maker));
    CHECK(pool_avoids(maker, block, WHOLE_BLOCK));
    test_release(hold);
    CHECK_OK(gpuctx_destroy(user));
}

static void one_that_is_released_afterwards(void)
{
    gpuctx *user = test_create(0);
    void *block = test_malloc(test_current(), WHOLE_BLOCK);
    CHECK_OK(gpuctx_record_user(user, block));
    CHECK_OK(gpuctx_release(user));
    check_waits_for(user, test_current(), block);
}

static void one_that_is_moved(void)
{
    gpuctx *from = test_create(0);
    gpuctx *to = test_create(0);
    void *block = test_malloc(test_current(), WHOLE_BLOCK);
    CHECK_OK(gpuctx_record_user(from, block));
    test_malloc(to, 1);
    CHECK_OK(gpuctx_move(to, from));
    CHECK_OK(gpuctx_destroy(from));
    check_waits_for(to, test_current(), block);
}

static void one_that_has_yet_to_notice_a_reset(void)
{
    test_needs_host("it resets a device");
    gpuctx *user = test_create(0);
    test_malloc(user, 1);
    test_reset_device(0);
    void *block = test_malloc(test_current(), WHOLE_BLOCK);
    CHECK_OK(gpuctx_record_user(user, block));
    check_waits_for(user, test_current(), block);
}

TEST_MAIN(TEST_CASE(one_that_is_released_afterwards), TEST_CASE(one_that_is_moved),
          TEST_CASE(one_that_has_yet_to_notice_a_reset))
