/* Pitched copies and batches. */
#include "memory.h"

typedef struct shape {
    size_t dst_pitch, src_pitch, width, height;
} shape;

static void check_2d(gpuctx *ctx, int to, int from, shape s)
{
    size_t dst_bytes = s.dst_pitch * (s.height - 1) + s.width;
    size_t src_bytes = s.src_pitch * (s.height - 1) + s.width;
    gpuctx_buffer *dst = patterned(ctx, to, 1, dst_bytes);
    gpuctx_buffer *src = patterned(ctx, from, 2, src_bytes);
    unsigned char *expected = pattern(1, dst_bytes);
    unsigned char *source = pattern(2, src_bytes);
    for (size_t row = 0; row < s.height; row++)
        memcpy(expected + row * s.dst_pitch, source + row * s.src_pitch, s.width);

    CHECK_OK(gpuctx_copy_2d(ctx, GPUCTX_EXEC, gpuctx_buffer_data(dst), s.dst_pitch,
                            gpuctx_buffer_data(src), s.src_pitch, s.width, s.height));
    if (!holds(ctx, gpuctx_buffer_data(dst), expected, dst_bytes))
        FAIL("%zu rows of %zu from kind %d to kind %d differ", s.height, s.width, from, to);
    free(expected);
    free(source);
    CHECK_OK(gpuctx_buffer_release(ctx, dst));
    CHECK_OK(gpuctx_buffer_release(ctx, src));
}

static void copies_rows_between_all_kinds(void)
{
    static const shape shapes[] = {{7, 5, 3, 9},    {64, 64, 64, 16},  {100, 33, 33, 50},
                                   {33, 90, 33, 7}, {500, 400, 17, 1}, {1111, 1024, 1001, 300}};
    for (size_t i = 0; i < TEST_COUNT(shapes); i++)
        for (int pair = 0; pair < KINDS * KINDS; pair++)
            check_2d(test_current(), pair / KINDS, pair % KINDS, shapes[i]);
}

/* Chunks end inside rows, and in the second shape lie inside one. */
static void stages_rows_across_chunks(void)
{
    static const shape shapes[] = {{3001, 4096, 2999, 1500}, {1500007, 1600000, 1500001, 3}};
    test_option("pinned_limit", "4M");
    for (size_t i = 0; i < TEST_COUNT(shapes); i++) {
        check_2d(test_current(), GPUCTX_MEMORY_DEVICE, GPUCTX_MEMORY_HOST, shapes[i]);
        check_2d(test_current(), GPUCTX_MEMORY_HOST, GPUCTX_MEMORY_DEVICE, shapes[i]);
    }
}

static void takes_a_pitch_beyond_the_drivers_limit(void)
{
    const size_t pitch = 2 * GX_GIB + 256;
    gpuctx *ctx = test_current();
    char *device = test_buffer_create(GX_DEVICE, 0, pitch + 4);
    char back[9] = "";
    CHECK_OK(gpuctx_copy_2d(ctx, GPUCTX_EXEC, device, pitch, "abcdefgh", 4, 4, 2));
    CHECK(holds(ctx, device + pitch, "efgh", 4));
    CHECK_OK(gpuctx_copy_2d(ctx, GPUCTX_EXEC, back, 4, device, pitch, 4, 2));
    CHECK(strcmp(back, "abcdefgh") == 0);
    test_buffer_destroy(device);
}

static void refuses_exactly_the_rows_that_overlap(void)
{
    gpuctx *ctx = test_current();
    test_random random = test_random_start(0);
    for (int round = 0; round < 3000; round++) {
        char image[128] = {0};
        size_t width = 1 + test_random_below(&random, 4);
        size_t height = 1 + test_random_below(&random, 5);
        size_t pitch[2];
        char *start[2];
        bool overlap = false;
        for (int side = 0; side < 2; side++) {
            pitch[side] = width + test_random_below(&random, 12);
            start[side] = image + test_random_below(&random, 30);
            for (size_t i = 0; i < width * height; i++)
                overlap |= start[side][i / width * pitch[side] + i % width]++ != 0;
        }
        REQUIRE(CHECK_STATUS(
            gpuctx_copy_2d(ctx, GPUCTX_EXEC, start[0], pitch[0], start[1], pitch[1], width, height),
            overlap ? GPUCTX_ERR_INVALID : GPUCTX_OK));
    }
}

