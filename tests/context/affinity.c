/* Which device a thread is given: options `affinity` and `devices`. */
#include "context/probes.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static const char *const policies[] = {"follow", "round-robin", "least-loaded", "local-rank",
                                       "numa"};
/* From the outermost launcher to the innermost. */
static const char *const rank_variables[] = {"SLURM_LOCALID",      "PALS_LOCAL_RANKID",
                                             "FLUX_TASK_LOCAL_ID", "MV2_COMM_WORLD_LOCAL_RANK",
                                             "MPI_LOCALRANKID",    "OMPI_COMM_WORLD_LOCAL_RANK",
                                             "LOCAL_RANK"};

static void set_rank(const char *variable, const char *rank)
{
    for (size_t i = 0; i < TEST_COUNT(rank_variables); i++)
        test_setenv(rank_variables[i], NULL);
    test_setenv(variable, rank);
}

static void note_device(void *device)
{
    *(int *)device = gpuctx_device(test_current());
    CHECK_THAT(test_current_device(), ==, *(int *)device);
}

static int device_of_new_thread(void)
{
    int device = -1;
    on_new_thread(note_device, &device);
    return device;
}

/* A thread that keeps its context until it is evicted. */
typedef struct tenant {
    pthread_t thread;
    int device;
    test_signal placed, evicted;
} tenant;

static void stay(void *arg)
{
    tenant *self = arg;
    note_device(&self->device);
    test_raise(&self->placed);
    test_await(&self->evicted, 1);
}

static int move_in(tenant *self)
{
    *self = (tenant){0};
    self->thread = test_thread_start(stay, self);
    REQUIRE(test_await(&self->placed, 1));
    return self->device;
}

static void evict(tenant *self)
{
    test_raise(&self->evicted);
    test_thread_join(self->thread);
}

static void every_policy_works_with_the_devices_at_hand(void)
{
    set_rank("LOCAL_RANK", "3");
    test_option("devices", "0");
    for (size_t i = 0; i < TEST_COUNT(policies); i++) {
        test_option("affinity", "%s", policies[i]);
        CHECK_THAT(device_of_new_thread(), ==, 0);
    }
}

static void by_default_threads_start_on_device_zero(void)
{
    test_needs_devices(2);
    CHECK_OK(gpuctx_set_device(1));
    CHECK_THAT(device_of_new_thread(), ==, 0);
    CHECK_THAT(device_of_new_thread(), ==, 0);
}

static void round_robin_takes_the_allowed_devices_in_turn(void)
{
    static const int turns[] = {0, 2, 3};
    test_needs_devices(4);
    test_option("devices", "0,2,3");
    test_option("affinity", "round-robin");
    for (size_t i = 0; i < 7; i++)
        CHECK_THAT(device_of_new_thread(), ==, turns[i % 3]);
}

static void least_loaded_fills_the_gap_that_a_thread_leaves(void)
{
    test_needs_devices(3);
    test_option("devices", "0,1,2");
    test_option("affinity", "least-loaded");
    tenant tenants[6];
    int load[3] = {0};
    for (size_t i = 0; i < TEST_COUNT(tenants); i++)
        load[move_in(&tenants[i])]++;
    CHECK(load[0] == 2 && load[1] == 2 && load[2] == 2);
    for (size_t i = 0; i < TEST_COUNT(tenants); i++) {
        int vacated = tenants[i].device;
        evict(&tenants[i]);
        CHECK_THAT(move_in(&tenants[i]), ==, vacated);
    }
    for (size_t i = 0; i < TEST_COUNT(tenants); i++)
        evict(&tenants[i]);
}

enum { CROWD = 16 };

static void arrive_together(size_t index, void *arg)
{
    (void)index;
    test_signal *signals = arg;
    test_raise(&signals[0]);
    test_await(&signals[0], CROWD);
    test_current();
    test_raise(&signals[1]);
    test_await(&signals[1], CROWD);
    CHECK_THAT(test_stats(0).contexts, ==, CROWD / 2);
    test_raise(&signals[2]);
    test_await(&signals[2], CROWD);
}

static void threads_that_start_together_are_spread_evenly(void)
{
    test_needs_devices(2);
    test_option("devices", "0,1");
    for (size_t policy = 1; policy <= 2; policy++) {
        test_signal signals[3] = {0};
        test_option("affinity", "%s", policies[policy]);
        test_run_threads(CROWD, arrive_together, signals);
    }
}

