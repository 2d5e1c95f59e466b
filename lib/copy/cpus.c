#include "copy/cpus.h"

#include "base/units.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static cpu_set_t mask_at_load;

static void add_mask_of(pid_t thread, cpu_set_t *mask)
{
    cpu_set_t own;
    if (sched_getaffinity(thread, sizeof own, &own) == 0)
        CPU_OR(mask, mask, &own);
}

/* The priority puts this before the program's own constructors in a static link. */
__attribute__((constructor(101))) static void note_mask_at_load(void)
{
    add_mask_of(0, &mask_at_load);
}

/* If OpenMP bound the main thread before we loaded, only its workers show the other CPUs. */
static void add_masks_of_all_threads(cpu_set_t *mask)
{
    DIR *threads = opendir("/proc/self/task");
    if (!threads)
        return;
    for (const struct dirent *entry = readdir(threads); entry; entry = readdir(threads))
        if (entry->d_name[0] != '.')
            add_mask_of((pid_t)strtol(entry->d_name, NULL, 10), mask);
    closedir(threads);
}

size_t gx_process_cpus(cpu_set_t *mask)
{
    *mask = mask_at_load;
    add_mask_of(0, mask); /* /proc may not be mounted */
    add_masks_of_all_threads(mask);
    long count = CPU_COUNT(mask) ? CPU_COUNT(mask) : sysconf(_SC_NPROCESSORS_ONLN);
    return count > 0 ? (size_t)count : 1;
}

/* Of the numbers on the file's first line. 0 for one that is missing, as in "max 100000". */
static long long read_number(const char *mount, const char *group, const char *name, int index)
{
    char text[PATH_MAX];
    int length = snprintf(text, sizeof text, "%s%s/%s", mount, group, name);
    FILE *file = (size_t)length < sizeof text ? fopen(text, "re") : NULL;
    if (!file)
        return 0;
    long long number = 0;
    for (char *next = fgets(text, sizeof text, file); next && index >= 0; index--)
        number = strtoll(next, &next, 10);
    (void)fclose(file);
    return number;
}

/* Where a version of control groups keeps a group's time, and the period that it is for. */
typedef struct hierarchy {
    const char *mount, *quota_file, *period_file;
    int period_index;
} hierarchy;

static const hierarchy version_1 = {"/sys/fs/cgroup/cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us",
                                    0};
static const hierarchy version_2 = {"/sys/fs/cgroup", "cpu.max", "cpu.max", 1};

/* Every group above limits it too. The walk also finds a container's own group where that is
 * mounted as the root, and so is not at the path that the kernel gives. It shortens `group`. */
static size_t least_quota(const hierarchy *in, char *group)
{
    size_t least = SIZE_MAX;
    for (char *end = group + (strcmp(group, "/") != 0 ? strlen(group) : 0); end;
         end = strrchr(group, '/')) {
        *end = '\0';
        long long quota = read_number(in->mount, group, in->quota_file, 0);
        long long period =
            quota > 0 ? read_number(in->mount, group, in->period_file, in->period_index) : 0;
        if (period > 0)
            least = gx_min(least, gx_max((size_t)(quota / period), 1));
    }
    return least;
}

/* NULL if these controllers have no say over CPU time. Version 2 lists none. */
static const hierarchy *hierarchy_of(char *controllers)
{
    if (!*controllers)
        return &version_2;
    while (controllers)
        if (strcmp(strsep(&controllers, ","), "cpu") == 0)
            return &version_1;
    return NULL;
}

size_t gx_cpu_quota(void)
{
    size_t least = SIZE_MAX;
    FILE *groups = fopen("/proc/self/cgroup", "re");
    if (!groups)
        return least;
    /* Each line is "number:controllers:group". */
    for (char line[PATH_MAX], *rest; (rest = fgets(line, sizeof line, groups));) {
        line[strcspn(line, "\n")] = '\0';
        (void)strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        const hierarchy *in = rest ? hierarchy_of(controllers) : NULL;
        if (in)
            least = gx_min(least, least_quota(in, rest));
    }
    (void)fclose(groups);
    return least;
}
