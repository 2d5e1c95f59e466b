/* Every way of allocating, using and freeing a block. */
#include "world.h"

enum { ON_CONTEXT, ALIGNED, AS_BUFFER, PINNED, ON_STREAM, FOR_FRAMEWORK, WAYS };

/* In units of 256 bytes, which every block is aligned to. */
static void check_no_overlap(size_t slot)
{
    enum { UNIT = 256, SIZE_BITS = 16 };
    uint64_t start = (uintptr_t)world.blocks[slot].ptr / UNIT;
    uint64_t units = (world.blocks[slot].bytes + UNIT - 1) / UNIT;
    CHECK_THAT((uintptr_t)world.blocks[slot].ptr % UNIT, ==, 0);
    atomic_store_explicit(&world.extents[slot], start << SIZE_BITS | units, memory_order_relaxed);
    for (size_t other = 0; other < SLOTS; other++) {
        uint64_t extent = atomic_load_explicit(&world.extents[other], memory_order_relaxed);
        uint64_t first = extent >> SIZE_BITS;
        if (other != slot && first < start + units && start < first + extent % (1 << SIZE_BITS))
            FAIL("two live blocks overlap near %p", (void *)world.blocks[slot].ptr);
    }
}

static gpuctx_status allocate(actor *self, size_t way, const lane *on, block *made)
{
    void *ptr = NULL;
    gpuctx_status status = GPUCTX_OK;
    made->pinned = way == PINNED || (way == AS_BUFFER && pick(self, 3) == 0);
    made->unit = way == FOR_FRAMEWORK ? 512 : 256;
    made->alignment = way == ALIGNED ? (size_t)512 << pick(self, 12) : made->unit;
    if (way == ON_CONTEXT)
        status = gpuctx_malloc(on->ctx, made->bytes, &ptr);
    else if (way == ALIGNED)
        status = gpuctx_malloc_aligned(on->ctx, made->bytes, made->alignment, &ptr);
    else if (way == AS_BUFFER)
        status = gpuctx_buffer_create(on->ctx,
                                      made->pinned ? GPUCTX_MEMORY_PINNED : GPUCTX_MEMORY_DEVICE,
                                      made->bytes, &made->buffer);
    else if (way == PINNED)
        status = gpuctx_host_alloc(on->ctx, made->bytes, &ptr);
    else if (way == ON_STREAM)
        status = gpuctx_malloc_async(on->stream, made->bytes, &ptr);
    else
        status = gpuctx_adapter_malloc_async(0, on->stream, made->bytes, &ptr);
    made->ptr = made->buffer ? gpuctx_buffer_data(made->buffer) : ptr;
    CHECK_THAT((uintptr_t)made->ptr % made->alignment, ==, 0);
    return status;
}

/* At a tight limit, small live blocks may lie in every page; but the gaps between so few blocks
 * cannot all be small, unless a capture keeps them. */
static bool may_run_out(const block *wanted, unsigned captures_ended_before)
{
    return world.tight && (wanted->pinned || wanted->bytes + wanted->alignment > 64 * GX_KIB ||
                           world.captures_begun != captures_ended_before);
}

/* A block from a stream that may be gone keeps cudaMallocAsync's rule, so there the others wait for
 * the late use too. */
static void tag_and_use(actor *self, const lane *on, block *made)
{
    if (made->pinned)
        memset(made->ptr, made->tag, made->bytes);
    else
        test_fill(on->stream, made->ptr, made->tag, made->bytes);
    if (!made->home_is_known)
        use_part_late(self, on->stream, made, MAKERS_PART);
    CHECK_OK(gpuctx_event_create(self->lanes[EXEC].ctx, GPUCTX_EVENT_PLAIN, &made->ready));
    CHECK_OK(gpuctx_event_record(made->ready, on->stream));
    if (made->home_is_known)
        use_part_late(self, on->stream, made, MAKERS_PART);
}

