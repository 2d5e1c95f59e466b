/* Packed tables: many named arrays in a few device buffers.
 *
 * One thread at a time uses a table, with any context of its device. Like a block, it is ordered on
 * the exec stream of the context that each call names: contexts that share one order themselves
 * with gpuctx_wait or access intents. One that outlives gpuctx_shutdown (GPUCTX_ERR_STATE) or a
 * reset of its device (GPUCTX_ERR_DEVICE_LOST) can only be destroyed. */
#ifndef GPUCTX_TABLE_H
#define GPUCTX_TABLE_H

#include <gpuctx/types.h>

GPUCTX_BEGIN_DECLS

/* The most buffers that gpuctx_table_create takes. */
#define GPUCTX_MAX_TABLE_BUFFERS 32
/* The largest alignment of an array, in bytes. */
#define GPUCTX_MAX_TABLE_ALIGNMENT 4096
/* The longest name of an array, in bytes of UTF-8, without its terminating zero. */
#define GPUCTX_MAX_TABLE_NAME 255

/* Named arrays, and the device buffers that hold them. The caller owns it from gpuctx_table_create
 * to gpuctx_table_destroy. */
typedef struct gpuctx_table gpuctx_table;

/* Where an array is. Kernels are compiled against this layout and the next. */
typedef struct gpuctx_descriptor {
    uint64_t key; /* gpuctx_table_key of the name (table.cuh) */
    uint64_t offset, bytes;
    uint32_t buffer;
    uint32_t alignment;
} gpuctx_descriptor;

/* What a kernel takes, by value. */
typedef struct gpuctx_table_args {
    void *buffers[GPUCTX_MAX_TABLE_BUFFERS]; /* NULL where empty */
    const gpuctx_descriptor *descriptors;    /* on the device, for gpuctx_table_lookup */
    uint64_t slots;
    uint64_t generation;
} gpuctx_table_args;

/* An empty table on the context's device, with this many buffers; 0 asks for 8. It may outlive
 * `ctx`. */
GPUCTX_API gpuctx_status gpuctx_table_create(gpuctx *ctx, size_t buffers, gpuctx_table **table);

/* Ends a table; its memory is freed after the work queued so far on `ctx` and on the context that
 * allocated it. `ctx` may be NULL, as after gpuctx_shutdown. A NULL table does nothing. */
GPUCTX_API gpuctx_status gpuctx_table_destroy(gpuctx *ctx, gpuctx_table *table);

/* Adds, changes or resizes an array, as of the next update. `data` is host memory, and is copied
 * during the call; NULL makes a device-only array, which starts as zeros and is never staged.
 * `alignment` is a power of two, or 0 for 16. A name is not empty. A new one goes to the least full
 * buffer and stays there, or is refused if another has the same gpuctx_table_key. */
GPUCTX_API gpuctx_status gpuctx_table_set(gpuctx *ctx, gpuctx_table *table, const char *name,
                                          const void *data, size_t bytes, size_t alignment);

/* Removes one array or all, as of the next update. `found`, which may be NULL, gets 1 or 0. */
GPUCTX_API gpuctx_status gpuctx_table_remove(gpuctx_table *table, const char *name, int *found);
GPUCTX_API gpuctx_status gpuctx_table_clear(gpuctx_table *table);

/* Gives the number of names, changes included, and the oldest `capacity` of them in order. The
 * table owns each string until that name is removed. `names` may be NULL if `capacity` is 0. */
GPUCTX_API gpuctx_status gpuctx_table_names(const gpuctx_table *table, size_t capacity,
                                            const char **names, size_t *count);

/* Queues the changes, all or none, in one transfer for each changed buffer. Other arrays keep what
 * kernels wrote to them, and kernels that are already queued stay valid. Any array may move, and
 * the generation then changes; if the only change is new data for one array, nothing moves.
 * With changes waiting it is GPUCTX_ERR_STATE during a capture. Blocks only as an upload from
 * pageable memory may (copy.h), or after a failure of the driver. */
GPUCTX_API gpuctx_status gpuctx_table_update(gpuctx *ctx, gpuctx_table *table);

/* Updates, then gives an array's descriptor. An unknown name is GPUCTX_ERR_NOT_FOUND, and updates
 * nothing. */
GPUCTX_API gpuctx_status gpuctx_table_find(gpuctx *ctx, gpuctx_table *table, const char *name,
                                           gpuctx_descriptor *descriptor);

/* Updates, then gives the kernel arguments. During a capture the graph keeps what they point to, so
 * its replays go on seeing this generation. */
GPUCTX_API gpuctx_status gpuctx_table_get_args(gpuctx *ctx, gpuctx_table *table,
                                               gpuctx_table_args *args);

/* What gpuctx_table_get_info gives. Set `struct_size` first. */
typedef struct gpuctx_table_info {
    size_t struct_size;
    uint64_t generation; /* descriptors and arguments from another one are stale */
    size_t arrays, buffers;
    size_t live_bytes;       /* of the arrays on the device, with their alignment */
    size_t held_bytes;       /* of the buffers */
    size_t descriptor_bytes; /* on the device */
    int device;
    int changed; /* an update has work to do */
} gpuctx_table_info;

/* Gives the table's generation, counts and sizes. It does not update, so `arrays` includes the
 * changes that wait, and the bytes do not. Touches no GPU. */
GPUCTX_API gpuctx_status gpuctx_table_get_info(const gpuctx_table *table, gpuctx_table_info *info);

GPUCTX_END_DECLS

#endif
