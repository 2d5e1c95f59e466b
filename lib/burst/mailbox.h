/* The host's side of the protocol in <gpuctx/mailbox.h>. All of it needs the lock of the queue that
 * the kernels are launched on. */
#ifndef GX_BURST_MAILBOX_H
#define GX_BURST_MAILBOX_H

#include <gpuctx/mailbox.h>
#include <stdbool.h>

/* consumed <= head <= consumed + GPUCTX_RING_LINES_. Starts as zero, with a zeroed mailbox. */
typedef struct gx_poster {
    gpuctx_mailbox_ *mailbox;
    uint64_t head;     /* the position of the next entry */
    uint64_t consumed; /* the kernels' progress, when it was last read */
    uint64_t serial;   /* of the last kernel that was launched */
} gx_poster;

/* For an entry with such a closure, and a stop behind it. */
bool gx_poster_has_room(gx_poster *poster, size_t bytes);

/* True if the last kernel will run it, unless that has been stopped. */
bool gx_poster_post(gx_poster *poster, uint64_t address, gpuctx_argument closure, bool has_result);

/* Takes back the last entry, which is at that position, unless it has run. No kernel could
 * still run it. */
bool gx_poster_take_back(gx_poster *poster, uint64_t position);

/* Follows a post. */
void gx_poster_stop(gx_poster *poster);

#endif