void create_block(actor *self, size_t slot)
{
    size_t way = pick(self, 3) ? pick(self, WAYS) : ON_STREAM;
    const lane *on = pick_lane(self, way < ON_STREAM ? CONTEXT_LANES : LANES);
    block made = {.bytes = test_random_size(&self->random, SMALLEST, LARGEST),
                  .tag = (unsigned char)(1 + pick(self, 255)),
                  .home_is_known =
                      on - self->lanes < KNOWN_LANES && (way < ON_STREAM || !on->green)};
    if (atomic_fetch_add_explicit(&world.budget_used, made.bytes, memory_order_relaxed) <= BUDGET) {
        unsigned captures_ended = world.captures_ended;
        gpuctx_status status = allocate(self, way, on, &made);
        if (status != GPUCTX_ERR_NO_MEMORY || !may_run_out(&made, captures_ended))
            CHECK_OK(status);
    }
    if (!made.ptr) {
        atomic_fetch_sub_explicit(&world.budget_used, made.bytes, memory_order_relaxed);
        return;
    }
    world.blocks[slot] = made;
    check_no_overlap(slot);
    tag_and_use(self, on, &world.blocks[slot]);
}

static void use_elsewhere(actor *self, const block *live)
{
    enum { QUEUED, UNTIL_FREE, BY_INTENT, ON_PASSING_STREAM, USES };
    size_t how = pick(self, USES);
    const lane *on = pick_lane(self, how == BY_INTENT ? CONTEXT_LANES : LANES);
    gpuctx_stream stream = how == ON_PASSING_STREAM ? test_stream_create_here() : on->stream;
    const char *inside = live->ptr + live->bytes / 2;
    if (how == UNTIL_FREE && stream == GX_STREAM_PER_THREAD)
        how = QUEUED;
    CHECK_OK(gpuctx_event_wait(live->ready, stream));
    if (how == UNTIL_FREE)
        CHECK_OK(gpuctx_record_use(stream, inside, GPUCTX_USE_UNTIL_FREE));
    if (how == BY_INTENT)
        CHECK_OK(gpuctx_access_begin(on->ctx, 1, &(gpuctx_intent){inside, GPUCTX_READ_WRITE}));
    use_part_late(self, stream, live, USERS_PART);
    if (how == BY_INTENT) {
        CHECK_OK(gpuctx_access_end(on->ctx));
        CHECK_OK(gpuctx_access_forget(inside));
    } else if (how != UNTIL_FREE) {
        CHECK_OK(gpuctx_record_use(stream, inside, GPUCTX_USE_QUEUED));
    }
    if (how == ON_PASSING_STREAM)
        test_stream_destroy(stream);
}

static gpuctx_status deallocate(actor *self, const lane *on, const block *live)
{
    if (live->buffer)
        return gpuctx_buffer_release(on->ctx, live->buffer);
    if (live->pinned)
        return gpuctx_host_free(on->ctx, live->ptr);
    size_t way = pick(self, 8);
    if (way == 0)
        return gpuctx_adapter_free_async(0, on->stream, live->ptr);
    if (way == 1 || !on->ctx)
        return gpuctx_free_async(on->stream, live->ptr);
    return way == 2 ? gpuctx_buffer_free_detached(on->ctx, live->ptr)
                    : gpuctx_free(on->ctx, live->ptr);
}

void end_block(actor *self, size_t slot)
{
    static const lane nowhere = {0};
    block live = world.blocks[slot];
    world.blocks[slot].ptr = NULL;
    if (pick(self, 5) == 0)
        use_elsewhere(self, &live);
    size_t among = live.buffer || live.pinned ? CONTEXT_LANES : LANES;
    const lane *on =
        live.home_is_known ? enter_lane(self, pick(self, among)) : pick_lane(self, among);
    if (live.buffer && pick(self, 3) == 0) {
        on = &nowhere;
    } else if (takes_work(on)) {
        CHECK_OK(gpuctx_event_wait(live.ready, on->stream));
        use_part_late(self, on->stream, &live, FREERS_PART);
    }
    CHECK_OK(gpuctx_event_destroy(NULL, live.ready));
    atomic_store_explicit(&world.extents[slot], 0, memory_order_relaxed);
    CHECK_OK(deallocate(self, on, &live));
    atomic_fetch_sub_explicit(&world.budget_used, live.bytes, memory_order_relaxed);
}
