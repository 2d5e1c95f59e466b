#include "copy/cpus.h"

#include <dirent.h>
#include <stdlib.h>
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
