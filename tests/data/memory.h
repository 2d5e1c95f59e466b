/* What the data tests share: memory of each kind, filled and checked by plain driver calls. */
#ifndef TEST_DATA_MEMORY_H
#define TEST_DATA_MEMORY_H

#include "support/support.h"

#include <stdlib.h>
#include <string.h>

enum { KINDS = 4 };

/* Bytes that differ with the seed and never repeat at a chunk's distance. The caller frees them. */
static inline unsigned char *pattern(uint64_t seed, size_t bytes)
{
    unsigned char *data = malloc(bytes + 8);
    REQUIRE(data);
    test_random random = test_random_start(seed);
    for (size_t i = 0; i < bytes; i += 8) {
        uint64_t word = test_random_next(&random);
        memcpy(data + i, &word, 8);
    }
    return data;
}

static inline void write_pattern(gpuctx *ctx, void *dst, uint64_t seed, size_t bytes)
{
    unsigned char *data = pattern(seed, bytes);
    test_write(test_exec(ctx), dst, data, bytes);
    free(data);
}

static inline bool holds(gpuctx *ctx, const void *src, const void *expected, size_t bytes)
{
    if (!bytes)
        return true;
    void *found = malloc(bytes);
    REQUIRE(found);
    test_read(test_exec(ctx), found, src, bytes);
    bool same = memcmp(found, expected, bytes) == 0;
    free(found);
    return same;
}

static inline bool holds_pattern(gpuctx *ctx, const void *src, uint64_t seed, size_t bytes)
{
    unsigned char *expected = pattern(seed, bytes);
    bool same = holds(ctx, src, expected, bytes);
    free(expected);
    return same;
}

/* Enough for a pageable copy to be staged, and to get helpers. */
#define LARGE (9 * GX_MIB + 7)

static inline void round_trip(gpuctx *ctx, uint64_t seed, size_t bytes)
{
    void *device = test_malloc(ctx, bytes);
    unsigned char *data = pattern(seed, bytes);
    unsigned char *back = calloc(1, bytes);
    REQUIRE(back);
    CHECK_OK(gpuctx_copy(ctx, device, data, bytes));
    CHECK_OK(gpuctx_copy(ctx, back, device, bytes));
    CHECK(memcmp(data, back, bytes) == 0);
    CHECK_OK(gpuctx_free(ctx, device));
    free(data);
    free(back);
}

static inline gpuctx_buffer *new_buffer(gpuctx *ctx, int kind, size_t bytes)
{
    gpuctx_buffer *buffer = NULL;
    REQUIRE_OK(gpuctx_buffer_create(ctx, (gpuctx_memory_kind)kind, bytes, &buffer));
    return buffer;
}

static inline gpuctx_buffer *patterned(gpuctx *ctx, int kind, uint64_t seed, size_t bytes)
{
    gpuctx_buffer *buffer = new_buffer(ctx, kind, bytes);
    write_pattern(ctx, gpuctx_buffer_data(buffer), seed, bytes);
    return buffer;
}

static inline gpuctx_transfer_stats transfers(void)
{
    gpuctx_transfer_stats stats = {.struct_size = sizeof stats};
    REQUIRE_OK(gpuctx_get_transfer_stats(&stats));
    return stats;
}

static inline gpuctx_transfer_stats transfers_since(gpuctx_transfer_stats before)
{
    gpuctx_transfer_stats now = transfers();
    for (int direction = 0; direction < 4; direction++) {
        now.transfers[direction] -= before.transfers[direction];
        now.bytes[direction] -= before.bytes[direction];
    }
    return now;
}

static inline uint64_t total(const uint64_t by_direction[4])
{
    return by_direction[0] + by_direction[1] + by_direction[2] + by_direction[3];
}

#endif
