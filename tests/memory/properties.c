/* Random threads, streams and sizes, with delayed streams. TEST_SEED picks another run.
 *
 * Each owner tags its whole block, and just before the free queues a read of samples from it. A
 * write that lands out of order, whether the next owner's early or the last one's late, spoils a
 * sample. */
#include "common.h"

#include "heap/sizes.h"

#include <stdatomic.h>

enum { THREADS = 4, STEPS = 500, SLOTS = 48, SAMPLES = 16, LANES = 3 };

#define LARGEST (3 * GX_MIB)
#define BUDGET (12 * GX_MIB) /* of live blocks */

typedef struct block {
    char *ptr; /* NULL in an empty slot */
    size_t bytes, alignment;
    unsigned char tag;
    bool pinned;
    gpuctx_stream stream; /* that its tag was written on */
} block;

typedef struct reading {
    unsigned char samples[SAMPLES];
    unsigned char tag, count;
} reading;

typedef struct actor {
    test_random random;
    gpuctx *ctx;
    gpuctx_stream lanes[LANES]; /* exec, special and a foreign one */
    reading *readings;          /* pinned */
    size_t reading_count;
} actor;

/* Slots are claimed one by one, so that the test's own lock does not order the library's calls. */
static struct {
    actor actors[THREADS];
    block blocks[SLOTS];
    pthread_mutex_t claims[SLOTS];
    _Atomic uint64_t extents[SLOTS]; /* address and size in one word, or 0 */
    _Atomic size_t budget_used;
    bool tight;
} world;

static size_t pick(actor *self, size_t bound)
{
    return test_random_below(&self->random, bound);
}

static void maybe_delay(actor *self, gpuctx_stream stream)
{
    if (pick(self, 12) == 0)
        test_hold_for(stream, 0.5 * (double)(1 + pick(self, 8)));
}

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

static gpuctx_status allocate(actor *self, block *made, void **ptr)
{
    size_t way = pick(self, 10);
    made->pinned = way < 2;
    made->stream = self->lanes[way == 2 || way == 3 ? pick(self, LANES) : 0];
    if (made->pinned)
        return gpuctx_host_alloc(self->ctx, made->bytes, ptr);
    if (way < 4)
        return gpuctx_malloc_async(made->stream, made->bytes, ptr);
    if (way > 4)
        return gpuctx_malloc(self->ctx, made->bytes, ptr);
    made->alignment = (size_t)512 << pick(self, 12);
    gpuctx_status status = gpuctx_malloc_aligned(self->ctx, made->bytes, made->alignment, ptr);
    CHECK_THAT((uintptr_t)*ptr % made->alignment, ==, 0);
    return status;
}

/* At a tight limit, small live blocks may lie in every page; but the gaps between so few blocks
 * cannot all be small. */
static bool may_run_out(const block *wanted)
{
    return world.tight && (wanted->pinned || wanted->bytes + wanted->alignment > 64 * GX_KIB);
}

static void create_block(actor *self, size_t slot)
{
    block made = {.bytes = test_random_size(&self->random, 1, LARGEST),
                  .tag = (unsigned char)(1 + pick(self, 255))};
    void *ptr = NULL;
    if (atomic_fetch_add_explicit(&world.budget_used, made.bytes, memory_order_relaxed) <= BUDGET) {
        gpuctx_status status = allocate(self, &made, &ptr);
        if (status != GPUCTX_ERR_NO_MEMORY || !may_run_out(&made))
            CHECK_OK(status);
    }
    if (!ptr) {
        atomic_fetch_sub_explicit(&world.budget_used, made.bytes, memory_order_relaxed);
        return;
    }
    made.ptr = ptr;
    world.blocks[slot] = made;
    check_no_overlap(slot);
    if (made.pinned)
        memset(ptr, made.tag, made.bytes);
    else
        test_fill(made.stream, ptr, made.tag, made.bytes);
}

static void read_samples(actor *self, const block *live, gpuctx_stream stream)
{
    if (stream != live->stream && !live->pinned)
        test_stream_order(stream, live->stream);
    maybe_delay(self, stream);
    reading *record = &self->readings[self->reading_count++];
    record->tag = live->tag;
    record->count = (unsigned char)gx_min(live->bytes, SAMPLES);
    size_t stride = record->count > 1 ? (live->bytes - 1) / (record->count - 1U) : 1;
    CHECK_THAT(gx_driver.copy_2d(record->samples, 1, live->ptr, stride, 1, record->count, stream),
               ==, GX_SUCCESS);
}

