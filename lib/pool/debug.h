/* Option `debug` for blocks: guard bytes, poison, and annotations for compute-sanitizer. */
#ifndef GX_POOL_DEBUG_H
#define GX_POOL_DEBUG_H

#include "pool/site.h"

enum { GX_GUARD_BYTES = 256 };

void gx_debug_hand_out(const gx_site *site, const gx_heap *heap, gx_block *block);

/* Waits for the block's work. If the guard is broken, repairs it and refuses the free; for a block
 * of the library's own, whose free nobody can retry, it prints that instead. Sets `idle` if the
 * block is now unused and poisoned, after which its free must not fail. */
gpuctx_status gx_debug_take_back(const gx_site *site, const gx_heap *heap, gx_block *block,
                                 bool *idle);

/* Reads device memory after the stream's work, and blocks. */
gpuctx_status gx_debug_read(gx_device *device, gpuctx_stream stream, void *dst, const void *src,
                            size_t bytes);

/* Verifies the records of every heap. Other threads may go on with their calls. */
gpuctx_status gx_pools_check(void);

/* Prints the blocks that are still live. */
void gx_debug_report_leaks(void);

#endif
