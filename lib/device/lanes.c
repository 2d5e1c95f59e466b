#include "device/lanes.h"

#include "device/guard.h"

#include <stdlib.h>

/* Each lane that ends polls this many that ended earlier, so those never pile up. */
enum { ENDED_POLLED = 2 };

#define LANE_OF(each, member) GX_CONTAINER(each, gx_lane, member)

static gx_lock lock = GX_BRIEF_LOCK(GX_RANK_LANES);
static gx_id_table by_stream, homes;
static gx_link all = {&all, &all};
static gx_id last_home;

/* Each with a reference, so that its home is found until its last fence has passed. */
static gx_link ended = {&ended, &ended};

static gx_lane *find(const gx_device *device, gpuctx_stream stream)
{
    GX_ASSERT(gx_holds(&lock));
    GX_ID_TABLE_FOR_EACH (each, &by_stream, (uintptr_t)gx_stream_key(stream)) {
        gx_lane *lane = LANE_OF(each, by_stream);
        if (lane->device == device && lane->generation == device->generation)
            return lane;
    }
    return NULL;
}

static void unlist(gx_lane *lane)
{
    GX_ASSERT(gx_holds(&lock) && lane->state != GX_LANE_GONE && !lane->promises);
    gx_id_table_remove(&by_stream, &lane->by_stream);
    lane->state = GX_LANE_GONE;
}

/* It takes the place of a passing lane with the same handle. */
static gpuctx_status create(gx_device *device, gpuctx_stream stream, gx_lane_state state,
                            gx_lane **lane)
{
    GX_ASSERT(gx_holds(&lock));
    gx_lane *made = aligned_alloc(_Alignof(gx_lane), sizeof *made);
    if (!made)
        return gx_fail_host_memory();
    *made = (gx_lane){.turn = state == GX_LANE_PASSING ? GX_NOW : 1,
                      .state = state,
                      .stream = stream,
                      .device = device,
                      .generation = device->generation,
                      .references = 1,
                      .lock = GX_BRIEF_LOCK(GX_RANK_LANE),
                      .covered = state == GX_LANE_PASSING ? GX_NOW : 0};
    if (state != GX_LANE_PASSING && gx_fence_owe(device, stream, &made->next) != GPUCTX_OK) {
        free(made);
        return GPUCTX_ERR_NO_MEMORY;
    }
    gx_lane *earlier = find(device, stream);
    if (earlier)
        unlist(earlier);
    if (state != GX_LANE_GONE)
        gx_id_table_add(&by_stream, &made->by_stream, (uintptr_t)gx_stream_key(stream));
    if (state == GX_LANE_PROMISED)
        gx_id_table_add(&homes, &made->home.by_id, ++last_home);
    made->home.lanes[GPUCTX_EXEC] = made;
    gx_list_init(&made->among_ended);
    gx_list_append(&all, &made->link);
    *lane = made;
    return GPUCTX_OK;
}

static bool drop_last_reference(gx_lane *lane)
{
    GX_LOCKED(&lock);
    if (--lane->references)
        return false;
    GX_ASSERT(!lane->promises && !lane->common && gx_list_empty(&lane->among_ended));
    if (lane->state != GX_LANE_GONE)
        unlist(lane);
    if (lane->home.by_id.id)
        gx_id_table_remove(&homes, &lane->home.by_id);
    gx_list_remove(&lane->link);
    return true;
}

void gx_lane_drop(gx_lane *lane)
{
    if (!lane || gx_release_unless_last(&lane->references) || !drop_last_reference(lane))
        return;
    GX_ASSERT(!lane->next);
    gx_fence_drop(lane->last);
    free(lane);
}

/* Stream 0 counts as declared. Any other is promised only if `promising`. */
static gpuctx_status find_promised(gx_device *device, gpuctx_stream stream, bool promising,
                                   gx_lane **lane)
{
    gx_lane *found = find(device, stream);
    *lane = found && found->state == GX_LANE_PROMISED ? gx_lane_share(found) : NULL;
    if (*lane || (!promising && stream != GX_STREAM_LEGACY))
        return GPUCTX_OK;
    GX_TRY(create(device, stream, GX_LANE_PROMISED, lane));
    if (stream == GX_STREAM_LEGACY)
        gx_lane_share(*lane)->promises = (*lane)->declarations = 1;
    return GPUCTX_OK;
}

gpuctx_status gx_lane_if_promised(gx_device *device, gpuctx_stream stream, gx_lane **lane)
{
    GX_LOCKED(&lock);
    GX_TRY(find_promised(device, stream, false, lane));
    if (!*lane)
        return GPUCTX_OK;
    gpuctx_stream thread = gx_stream_key(GX_STREAM_PER_THREAD);
    (*lane)->namer = !(*lane)->namer || (*lane)->namer == thread ? thread : GX_MANY;
    (*lane)->shared = true;
    return GPUCTX_OK;
}

