/* Reading and emptying the pinned memory in which ops raise errors. */
#ifndef GX_OP_ERROR_SLOT_H
#define GX_OP_ERROR_SLOT_H

#include "base/lock.h"

#include <gpuctx/result.h>

/* How long a reader that may wait gives an error that is half written. */
enum { GX_WRITER_GRACE_NS = 100000000 };

/* Held to take an error. A claim on `state` would not do: a kernel's atomics need not be atomic for
 * the host. */
extern gx_lock gx_error_readers;

void gx_error_slot_empty(gpuctx_error_slot *slot);
bool gx_error_slot_is_raised(const gpuctx_error_slot *slot, uint64_t grace_ns);

/* False if `from` has no error. That lock is held. */
bool gx_error_slot_move(gpuctx_error_slot *to, gpuctx_error_slot *from);

#endif
