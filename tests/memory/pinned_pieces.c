/* Pinned memory on mapped pieces, and where it falls back to slabs. */
#include "common.h"

#include "device/device.h"

static void needs_host_pieces(void)
{
    pinned_block(test_current(), 256);
    if (!gx_devices[0].properties.maps_host_pages)
        test_skip("the device cannot map pages of the host");
}

static void rising_sizes_hold_little_more_than_the_last(void)
{
    needs_host_pieces();
    for (size_t mib = 1; mib <= 200; mib++)
        CHECK_OK(gpuctx_host_free(NULL, pinned_block(test_current(), mib * GX_MIB)));
    CHECK_THAT(test_stats(0).pinned_held_bytes, <=, 230 * GX_MIB);
}

static void every_byte_has_its_own_device_address(void)
{
    gpuctx *ctx = test_current();
    for (size_t bytes = 256; bytes < 128 * GX_MIB; bytes *= 8) {
        char *last = (char *)pinned_block(ctx, bytes) + bytes - 1;
        void *address = NULL;
        *last = 1;
        CHECK_OK(gpuctx_host_device_address(ctx, last, &address));
        test_fill(test_exec(ctx), address, 2, 1);
        CHECK_OK(gpuctx_sync(ctx));
        CHECK_THAT(*last, ==, 2);
    }
}

static void a_trim_of_pieces_does_not_wait_for_the_device(void)
{
    needs_host_pieces();
    gpuctx_stream busy = test_stream_create(0);
    CHECK_OK(gpuctx_host_free(NULL, pinned_block(test_current(), 64 * GX_MIB)));
    test_hold *hold = test_hold_stream(busy);
    CHECK_OK(gpuctx_trim(0, 0));
    CHECK(test_is_held(hold));
    CHECK_THAT(test_stats(0).pinned_held_bytes, ==, GX_PAGE_BYTES);
    test_release(hold);
    test_stream_destroy(busy);
}

static void pieces_are_portable_and_start_no_other_device(void)
{
    test_needs_host("it asks which devices were started");
    test_option("host_devices", "3");
    void *block = pinned_block(test_current(), GX_MIB);
    CHECK(gx_host_piece_at(block).bytes);
    CHECK(gx_host_can_reach(2, block));
    CHECK(!gx_host_was_initialized(2));
}

static void check_is_slab(void)
{
    CHECK(!gx_host_piece_at(pinned_block(test_current(), 8 * GX_MIB)).bytes);
    CHECK_THAT(test_live(TEST_PINNED_BUFFERS), ==, 1);
}

/* A program from before `pinned_backing` may ask cudaHostGetDevicePointer, whatever its `backing`.
 */
static void pieces_are_only_for_those_who_ask(void)
{
    test_needs_host("it looks at the driver's pieces");
    test_option("backing", "pages");
    CHECK_OK(gpuctx_set_option("pinned_backing", NULL));
    check_is_slab();
}

static void a_device_without_host_pieces_gets_slabs(void)
{
    test_needs_host("it takes the feature away");
    gx_host_set_feature(GX_HOST_HOST_PAGE_MAPPING, false);
    check_is_slab();
    gx_host_set_feature(GX_HOST_HOST_PAGE_MAPPING, true);
}

static void a_full_numa_node_gets_slabs(void)
{
    test_needs_host("it looks at the driver's pieces");
    test_fail_call(CALL(piece_create), 1, GX_OUT_OF_MEMORY, TEST_FOR_GOOD);
    check_is_slab();
    CHECK(test_stop_failing_calls());
}

static const char *const settings[] = {"pinned_backing=pages", NULL};
TEST_MAIN_FOR_EACH(settings, TEST_CASE(rising_sizes_hold_little_more_than_the_last),
                   TEST_CASE(every_byte_has_its_own_device_address),
                   TEST_CASE(a_trim_of_pieces_does_not_wait_for_the_device),
                   TEST_ISOLATED(pieces_are_portable_and_start_no_other_device),
                   TEST_CASE(pieces_are_only_for_those_who_ask),
                   TEST_CASE(a_device_without_host_pieces_gets_slabs),
                   TEST_CASE(a_full_numa_node_gets_slabs))
