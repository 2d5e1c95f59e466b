/* Option `trace`: a file of allocations and frees. Safe from any thread. */
#ifndef GX_BASE_TRACE_H
#define GX_BASE_TRACE_H

#include <gpuctx/types.h>
#include <stdbool.h>

/* Opens the file that the option names, if any. */
gpuctx_status gx_trace_start(void);

/* Flushes and closes; later records are dropped. Reports a write that failed. */
gpuctx_status gx_trace_stop(void);

/* `context` is a context's serial number; 0 stands for a foreign stream or none. A free is recorded
 * before its block can be handed out again. */
void gx_trace_alloc(uint32_t context, int device, bool pinned, const void *ptr, size_t bytes,
                    size_t alignment);
void gx_trace_free(uint32_t context, const void *ptr);
void gx_trace_label(uint32_t context, const char *label);
void gx_trace_context_end(uint32_t context);

#endif
