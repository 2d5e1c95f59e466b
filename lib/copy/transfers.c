#include "copy/transfers.h"

#include <stdio.h>

enum { SHARD_BITS = 7 };

/* Spread out by context, so that threads seldom share a cache line. */
static struct {
    _Alignas(128) _Atomic uint64_t transfers[GX_DIRECTIONS];
    _Atomic uint64_t bytes[GX_DIRECTIONS];
} shards[1 << SHARD_BITS];

static pthread_rwlock_t log_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static _Atomic(gpuctx_transfer_log) log_function;
static void *log_user;

static void log_transfer(int device, gpuctx_direction direction, size_t bytes)
{
    static const char *const names[] = {"host to device", "device to host", "device to device",
                                        "host to host"};
    char text[96];
    snprintf(text, sizeof text, "%s %s, on device %d", gx_size(bytes).text, names[direction],
             device);
    pthread_rwlock_rdlock(&log_lock);
    gpuctx_transfer_log log = log_function;
    if (log)
        log(direction, bytes, text, log_user);
    pthread_rwlock_unlock(&log_lock);
}

void gx_transfer_count(const gx_queue *queue, gpuctx_direction direction, size_t bytes)
{
    size_t shard = ((uintptr_t)queue->ctx * 0x9e3779b97f4a7c15U) >> (64 - SHARD_BITS);
    shards[shard].transfers[direction]++;
    shards[shard].bytes[direction] += bytes;
    if (log_function)
        log_transfer(queue->device->index, direction, bytes);
}

gpuctx_status gpuctx_get_transfer_stats(gpuctx_transfer_stats *stats)
{
    GX_PLAIN_CALL();
    GX_REQUIRE(stats);
    gpuctx_transfer_stats full = {0};
    for (size_t shard = 0; shard < sizeof shards / sizeof *shards; shard++)
        for (int direction = 0; direction < GX_DIRECTIONS; direction++) {
            full.transfers[direction] += shards[shard].transfers[direction];
            full.bytes[direction] += shards[shard].bytes[direction];
        }
    return gx_struct_out(stats, &full, sizeof full, GX_SIZE_THROUGH(gpuctx_transfer_stats, bytes));
}

gpuctx_status gpuctx_set_transfer_log(gpuctx_transfer_log log, void *user)
{
    GX_PLAIN_CALL();
    pthread_rwlock_wrlock(&log_lock);
    log_function = log;
    log_user = user;
    pthread_rwlock_unlock(&log_lock);
    return GPUCTX_OK;
}
