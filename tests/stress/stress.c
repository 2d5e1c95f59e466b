/* Mixes the whole API on many threads that come and go, under tight limits.
 *
 *     stress [--seconds=N] [--threads=N] [--seed=N] [CASE...]
 *
 * The seed fixes each worker's choices; how workers interleave is up to the scheduler. */
#include "stress/stress.h"

#include "pool/debug.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { HOST_DEVICES = 4, MAX_ACTIONS = 40, MOST_STEPS = 60, LIVES_PER_CHECK = 8 };

static unsigned long seconds = 2, threads = 64, seed = 1;

static const action *actions[MAX_ACTIONS];
static size_t action_count, total_weight;
static _Atomic unsigned long finished[MAX_ACTIONS], refusals, workers;
static double deadline;

bool got(const char *file, int line, const char *text, gpuctx_status status)
{
    if (status != GPUCTX_ERR_NO_MEMORY)
        return test_check_status(file, line, text, status, GPUCTX_OK);
    refusals++;
    return false;
}

static void add_actions(const action *list)
{
    for (; list->name; list++) {
        REQUIRE(action_count < MAX_ACTIONS);
        finished[action_count] = 0;
        actions[action_count++] = list;
        total_weight += list->weight;
    }
}

static void take_step(worker *w)
{
    size_t index = 0;
    for (size_t lot = pick(w, total_weight); lot >= actions[index]->weight; index++)
        lot -= actions[index]->weight;
    if (actions[index]->run(w))
        finished[index]++;
}

/* A slow machine gets longer, until each action has been seen through. */
static bool time_is_up(void)
{
    if (test_failures())
        return true;
    for (size_t i = 0; i < action_count; i++)
        if (!finished[i])
            return false;
    return test_now_ms() >= deadline;
}

/* One thread's life. Its blocks stay in `w` for the next thread, which may be on another device. */
static void work(void *arg)
{
    worker *w = arg;
    int device = (int)pick(w, (size_t)w->devices);
    gpuctx *bound = pick(w, 4) ? NULL : test_create(device);
    REQUIRE_OK(bound ? gpuctx_bind(bound) : gpuctx_set_device(device));
    w->ctx = test_current();
    maybe_capture_plainly(w);
    for (size_t steps = 1 + pick(w, MOST_STEPS); steps > 0 && !time_is_up(); steps--)
        take_step(w);
    if (bound)
        CHECK_OK(gpuctx_destroy(bound));
    if (!pick(w, LIVES_PER_CHECK))
        CHECK_OK(gx_pools_check());
    workers++;
}

static void run_one_thread_after_another(size_t index, void *all)
{
    while (!time_is_up())
        test_thread_join(test_thread_start(work, (worker *)all + index));
}

static int count_devices(void)
{
    int devices = 0;
    if (test_on_host() && test_has_devices(HOST_DEVICES))
        test_needs_devices(HOST_DEVICES);
    REQUIRE_OK(gpuctx_device_count(&devices));
    /* The case has yet to set options that are read at start-up. */
    REQUIRE_OK(gpuctx_shutdown());
    return devices;
}

static void set_up_devices(size_t limit)
{
    test_option("device_limit", "%zu", limit);
    test_option("idle_age", "%d ms", IDLE_AGE_MS);
    test_option("pinned_limit", "%zu", (4 + threads / 4) * GX_PAGE_BYTES);
    test_option("reduction_size", "128K");
    test_option("constant_limit", "%zu", CONSTANT_LIMIT);
    /* Copies between devices then run both with peer access and without. */
    int devices = 0;
    if (test_on_host() && CHECK_OK(gpuctx_device_count(&devices)) && devices > 1)
        CHECK_OK(gpuctx_enable_peer_access(0, 1));
}

static void check_all_is_returned(int devices, size_t limit)
{
    double patience = test_now_ms() + TEST_PATIENCE_MS;
    /* The memory of the last graphs comes back a little later. */
    for (int device = 0; device < devices; device++)
        while (CHECK_OK(gpuctx_trim(device, 0)) && test_stats(device).held_bytes &&
               test_now_ms() < patience)
            test_sleep_ms(1);
    /* Only now, since the pinned bytes include the constants of every device. */
    for (int device = 0; device < devices; device++) {
        gpuctx_stats stats = test_stats(device);
        CHECK_THAT(stats.live_bytes + stats.pinned_live_bytes, ==, 0);
        CHECK_THAT(stats.held_bytes, ==, 0);
        CHECK_THAT(stats.held_peak, <=, limit);
    }
}

