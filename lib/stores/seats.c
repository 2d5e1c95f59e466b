#include "stores/seats.h"

#include "heap/heaps.h"
#include "stores/reclaim.h"
#include "stores/refill.h"

#include <stdlib.h>

/* Nobody tells us that a passing stream is gone. So each new seat looks at a few old ones, and
 * beyond ALWAYS_KEPT retires those that are quiet and whose work is done. */
enum { ALWAYS_KEPT = 128, CONSIDERED = 3 };

#define SEAT_OF(each, member) GX_CONTAINER(each, gx_seat, member)

GX_THREAD_LOCAL gx_id_table gx_seats;
static GX_THREAD_LOCAL gx_link oldest_first; /* all zero until the thread's first seat */

static void leave(gx_seat *seat)
{
    gx_id_table_remove(&gx_seats, &seat->by_handle);
    gx_list_remove(&seat->link);
    gx_cache_drop(seat->cache);
    free(seat); /* NOLINT(clang-analyzer-unix.Malloc): the list's head is never taken for a seat */
}

static bool is_dead(const gx_seat *seat)
{
    return seat->lane->state == GX_LANE_GONE ||
           seat->lane->generation != seat->lane->device->generation;
}

static void consider_oldest(void)
{
    gx_seat *seat = SEAT_OF(oldest_first.next, link);
    bool spare = gx_seats.count >= ALWAYS_KEPT && seat->lane->state == GX_LANE_PASSING;
    if (is_dead(seat) || (spare && !seat->recent && gx_lane_is_done(seat->lane, GX_NOW))) {
        leave(seat);
        return;
    }
    seat->recent = false;
    gx_list_remove(&seat->link);
    gx_list_append(&oldest_first, &seat->link);
}

static gpuctx_status make_cache(gx_lane *lane, gx_cache **cache)
{
    gx_heap *heap = NULL;
    gx_cache *common = NULL;
    GX_TRY(gx_heap_of(lane->device, false, &heap));
    if (!gx_lane_is_promised(lane))
        return gx_cache_common(heap, lane, cache);
    GX_TRY(gx_cache_common(heap, lane, &common));
    gpuctx_status status = gx_cache_create(heap, lane, lane->home.by_id.id, 0, cache);
    gx_cache_drop(common);
    /* Each refill of a thread's cache lands behind the common cache's tail, and stops that from
     * being lengthened. Many small ones would add a twentieth to the peak. */
    if (status == GPUCTX_OK)
        (*cache)->refill = gx_cache_span_bytes(heap);
    return status;
}

/* The seat is in the list, but not yet in the table. */
static gpuctx_status make(gx_lane *lane, gx_seat **seat)
{
    if (!oldest_first.next)
        gx_list_init(&oldest_first);
    for (size_t i = 0; i < CONSIDERED && i < gx_seats.count; i++)
        consider_oldest();
    gx_seat model = {.stream_id = lane->stream_id,
                     .context = gx_is_default_stream(lane->stream) ? NULL : lane->device->context,
                     .context_id = lane->device->context_id,
                     .lane = lane};
    gx_driver_context green = gx_green_context_of(lane->stream);
    if (green)
        GX_TRY(gx_check(lane->device, gx_driver.context_id(green, &model.context_id),
                        "examining the stream"));
    GX_TRY(make_cache(lane, &model.cache));
    if (!(*seat = aligned_alloc(_Alignof(gx_seat), sizeof model))) {
        gx_cache_drop(model.cache);
        return gx_fail_host_memory();
    }
    **seat = model;
    gx_list_append(&oldest_first, &(*seat)->link);
    return GPUCTX_OK;
}

/* The lane's seat, or NULL. It leaves the dead ones with that handle. */
static gx_seat *find(const gx_lane *lane)
{
    GX_ID_TABLE_FOR_EACH (each, &gx_seats, (uintptr_t)gx_stream_handle(lane->stream)) {
        gx_seat *seat = SEAT_OF(each, by_handle);
        if (seat->lane == lane)
            return seat;
        if (is_dead(seat)) {
            leave(seat);
            return find(lane);
        }
    }
    return NULL;
}

/* A promised stream needs neither the driver nor the lanes' lock. */
static gpuctx_status lane_of(gx_device *device, gpuctx_stream stream, gx_lane **lane)
{
    const gx_seat *last = gx_seat_last(gx_stream_handle(stream));
    if (!last || is_dead(last) || !gx_lane_is_promised(last->lane) ||
        last->lane->device != device || last->lane->stream != stream)
        return gx_lane_of(device, stream, lane);
    *lane = gx_lane_share(last->lane);
    return GPUCTX_OK;
}

gpuctx_status gx_seat_take(gx_device *device, gpuctx_stream stream, uint64_t epoch,
                           gx_cache **cache)
{
    GX_LANE_VARIABLE(lane);
    GX_TRY(lane_of(device, stream, &lane));
    gx_seat *seat = find(lane);
    if (seat)
        gx_id_table_remove(&gx_seats, &seat->by_handle);
    else
        GX_TRY(make(lane, &seat));
    GX_ASSERT(seat->cache->store.lanes[GPUCTX_EXEC] == lane);
    /* To the front, so that the warm path finds this device's stream 0. */
    gx_id_table_add(&gx_seats, &seat->by_handle, (uintptr_t)gx_stream_handle(stream));
    gx_cache_answer(seat->cache, lane);
    seat->epoch = lane->owes ? 0 : epoch;
    seat->recent = true;
    *cache = gx_cache_share(seat->cache);
    return GPUCTX_OK;
}

void gx_seats_end_promise(gx_lane *lane, bool idle)
{
    bool may_have_seats = gx_lane_retract(lane, idle);
    gx_seat *own = may_have_seats ? find(lane) : NULL;
    if (own)
        leave(own);
    gx_heap *heap = may_have_seats ? gx_heap_if_made(lane->device->index, false) : NULL;
    if (heap)
        gx_reclaim(heap, lane, false);
    gx_lane_drop(lane);
}

void gx_seats_leave(void)
{
    if (gx_seats.count)
        GX_LIST_FOR_EACH (link, &oldest_first)
            leave(SEAT_OF(link, link));
    GX_ASSERT(!gx_seats.count);
}
