#include "heap/pieces.h"

#include "base/process.h"
#include "base/wait.h"
#include "device/guard.h"

/* Each driver call costs the same whatever the piece's size, but a piece that a live block touches
 * cannot move. At this share of the pool, real programs fit in 1.05 times their live bytes. */
enum { PIECES_PER_POOL = 1024 };

/* Pinning costs by the byte, so larger host pieces would gain nothing. */
#define LARGEST_HOST_PIECE (32 * GX_MIB)

size_t gx_piece_size(const gx_heap *heap)
{
    size_t share = gx_max(gx_heap_may_hold(heap) / PIECES_PER_POOL, GX_PAGE_BYTES);
    size_t size = (size_t)1 << (63 - __builtin_clzll(share));
    return heap->pinned ? gx_min(size, LARGEST_HOST_PIECE) : size;
}

/* A run of driver calls. The driver's own lock is unfair, and keeps a small request out for the
 * whole of a large one. So a job that has proved long makes way for the short ones at each piece.
 */
typedef struct job {
    gx_heap *heap;
    unsigned pieces;
} job;

enum { SHORT_JOB_PIECES = 16, LONGEST_WAY_NS = 1000000 };

static job begin_job(gx_heap *heap)
{
    heap->short_jobs++;
    return (job){heap, 0};
}

static void end_job(const job *self)
{
    if (self->pieces <= SHORT_JOB_PIECES)
        self->heap->short_jobs--;
}

static void next_piece(job *self)
{
    if (self->pieces++ == SHORT_JOB_PIECES)
        self->heap->short_jobs--;
    if (self->pieces <= SHORT_JOB_PIECES)
        return;
    for (uint64_t waited = 0, start = gx_now_ns();
         self->heap->short_jobs && waited < LONGEST_WAY_NS; waited = gx_now_ns() - start)
        gx_pause(waited);
}

#define JOB(name, heap) job name __attribute__((cleanup(end_job))) = begin_job(heap)

static gx_place place_of(const gx_heap *heap)
{
    return (gx_place){heap->device->index, heap->pinned};
}

static gx_code create(const gx_heap *heap, size_t bytes, unsigned abilities, gx_piece *piece)
{
    return gx_memory_code(gx_driver.piece_create(place_of(heap), bytes, abilities, piece));
}

/* A device that makes no pieces at all is left to the first mapping, which turns to slabs. */
static bool has_room_for(const gx_heap *heap, size_t bytes)
{
    gx_piece trial = 0;
    gx_code code = create(heap, gx_round_up(bytes, GX_PAGE_BYTES), 0, &trial);
    if (code != GX_SUCCESS)
        return gx_may_be_refusal(code) && !heap->abilities_known && !gx_heap_grows_by_slabs(heap);
    GX_INSIST(gx_driver.piece_release(trial));
    return true;
}

/* The driver counts as used what idles in CUDA's own pools, what its graphs have left, and on an
 * integrated device the page cache. A new piece gets the first and the last. It does not get the
 * second, but sets that free as it fails. */
gpuctx_status gx_pieces_room(gx_heap *heap, size_t wanted, size_t *room)
{
    *room = SIZE_MAX;
    if (heap->pinned)
        return GPUCTX_OK;
    JOB(asking, heap);
    for (size_t refused_at = 0, total = 0;; refused_at = *room + 1) {
        GX_TRY(
            gx_check(heap->device, gx_driver.device_memory(room, &total), "asking what is free"));
        heap->may_hold = heap->held + heap->arriving + *room;
        if (*room >= wanted + GX_DOUBTFUL_BYTES || !heap->device->properties.maps_pages)
            return GPUCTX_OK;
        if (*room < refused_at) {
            *room = gx_min(*room, wanted - 1);
            return GPUCTX_OK;
        }
        if (has_room_for(heap, wanted)) {
            *room = gx_max(*room, wanted);
            heap->may_hold = heap->held + heap->arriving + *room;
            return GPUCTX_OK;
        }
    }
}

gx_code gx_pieces_allow(uintptr_t start, size_t size, gx_place user)
{
    return gx_memory_code(gx_driver.pages_allow((void *)start, size, user));
}

static gx_code allow_all_users(gx_heap *heap, uintptr_t start, size_t size)
{
    gx_code code = gx_pieces_allow(start, size, place_of(heap));
    for (uint64_t peers = heap->peers; peers && code == GX_SUCCESS; peers &= peers - 1) {
        int peer = __builtin_ctzll(peers);
        code = GX_TWICE(gx_pieces_allow(start, size, (gx_place){peer, false}));
        if (gx_heap_drops_peer(heap, code)) {
            heap->peers &= ~((uint64_t)1 << peer);
            code = GX_SUCCESS;
        }
    }
    return code;
}

