/* The threads that help with large pageable copies: how many there are, and on which CPUs. */
#include "copy/cpus.h"
#include "memory.h"

#include <dirent.h>
#include <errno.h>
#include <sched.h>
#include <stdio.h>

enum { MOST_FILES = 5 };

typedef struct container {
    size_t cpus; /* that its quota comes to */
    const char *groups;
    struct {
        const char *path, *text; /* below /sys/fs/cgroup */
    } files[MOST_FILES];
} container;

/* The machine's own control groups never show, so that no case depends on them. */
static const container *modelled;

static const char *modelled_text(const char *path)
{
    if (modelled && strcmp(path, "/proc/self/cgroup") == 0)
        return modelled->groups;
    for (size_t i = 0; modelled && i < MOST_FILES && modelled->files[i].path; i++) {
        char full[256];
        snprintf(full, sizeof full, "/sys/fs/cgroup/%s", modelled->files[i].path);
        if (strcmp(path, full) == 0)
            return modelled->files[i].text;
    }
    return NULL;
}

FILE *__real_fopen(const char *path, const char *mode);

FILE *__wrap_fopen(const char *path, const char *mode)
{
    if (!strstr(path, "/cgroup"))
        return __real_fopen(path, mode);
    const char *text = modelled_text(path);
    errno = ENOENT;
    return text ? fmemopen((void *)text, strlen(text), "r") : NULL;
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

static void the_quota_is_the_least_of_a_group_and_those_above(void)
{
    static const container containers[] = {
        {4, "0::/\n", {{"cpu.max", "400000 100000\n"}}},
        {2, "0::/\n", {{"cpu.max", "125000 50000\n"}}},
        {1, "0::/\n", {{"cpu.max", "10000 100000\n"}}},
        {SIZE_MAX, "0::/\n", {{"cpu.max", "max 100000\n"}}},
        {3,
         "0::/pods/a:b/c\n",
         {{"pods/a:b/c/cpu.max", "max 100000\n"},
          {"pods/a:b/cpu.max", "300000 100000\n"},
          {"pods/cpu.max", "800000 100000\n"}}},
        {5,
         "3:cpuset:/other\n2:cpuacct,cpu:/job\n0::/\n",
         {{"cpu/job/cpu.cfs_quota_us", "500000\n"},
          {"cpu/job/cpu.cfs_period_us", "100000\n"},
          {"cpu/other/cpu.cfs_quota_us", "100000\n"},
          {"cpu/other/cpu.cfs_period_us", "100000\n"}}},
        /* Docker on version 1 mounts the container's group as the root, and gives the host's path.
         */
        {6,
         "4:cpu,cpuacct:/docker/1f\n",
         {{"cpu/cpu.cfs_quota_us", "600000\n"}, {"cpu/cpu.cfs_period_us", "100000\n"}}},
        {SIZE_MAX,
         "1:cpu:/\n",
         {{"cpu/cpu.cfs_quota_us", "-1\n"}, {"cpu/cpu.cfs_period_us", "100000\n"}}},
        {SIZE_MAX, "1:cpu:/\n", {{"cpu/cpu.cfs_quota_us", "100000\n"}}},
        {SIZE_MAX, "0::/\n", {{"cpu.max", "100000 0\n"}}},
        {SIZE_MAX, "nonsense\n0:\n\n", {{"cpu.max", "100000 100000\n"}}},
        {SIZE_MAX, NULL, {{"cpu.max", "100000 100000\n"}}},
    };
    for (size_t i = 0; i < TEST_COUNT(containers); i++) {
        modelled = &containers[i];
        if (!CHECK_THAT(gx_cpu_quota(), ==, modelled->cpus))
            FAIL("that was container %zu", i);
    }
    modelled = NULL;
}

static void helpers_keep_to_the_quota_unless_told_otherwise(void)
{
    static const container one_cpu = {1, "0::/\n", {{"cpu.max", "150000 100000\n"}}};
    cpu_set_t mask = several_cpus();
    modelled = &one_cpu;
    round_trip(test_current(), 1, LARGE);
    CHECK(helpers_settle_at(0));
    test_option("copy_threads", "2");
    round_trip(test_current(), 2, LARGE);
    check_helpers(2, CPU_COUNT(&mask));
    modelled = NULL;
}

TEST_MAIN(TEST_CASE(helpers_start_on_need_sleep_and_stop), TEST_CASE(works_without_helpers),
          TEST_CASE(helpers_take_the_process_mask),
          TEST_ISOLATED(a_bound_main_thread_does_not_confine_helpers),
          TEST_ISOLATED(helpers_keep_to_the_cpus_of_the_launch),
          TEST_ISOLATED(helpers_take_the_cpus_of_other_threads),
          TEST_ISOLATED(helpers_take_the_cpus_of_later_threads),
          TEST_CASE(the_quota_is_the_least_of_a_group_and_those_above),
          TEST_CASE(helpers_keep_to_the_quota_unless_told_otherwise))
