/* The pinned memory that one result arrives in. */
#ifndef GX_OP_RESULT_SLOT_H
#define GX_OP_RESULT_SLOT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* In the tag of a token whose publications are counted. device.cuh knows this too. */
#define GX_COUNTED_TAG ((uint32_t)1 << 31)

/* A cache line. Kernels are compiled against `words` and `publications`. */
typedef struct gx_result_slot {
    /* Each has 4 bytes of the value below the tag. For a fetched value the first is the tag: a
     * graph writes it after the copy, and otherwise the host does, as the token has a fence. */
    uint64_t words[4];
    void *fetched; /* where a copy puts the value; NULL if a kernel publishes it */
    size_t fetched_bytes;
    uint64_t unused;
    uint32_t publications;
} gx_result_slot;

_Static_assert(sizeof(gx_result_slot) == 64 && offsetof(gx_result_slot, publications) == 56,
               "device.cuh relies on this layout");

static inline uint64_t gx_slot_word(const gx_result_slot *slot, size_t index)
{
    return __atomic_load_n(&slot->words[index], __ATOMIC_ACQUIRE);
}

static inline uint32_t gx_slot_publications(const gx_result_slot *slot)
{
    return __atomic_load_n(&slot->publications, __ATOMIC_RELAXED);
}

static inline bool gx_slot_is_filled(const gx_result_slot *slot, uint32_t tag)
{
    if (slot->fetched)
        return gx_slot_word(slot, 0) == tag;
    for (size_t i = 4; i-- > 0;)
        if (gx_slot_word(slot, i) >> 32 != tag)
            return false;
    return true;
}

static inline void gx_slot_clear(gx_result_slot *slot)
{
    for (size_t i = 0; i < 4; i++)
        __atomic_store_n(&slot->words[i], 0, __ATOMIC_RELEASE);
    __atomic_store_n(&slot->publications, 0, __ATOMIC_RELAXED);
}

#endif
