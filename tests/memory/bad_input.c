/* Each mistake gets an error with its cause, and changes nothing. */
#include "common.h"

static const size_t sizes[] = {256, 4096, 300 * GX_KIB, 5 * GX_MIB};

static bool is_unchanged(gpuctx_stats before)
{
    gpuctx_stats now = test_stats(0);
    return now.live_bytes == before.live_bytes && now.held_bytes == before.held_bytes &&
           now.pinned_live_bytes == before.pinned_live_bytes &&
           now.pinned_held_bytes == before.pinned_held_bytes;
}

static void check_device_frees_refuse(void *ptr, const char *cause)
{
    gpuctx *ctx = test_current();
    gpuctx *other = test_create(0);
    gpuctx_stats before = test_stats(0);
    CHECK_STATUS(gpuctx_free(ctx, ptr), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("gpuctx_free");
    CHECK_MESSAGE(cause);
    CHECK_STATUS(gpuctx_free(other, ptr), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_free_async(NULL, ptr), GPUCTX_ERR_INVALID);
    CHECK(is_unchanged(before));
    CHECK_OK(gpuctx_destroy(other));
}

static void check_pinned_frees_refuse(void *ptr, const char *cause)
{
    gpuctx_stats before = test_stats(0);
    CHECK_STATUS(gpuctx_host_free(test_current(), ptr), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE(cause);
    CHECK_STATUS(gpuctx_host_free(NULL, ptr), GPUCTX_ERR_INVALID);
    CHECK(is_unchanged(before));
}

static void a_double_free_is_refused_wherever_the_block_went(void)
{
    gpuctx *ctx = test_current();
    gpuctx *other = test_create(0);
    for (size_t i = 0; i < TEST_COUNT(sizes); i++) {
        for (int route = 0; route < 4; route++) {
            void *neighbour = test_malloc(ctx, sizes[i]);
            void *block = test_malloc(ctx, sizes[i]);
            CHECK_OK(route == 1 ? gpuctx_free_async(NULL, block)
                                : gpuctx_free(route == 2 ? other : ctx, block));
            CHECK_OK(gpuctx_free(ctx, neighbour));
            if (route == 3)
                CHECK_OK(gpuctx_trim(0, 0));
            check_device_frees_refuse(block, "free");
            void *first = test_malloc(ctx, sizes[i]);
            void *second = test_malloc(ctx, sizes[i]);
            CHECK(!overlap(first, sizes[i], second, sizes[i]));
            CHECK_OK(gpuctx_free(ctx, first));
            CHECK_OK(gpuctx_free(ctx, second));
        }
        for (int with_context = 0; with_context < 2; with_context++) {
            void *pinned = pinned_block(ctx, sizes[i]);
            CHECK_OK(gpuctx_host_free(with_context ? ctx : NULL, pinned));
            check_pinned_frees_refuse(pinned, "free");
        }
    }
    CHECK_OK(gpuctx_destroy(other));
}

enum { RACERS = 4, RACED_BLOCKS = 2000 };

typedef struct race {
    void *blocks[RACED_BLOCKS];
    gpuctx_stream stream;
    test_signal ready, won;
} race;

static void free_them_all(size_t index, void *arg)
{
    (void)index;
    race *shared = arg;
    test_use_device(0);
    test_raise(&shared->ready);
    test_await(&shared->ready, RACERS);
    for (size_t i = 0; i < RACED_BLOCKS; i++)
        if (gpuctx_free_async(shared->stream, shared->blocks[i]) == GPUCTX_OK)
            test_raise(&shared->won);
}

/* gpuctx_free makes no such promise: its warm path has no atomic exchange. */
static void one_of_several_racing_frees_wins(void)
{
    static race shared;
    const gpuctx_stream streams[] = {GX_STREAM_PER_THREAD, GX_STREAM_LEGACY};
    for (size_t kind = 0; kind < TEST_COUNT(streams); kind++) {
        shared = (race){.stream = streams[kind]};
        for (size_t i = 0; i < RACED_BLOCKS; i++)
            shared.blocks[i] = test_malloc(test_current(), 512);
        test_run_threads(RACERS, free_them_all, &shared);
        CHECK_THAT(test_raised(&shared.won), ==, RACED_BLOCKS);
        check_pool_empties(0);
    }
}

static void an_interior_pointer_is_refused(void)
{
    gpuctx *ctx = test_current();
    for (size_t i = 0; i < TEST_COUNT(sizes); i++) {
        char *block = test_malloc(ctx, sizes[i]);
        char *pinned = pinned_block(ctx, sizes[i]);
        const size_t offsets[] = {1, sizes[i] / 2, sizes[i] - 1};
        for (size_t j = 0; j < TEST_COUNT(offsets); j++) {
            check_device_frees_refuse(block + offsets[j], "block");
            check_pinned_frees_refuse(pinned + offsets[j], "block");
        }
        CHECK_OK(gpuctx_free(ctx, block));
        CHECK_OK(gpuctx_host_free(ctx, pinned));
    }
}

static void a_foreign_pointer_is_refused(void)
{
    gpuctx *ctx = test_current();
    for (int pools_exist = 0; pools_exist < 2; pools_exist++) {
        for (gx_memory_kind kind = GX_PAGEABLE; kind <= GX_MANAGED; kind++) {
            void *foreign = test_buffer_create(kind, 0, 4096);
            void *address = UNTOUCHED;
            check_device_frees_refuse(foreign, "not");
            check_pinned_frees_refuse(foreign, "not");
            CHECK_STATUS(gpuctx_record_use(NULL, foreign, GPUCTX_USE_QUEUED), GPUCTX_ERR_INVALID);
            CHECK_STATUS(gpuctx_host_device_address(ctx, foreign, &address), GPUCTX_ERR_INVALID);
            CHECK(address == UNTOUCHED);
            test_buffer_destroy(foreign);
        }
        check_device_frees_refuse((void *)256, "not");
        check_device_frees_refuse((void *)(UINTPTR_MAX - 255), "not");
        test_malloc(ctx, 1);
        pinned_block(ctx, 1);
    }
}

static void the_wrong_free_names_the_right_one(void)
{
    gpuctx *ctx = test_current();
    void *block = test_malloc(ctx, 4096);
    void *pinned = pinned_block(ctx, 4096);
    check_device_frees_refuse(pinned, "gpuctx_host_free");
    check_pinned_frees_refuse(block, "gpuctx_free");
    CHECK_OK(gpuctx_free(ctx, block));
    CHECK_OK(gpuctx_host_free(ctx, pinned));
}

static void scratch_is_not_the_callers_to_free(void)
{
    void *scratch;
    REQUIRE_OK(gpuctx_scratch(test_current(), GPUCTX_ALLOCATION, 0, &scratch));
    check_device_frees_refuse(scratch, "");
}

static bool is_refusal(gpuctx_status status)
{
    return status == GPUCTX_ERR_NO_MEMORY || status == GPUCTX_ERR_INVALID;
}

static void sizes_that_overflow_are_refused(void)
{
    static const size_t absurd[] = {SIZE_MAX,          SIZE_MAX - 3, SIZE_MAX - 4096,
                                    SIZE_MAX - GX_GIB, SIZE_MAX / 2, SIZE_MAX / 2 + 2,
                                    (size_t)1 << 48};
    gpuctx *ctx = test_current();
    test_malloc(ctx, 1);
    pinned_block(ctx, 1);
    gpuctx_stats before = test_stats(0);
    for (size_t i = 0; i < TEST_COUNT(absurd); i++) {
        void *ptr = UNTOUCHED;
        CHECK(is_refusal(gpuctx_malloc(ctx, absurd[i], &ptr)));
        CHECK(is_refusal(gpuctx_malloc_aligned(ctx, absurd[i], GX_GIB, &ptr)));
        CHECK(is_refusal(gpuctx_malloc_async(NULL, absurd[i], &ptr)));
        CHECK(is_refusal(gpuctx_host_alloc(ctx, absurd[i], &ptr)));
        CHECK(is_refusal(gpuctx_reserve(0, absurd[i])));
        CHECK(ptr == UNTOUCHED);
        CHECK(is_unchanged(before));
    }
}

static void bad_arguments_are_refused(void)
{
    gpuctx *ctx = test_current();
    void *block = test_malloc(ctx, 1);
    void *ptr = UNTOUCHED;
    const size_t alignments[] = {0, 3, 768, 2 * GX_GIB, SIZE_MAX};
    for (size_t i = 0; i < TEST_COUNT(alignments); i++) {
        CHECK_STATUS(gpuctx_malloc_aligned(ctx, 1, alignments[i], &ptr), GPUCTX_ERR_INVALID);
        CHECK_MESSAGE("alignment");
    }
    CHECK_STATUS(gpuctx_malloc(NULL, 1, &ptr), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_malloc(ctx, 1, NULL), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_malloc_async(NULL, 1, NULL), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_host_alloc(ctx, 1, NULL), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_free(NULL, block), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_host_device_address(ctx, block, &ptr), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_record_use(NULL, block, (gpuctx_use)7), GPUCTX_ERR_INVALID);
    CHECK(ptr == UNTOUCHED);
    CHECK_OK(gpuctx_free(ctx, block));
    CHECK_STATUS(gpuctx_record_use(NULL, block, GPUCTX_USE_QUEUED), GPUCTX_ERR_INVALID);

    const int devices[] = {-1, GX_MAX_DEVICES};
    for (size_t i = 0; i < TEST_COUNT(devices); i++) {
        CHECK_STATUS(gpuctx_reserve(devices[i], 1), GPUCTX_ERR_INVALID);
        CHECK_STATUS(gpuctx_trim(devices[i], 0), GPUCTX_ERR_INVALID);
        CHECK_STATUS(gpuctx_set_sealed(devices[i], 1), GPUCTX_ERR_INVALID);
        CHECK_STATUS(gpuctx_enable_peer_access(0, devices[i]), GPUCTX_ERR_INVALID);
    }
}

static void a_block_that_a_context_owns_has_no_second_owner(void)
{
    gpuctx *ctx = test_current();
    gpuctx *other = test_create(0);
    void *block = test_malloc(ctx, GX_MIB);
    for (int i = 0; i < 2; i++)
        CHECK_OK(gpuctx_adopt_scratch(ctx, GPUCTX_ALLOCATION, block, GX_MIB, GPUCTX_OWNED, NULL));
    CHECK_STATUS(gpuctx_free(ctx, block), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_adopt_scratch(other, GPUCTX_ALLOCATION, block, GX_MIB, GPUCTX_OWNED, NULL),
                 GPUCTX_ERR_INVALID);
    CHECK_OK(gpuctx_detach(ctx, GPUCTX_RESOURCE_ALLOCATION, &block));
    CHECK_OK(gpuctx_adopt_scratch(other, GPUCTX_ALLOCATION, block, GX_MIB, GPUCTX_OWNED, NULL));
    CHECK_OK(gpuctx_destroy(other));
    check_pool_empties(0);
}

ON_BOTH_BACKINGS(TEST_CASE(a_double_free_is_refused_wherever_the_block_went),
                 TEST_CASE(one_of_several_racing_frees_wins),
                 TEST_CASE(an_interior_pointer_is_refused), TEST_CASE(a_foreign_pointer_is_refused),
                 TEST_CASE(the_wrong_free_names_the_right_one),
                 TEST_CASE(scratch_is_not_the_callers_to_free),
                 TEST_CASE(sizes_that_overflow_are_refused), TEST_CASE(bad_arguments_are_refused),
                 TEST_CASE(a_block_that_a_context_owns_has_no_second_owner))
