/* A hash of bytes, for tables. */
#ifndef GX_BASE_HASH_H
#define GX_BASE_HASH_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

static inline uint64_t gx_mix(uint64_t word)
{
    word *= 0x9e3779b97f4a7c15U;
    return word ^ word >> 32;
}

/* Each word is mixed with its offset and not with the last one, so that they go side by side. */
static inline uint64_t gx_hash(const void *data, size_t bytes)
{
    uint64_t sum = bytes;
    uint64_t word = 0;
    size_t done = 0;
    for (; bytes - done >= sizeof word; done += sizeof word) {
        memcpy(&word, (const char *)data + done, sizeof word);
        sum += gx_mix(gx_mix(word) + done);
    }
    for (word = 0; done < bytes; done++)
        word = word << 8 | ((const unsigned char *)data)[done];
    return gx_mix(sum + gx_mix(word));
}

/* Of a sequence, one member at a time. */
static inline uint64_t gx_hash_next(uint64_t so_far, uint64_t member)
{
    return gx_mix(so_far + gx_mix(member));
}

#endif
