/* Finding a table's arrays inside a kernel. This is also plain C, for the host backend's kernels.
 */
#ifndef GPUCTX_TABLE_CUH
#define GPUCTX_TABLE_CUH

#include <gpuctx/table.h>

#ifdef __CUDACC__
#define GPUCTX_TABLE_INLINE static __host__ __device__ __forceinline__
#else
#define GPUCTX_TABLE_INLINE static inline
#endif

/* A name's 64-bit key: never 0, and the same on the host, on the device and in every release. */
GPUCTX_TABLE_INLINE uint64_t gpuctx_table_key(const char *name)
{
    const uint64_t odd = 0x9e3779b97f4a7c15U;
    uint64_t key = odd;
    for (; *name; name++) {
        key = (key ^ (unsigned char)*name) * odd;
        key ^= key >> 29;
    }
    return key ? key : 1;
}

/* The descriptor with this key, or NULL. It reads device memory, so call it in a kernel. */
GPUCTX_TABLE_INLINE const gpuctx_descriptor *gpuctx_table_lookup(const gpuctx_table_args *args,
                                                                 uint64_t key)
{
    if (!args->slots)
        return NULL;
    for (uint64_t slot = key;; slot++) {
        const gpuctx_descriptor *descriptor = &args->descriptors[slot & (args->slots - 1)];
        if (!descriptor->key)
            return NULL;
        if (descriptor->key == key)
            return descriptor;
    }
}

/* The array's device address; NULL if it is empty or `descriptor` is NULL. On the host it takes a
 * descriptor from gpuctx_table_find. */
GPUCTX_TABLE_INLINE void *gpuctx_table_data(const gpuctx_table_args *args,
                                            const gpuctx_descriptor *descriptor)
{
    if (!descriptor || !descriptor->bytes)
        return NULL;
    return (char *)args->buffers[descriptor->buffer] + descriptor->offset;
}

#endif