static void run_load(int devices, size_t limit, const action *own_actions)
{
    test_watchdog((unsigned)seconds + 120);
    set_up_devices(limit);
    test_kernels_prepare();
    test_bodies_prepare();
    action_count = total_weight = 0;
    refusals = 0;
    workers = 0;
    add_actions(memory_actions);
    add_actions(work_actions);
    add_actions(op_actions);
    add_actions(burst_actions);
    add_actions(foreign_actions);
    add_actions(capture_actions);
    add_actions(own_actions);
    worker *all = calloc(threads, sizeof *all);
    REQUIRE(all != NULL);
    for (size_t i = 0; i < threads; i++) {
        all[i].random = test_random_start(seed << 20 | i);
        all[i].devices = devices;
    }

    gpuctx *ctx = test_create(0);
    shared_open(ctx);
    deadline = test_now_ms() + 1000.0 * (double)seconds;
    test_run_threads(threads, run_one_thread_after_another, all);
    for (worker *w = all; w < all + threads; w++) {
        large_destroy(w, ctx, &w->large);
        for (block *b = w->blocks; b < w->blocks + BLOCKS_EACH; b++)
            if (b->ptr) {
                block_verify(w, ctx, b);
                block_destroy(w, ctx, b);
            }
    }
    all->ctx = ctx;
    shared_close(all);
    CHECK_OK(gpuctx_destroy(ctx));
    free(all);
    check_all_is_returned(devices, limit);

    unsigned long steps = 0;
    for (size_t i = 0; i < action_count; i++)
        steps += finished[i];
    printf("seed %lu: %lu actions by %lu threads, %lu at a time on %d devices; %lu out-of-memory\n",
           seed, steps, atomic_load(&workers), threads, devices, atomic_load(&refusals));
}

static void data_stays_right_under_load(void)
{
    int devices = count_devices();
    /* A little more than the workers keep live, so that caches are taken back all the time. */
    size_t pages = 3 + threads / (size_t)devices / 4;
    run_load(devices, pages * GX_PAGE_BYTES, tight_actions);
}

static void data_stays_right_among_large_blocks(void)
{
    int devices = count_devices();
    /* A large block has a sixth of the largest size on average, and each worker keeps one. */
    size_t limit = (8 + threads / (size_t)devices) * (MAX_LARGE_BYTES / 6);
    if (test_on_host()) {
        /* The neighbour then takes memory that the pool's limit would allow it. */
        test_option("host_device_size", "%zu", limit);
    } else {
        /* On a full GPU, making a stream would fail too. */
        gpuctx_device_info info = {.struct_size = sizeof info};
        REQUIRE_OK(gpuctx_get_device_info(0, &info));
        limit = limit < info.total_bytes / 2 ? limit : info.total_bytes / 2;
    }
    run_load(devices, limit, large_actions);
}

static bool parse_number(const char *argument, const char *prefix, unsigned long most,
                         unsigned long *number)
{
    size_t length = strlen(prefix);
    if (strncmp(argument, prefix, length) != 0)
        return false;
    char *end;
    *number = strtoul(argument + length, &end, 10);
    if (*end || *number < 1 || *number > most) {
        fprintf(stderr, "%s takes a number from 1 to %lu\n", prefix, most);
        exit(2);
    }
    return true;
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {TEST_CASE(data_stays_right_under_load),
                                      TEST_CASE(data_stays_right_among_large_blocks)};
    static const char *const settings[] = {"backing=pages", "backing=slabs", NULL};
    int kept = 1;
    for (int i = 1; i < argc; i++)
        if (!parse_number(argv[i], "--seconds=", 1000000, &seconds) &&
            !parse_number(argv[i], "--threads=", 1024, &threads) &&
            !parse_number(argv[i], "--seed=", UINT32_MAX, &seed))
            argv[kept++] = argv[i];
    argv[kept] = NULL;
    return test_main(kept, argv, cases, TEST_COUNT(cases), settings);
}
