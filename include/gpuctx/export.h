/* Device memory that other processes, and NCCL, can map. */
#ifndef GPUCTX_EXPORT_H
#define GPUCTX_EXPORT_H

#include <gpuctx/types.h>

GPUCTX_BEGIN_DECLS

/* A block that can be exported, and that ncclCommRegister takes. It is one new piece of physical
 * memory, rounded up to 2 MiB, so it costs a driver allocation: make few, and keep them. Any
 * stream may use it at once. It is freed like any block, and then goes back to the driver, not to
 * the pool. GPUCTX_ERR_STATE during a capture, and if the device cannot export. */
GPUCTX_API gpuctx_status gpuctx_malloc_exportable(gpuctx *ctx, size_t bytes, void **ptr);

/* A new file descriptor for such a block, which the caller closes. Send it over a Unix socket, or
 * clear its close-on-exec flag and let a child inherit it. The memory lives until every process has
 * freed its block, or exited, and closed its descriptors. */
GPUCTX_API gpuctx_status gpuctx_export(const void *ptr, int *descriptor);

/* A block of this process that is the same memory. `bytes` is what the exporter asked for, and the
 * context is on the exporter's GPU. The descriptor stays the caller's to close.
 * The block counts in this pool too, and is freed like any other. Nothing orders the work of two
 * processes: sync before you tell the other one to go on. */
GPUCTX_API gpuctx_status gpuctx_import(gpuctx *ctx, int descriptor, size_t bytes, void **ptr);

GPUCTX_END_DECLS

#endif
