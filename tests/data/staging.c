/* Large pageable copies: helper threads, the pinned limit, and callers side by side. */
#include "memory.h"

#include <dirent.h>
#include <sched.h>
#include <stdio.h>

#define LARGE (9 * GX_MIB + 7)

static void round_trip(gpuctx *ctx, uint64_t seed, size_t bytes)
{
    void *device = test_malloc(ctx, bytes);
    unsigned char *data = pattern(seed, bytes);
    unsigned char *back = calloc(1, bytes);
    REQUIRE(back);
    CHECK_OK(gpuctx_copy(ctx, device, data, bytes));
    CHECK_OK(gpuctx_copy(ctx, back, device, bytes));
    CHECK(memcmp(data, back, bytes) == 0);
    CHECK_OK(gpuctx_free(ctx, device));
    free(data);
    free(back);
}

typedef struct helper_census {
    int threads, running, fewest_cpus;
} helper_census;

static helper_census count_helpers(void)
{
    helper_census census = {0, 0, CPU_SETSIZE};
    DIR *tasks = opendir("/proc/self/task");
    REQUIRE(tasks);
    for (const struct dirent *task = readdir(tasks); task; task = readdir(tasks)) {
        char text[512];
        snprintf(text, sizeof text, "/proc/self/task/%s/stat", task->d_name);
        FILE *file = fopen(text, "r");
        if (!file)
            continue;
        cpu_set_t mask;
        if (fgets(text, sizeof text, file) && strstr(text, "(gpuctx-copy)") &&
            sched_getaffinity((pid_t)strtol(task->d_name, NULL, 10), sizeof mask, &mask) == 0) {
            census.threads++;
            census.running += strstr(text, ") R") != NULL;
            if (CPU_COUNT(&mask) < census.fewest_cpus)
                census.fewest_cpus = CPU_COUNT(&mask);
        }
        fclose(file);
    }
    closedir(tasks);
    return census;
}

static bool helpers_settle_at(int threads)
{
    for (double start = test_now_ms(); test_now_ms() - start < TEST_PATIENCE_MS; test_sleep_ms(2)) {
        helper_census census = count_helpers();
        if (census.threads == threads && !census.running)
            return true;
    }
    return false;
}

static void helpers_start_on_need_sleep_and_stop(void)
{
    test_option("copy_threads", "3");
    for (int life = 0; life < 2; life++) {
        round_trip(test_current(), 1, 64 * GX_KIB);
        CHECK(helpers_settle_at(0));
        round_trip(test_current(), 2, LARGE);
        CHECK(helpers_settle_at(3));
        CHECK_OK(gpuctx_shutdown());
    }
    CHECK(helpers_settle_at(0));
}

static void works_without_helpers(void)
{
    test_option("copy_threads", "0");
    round_trip(test_current(), 1, LARGE);
    CHECK(helpers_settle_at(0));
}

static void bind_to_this_cpu(void)
{
    cpu_set_t mask;
    CPU_ZERO(&mask);
    CPU_SET((size_t)sched_getcpu(), &mask);
    REQUIRE(sched_setaffinity(0, sizeof mask, &mask) == 0);
}

static cpu_set_t several_cpus(void)
{
    cpu_set_t mask;
    REQUIRE(sched_getaffinity(0, sizeof mask, &mask) == 0);
    if (CPU_COUNT(&mask) < 2)
        test_skip("the process has one CPU");
    return mask;
}

static void check_helpers(int threads, int cpus)
{
    CHECK(helpers_settle_at(threads));
    CHECK_THAT(count_helpers().fewest_cpus, ==, cpus);
}

static void copy_from_one_cpu(size_t index, void *unused)
{
    (void)unused;
    bind_to_this_cpu();
    round_trip(test_current(), index, LARGE);
}

static void helpers_take_the_process_mask(void)
{
    cpu_set_t mask = several_cpus();
    test_option("copy_threads", "2");
    test_run_threads(1, copy_from_one_cpu, NULL);
    check_helpers(2, CPU_COUNT(&mask));
}

static void a_bound_main_thread_does_not_confine_helpers(void)
{
    cpu_set_t mask = several_cpus();
    int cpus = CPU_COUNT(&mask);
    int by_default = cpus > 12 ? 12 : cpus - 1;
    copy_from_one_cpu(1, NULL);
    check_helpers(by_default, cpus);
    CHECK_OK(gpuctx_shutdown());
    test_run_threads(1, copy_from_one_cpu, NULL);
    check_helpers(by_default, cpus);
}

/* As under taskset, or an OpenMP runtime that binds the main thread before the library loads. */
static void launch_on_one_cpu(void (*body)(void))
{
    test_outcome outcome;
    bind_to_this_cpu();
    test_subprocess(body, &outcome);
    if (outcome.status != 0)
        FAIL("status %d: %s", outcome.status, outcome.output);
}