static void end_block(actor *self, size_t slot)
{
    block live = world.blocks[slot];
    world.blocks[slot].ptr = NULL;
    size_t lane = pick(self, 3) ? 0 : pick(self, live.pinned ? 2 : LANES);
    if (pick(self, 6) == 0) {
        gpuctx_stream user = world.actors[pick(self, THREADS)].lanes[LANES - 1];
        bool until_free = pick(self, 2);
        if (until_free)
            CHECK_OK(gpuctx_record_use(user, live.ptr, GPUCTX_USE_UNTIL_FREE));
        read_samples(self, &live, user);
        if (!until_free)
            CHECK_OK(gpuctx_record_use(user, live.ptr + live.bytes / 2, GPUCTX_USE_QUEUED));
    }
    read_samples(self, &live, self->lanes[lane]);
    atomic_store_explicit(&world.extents[slot], 0, memory_order_relaxed);
    if (live.pinned)
        CHECK_OK(gpuctx_host_free(self->ctx, live.ptr));
    else if (lane == 0 && pick(self, 8))
        CHECK_OK(gpuctx_free(self->ctx, live.ptr));
    else
        CHECK_OK(gpuctx_free_async(self->lanes[lane], live.ptr));
    atomic_fetch_sub_explicit(&world.budget_used, live.bytes, memory_order_relaxed);
}

static void act(size_t index, void *unused)
{
    (void)unused;
    actor *self = &world.actors[index];
    test_use_device(0);
    for (int step = 0; step < STEPS && test_failures() == 0; step++) {
        /* Mostly its own slots, since each hand-over orders two streams and so hides mistakes. */
        size_t slot =
            pick(self, 8) ? pick(self, SLOTS / THREADS) * THREADS + index : pick(self, SLOTS);
        pthread_mutex_lock(&world.claims[slot]);
        if (world.blocks[slot].ptr)
            end_block(self, slot);
        else
            create_block(self, slot);
        pthread_mutex_unlock(&world.claims[slot]);
        size_t chore = pick(self, 300);
        if (chore == 0)
            CHECK_OK(gpuctx_trim(0, pick(self, BUDGET)));
        else if (chore < 3)
            CHECK_OK(gpuctx_sync(self->ctx));
    }
}

static void check_counters(void)
{
    size_t live[2] = {0};
    for (const block *each = world.blocks; each < world.blocks + SLOTS; each++) {
        if (each->ptr) {
            live[each->pinned] += gx_block_size(each->pinned, each->bytes);
        }
    }
    gpuctx_stats stats = test_stats(0);
    CHECK_THAT(stats.live_bytes, ==, live[0]);
    CHECK_THAT(stats.pinned_live_bytes, ==, live[1]);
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
        for (size_t i = 0; i < each->count; i++)
            if (!CHECK_THAT(each->samples[i], ==, each->tag))
                return;
}

static void run_world(uint64_t sequence, bool tight)
{
    warm_up();
    memset(&world, 0, sizeof world);
    world.tight = tight;
    for (size_t i = 0; i < SLOTS; i++)
        pthread_mutex_init(&world.claims[i], NULL);
    for (size_t i = 0; i < THREADS; i++) {
        gpuctx *ctx = test_create(0);
        world.actors[i] = (actor){
            .random = test_random_start(sequence * THREADS + i),
            .ctx = ctx,
            .lanes = {test_exec(ctx), test_special(ctx), test_stream_create(0)},
            .readings = test_buffer_create(GX_PINNED, 0, 2 * (STEPS + SLOTS) * sizeof(reading))};
    }
    test_run_threads(THREADS, act, NULL);
    check_counters();
    for (size_t slot = 0; slot < SLOTS; slot++)
        if (world.blocks[slot].ptr)
            end_block(&world.actors[slot % THREADS], slot);
    for (size_t i = 0; i < THREADS * LANES; i++)
        test_stream_sync(world.actors[i / LANES].lanes[i % LANES]);
    check_pool_empties(0);
    CHECK_THAT(test_stats(0).pinned_held_bytes, ==, 0);
    for (actor *each = world.actors; each < world.actors + THREADS; each++) {
        check_readings(each);
        test_buffer_destroy(each->readings);
        test_stream_destroy(each->lanes[LANES - 1]);
        CHECK_OK(gpuctx_destroy(each->ctx));
    }
}

static void with_default_options(void)
{
    run_world(1, false);
}

static void with_tiny_caches_and_nothing_kept_idle(void)
{
    test_option("cache_limit", "256K");
    test_option("idle_limit", "0");
    test_option("event_cache", "2");
    run_world(2, false);
}

static void at_tight_limits(void)
{
    const size_t limit = 2 * BUDGET;
    test_option("device_limit", "%zu", limit);
    test_option("pinned_limit", "6M");
    run_world(3, true);
    CHECK_THAT(test_stats(0).held_peak, <=, limit);
}

ON_BOTH_BACKINGS(TEST_CASE(with_default_options), TEST_CASE(with_tiny_caches_and_nothing_kept_idle),
                 TEST_CASE(at_tight_limits))
