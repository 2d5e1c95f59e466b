/* One stream of every kind, for each thread. */
#include "world.h"

/* Without green contexts, those lanes are the primary context's. */
void open_lanes(actor *self)
{
    lane *lanes = self->lanes;
    test_use_device(0);
    lanes[EXEC].ctx = test_create(0);
    REQUIRE_OK(gpuctx_fork(lanes[EXEC].ctx, 1, &lanes[CHILD].ctx));
    lanes[ON_ZERO].ctx = on_stream_zero(test_create(0));
    lanes[SPECIAL].stream = test_special(lanes[EXEC].ctx);
    lanes[DECLARED].stream = test_stream_create(0);
    REQUIRE_OK(gpuctx_stream_declare(lanes[DECLARED].stream));
    lanes[FOREIGN].stream = test_stream_create(0);
    lanes[BLOCKING].stream = test_blocking_stream_create(0);
    lanes[PER_THREAD].stream = GX_STREAM_PER_THREAD;
    lanes[ON_GREEN_ZERO].green = lanes[GREEN].green = lanes[GREEN_ZERO].green = world.green;
    enter_lane(self, GREEN);
    lanes[GREEN].stream = test_stream_create_here();
    lanes[ON_GREEN_ZERO].ctx = on_stream_zero(test_create(0));
    for (size_t kind = 0; kind < CONTEXT_LANES; kind++)
        lanes[kind].stream = test_exec(lanes[kind].ctx);
    /* A stream's first plain capture comes before anyone could need a fence there: guarantees.md.
     */
    if (self->captures_plainly) {
        show_a_plain_capture(lanes[EXEC].ctx);
        show_a_plain_capture(lanes[CHILD].ctx);
        gpuctx *on_declared = test_create(0);
        REQUIRE_OK(gpuctx_adopt_stream(on_declared, GPUCTX_EXEC, lanes[DECLARED].stream,
                                       GPUCTX_BORROWED, NULL));
        show_a_plain_capture(on_declared);
        CHECK_OK(gpuctx_destroy(on_declared));
    }
}

void sync_lanes(actor *self)
{
    for (size_t kind = 0; kind < LANES; kind++)
        test_stream_sync(enter_lane(self, kind)->stream);
    test_use_device(0);
}

void close_lanes(actor *self)
{
    lane *lanes = self->lanes;
    CHECK_OK(gpuctx_join(lanes[EXEC].ctx, 1, &lanes[CHILD].ctx, GPUCTX_JOIN_RELEASE));
    CHECK_OK(gpuctx_destroy(lanes[EXEC].ctx));
    CHECK_OK(gpuctx_destroy(lanes[ON_ZERO].ctx));
    CHECK_OK(gpuctx_destroy(lanes[ON_GREEN_ZERO].ctx));
    CHECK_OK(gpuctx_stream_retract(lanes[DECLARED].stream));
    test_stream_destroy(lanes[DECLARED].stream);
    test_stream_destroy(lanes[FOREIGN].stream);
    test_stream_destroy(lanes[BLOCKING].stream);
    test_stream_destroy(lanes[GREEN].stream);
}

bool takes_work(const lane *which)
{
    return which->green || (uintptr_t)which->stream > (uintptr_t)GX_STREAM_LEGACY ||
           !world.blocking_captures;
}

const lane *enter_lane(actor *self, size_t kind)
{
    const lane *which = &self->lanes[kind];
    if (which->green)
        test_use_context(which->green);
    else
        test_use_device(0);
    return which;
}

/* Often the exec stream, so that its warm paths are taken. */
const lane *pick_lane(actor *self, size_t among)
{
    size_t kind = pick(self, 4) ? pick(self, among) : EXEC;
    return enter_lane(self, takes_work(&self->lanes[kind]) ? kind : EXEC);
}

void toggle_burst(actor *self, lane_kind kind)
{
    lane *which = &self->lanes[kind];
    CHECK_OK(which->bursts ? gpuctx_burst_end(which->ctx, GPUCTX_OK)
                           : gpuctx_burst_begin(which->ctx));
    which->bursts = !which->bursts;
}

static gpuctx *context_in_burst(actor *self, gpuctx_stream stream)
{
    for (const lane *each = self->lanes; each < self->lanes + CONTEXT_LANES; each++)
        if (each->bursts && each->stream == stream)
            return each->ctx;
    return NULL;
}

void use_part(actor *self, gpuctx_stream stream, const block *used, size_t part)
{
    size_t bytes = used->bytes / PARTS;
    char *start = used->ptr + part * bytes;
    reading *record = &self->readings[self->reading_count++];
    size_t step = (bytes - 1) / (SAMPLES - 1);
    gpuctx *bursting = context_in_burst(self, stream);
    record->tag = used->tag;
    if (bursting && world.has_bodies && pick(self, 2)) {
        CHECK_OK(test_op_resident(
            bursting, (test_body){(char *)record->samples, step, start, .bytes = bytes}));
        return;
    }
    if (bursting) {
        CHECK_OK(test_op_gather(bursting, record->samples, start, step));
        CHECK_OK(test_op_set(bursting, start, 0, bytes));
        return;
    }
    CHECK_THAT(gx_driver.copy_2d(record->samples, 1, start, step, 1, SAMPLES, stream), ==,
               GX_SUCCESS);
    test_fill(stream, start, 0, bytes);
}

void use_part_late(actor *self, gpuctx_stream stream, const block *used, size_t part)
{
    if (pick(self, 12) == 0)
        test_hold_for(stream, 0.5 * (double)(1 + pick(self, 8)));
    use_part(self, stream, used, part);
}
