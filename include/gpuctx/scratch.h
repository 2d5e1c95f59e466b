/* Scratch: a context's device memory for the op in hand, ordered on the exec stream. */
#ifndef GPUCTX_SCRATCH_H
#define GPUCTX_SCRATCH_H

#include <gpuctx/types.h>

GPUCTX_BEGIN_DECLS

/* A context's three scratch buffers: for the partial results of a reduction, for one small value,
 * and for an op's other temporaries. */
typedef enum gpuctx_slot { GPUCTX_REDUCTION, GPUCTX_SCALAR, GPUCTX_ALLOCATION } gpuctx_slot;

/* Where kernels in libnd4j's style keep their ticket in the reduction buffer. */
#define GPUCTX_REDUCTION_TICKET_OFFSET 65536

/* The slot's buffer: 256-byte aligned, at least `min_bytes` long, and the context's. 0 asks for
 * the default size (options `reduction_size`, `scalar_size`, `allocation_size`), or for an adopted
 * buffer as it is. Fetch it for each op: growth gives a new address and drops the contents, though
 * work already queued on the old buffer stays valid. An adopted buffer does not grow.
 * The reduction buffer is all zero when first handed out, for both streams, and one that we make
 * covers GPUCTX_REDUCTION_TICKET_OFFSET. During a capture the buffer is the graph's own. */
GPUCTX_API gpuctx_status gpuctx_scratch(gpuctx *ctx, gpuctx_slot slot, size_t min_bytes,
                                        void **ptr);

/* Lets the slot's buffer go after the work queued so far, without waiting; the next request makes a
 * new one. An adopted buffer is released if it is owned. GPUCTX_ERR_STATE during a capture. */
GPUCTX_API gpuctx_status gpuctx_scratch_drop(gpuctx *ctx, gpuctx_slot slot);

/* At least `count` ticket counters in device memory, apart from the three slots. They start at
 * zero, and a kernel leaves them at zero, as gpuctx_last_block in device.cuh does. Like a slot,
 * they move when they grow, and during a capture they are the graph's own. */
GPUCTX_API gpuctx_status gpuctx_tickets(gpuctx *ctx, size_t count, unsigned **tickets);

/* 32 MiB of device memory, 256-byte aligned, for a library that takes a workspace, such as cuBLAS.
 * Fetch it before each call into that library. It overlaps no other scratch, and is for work on the
 * exec stream only. A function of gpuctx_op_call may fetch it. Like an attachment it passes to the
 * stream's next context, but a trim or a shortage takes it while the stream has none.
 *
 * In a capture it is other memory, which lasts as long as the graph. Graphs from gpuctx_graph_begin
 * on one stream share it, as do those of a group, and so their replays run one after another. A
 * plain capture has its own. Each stream of a capture has one, so two branches that
 * cudaStreamUpdateCaptureDependencies makes of one stream must not both use it. */
GPUCTX_API gpuctx_status gpuctx_library_workspace(gpuctx *ctx, void **ptr, size_t *bytes);

/* A place in a context's stack of temporaries. It holds nothing, and needs no release. */
typedef uint64_t gpuctx_mark;

/* Gives the top of the context's stack of temporaries now, for gpuctx_scratch_pop. They are for
 * nested ops: mark, push any number, queue the work, and pop to the mark. */
GPUCTX_API gpuctx_status gpuctx_scratch_mark(gpuctx *ctx, gpuctx_mark *mark);

/* A 256-byte aligned temporary whose address stays put until it is popped. Zero bytes gives NULL.
 * It is cut from the allocation buffer if that is adopted, and gpuctx_scratch then refuses the slot
 * until all are popped. Otherwise, and after gpuctx_borrow, it comes from the pool and overlaps no
 * slot. */
GPUCTX_API gpuctx_status gpuctx_scratch_push(gpuctx *ctx, size_t bytes, void **ptr);

/* Gives back, in stream order, everything pushed since `mark`. A mark from before an earlier pop
 * that went below it is refused. */
GPUCTX_API gpuctx_status gpuctx_scratch_pop(gpuctx *ctx, gpuctx_mark mark);

GPUCTX_END_DECLS

#endif