static void copy_within_one_cpu(void)
{
    round_trip(test_current(), 1, LARGE);
    CHECK(helpers_settle_at(0));
    test_option("copy_threads", "2");
    round_trip(test_current(), 2, LARGE);
    check_helpers(2, 1);
}

static void helpers_keep_to_the_cpus_of_the_launch(void)
{
    launch_on_one_cpu(copy_within_one_cpu);
}

typedef struct neighbour {
    pthread_t thread;
    test_signal bound, dismissed;
} neighbour;

static void wait_on_another_cpu(void *arg)
{
    neighbour *self = arg;
    size_t taken = (size_t)sched_getcpu();
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        cpu_set_t mask;
        CPU_ZERO(&mask);
        CPU_SET(cpu, &mask);
        if (cpu != taken && sched_setaffinity(0, sizeof mask, &mask) == 0)
            break;
    }
    test_raise(&self->bound);
    test_await(&self->dismissed, 1);
}

static void start_neighbour(neighbour *self)
{
    *self = (neighbour){0};
    self->thread = test_thread_start(wait_on_another_cpu, self);
    REQUIRE(test_await(&self->bound, 1));
}

static void dismiss(neighbour *self)
{
    test_raise(&self->dismissed);
    test_thread_join(self->thread);
}

static void copy_after_a_neighbour_starts(void)
{
    neighbour other;
    start_neighbour(&other);
    round_trip(test_current(), 1, LARGE);
    check_helpers(1, 2);
    dismiss(&other);
}

static void helpers_take_the_cpus_of_other_threads(void)
{
    several_cpus();
    launch_on_one_cpu(copy_after_a_neighbour_starts);
}

static void copy_before_a_neighbour_starts(void)
{
    neighbour other;
    test_option("copy_threads", "2");
    round_trip(test_current(), 1, LARGE);
    check_helpers(2, 1);
    start_neighbour(&other);
    double start = test_now_ms();
    while (count_helpers().fewest_cpus < 2 && test_now_ms() - start < TEST_PATIENCE_MS / 2.0)
        round_trip(test_current(), 2, LARGE);
    check_helpers(2, 2);
    dismiss(&other);
}

static void helpers_take_the_cpus_of_later_threads(void)
{
    several_cpus();
    launch_on_one_cpu(copy_before_a_neighbour_starts);
}

static void copy_random_sizes(size_t index, void *unused)
{
    (void)unused;
    test_random random = test_random_start(index);
    for (uint64_t round = 0; round < 3; round++)
        round_trip(test_current(), 10 * index + round,
                   test_random_size(&random, GX_MIB / 4, 10 * GX_MIB));
}

static void callers_share_helpers_and_a_limit(void)
{
    test_option("copy_threads", "3");
    test_option("pinned_limit", "8M");
    test_run_threads(8, copy_random_sizes, NULL);
    CHECK_THAT(test_stats(0).pinned_held_bytes, <=, 8 * GX_MIB);
    CHECK_THAT(test_stats(0).pinned_live_bytes, ==, 0);
}

static void works_under_any_limit(void)
{
    static const size_t limits[] = {1, 64 * GX_KIB, 2 * GX_MIB, 6 * GX_MIB};
    for (size_t i = 0; i < TEST_COUNT(limits); i++) {
        test_option("pinned_limit", "%zu", limits[i]);
        round_trip(test_current(), i, 9);
        round_trip(test_current(), i, 3 * GX_MIB + 1);
        CHECK_THAT(test_stats(0).pinned_held_bytes, <=, limits[i]);
        CHECK_OK(gpuctx_shutdown());
    }
}

static void fast_producer_waits_at_the_limit(void)
{
    enum { PART = 256 << 10, PARTS = 40 };
    test_option("pinned_limit", "4M");
    gpuctx *ctx = test_current();
    char *device = test_malloc(ctx, PART * PARTS);
    unsigned char *data = pattern(1, PART * PARTS);
    test_hold *hold = test_hold_for(test_exec(ctx), 100);
    for (size_t i = 0; i < PARTS; i++) {
        CHECK_OK(gpuctx_copy(ctx, device + i * PART, data + i * PART, PART));
        CHECK_THAT(test_stats(0).pinned_held_bytes, <=, 4 * GX_MIB);
    }
    CHECK(!test_is_held(hold));
    CHECK(holds(ctx, device, data, PART * PARTS));
    free(data);
}

static void chunks_are_not_refilled_before_they_land(void)
{
    test_option("pinned_limit", "4M");
    gpuctx *ctx = test_current();
    void *device = test_malloc(ctx, LARGE);
    unsigned char *data = pattern(1, LARGE);
    test_hold_for(test_exec(ctx), 60);
    CHECK_OK(gpuctx_copy(ctx, device, data, LARGE));
    CHECK(holds(ctx, device, data, LARGE));

    memset(data, 0, LARGE);
    test_hold_for(test_exec(ctx), 60);
    CHECK_OK(gpuctx_copy(ctx, data, device, LARGE));
    CHECK(holds_pattern(ctx, data, 1, LARGE));
    free(data);
}