static void refuses_bad_shapes(void)
{
    gpuctx *ctx = test_current();
    char *device = test_malloc(ctx, 1024);
    char host[2048] = {0};
    CHECK_STATUS(gpuctx_copy_2d(ctx, GPUCTX_EXEC, device, 7, host, 8, 8, 2), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("pitch");
    CHECK_STATUS(gpuctx_copy_2d(ctx, GPUCTX_EXEC, device, 8, host, 7, 8, 2), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_copy_2d(ctx, GPUCTX_EXEC, device, 1017, host, 8, 8, 2), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("past the end");
    CHECK_STATUS(gpuctx_copy_2d(ctx, GPUCTX_EXEC, device, SIZE_MAX / 2 + 1, host, 8, 8, 3),
                 GPUCTX_ERR_INVALID);
    CHECK_OK(gpuctx_copy_2d(ctx, GPUCTX_EXEC, device, 1016, host, 8, 8, 2));
    CHECK_OK(gpuctx_copy_2d(ctx, GPUCTX_EXEC, NULL, 0, NULL, 0, 0, 5));
    CHECK_OK(gpuctx_copy_2d(ctx, GPUCTX_EXEC, NULL, 8, NULL, 8, 8, 0));
}

enum { ITEMS = 240, CELL = 6000, AREA = ITEMS * CELL };

/* Item i goes to cell i of a random kind, from anywhere in a source of a random kind. */
static void check_mixed_batch(uint64_t seed, gpuctx_stream_kind stream)
{
    gpuctx *ctx = test_current();
    test_random random = test_random_start(seed);
    gpuctx_buffer *dst[KINDS];
    gpuctx_buffer *src[KINDS];
    unsigned char *expected[KINDS];
    unsigned char *source[KINDS];
    for (int kind = 0; kind < KINDS; kind++) {
        dst[kind] = patterned(ctx, kind, 9, AREA);
        src[kind] = patterned(ctx, kind, (uint64_t)kind, AREA);
        expected[kind] = pattern(9, AREA);
        source[kind] = pattern((uint64_t)kind, AREA);
    }
    gpuctx_copy_item items[ITEMS];
    for (size_t i = 0; i < ITEMS; i++) {
        size_t to = test_random_below(&random, KINDS);
        size_t from = test_random_below(&random, KINDS);
        size_t cell = i * 7 % ITEMS * CELL;
        size_t at = test_random_below(&random, AREA - CELL);
        size_t bytes = i % 3 ? CELL : test_random_below(&random, 3) * 101;
        items[i] = (gpuctx_copy_item){(char *)gpuctx_buffer_data(dst[to]) + cell,
                                      (char *)gpuctx_buffer_data(src[from]) + at, bytes};
        memcpy(expected[to] + cell, source[from] + at, bytes);
    }
    CHECK_OK(gpuctx_copy_batch(ctx, stream, ITEMS, items));
    memset(gpuctx_buffer_data(src[GPUCTX_MEMORY_HOST]), 0, AREA);
    CHECK(memcmp(gpuctx_buffer_data(dst[0]), expected[0], AREA) == 0);
    CHECK_OK(gpuctx_sync(ctx));
    for (int kind = 0; kind < KINDS; kind++) {
        CHECK(holds(ctx, gpuctx_buffer_data(dst[kind]), expected[kind], AREA));
        free(expected[kind]);
        free(source[kind]);
        CHECK_OK(gpuctx_buffer_release(ctx, dst[kind]));
        CHECK_OK(gpuctx_buffer_release(ctx, src[kind]));
    }
}

static void batch_mixes_directions(void)
{
    check_mixed_batch(1, GPUCTX_EXEC);
    check_mixed_batch(2, GPUCTX_SPECIAL);
}

static void check_round_trip(size_t count, size_t bytes)
{
    gpuctx *ctx = test_current();
    char *device = test_malloc(ctx, count * bytes);
    unsigned char *data = pattern(1, count * bytes);
    unsigned char *back = pattern(2, count * bytes);
    gpuctx_copy_item items[1000];
    for (size_t i = 0; i < count; i++)
        items[i] = (gpuctx_copy_item){device + i * bytes, data + (count - 1 - i) * bytes, bytes};
    CHECK_OK(gpuctx_copy_batch(ctx, GPUCTX_EXEC, count, items));
    for (size_t i = 0; i < count; i++)
        items[i] = (gpuctx_copy_item){back + (count - 1 - i) * bytes, device + i * bytes, bytes};
    CHECK_OK(gpuctx_copy_batch(ctx, GPUCTX_EXEC, count, items));
    CHECK(memcmp(data, back, count * bytes) == 0);
    free(data);
    free(back);
}

static void batch_joins_neighbours_and_waits_once(void)
{
    check_round_trip(1000, 64);
    CHECK_THAT(test_calls(CALL(copy)), ==, 2);
    CHECK_THAT(test_calls(ANY_WAIT), ==, 1);
}

static void batch_sends_regular_items_as_rows_and_the_rest_together(void)
{
    enum { COUNT = 60, BYTES = 10, SPAN = COUNT * 40 };
    gpuctx *ctx = test_current();
    char *device = test_malloc(ctx, SPAN);
    unsigned char *data = pattern(1, COUNT * BYTES);
    unsigned char *expected = pattern(2, SPAN);
    gpuctx_copy_item items[COUNT];
    for (size_t i = 0; i < COUNT; i++) {
        size_t at = i * 40 + (i < COUNT / 2 ? 0 : 1 + i % 3);
        items[i] = (gpuctx_copy_item){device + at, data + i * BYTES, BYTES};
        memcpy(expected + at, data + i * BYTES, BYTES);
    }
    write_pattern(ctx, device, 2, SPAN);
    CHECK_OK(gpuctx_copy_batch(ctx, GPUCTX_EXEC, COUNT, items));
    CHECK(holds(ctx, device, expected, SPAN));
    CHECK(test_calls(CALL(copy_2d)) == 1 && test_calls(CALL(copy_batch)) == 1);
    CHECK_THAT(test_calls(CALL(copy)), ==, 0);
    free(data);
    free(expected);
}

static void batch_exceeds_its_staging(void)
{
    test_option("pinned_limit", "2M");
    check_round_trip(1000, 5000);
    check_round_trip(3, GX_MIB + 1);
}

static void batch_needs_no_pinned_memory(void)
{
    test_option("pinned_limit", "1");
    check_round_trip(50, 100);
}

static void one_bad_item_refuses_the_batch(void)
{
    gpuctx *ctx = test_current();
    char *device = test_malloc(ctx, 1024);
    char host[64] = {0};
    write_pattern(ctx, device, 1, 1024);
    const gpuctx_copy_item bad[] = {{device + 1000, host, 25},   {NULL, host, 1},
                                    {device + 115, host, 1},     {device + 90, host, 11},
                                    {host + 32, device + 99, 2}, {host + 15, device, 1}};
    for (size_t i = 0; i < TEST_COUNT(bad); i++) {
        gpuctx_copy_item items[] = {{device + 100, host, 16}, {device + 500, host, 16}, bad[i]};
        CHECK_STATUS(gpuctx_copy_batch(ctx, GPUCTX_EXEC, 3, items), GPUCTX_ERR_INVALID);
        CHECK_MESSAGE("item");
    }
    CHECK_STATUS(gpuctx_copy_batch(ctx, GPUCTX_EXEC, 1, NULL), GPUCTX_ERR_INVALID);
    CHECK_OK(gpuctx_copy_batch(ctx, GPUCTX_EXEC, 0, NULL));
    CHECK(holds_pattern(ctx, device, 1, 1024));
}

TEST_MAIN(TEST_CASE(copies_rows_between_all_kinds), TEST_CASE(stages_rows_across_chunks),
          TEST_CASE(takes_a_pitch_beyond_the_drivers_limit),
          TEST_CASE(refuses_exactly_the_rows_that_overlap), TEST_CASE(refuses_bad_shapes),
          TEST_CASE(batch_mixes_directions), TEST_CASE(batch_joins_neighbours_and_waits_once),
          TEST_CASE(batch_sends_regular_items_as_rows_and_the_rest_together),
          TEST_CASE(batch_exceeds_its_staging), TEST_CASE(batch_needs_no_pinned_memory),
          TEST_CASE(one_bad_item_refuses_the_batch))
