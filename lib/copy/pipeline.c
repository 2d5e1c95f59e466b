/* A chunk has a host half, memcpy in pieces that anyone may take, and a device half, one transfer.
 * An upload does them in that order and a download in the other; a slot of the ring is free again
 * when both are over. Only the calling thread talks to the driver. */
#include "copy/pipeline.h"

#include "base/wait.h"
#include "copy/helpers.h"
#include "copy/ring.h"
#include "copy/stage.h"

#include <gpuctx/event.h>

enum { SPIN_NS = 50000 };

typedef struct pipeline {
    const gx_queue *queue;
    const gx_rows *host, *device;
    bool upload, uncached;
    char *ring;
    size_t bytes, pieces_per_chunk;
    gx_ring_shape shape;

    struct {
        _Alignas(128) _Atomic size_t pieces_left;
    } halves[GX_MOST_SLOTS];

    /* The caller's own. The counts are of chunks, from the first. */
    _Alignas(128) gx_worklist *list;
    size_t offered, copied; /* host halves begun, and over */
    size_t sent, landed;    /* device halves begun, and known to be over */
    gpuctx_event *events[GX_MOST_SLOTS];
} pipeline;

static size_t divide_up(size_t value, size_t unit)
{
    return (value + unit - 1) / unit;
}

static char *staged_at(const pipeline *p, size_t offset)
{
    return p->ring + offset % (p->shape.slots * p->shape.chunk_bytes);
}

static void copy_piece(void *job, size_t piece)
{
    pipeline *p = job;
    size_t offset = piece * p->shape.piece_bytes;
    size_t bytes = gx_min(p->shape.piece_bytes, p->bytes - offset);
    if (p->upload)
        gx_rows_pack(staged_at(p, offset), p->host, offset, bytes, p->uncached);
    else
        gx_rows_unpack(p->host, staged_at(p, offset), offset, bytes, p->uncached);
    p->halves[offset / p->shape.chunk_bytes % p->shape.slots].pieces_left--;
}

static size_t bytes_of_chunk(const pipeline *p, size_t chunk)
{
    return gx_min(p->shape.chunk_bytes, p->bytes - chunk * p->shape.chunk_bytes);
}

static void offer_chunk(pipeline *p)
{
    size_t chunk = p->offered++;
    size_t pieces = divide_up(bytes_of_chunk(p, chunk), p->shape.piece_bytes);
    p->halves[chunk % p->shape.slots].pieces_left = pieces;
    gx_worklist_offer(p->list, chunk * p->pieces_per_chunk + pieces);
}

static void count_copied(pipeline *p)
{
    while (p->copied < p->offered && !p->halves[p->copied % p->shape.slots].pieces_left)
        p->copied++;
}

/* An upload waits for a chunk only if it needs the slot again. */
static gpuctx_status send_chunk(pipeline *p)
{
    size_t chunk = p->sent++;
    size_t offset = chunk * p->shape.chunk_bytes;
    GX_TRY(gx_queue_part(p->queue, p->device, offset, bytes_of_chunk(p, chunk),
                         staged_at(p, offset), p->upload));
    if (p->upload && chunk + p->shape.slots >= p->shape.chunks)
        return GPUCTX_OK;
    gpuctx_event **event = &p->events[chunk % p->shape.slots];
    if (!*event)
        GX_TRY(gpuctx_event_create(p->queue->ctx, GPUCTX_EVENT_PLAIN, event));
    return gpuctx_event_record(*event, p->queue->stream);
}

static size_t may_offer_up_to(const pipeline *p)
{
    return p->upload ? gx_min(p->landed + p->shape.slots, p->shape.chunks) : p->landed;
}

static size_t may_send_up_to(const pipeline *p)
{
    return p->upload ? p->copied : gx_min(p->copied + p->shape.slots, p->shape.chunks);
}

/* Asks the driver only when the pieces run low, and blocks only when the host has nothing left. */
static gpuctx_status watch_device(pipeline *p)
{
    if (p->offered == p->shape.chunks || p->landed == p->sent ||
        gx_worklist_backlog(p->list) >= p->pieces_per_chunk)
        return GPUCTX_NOT_READY;
    gpuctx_event *event = p->events[p->landed % p->shape.slots];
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
    for (; p->sent < p->shape.chunks || p->copied < p->shape.chunks; count_copied(p)) {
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
    if (!gx_ring_choose(p->bytes, p->upload, gx_worklist_is_helped(p->list), &p->shape))
        return GPUCTX_NOT_READY;
    p->pieces_per_chunk = p->shape.chunk_bytes / p->shape.piece_bytes;
    size_t ring_bytes = gx_min(p->bytes, p->shape.slots * p->shape.chunk_bytes);
    GX_TRY(gx_staging_take(p->queue, ring_bytes, p->upload, &p->ring));
    if (!p->ring)
        return GPUCTX_NOT_READY;
    gpuctx_status status = drive(p);
    /* After a failure, pieces may be out. */
    for (uint64_t idle_since = 0; p->copied < p->offered; count_copied(p))
        if (!gx_worklist_work(p->list))
            wait_for_helper(&idle_since);
    if (p->queue->is_foreign)
        status = gx_queue_finish(p->queue, status);
    bool is_done = (!p->upload || p->queue->is_foreign) && status == GPUCTX_OK;
    GX_KEEP_ERROR();
    for (size_t slot = 0; slot < p->shape.slots; slot++)
        if (p->events[slot] && gpuctx_event_destroy(p->queue->ctx, p->events[slot]) != GPUCTX_OK)
            (void)gpuctx_event_destroy(NULL, p->events[slot]);
    gx_staging_give(p->queue, p->ring, ring_bytes, is_done);
    return status;
}

static gpuctx_status run_whole(const gx_queue *queue, const gx_rows *host, const gx_rows *device,
                               bool upload)
{
    size_t bytes = gx_rows_bytes(host);
    char *block = NULL;
    GX_TRY(gx_staging_take(queue, bytes, upload, &block));
    if (!block)
        return GPUCTX_NOT_READY;
    if (upload)
        gx_rows_pack(block, host, 0, bytes, gx_ring_is_uncached(bytes, upload));
    gpuctx_status status = gx_queue_part(queue, device, 0, bytes, block, upload);
    bool waits = !upload || queue->is_foreign;
    if (waits)
        status = gx_queue_finish(queue, status);
    if (!upload && status == GPUCTX_OK)
        gx_rows_unpack(host, block, 0, bytes, false);
    gx_staging_give(queue, block, bytes, waits && status == GPUCTX_OK);
    return status;
}

static gpuctx_status run_chunked(const gx_queue *queue, const gx_rows *host, const gx_rows *device,
                                 bool upload)
{
    size_t bytes = gx_rows_bytes(host);
    pipeline p = {queue, host, device, upload, gx_ring_is_uncached(bytes, upload), .bytes = bytes};
    gx_worklist own;
    p.list = gx_worklist_open(&own, gx_ring_wants_helpers(bytes), copy_piece, &p);
    gpuctx_status status = run_ring(&p);
    gx_worklist_close(p.list);
    return status;
}

gpuctx_status gx_pipeline_run(const gx_queue *queue, const gx_rows *host, const gx_rows *device,
                              bool upload)
{
    return queue->capturing || gx_ring_is_needless(gx_rows_bytes(host), upload)
               ? run_whole(queue, host, device, upload)
               : run_chunked(queue, host, device, upload);
}
