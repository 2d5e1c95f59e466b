/* A chunk has a host half, memcpy in pieces that anyone may take, and a device half, one transfer.
 * An upload does them in that order and a download in the other; a slot of the ring is free again
 * when both are over. Only the calling thread talks to the driver. */
#include "data/pipeline.h"

#include "base/wait.h"
#include "data/helpers.h"
#include "data/stage.h"
#include "data/tuning.h"

#include <gpuctx/event.h>

gx_tuning gx_tuned = {.helpers = 12,
                      .linger_ns = 200000,
                      .piece = 128 << 10,
                      .least_chunk = 256 << 10,
                      .most_chunk = 8 << 20,
                      .slots = 8,
                      .split = 8,
                      .helped_from = 1 << 20,
                      .whole_up_to = 256 << 10,
                      .up_mid = 1,
                      .down_big = 1,
                      .early_wakes = 1};

enum { MOST_SLOTS = 8, LEAST_CHUNK_UNDER_LIMIT = 16 << 10, SPIN_NS = 50000 };

typedef struct pipeline {
    const gx_queue *queue;
    const gx_rows *host, *device;
    bool upload;
    int mode;
    char *ring;
    size_t bytes, chunk_bytes, piece_bytes, pieces_per_chunk, chunks, slots;

    struct {
        _Alignas(128) _Atomic size_t pieces_left;
    } halves[MOST_SLOTS];

    /* The caller's own. The counts are of chunks, from the first. */
    _Alignas(128) gx_worklist *list;
    size_t offered, copied; /* host halves begun, and over */
    size_t sent, landed;    /* device halves begun, and known to be over */
    gpuctx_event *events[MOST_SLOTS];
} pipeline;

static size_t divide_up(size_t value, size_t unit)
{
    return (value + unit - 1) / unit;
}

static size_t power_of_two_within(size_t value)
{
    return (size_t)1 << (63 - __builtin_clzll(value | 1));
}

/* False if the pinned limit leaves too little to be worth it. */
static bool choose_sizes(pipeline *p)
{
    size_t budget = gx_staging_budget();
    size_t chunk = power_of_two_within(p->bytes / GX_TUNING(split));
    chunk = gx_min(gx_max(chunk, GX_TUNING(least_chunk)), GX_TUNING(most_chunk));
    chunk = gx_min(chunk, power_of_two_within(budget / GX_TUNING(slots)));
    if (chunk < LEAST_CHUNK_UNDER_LIMIT && p->bytes > chunk)
        return false;
    p->chunk_bytes = chunk;
    p->piece_bytes = gx_min(chunk, GX_TUNING(piece));
    p->pieces_per_chunk = chunk / p->piece_bytes;
    p->chunks = divide_up(p->bytes, chunk);
    p->slots = gx_min(p->chunks, GX_TUNING(slots));
    bool big = p->chunks > 2 * p->slots;
    p->mode = (int)(p->upload ? (big ? GX_TUNING(up_big) : GX_TUNING(up_mid))
                              : (big ? GX_TUNING(down_big) : GX_TUNING(down_mid)));
    return true;
}

static char *staged_at(const pipeline *p, size_t offset)
{
    return p->ring + offset % (p->slots * p->chunk_bytes);
}

static void copy_piece(void *job, size_t piece)
{
    pipeline *p = job;
    size_t offset = piece * p->piece_bytes;
    size_t bytes = gx_min(p->piece_bytes, p->bytes - offset);
    if (p->upload)
        gx_rows_pack(staged_at(p, offset), p->host, offset, bytes, p->mode);
    else
        gx_rows_unpack(p->host, staged_at(p, offset), offset, bytes, p->mode);
    p->halves[offset / p->chunk_bytes % p->slots].pieces_left--;
}

static size_t bytes_of_chunk(const pipeline *p, size_t chunk)
{
    return gx_min(p->chunk_bytes, p->bytes - chunk * p->chunk_bytes);
}

static void offer_chunk(pipeline *p)
{
    size_t chunk = p->offered++;
    size_t pieces = divide_up(bytes_of_chunk(p, chunk), p->piece_bytes);
    p->halves[chunk % p->slots].pieces_left = pieces;
    gx_worklist_offer(p->list, chunk * p->pieces_per_chunk + pieces);
}

static void count_copied(pipeline *p)
{
    while (p->copied < p->offered && !p->halves[p->copied % p->slots].pieces_left)
        p->copied++;
}

/* An upload waits for a chunk only if it needs the slot again. */
static gpuctx_status send_chunk(pipeline *p)
{
    size_t chunk = p->sent++;
    size_t offset = chunk * p->chunk_bytes;
    GX_TRY(gx_queue_part(p->queue, p->device, offset, bytes_of_chunk(p, chunk),
                         staged_at(p, offset), p->upload));
    if (p->upload && chunk + p->slots >= p->chunks)
        return GPUCTX_OK;
    gpuctx_event **event = &p->events[chunk % p->slots];
    if (!*event)
        GX_TRY(gpuctx_event_create(p->queue->ctx, GPUCTX_EVENT_PLAIN, event));
    return gpuctx_event_record(*event, p->queue->stream);
}

