/* Address space and the host's records come and go with need. */
#include "common.h"

#include "heap/map.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

/* Each kept tile splits the place of that round's large block. */
static void kept_tiles_never_use_up_the_addresses(void)
{
    enum { ROUNDS = 60, TILES = 120 };
    const size_t tile = 64 * GX_MIB;
    test_needs_host("it would take minutes");
    test_option("host_device_size", "16G");
    gpuctx *ctx = test_current();
    void *tiles[TILES];
    void *kept[ROUNDS];
    for (size_t round = 0; round < ROUNDS; round++) {
        CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, TILES * tile)));
        for (size_t i = 0; i < TILES; i++)
            tiles[i] = test_malloc(ctx, tile);
        kept[round] = tiles[TILES / 2];
        for (size_t i = 0; i < TILES; i++)
            if (tiles[i] != kept[round])
                CHECK_OK(gpuctx_free(ctx, tiles[i]));
        CHECK_OK(gpuctx_trim(0, 0));
    }
    CHECK_THAT(test_live(TEST_RANGES), >, 1);
    for (size_t round = 0; round < ROUNDS; round++)
        CHECK_OK(gpuctx_free(ctx, kept[round]));
    check_pool_empties(0);
    CHECK_THAT(test_live(TEST_RANGES), ==, 0);
}

static void a_host_with_no_memory_for_records_is_told_so(void)
{
    gpuctx *ctx = test_current();
    CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, 2 * GX_GIB)));
    gpuctx_status status = GPUCTX_OK;
    test_fail_malloc(1, TEST_FOR_GOOD);
    while (status == GPUCTX_OK)
        status = gpuctx_malloc(ctx, 300 * GX_KIB, &(void *){NULL});
    CHECK(test_stop_failing_mallocs());
    CHECK_STATUS(status, GPUCTX_ERR_NO_MEMORY);
    CHECK_MESSAGE("the host is out of memory");
}

static void with_few_addresses_it_reserves_less_and_then_uses_slabs(void)
{
    test_needs_host("it limits the driver's address space");
    gx_host_set_address_limit(GX_GIB);
    gpuctx *ctx = test_current();
    void *mapped = test_malloc(ctx, 8 * GX_MIB);
    void *slab = test_malloc(ctx, 2 * GX_GIB);
    CHECK(gx_host_piece_at(mapped).bytes);
    CHECK_THAT(test_live(TEST_DEVICE_BUFFERS), ==, 1);
    CHECK_OK(gpuctx_free(ctx, mapped));
    CHECK_OK(gpuctx_free(ctx, slab));
    check_pool_empties(0);
    gx_host_set_address_limit(SIZE_MAX);
}

static void a_slab_in_place_of_pieces_is_open_to_peers(void)
{
    test_needs_host("it limits the driver's address space");
    test_needs_devices(2);
    gpuctx *ctx = test_current();
    CHECK_OK(gpuctx_enable_peer_access(0, 1));
    gx_host_set_address_limit(0);
    CHECK(gx_host_can_reach(1, test_malloc(ctx, GX_MIB)));
    gx_host_set_address_limit(SIZE_MAX);
}

static void backing_pages_says_that_addresses_are_short(void)
{
    test_needs_host("it limits the driver's address space");
    test_option("backing", "pages");
    gx_host_set_address_limit(GX_GIB);
    void *block = NULL;
    CHECK_STATUS(gpuctx_malloc(test_current(), 2 * GX_GIB, &block), GPUCTX_ERR_NO_MEMORY);
    CHECK_MESSAGE("ulimit -v");
    /* The cached block keeps a range that is too short. */
    CHECK_OK(gpuctx_free(test_current(), test_malloc(test_current(), 8 * GX_MIB)));
    CHECK_OK(gpuctx_malloc(test_current(), GX_GIB, &block));
    gx_host_set_address_limit(SIZE_MAX);
}

