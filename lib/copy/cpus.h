/* The CPUs that the process was given. Linux keeps a mask only for each thread, and any thread,
 * the main one too, may be bound to one core. */
#ifndef GX_COPY_CPUS_H
#define GX_COPY_CPUS_H

#include <sched.h>
#include <stddef.h>

/* The union of the mask that the library was loaded under and the present masks of all threads.
 * Returns its size. If no mask can be read, `mask` is empty and the result is the CPUs online. */
size_t gx_process_cpus(cpu_set_t *mask);

/* How many CPUs' worth of time the process's control groups allow it: rounded down, but at least 1.
 * SIZE_MAX if there is no quota, or none can be read. */
size_t gx_cpu_quota(void);

#endif