static void local_rank_reads_each_launchers_variable(void)
{
    test_needs_devices(4);
    test_option("devices", "1,2,3");
    test_option("affinity", "local-rank");
    for (size_t i = 0; i < TEST_COUNT(rank_variables); i++) {
        set_rank(rank_variables[i], "1");
        CHECK_THAT(device_of_new_thread(), ==, 2);
        CHECK_THAT(device_of_new_thread(), ==, 2);
        CHECK_OK(gpuctx_shutdown());
        set_rank(rank_variables[i], "5");
        CHECK_THAT(device_of_new_thread(), ==, 3);
        CHECK_OK(gpuctx_shutdown());
    }
}

static void the_innermost_launcher_gives_the_rank(void)
{
    test_needs_devices(2);
    test_option("affinity", "local-rank");
    for (size_t inner = 1; inner < TEST_COUNT(rank_variables); inner++) {
        set_rank(rank_variables[inner], "1");
        for (size_t outer = 0; outer < inner; outer++)
            test_setenv(rank_variables[outer], "0");
        CHECK_THAT(device_of_new_thread(), ==, 1);
        CHECK_OK(gpuctx_shutdown());
    }
}

static void a_bad_rank_is_an_error_that_names_the_variable(void)
{
    static const char *const ranks[] = {"first", "-1", "1x"};
    test_option("affinity", "local-rank");
    for (size_t i = 0; i < TEST_COUNT(ranks); i++) {
        gpuctx *ctx = NULL;
        set_rank("SLURM_LOCALID", ranks[i]);
        CHECK_STATUS(gpuctx_current(&ctx), GPUCTX_ERR_INVALID);
        CHECK_MESSAGE("SLURM_LOCALID");
        CHECK_THAT(test_current_device(), ==, -1);
    }
}

static bool report_has(gpuctx_format format, const char *part)
{
    char *report = NULL;
    REQUIRE(gpuctx_report(format, &report) == GPUCTX_OK);
    bool found = strstr(report, part) != NULL;
    free(report);
    return found;
}

static void the_report_says_where_the_rank_came_from(void)
{
    set_rank("SLURM_LOCALID", "0");
    test_setenv("FLUX_TASK_LOCAL_ID", "3");
    CHECK(!report_has(GPUCTX_TEXT, "rank") && !report_has(GPUCTX_JSON, "rank"));
    test_option("affinity", "local-rank");
    CHECK(report_has(GPUCTX_TEXT, "\nlocal rank 3, from FLUX_TASK_LOCAL_ID\n"));
    CHECK(report_has(GPUCTX_JSON, ", \"local_rank\": {\"rank\": 3, \"variable\": "
                                  "\"FLUX_TASK_LOCAL_ID\", \"value\": \"3\"}, \"devices\": ["));
}

static void the_report_says_that_no_launcher_gave_a_rank(void)
{
    set_rank("LOCAL_RANK", "");
    test_option("affinity", "local-rank");
    CHECK(report_has(GPUCTX_TEXT, "\nlocal rank 0, as no launcher's variable is set\n"));
    CHECK(report_has(GPUCTX_JSON, "{\"rank\": 0, \"variable\": null, \"value\": null}"));
}

static void the_report_shows_a_bad_rank(void)
{
    set_rank("PALS_LOCAL_RANKID", "\"1\n\xff");
    test_option("affinity", "local-rank");
    CHECK_STATUS(gpuctx_set_option("an_earlier_error", "1"), GPUCTX_ERR_INVALID);
    CHECK(report_has(GPUCTX_TEXT, "\nno local rank: PALS_LOCAL_RANKID is \"\\\"1\\u000a\\ufffd\", "
                                  "which is not a rank\n"));
    CHECK(report_has(GPUCTX_JSON, "{\"rank\": null, \"variable\": \"PALS_LOCAL_RANKID\", "
                                  "\"value\": \"\\\"1\\u000a\\ufffd\"}"));
    CHECK(strstr(gpuctx_last_error(), "an_earlier_error"));
}

/* Keeps this thread, and those that it starts, on one CPU. */
static int pin_to_numa_node(void)
{
    unsigned cpu = 0;
    unsigned node = 0;
    cpu_set_t set;
    CPU_ZERO(&set);
    REQUIRE(syscall(SYS_getcpu, &cpu, &node, NULL) == 0);
    CPU_SET(cpu, &set);
    REQUIRE(sched_setaffinity(0, sizeof set, &set) == 0);
    return (int)node;
}