gpuctx_status gx_stream_identify(gx_device *device, gpuctx_stream stream, gx_id *stream_id,
                                 gx_id *context_id)
{
    GX_ON_STREAM(device, stream);
    gx_code code = gx_is_default_stream(stream)
                       ? gx_driver.context_id(gx_green_context_of(stream), context_id)
                       : gx_driver.stream_id(stream, stream_id);
    return gx_check(device, code, "examining the stream");
}

gpuctx_status gx_lane_of(gx_device *device, gpuctx_stream stream, gx_lane **lane)
{
    GX_TRY(gx_lane_if_promised(device, stream, lane));
    if (*lane)
        return GPUCTX_OK;
    gx_id stream_id = 0;
    gx_id context_id = 0;
    GX_TRY(gx_stream_identify(device, stream, &stream_id, &context_id));
    GX_LOCKED(&lock);
    gx_lane *found = find(device, stream);
    if (found &&
        (found->promises || (found->stream_id == stream_id && found->context_id == context_id))) {
        found->shared = true;
        *lane = gx_lane_share(found);
        return GPUCTX_OK;
    }
    GX_TRY(create(device, stream, GX_LANE_PASSING, lane));
    (*lane)->stream_id = stream_id;
    (*lane)->context_id = context_id;
    return GPUCTX_OK;
}

gpuctx_status gx_lane_promise(gx_device *device, gpuctx_stream stream, gx_lane **lane)
{
    GX_ASSERT(stream && stream != GX_STREAM_PER_THREAD);
    GX_LOCKED(&lock);
    GX_TRY(find_promised(device, stream, true, lane));
    (*lane)->shared |= (*lane)->promises++ > 0;
    return GPUCTX_OK;
}

static gx_lane *pop_ended(void)
{
    GX_LOCKED(&lock);
    gx_lane *lane = gx_list_empty(&ended) ? NULL : LANE_OF(ended.next, among_ended);
    if (lane)
        gx_list_remove(&lane->among_ended);
    return lane;
}

/* Takes over the reference. */
static void keep_until_done(gx_lane *lane)
{
    if (gx_lane_is_done(lane, GX_NOW) && !lane->owes) {
        gx_lane_drop(lane);
        return;
    }
    GX_LOCKED(&lock);
    GX_ASSERT(lane->state == GX_LANE_GONE && gx_list_empty(&lane->among_ended));
    gx_list_append(&ended, &lane->among_ended);
}

static void end(gx_lane *lane, bool idle)
{
    gx_lane *earlier = NULL;
    gx_lane_end(lane, idle);
    for (int i = 0; i < ENDED_POLLED && (earlier = pop_ended()); i++)
        keep_until_done(earlier);
    keep_until_done(gx_lane_share(lane));
}

bool gx_lane_retract(gx_lane *lane, bool idle)
{
    {
        GX_LOCKED(&lock);
        GX_ASSERT(lane->promises > lane->declarations && lane->state == GX_LANE_PROMISED);
        if (--lane->promises)
            return false;
        unlist(lane);
    }
    end(lane, idle && !lane->shared);
    return lane->shared; /* NOLINT(clang-analyzer-unix.Malloc): the caller has a reference */
}

gpuctx_status gx_lane_declare(gx_device *device, gpuctx_stream stream)
{
    gx_lane *lane = NULL;
    GX_TRY(gx_lane_promise(device, stream, &lane));
    /* The retraction needs an event, and may not fail. */
    gpuctx_status status = gx_lane_prepare(lane);
    if (status != GPUCTX_OK) {
        (void)gx_lane_retract(lane, true);
        gx_lane_drop(lane);
        return status;
    }
    GX_LOCKED(&lock);
    lane->declarations++;
    return GPUCTX_OK;
}

gpuctx_status gx_lane_undeclare(gpuctx_stream stream, gx_lane **lane)
{
    GX_LOCKED(&lock);
    gx_lane *newest = NULL; /* a stream from before a reset may have had the handle */
    GX_ID_TABLE_FOR_EACH (each, &by_stream, (uintptr_t)stream) {
        gx_lane *other = LANE_OF(each, by_stream);
        if (other->declarations && (!newest || other->home.by_id.id > newest->home.by_id.id))
            newest = other;
    }
    if (!newest)
        return gx_fail(GPUCTX_ERR_NOT_FOUND,
                       "the stream has not been declared, or not since the last shutdown");
    if (gx_lane_is_capturing(newest))
        return gx_fail(GPUCTX_ERR_STATE, "the stream is capturing; retract it afterwards");
    newest->declarations--;
    *lane = newest;
    return GPUCTX_OK;
}