static size_t may_offer_up_to(const pipeline *p)
{
    return p->upload ? gx_min(p->landed + p->slots, p->chunks) : p->landed;
}

static size_t may_send_up_to(const pipeline *p)
{
    return p->upload ? p->copied : gx_min(p->copied + p->slots, p->chunks);
}

/* Asks the driver only when the pieces run low, and blocks only when the host has nothing left. */
static gpuctx_status watch_device(pipeline *p)
{
    if (p->offered == p->chunks || p->landed == p->sent ||
        gx_worklist_backlog(p->list) >= p->pieces_per_chunk)
        return GPUCTX_NOT_READY;
    gpuctx_event *event = p->events[p->landed % p->slots];
    GX_TRY(p->copied == p->offered ? gpuctx_event_sync(event) : gpuctx_event_query(event));
    p->landed++;
    return GPUCTX_OK;
}

/* GPUCTX_NOT_READY if it could only wait for a helper. */
static gpuctx_status step(pipeline *p)
{
    if (p->sent < may_send_up_to(p))
        return send_chunk(p);
    if (p->offered < may_offer_up_to(p)) {
        offer_chunk(p);
        return GPUCTX_OK;
    }
    gpuctx_status status = watch_device(p);
    return status == GPUCTX_NOT_READY && gx_worklist_work(p->list) ? GPUCTX_OK : status;
}

/* `since` is 0 when a wait begins. A helper that takes long has lost its core, maybe to us. */
static void wait_for_helper(uint64_t *since)
{
    uint64_t now = gx_now_ns();
    if (!*since)
        *since = now;
    if (now - *since < SPIN_NS)
        gx_spin_hint();
    else
        gx_pause(now - *since);
}

static gpuctx_status drive(pipeline *p)
{
    uint64_t idle_since = 0;
    for (; p->sent < p->chunks || p->copied < p->chunks; count_copied(p)) {
        gpuctx_status status = step(p);
        if (status == GPUCTX_OK)
            idle_since = 0;
        else if (status == GPUCTX_NOT_READY)
            wait_for_helper(&idle_since);
        else
            return status;
    }
    return GPUCTX_OK;
}

static gpuctx_status run_ring(pipeline *p)
{
    gx_worklist own;
    p->list = gx_worklist_open(&own, p->bytes >= GX_TUNING(helped_from), copy_piece, p);
    gpuctx_status status = drive(p);
    /* After a failure, pieces may be out. */
    for (uint64_t idle_since = 0; p->copied < p->offered; count_copied(p))
        if (!gx_worklist_work(p->list))
            wait_for_helper(&idle_since);
    gx_worklist_close(p->list);
    p->list = NULL;
    for (size_t slot = 0; slot < p->slots; slot++)
        (void)gpuctx_event_destroy(p->queue->ctx, p->events[slot]);
    return status;
}

static gpuctx_status run_whole(const gx_queue *queue, const gx_rows *host, const gx_rows *device,
                               bool upload)
{
    size_t bytes = gx_rows_bytes(host);
    char *block = NULL;
    GX_TRY(gx_staging_take(queue, bytes, &block));
    if (!block)
        return GPUCTX_NOT_READY;
    if (upload)
        gx_rows_pack(block, host, 0, bytes, (int)GX_TUNING(up_whole));
    gpuctx_status status = gx_queue_part(queue, device, 0, bytes, block, upload);
    bool filled = !upload && status == GPUCTX_OK && (status = gx_queue_wait(queue)) == GPUCTX_OK;
    if (filled)
        gx_rows_unpack(host, block, 0, bytes, false);
    gx_staging_give(queue, block, filled);
    return status;
}

static gpuctx_status run_chunked(const gx_queue *queue, const gx_rows *host, const gx_rows *device,
                                 bool upload)
{
    pipeline p = {queue, host, device, upload, .bytes = gx_rows_bytes(host)};
    if (!choose_sizes(&p))
        return GPUCTX_NOT_READY;
    GX_TRY(gx_staging_take(queue, gx_min(p.bytes, p.slots * p.chunk_bytes), &p.ring));
    if (!p.ring)
        return GPUCTX_NOT_READY;
    gpuctx_status status = run_ring(&p);
    gx_staging_give(queue, p.ring, !upload && status == GPUCTX_OK);
    return status;
}

gpuctx_status gx_pipeline_run(const gx_queue *queue, const gx_rows *host, const gx_rows *device,
                              bool upload)
{
    size_t bytes = gx_rows_bytes(host);
    if (upload && bytes <= GX_TUNING(direct_up_to))
        return GPUCTX_NOT_READY;
    if (queue->capturing || bytes <= gx_min(GX_TUNING(whole_up_to), gx_staging_budget()))
        return run_whole(queue, host, device, upload);
    return run_chunked(queue, host, device, upload);
}
