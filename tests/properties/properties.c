/* The runs, and what must hold after each. */
#include "world.h"

#include "burst/order.h"
#include "burst/resident.h"
#include "heap/sizes.h"

whole_world world;

static void do_chore(actor *self)
{
    size_t chore = pick(self, world.busy_with_captures ? 20 : 300);
    if (chore == 0)
        CHECK_OK(gpuctx_trim(0, pick(self, BUDGET)));
    else if (chore < 3)
        CHECK_OK(gpuctx_sync(self->lanes[EXEC].ctx));
    if (pick(self, 25) == 0)
        toggle_burst(self, pick(self, 2) ? EXEC : CHILD);
}

static void act(size_t index, void *unused)
{
    (void)unused;
    actor *self = &world.actors[index];
    for (int step = 0; step < STEPS && test_failures() == 0; step++) {
        if (pick(self, world.busy_with_captures && index < THREADS / 2 ? 3 : 30) == 0) {
            capture_and_replay(self);
            continue;
        }
        /* Half the time one slot, whose block then ends while its maker's late use is queued. */
        size_t own = pick(self, 2) * pick(self, SLOTS / THREADS) * THREADS + index;
        size_t slot = pick(self, 6) ? own : pick(self, SLOTS);
        begin_step();
        pthread_mutex_lock(&world.claims[slot]);
        if (world.blocks[slot].ptr)
            end_block(self, slot);
        else
            create_block(self, slot);
        pthread_mutex_unlock(&world.claims[slot]);
        do_chore(self);
        end_step();
    }
    test_stream_sync(enter_lane(self, PER_THREAD)->stream);
    /* A graph that was destroyed last of all waits for this. */
    make_a_call(self->lanes[EXEC].ctx);
    make_a_call(self->lanes[CHILD].ctx);
}

/* CUDA ends a graph a moment after its last replay. */
static gpuctx_stats stats_once_live_is(size_t device_bytes, size_t pinned_bytes)
{
    gpuctx_stats stats = test_stats(0);
    for (double start = test_now_ms();
         (stats.live_bytes != device_bytes || stats.pinned_live_bytes != pinned_bytes) &&
         test_keep_waiting(start, TEST_PATIENCE_MS);)
        stats = test_stats(0);
    CHECK_THAT(stats.live_bytes, ==, device_bytes);
    CHECK_THAT(stats.pinned_live_bytes, ==, pinned_bytes);
    return stats;
}

static void check_counters(void)
{
    size_t live[2] = {0};
    for (const block *each = world.blocks; each < world.blocks + SLOTS; each++)
        if (each->ptr)
            live[each->pinned] += gx_block_size(each->pinned, gx_round_up(each->bytes, each->unit));
    gpuctx_stats stats = stats_once_live_is(live[0], live[1]);
    CHECK_THAT(stats.held_bytes, >=, stats.live_bytes);
    CHECK_THAT(stats.pinned_held_bytes, >=, stats.pinned_live_bytes);
    if (on_pages())
        CHECK_THAT(stats.held_bytes + stats.pinned_held_bytes, ==,
                   (size_t)test_live(TEST_MAPPED_PAGES) * GX_PAGE_BYTES);
}

static void check_readings(const actor *self)
{
    CHECK_THAT(self->reading_count, >, STEPS / 4);
    for (const reading *each = self->readings; each < self->readings + self->reading_count; each++)
        for (size_t i = 0; i < SAMPLES; i++)
            if (!CHECK_THAT(each->samples[i], ==, each->tag))
                return;
}

static void open_world(uint64_t sequence, bool tight, bool busy_with_captures)
{
    warm_up();
    test_kernels_prepare();
    test_stop_burst_clock();
    memset(&world, 0, sizeof world);
    world.has_bodies = test_bodies_prepare();
    world.tight = tight;
    world.busy_with_captures = busy_with_captures;
    world.green = test_context_try(0, true);
    for (size_t i = 0; i < SLOTS; i++)
        pthread_mutex_init(&world.claims[i], NULL);
    for (size_t i = 0; i < THREADS; i++) {
        actor *each = &world.actors[i];
        each->random = test_random_start(sequence * THREADS + i);
        each->readings =
            test_buffer_create(GX_PINNED, 0, sizeof(reading) * READINGS_PER_STEP * (STEPS + SLOTS));
        each->captures_plainly = i % 2;
        open_lanes(each);
    }
}

/* A context keeps its mailbox until it is released, and the counts below are of blocks alone. */
static void free_mailboxes(const actor *self)
{
    for (const lane *each = self->lanes; each < self->lanes + CONTEXT_LANES; each++) {
        if (!each->ctx->bodies.resident)
            continue;
        CHECK_OK(gpuctx_burst_flush(each->ctx));
        test_stream_sync(each->stream);
        gx_bodies_release(&each->ctx->bodies, true);
        each->ctx->bodies = (gx_bodies){0};
    }
}

static void run_world(uint64_t sequence, bool tight, bool busy_with_captures)
{
    open_world(sequence, tight, busy_with_captures);
    test_run_threads(THREADS, act, NULL);
    CHECK_THAT(gx_bursts_count(&gx_devices[0]).in_graphs, >, 0);
    CHECK(!world.has_bodies || gx_bursts_count(&gx_devices[0]).in_residents > 0);
    for (size_t i = 0; i < THREADS; i++)
        free_mailboxes(&world.actors[i]);
    check_counters();
    for (size_t slot = 0; slot < SLOTS; slot++)
        if (world.blocks[slot].ptr)
            end_block(&world.actors[slot % THREADS], slot);
    for (size_t i = 0; i < THREADS; i++) {
        free_mailboxes(&world.actors[i]);
        sync_lanes(&world.actors[i]);
    }
    CHECK_THAT(gx_driver.context_sync(), ==, GX_SUCCESS);
    check_pool_empties(0);
    CHECK_THAT(test_stats(0).pinned_held_bytes, ==, 0);
    for (actor *each = world.actors; each < world.actors + THREADS; each++) {
        check_readings(each);
        test_buffer_destroy(each->readings);
        close_lanes(each);
    }
    if (world.green)
        test_context_destroy(world.green);
}

static void with_default_options(void)
{
    run_world(1, false, false);
}

static void with_tiny_caches_and_nothing_kept_idle(void)
{
    test_option("cache_limit", "256K");
    test_option("idle_limit", "0");
    test_option("event_cache", "2");
    run_world(2, false, false);
}

static void run_at_tight_limits(uint64_t sequence, bool busy_with_captures)
{
    const size_t limit = 2 * BUDGET;
    test_option("device_limit", "%zu", limit);
    test_option("pinned_limit", "6M");
    run_world(sequence, true, busy_with_captures);
    CHECK_THAT(test_stats(0).held_peak, <=, limit);
}

static void at_tight_limits(void)
{
    run_at_tight_limits(3, false);
}

static void beside_threads_that_keep_capturing(void)
{
    run_at_tight_limits(4, true);
}

ON_BOTH_BACKINGS(TEST_CASE(with_default_options), TEST_CASE(with_tiny_caches_and_nothing_kept_idle),
                 TEST_CASE(at_tight_limits), TEST_CASE(beside_threads_that_keep_capturing))