gpuctx_status gx_lanes_strand(gx_device *device, gx_fence **fence)
{
    GX_LOCKED(&lock);
    gx_lane *lane = NULL;
    GX_TRY(create(device, NULL, GX_LANE_GONE, &lane));
    lane->turn = lane->covered = lane->owed_turn = GX_NOW;
    lane->owes = true;
    lane->last = gx_fence_share(lane->next);
    gx_list_append(&ended, &lane->among_ended);
    *fence = gx_fence_share(lane->next);
    return GPUCTX_OK;
}

static gx_lane *next_wanted(const gx_lane *previous, gx_lane_filter wanted, gx_id arg)
{
    GX_LOCKED(&lock);
    for (gx_link *each = previous ? previous->link.next : all.next; each != &all; each = each->next)
        if (wanted(LANE_OF(each, link), arg))
            return gx_lane_share(LANE_OF(each, link));
    return NULL;
}

gx_lane *gx_lanes_next(gx_lane *previous, gx_lane_filter wanted, gx_id arg)
{
    gx_lane *next = next_wanted(previous, wanted, arg);
    gx_lane_drop(previous);
    return next;
}

static bool has_state(const gx_lane *lane, gx_id state)
{
    return lane->state == state;
}

bool gx_lanes_capture(void)
{
    bool any = false;
    GX_FOR_EACH_LANE (lane, has_state, GX_LANE_PROMISED)
        any = any || gx_lane_is_capturing(lane);
    return any;
}

static bool is_of_device(const gx_lane *lane, gx_id index)
{
    return (gx_id)lane->device->index == index;
}

/* Gives the number of references that it has taken from the lists. */
static unsigned close_lane(gx_lane *lane, bool shutdown)
{
    GX_LOCKED(&lock);
    unsigned retracted = shutdown || lane->stream == GX_STREAM_LEGACY ? lane->declarations : 0;
    lane->declarations -= retracted;
    lane->promises -= retracted;
    if (!lane->promises && lane->state != GX_LANE_GONE)
        unlist(lane);
    bool had_ended = !gx_list_empty(&lane->among_ended);
    gx_list_remove(&lane->among_ended);
    return retracted + had_ended;
}

void gx_lanes_close(gx_device *device, bool shutdown)
{
    GX_FOR_EACH_LANE (lane, is_of_device, (gx_id)device->index) {
        gx_lane_end(lane, true);
        lane->references -= close_lane(lane, shutdown);
    }
}

gx_home *gx_home_open(void)
{
    gx_home *home = calloc(1, sizeof *home);
    if (!home)
        return NULL;
    GX_LOCKED(&lock);
    gx_id_table_add(&homes, &home->by_id, ++last_home);
    return home;
}

void gx_home_set_lane(gx_home *home, gpuctx_stream_kind kind, gx_lane *lane)
{
    GX_LOCKED(&lock);
    gx_lane *old = home->lanes[kind];
    GX_ASSERT((!old || old->promises) && (!lane || lane->promises));
    if (kind == GPUCTX_EXEC && old && old->tenant == home->by_id.id)
        old->tenant = 0;
    if (kind == GPUCTX_EXEC && lane)
        lane->tenant = home->by_id.id;
    home->lanes[kind] = lane;
}

void gx_home_close(gx_home *home)
{
    if (!home)
        return;
    GX_LOCKED(&lock);
    GX_ASSERT(!home->lanes[GPUCTX_EXEC] && !home->lanes[GPUCTX_SPECIAL]);
    gx_id_table_remove(&homes, &home->by_id);
    free(home);
}

static gx_lane *lane_at(gx_id home, size_t kind)
{
    GX_ASSERT(gx_holds(&lock));
    gx_id_link *found = gx_id_table_first(&homes, home);
    return found ? GX_CONTAINER(found, gx_home, by_id)->lanes[kind] : NULL;
}

gx_lane *gx_home_lane(gx_id home, gpuctx_stream_kind kind)
{
    GX_LOCKED(&lock);
    return gx_lane_share(lane_at(home, kind));
}

bool gx_home_is_gone(gx_id home)
{
    GX_LOCKED(&lock);
    return !gx_id_table_first(&homes, home);
}

bool gx_home_is_covered(gx_id home, size_t count, gx_lane *const lanes[2])
{
    GX_LOCKED(&lock);
    for (size_t kind = 0; kind < count; kind++) {
        const gx_lane *lane = lane_at(home, kind);
        if (lane && lane != lanes[0] && lane != lanes[1])
            return false;
    }
    return true;
}