static void upload_that_fits_the_ring_does_not_wait(void)
{
    static const size_t sizes[] = {128 * GX_KIB + 1, 2 * GX_MIB + 1, 5 * GX_MIB, 32 * GX_MIB};
    gpuctx *ctx = test_current();
    void *device = test_malloc(ctx, 32 * GX_MIB);
    void *zeros = calloc(32, GX_MIB);
    test_hold *hold = test_hold_stream(test_exec(ctx));
    for (size_t i = 0; i < TEST_COUNT(sizes); i++)
        CHECK_OK(gpuctx_copy(ctx, device, zeros, sizes[i]));
    CHECK(test_is_held(hold));
    free(zeros);
}

static void ring_is_not_reused_before_it_lands(void)
{
    gpuctx *ctx = test_current();
    char *device = test_malloc(ctx, 2 * GX_MIB);
    unsigned char *data = pattern(1, 2 * GX_MIB);
    test_hold *hold = test_hold_stream(test_exec(ctx));
    CHECK_OK(gpuctx_copy(ctx, device, data, GX_MIB));
    CHECK_OK(gpuctx_copy(ctx, device + GX_MIB, data + GX_MIB, GX_MIB));
    test_release(hold);
    CHECK(holds(ctx, device, data, 2 * GX_MIB));
    free(data);
}

static void copy_large(void *ctx)
{
    round_trip(ctx, 1, LARGE);
}

static void held_caller_holds_up_nobody(void)
{
    test_option("copy_threads", "1");
    test_option("pinned_limit", "16M");
    gpuctx *stuck = test_create(0);
    test_hold *hold = test_hold_stream(test_exec(stuck));
    pthread_t thread = test_thread_start(copy_large, stuck);
    for (double start = test_now_ms(); !test_calls(CALL(event_sync)); test_sleep_ms(1))
        REQUIRE(test_now_ms() - start < TEST_PATIENCE_MS);
    round_trip(test_current(), 2, LARGE);
    CHECK(test_is_held(hold));
    test_release(hold);
    test_thread_join(thread);
    CHECK_OK(gpuctx_destroy(stuck));
}

static void limit_filled_by_a_held_context_holds_up_nobody(void)
{
    test_option("pinned_limit", "4M");
    gpuctx *stuck = test_create(0);
    void *block = NULL;
    REQUIRE_OK(gpuctx_host_alloc(stuck, 4 * GX_MIB, &block));
    test_hold *hold = test_hold_stream(test_exec(stuck));
    CHECK_OK(gpuctx_host_free(stuck, block));
    round_trip(test_current(), 1, 100);
    round_trip(test_current(), 2, 3 * GX_MIB);
    CHECK(test_is_held(hold));
    test_release(hold);
    CHECK_OK(gpuctx_destroy(stuck));
}

static void copy_while_cancelled(void *finished)
{
    pthread_cancel(pthread_self());
    gpuctx *ctx = NULL;
    void *device = NULL;
    static char data[5 << 20];
    if (gpuctx_current(&ctx) == GPUCTX_OK &&
        gpuctx_malloc(ctx, sizeof data, &device) == GPUCTX_OK &&
        gpuctx_copy(ctx, device, data, sizeof data) == GPUCTX_OK &&
        gpuctx_copy(ctx, data, device, sizeof data) == GPUCTX_OK)
        *(bool *)finished = true;
}

static void is_no_cancellation_point(void)
{
    test_option("copy_threads", "2");
    bool finished = false;
    test_thread_join(test_thread_start(copy_while_cancelled, &finished));
    CHECK(finished);
    CHECK_THAT(test_stats(0).pinned_live_bytes, ==, 0);
}

TEST_MAIN(TEST_CASE(helpers_start_on_need_sleep_and_stop), TEST_CASE(works_without_helpers),
          TEST_CASE(helpers_take_the_process_mask),
          TEST_ISOLATED(a_bound_main_thread_does_not_confine_helpers),
          TEST_ISOLATED(helpers_keep_to_the_cpus_of_the_launch),
          TEST_ISOLATED(helpers_take_the_cpus_of_other_threads),
          TEST_ISOLATED(helpers_take_the_cpus_of_later_threads),
          TEST_CASE(callers_share_helpers_and_a_limit), TEST_CASE(works_under_any_limit),
          TEST_CASE(fast_producer_waits_at_the_limit),
          TEST_CASE(chunks_are_not_refilled_before_they_land),
          TEST_CASE(upload_that_fits_the_ring_does_not_wait),
          TEST_CASE(ring_is_not_reused_before_it_lands), TEST_CASE(held_caller_holds_up_nobody),
          TEST_CASE(limit_filled_by_a_held_context_holds_up_nobody),
          TEST_CASE(is_no_cancellation_point))