static void numa_shares_out_the_devices_near_the_thread(void)
{
    test_needs_host("it sets the devices' NUMA nodes");
    test_needs_devices(4);
    int node = pin_to_numa_node();
    for (int device = 0; device < 4; device++)
        gx_host_set_numa_node(device, device % 2 ? node : node + 1);
    test_option("affinity", "numa");
    tenant tenants[2];
    int first = move_in(&tenants[0]);
    int second = move_in(&tenants[1]);
    CHECK((first == 1 && second == 3) || (first == 3 && second == 1));
    CHECK(!gx_host_was_initialized(0) && !gx_host_was_initialized(2));
    evict(&tenants[0]);
    evict(&tenants[1]);
}

static void choose_then_ask(void *unused)
{
    (void)unused;
    test_use_device(0);
    CHECK_THAT(gpuctx_device(test_current()), ==, 0);
    CHECK_OK(gpuctx_set_device(2));
    CHECK_THAT(gpuctx_device(test_current()), ==, 2);
}

static void no_policy_overrides_the_threads_choice(void)
{
    test_needs_devices(3);
    set_rank("LOCAL_RANK", "1");
    for (size_t i = 0; i < TEST_COUNT(policies); i++) {
        test_option("affinity", "%s", policies[i]);
        on_new_thread(choose_then_ask, NULL);
        on_new_thread(choose_then_ask, NULL);
    }
}

static void a_thread_is_placed_once(void)
{
    test_needs_devices(2);
    test_option("affinity", "round-robin");
    gpuctx *ctx = test_current();
    for (int i = 0; i < 3; i++) {
        CHECK_OK(gpuctx_release(ctx));
        CHECK(test_current() == ctx);
    }
    test_option("affinity", "least-loaded");
    CHECK(test_current() == ctx);
}

static void a_device_off_the_list_is_refused(void)
{
    test_needs_devices(2);
    test_option("devices", "1");
    gpuctx *ctx = NULL;
    CHECK_THAT(device_of_new_thread(), ==, 1);
    CHECK_STATUS(gpuctx_set_device(0), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("devices");
    CHECK_STATUS(gpuctx_create(0, &ctx), GPUCTX_ERR_INVALID);
    CHECK(!test_on_host() || !gx_host_was_initialized(0));

    test_use_device(0);
    CHECK_STATUS(gpuctx_current(&ctx), GPUCTX_ERR_INVALID);
    CHECK_THAT(test_current_device(), ==, 0);
    CHECK(ctx == NULL);
}

static void a_list_with_no_visible_device_is_an_error(void)
{
    test_option("devices", "63");
    gpuctx *ctx = NULL;
    CHECK(gpuctx_current(&ctx) != GPUCTX_OK);
    CHECK_MESSAGE("devices");
}

static void place_another_thread(void *device)
{
    *(int *)device = device_of_new_thread();
}

static void a_thread_that_is_being_placed_counts_once(void)
{
    test_needs_devices(2);
    test_option("devices", "0,1");
    test_option("affinity", "least-loaded");
    gpuctx *loads[] = {test_create(0), test_create(0)};
    int device = -1;
    test_before_call(CALL(context_set_current), 1, place_another_thread, &device);
    CHECK_THAT(gpuctx_device(test_current()), ==, 1);
    CHECK_THAT(device, ==, 1);
    for (size_t i = 0; i < TEST_COUNT(loads); i++)
        CHECK_OK(gpuctx_destroy(loads[i]));
}

TEST_MAIN(TEST_CASE(every_policy_works_with_the_devices_at_hand),
          TEST_CASE(by_default_threads_start_on_device_zero),
          TEST_CASE(round_robin_takes_the_allowed_devices_in_turn),
          TEST_CASE(least_loaded_fills_the_gap_that_a_thread_leaves),
          TEST_CASE(threads_that_start_together_are_spread_evenly),
          TEST_CASE(local_rank_reads_each_launchers_variable),
          TEST_CASE(the_innermost_launcher_gives_the_rank),
          TEST_CASE(a_bad_rank_is_an_error_that_names_the_variable),
          TEST_CASE(the_report_says_where_the_rank_came_from),
          TEST_CASE(the_report_says_that_no_launcher_gave_a_rank),
          TEST_CASE(the_report_shows_a_bad_rank),
          TEST_ISOLATED(numa_shares_out_the_devices_near_the_thread),
          TEST_CASE(no_policy_overrides_the_threads_choice), TEST_CASE(a_thread_is_placed_once),
          TEST_CASE(a_device_off_the_list_is_refused),
          TEST_CASE(a_list_with_no_visible_device_is_an_error),
          TEST_CASE(a_thread_that_is_being_placed_counts_once))
