/* Devices. Their numbers are CUDA's. */
#ifndef GPUCTX_DEVICES_H
#define GPUCTX_DEVICES_H

#include <gpuctx/types.h>

GPUCTX_BEGIN_DECLS

/* How many devices are visible, whatever option `devices` allows. Initialises none of them. */
GPUCTX_API gpuctx_status gpuctx_device_count(int *count);

/* Makes `device` current for this thread, as cudaSetDevice does. The thread's contexts on other
 * devices stay. GPUCTX_ERR_STATE while the thread has bound a context of another device. */
GPUCTX_API gpuctx_status gpuctx_set_device(int device);

/* What gpuctx_get_device_info gives. Set `struct_size` first. */
typedef struct gpuctx_device_info {
    size_t struct_size;
    char name[256];
    size_t total_bytes;
    int multiprocessors;
    int numa_node;   /* the nearest CPU node, or -1 */
    int allowed;     /* by option `devices` */
    int initialized; /* this library has used it */
} gpuctx_device_info;

/* Describes a device without initialising it. */
GPUCTX_API gpuctx_status gpuctx_get_device_info(int device, gpuctx_device_info *info);

GPUCTX_END_DECLS

#endif
