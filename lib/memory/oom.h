/* The end of the road for a request: the user's callback, and the message. */
#ifndef GX_OOM_H
#define GX_OOM_H

#include "memory/heap.h"

/* Whether there is a callback, and it has freed something and wants another try. */
bool gx_oom_callback_frees(gx_heap *heap, size_t size);

gpuctx_status gx_fail_out_of_memory(gx_heap *heap, size_t size);
gpuctx_status gx_fail_sealed(const gx_heap *heap, size_t size);

#endif