static void ulimit_leaves_the_program_its_addresses(void)
{
    const struct rlimit limit = {256 * GX_GIB, 256 * GX_GIB};
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    test_skip("a sanitizer needs terabytes of addresses");
#endif
    REQUIRE(setrlimit(RLIMIT_AS, &limit) == 0);
    pinned_block(test_current(), GX_MIB);
    test_malloc(test_current(), GX_MIB);
    CHECK(mmap(NULL, 160 * GX_GIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
}

static bool is_resident(const void *address)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    unsigned char state = 0;
    REQUIRE(mincore((void *)gx_round_down((uintptr_t)address, page), page, &state) == 0);
    return state & 1;
}

static void check_records_go(bool one_stays)
{
    enum { BLOCKS = 200000, SAMPLES = 50 };
    static void *blocks[BLOCKS];
    const void *entries[SAMPLES];
    const void *records[SAMPLES];
    gpuctx *ctx = test_current();
    if (one_stays)
        test_malloc(ctx, 2 * GX_MIB);
    for (size_t i = 0; i < BLOCKS; i++)
        blocks[i] = test_malloc(ctx, 768);
    for (size_t i = 0; i < SAMPLES; i++) {
        uintptr_t address = (uintptr_t)blocks[(i + 1) * (BLOCKS / (SAMPLES + 1))];
        entries[i] = gx_map_at(address);
        records[i] = gx_map_peek(address);
        CHECK(is_resident(entries[i]) && is_resident(records[i]));
    }
    for (size_t i = 0; i < BLOCKS; i++)
        CHECK_OK(gpuctx_free(ctx, blocks[i]));
    CHECK_OK(gpuctx_trim(0, 0));
    size_t entries_left = 0;
    size_t records_left = 0;
    for (size_t i = 0; i < SAMPLES; i++) {
        entries_left += is_resident(entries[i]);
        records_left += is_resident(records[i]);
    }
    CHECK_THAT(entries_left, <=, SAMPLES / 5);
    CHECK_THAT(records_left, <=, SAMPLES / 5);
    CHECK_STATUS(gpuctx_free(ctx, blocks[BLOCKS / 2]), GPUCTX_ERR_INVALID);
    for (size_t i = 0; i < BLOCKS; i++)
        test_malloc(ctx, 768);
}

static void the_hosts_records_go_back_at_a_trim(void)
{
    check_records_go(false);
}

static void they_do_so_beside_a_live_block_too(void)
{
    check_records_go(true);
}

/* Most blocks are short-lived, and one free in eight is on another context. */
static void long_lived_blocks_freed_elsewhere_do_not_scatter(void)
{
    enum { BLOCKS = 4000, HOT = 100, STEPS = 400000 };
    static void *blocks[BLOCKS];
    test_needs_host("the placement is the same everywhere");
    gpuctx *contexts[] = {test_current(), test_create(0)};
    test_random random = test_random_start(0);
    memset(blocks, 0, sizeof blocks);
    for (size_t step = 0; step < STEPS; step++) {
        size_t i = test_random_below(&random, test_random_below(&random, 10) ? HOT : BLOCKS);
        REQUIRE_OK(gpuctx_free(contexts[test_random_below(&random, 8) == 0], blocks[i]));
        blocks[i] = test_malloc(contexts[0], test_random_size(&random, 256, 4 * GX_MIB));
    }
    CHECK_THAT(test_stats(0).held_bytes, <, test_stats(0).live_bytes / 2 * 3);
    CHECK_OK(gpuctx_destroy(contexts[1]));
}

TEST_MAIN(TEST_CASE(kept_tiles_never_use_up_the_addresses),

          TEST_CASE(a_host_with_no_memory_for_records_is_told_so),
          TEST_CASE(with_few_addresses_it_reserves_less_and_then_uses_slabs),
          TEST_CASE(a_slab_in_place_of_pieces_is_open_to_peers),
          TEST_CASE(backing_pages_says_that_addresses_are_short),
          TEST_ISOLATED(ulimit_leaves_the_program_its_addresses),
          TEST_CASE(the_hosts_records_go_back_at_a_trim),
          TEST_CASE(they_do_so_beside_a_live_block_too),
          TEST_CASE(long_lived_blocks_freed_elsewhere_do_not_scatter))
