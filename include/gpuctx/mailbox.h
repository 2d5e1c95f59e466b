/* The library's: the pinned memory through which a host posts bodies to a resident kernel. Kernels
 * are compiled against it, so any change here is a new GPUCTX_MAILBOX_VERSION_.
 *
 * The ring is an endless row of cache lines, and a position counts them from the first. Each word
 * has 6 bytes of cargo below the number of its lap, so words may arrive in any order and need no
 * fence. The cargo of an entry's lines is its header, and then its closure. An entry with no lines
 * is a stop, and takes one. No kernel goes past a stop: a later one is launched behind it.
 *
 * A kernel that hears nothing announces that it is leaving, and then looks once more. The host
 * posts, and then looks for that announcement. Each has a fence between its two steps, so at least
 * one sees the other. If the host does, it launches another kernel for that entry. If both do, the
 * new kernel finds the old one's progress beyond the entry, and skips it. */
#ifndef GPUCTX_MAILBOX_H
#define GPUCTX_MAILBOX_H

#include <gpuctx/burst.h>

#define GPUCTX_MAILBOX_VERSION_ 1
#define GPUCTX_RING_LINES_ 256
#define GPUCTX_LINE_WORDS_ 8
#define GPUCTX_WORD_CARGO_ 6
#define GPUCTX_LINE_CARGO_ 48
#define GPUCTX_LAP_AT_(position) ((uint16_t)((position) / GPUCTX_RING_LINES_ + 1))

/* In place of the address of a body that is always to be launched. */
#define GPUCTX_NO_ADDRESS_ 1

typedef struct gpuctx_entry_ {
    uint64_t address; /* of the body's function */
    uint32_t lines;
    uint32_t has_result;
} gpuctx_entry_;

typedef struct gpuctx_mailbox_ {
    uint64_t ring[GPUCTX_RING_LINES_][GPUCTX_LINE_WORDS_];

    /* Kernels write the rest. The host reads the first at every post, so it has a line alone. */
    uint64_t leaving; /* the serial number of the last to announce that */
    uint64_t unused[15];

    /* The next position to run, by the parity of the kernel's serial number. So no kernel changes
     * what it starts from, and a profiler may replay it. One that still runs is less than a quarter
     * of the ring further. */
    uint64_t progress[2];
} gpuctx_mailbox_;

/* The one argument of a resident kernel. */
typedef struct gpuctx_stay_ {
    gpuctx_mailbox_ *mailbox;
    uint64_t serial; /* one more than that of the kernel before it */
    uint64_t first;  /* the position of its first entry */
    uint64_t silence_ns;
} gpuctx_stay_;

#endif