/* All or nothing. It makes a piece with these abilities, unless one is `imported`. */
static gx_code map_piece(gx_heap *heap, uintptr_t start, size_t bytes, unsigned abilities,
                         gx_piece imported)
{
    gx_piece piece = imported;
    gx_code code = imported ? GX_SUCCESS : create(heap, bytes, abilities, &piece);
    if (code != GX_SUCCESS)
        return code;
    code = gx_memory_code(gx_driver.piece_map((void *)start, bytes, piece));
    /* The mapping keeps the piece alive, so no handle need be remembered. */
    if (!imported)
        GX_INSIST(gx_driver.piece_release(piece));
    if (code == GX_SUCCESS && (code = allow_all_users(heap, start, bytes)) != GX_SUCCESS)
        GX_INSIST(gx_driver.pages_unmap((void *)start, bytes));
    return code;
}

gx_code gx_pieces_map(gx_heap *heap, uintptr_t start, size_t size, size_t piece,
                      const gx_fresh *fresh)
{
    const gx_piece imported = fresh ? fresh->imported : 0;
    const unsigned purpose = fresh && fresh->exported ? GX_PIECE_FOR_EXPORT : 0;
    JOB(mapping, heap);
    for (size_t done = 0; done < size; done += piece) {
        next_piece(&mapping);
        gx_code code = map_piece(heap, start + done, gx_min(piece, size - done),
                                 heap->abilities | purpose, imported);
        if (code != GX_SUCCESS) {
            if (done)
                GX_INSIST(gx_driver.pages_unmap((void *)start, done));
            return code;
        }
    }
    if (!imported)
        heap->abilities_known = true;
    return GX_SUCCESS;
}

/* Takes a page through every step of mapping, and gives it back. `peer` may be NULL. */
static gx_code try_page(gx_heap *heap, unsigned abilities, const gx_device *peer)
{
    void *page = NULL;
    gx_code code = gx_memory_code(gx_driver.range_reserve(GX_PAGE_BYTES, &page));
    if (code != GX_SUCCESS)
        return code;
    code = map_piece(heap, (uintptr_t)page, GX_PAGE_BYTES, abilities, 0);
    if (code == GX_SUCCESS) {
        if (peer)
            code = gx_pieces_allow((uintptr_t)page, GX_PAGE_BYTES, (gx_place){peer->index, false});
        GX_INSIST(gx_driver.pages_unmap(page, GX_PAGE_BYTES));
    }
    GX_INSIST(gx_driver.range_free(page, GX_PAGE_BYTES));
    return code;
}

/* Devices refuse abilities that they claim to have, and at any step. Fabric handles need a daemon
 * that few machines run, and WSL2 refuses RDMA only when access is set. */
gx_code gx_pieces_find_abilities(gx_heap *heap)
{
    static const unsigned without[] = {0, GX_PIECE_FABRIC, GX_PIECE_FABRIC | GX_PIECE_RDMA,
                                       GX_PIECE_FABRIC | GX_PIECE_DESCRIPTOR, ~0U};
    GX_ASSERT(gx_holds(&heap->budget->lock));
    for (const unsigned *dropped = without; !heap->abilities_known; dropped++) {
        unsigned abilities = heap->abilities & ~*dropped;
        gx_code code = GX_TWICE(try_page(heap, abilities, NULL));
        if (code == GX_SUCCESS) {
            heap->abilities = abilities;
            heap->abilities_known = true;
        } else if (!abilities || !gx_may_be_refusal(code)) {
            return code;
        }
    }
    return GX_SUCCESS;
}

gx_code gx_pieces_try_peer(gx_heap *heap, const gx_device *peer)
{
    return try_page(heap, heap->abilities, peer);
}

gx_code gx_pieces_unmap(gx_heap *heap, const gx_range *range, uintptr_t start, uintptr_t *end)
{
    JOB(unmapping, heap);
    while (*end > start) {
        next_piece(&unmapping);
        uintptr_t last = gx_range_edge_before(range, *end - 1);
        gx_code code = gx_process_usable() ? gx_driver.pages_unmap((void *)last, *end - last)
                                           : GX_DEINITIALIZED;
        if (code != GX_SUCCESS)
            return code;
        *end = last;
    }
    return GX_SUCCESS;
}
