/* Random threads, streams, contexts, captures, bursts and ways of freeing, with delayed streams.
 * TEST_SEED picks another run.
 *
 * A block's owner tags all of it. Each stream that uses it has a part of its own, where it later
 * reads samples and then writes zeros. Those streams have only the order that the API demands. So a
 * write that lands out of order, the next owner's early or the last one's late, spoils a sample. */
#ifndef TEST_PROPERTIES_WORLD_H
#define TEST_PROPERTIES_WORLD_H

#include "memory/common.h"

#include <stdatomic.h>

enum { THREADS = 4, STEPS = 500, SLOTS = 48, SAMPLES = TEST_GATHERED, READINGS_PER_STEP = 4 };
enum { MAKERS_PART, USERS_PART, FREERS_PART, PARTS, SMALLEST = PARTS * SAMPLES };

#define LARGEST (3 * GX_MIB)
#define BUDGET (12 * GX_MIB) /* of live blocks */

typedef enum lane_kind {
    EXEC,
    CHILD,
    ON_ZERO,
    ON_GREEN_ZERO, /* these four have a context */
    SPECIAL,
    DECLARED,
    ZERO, /* a free waits for the streams down to here, if they allocated the block */
    FOREIGN,
    BLOCKING,
    PER_THREAD,
    GREEN,
    GREEN_ZERO,
    LANES,
    CONTEXT_LANES = SPECIAL,
    KNOWN_LANES = FOREIGN
} lane_kind;

typedef struct lane {
    gpuctx_stream stream;
    gx_driver_context green; /* to be current for it; NULL for the primary context */
    gpuctx *ctx;
    bool bursts; /* its uses are then launches, which may be held */
} lane;

typedef struct block {
    char *ptr; /* NULL in an empty slot */
    size_t bytes, unit, alignment;
    unsigned char tag;
    bool pinned;
    gpuctx_buffer *buffer; /* if it is one */
    gpuctx_event *ready;   /* what any other stream must wait for before it uses the block */
    bool home_is_known;
} block;

typedef struct reading {
    unsigned char samples[SAMPLES];
    unsigned char tag;
} reading;

typedef struct actor {
    test_random random;
    lane lanes[LANES];
    reading *readings; /* pinned */
    size_t reading_count, graph_count;
    bool captures_plainly; /* on its promised streams; on the others every actor does */
} actor;

/* Slots are claimed one by one, so that the test's own lock does not order the library's calls. */
typedef struct whole_world {
    actor actors[THREADS];
    block blocks[SLOTS];
    pthread_mutex_t claims[SLOTS];
    _Atomic uint64_t extents[SLOTS]; /* address and size in one word, or 0 */
    _Atomic size_t budget_used;
    bool tight, has_bodies;
    bool busy_with_captures; /* half the actors capture all the time, and the others trim often */
    gx_driver_context green;

    /* A blocking stream begins its capture between the others' steps, and until that ends they give
     * stream 0 no work. They still free on it, and the library must keep off it. */
    _Atomic unsigned in_steps, blocking_captures;
    _Atomic unsigned captures_begun, captures_ended;
} whole_world;

extern whole_world world;

static inline size_t pick(actor *self, size_t bound)
{
    return test_random_below(&self->random, bound);
}

/* lanes.c */
void open_lanes(actor *self);
void sync_lanes(actor *self);
void close_lanes(actor *self);
bool takes_work(const lane *which);
const lane *enter_lane(actor *self, size_t kind);

/* For EXEC or CHILD. */
void toggle_burst(actor *self, lane_kind kind);

/* Enters one of the first `among` that takes work. */
const lane *pick_lane(actor *self, size_t among);

/* Queues a read of samples from the part, and then the write that spoils it. */
void use_part(actor *self, gpuctx_stream stream, const block *used, size_t part);
void use_part_late(actor *self, gpuctx_stream stream, const block *used, size_t part);

/* blocks.c */
void create_block(actor *self, size_t slot);
void end_block(actor *self, size_t slot);

/* graphs.c */
void begin_step(void);
void end_step(void);
void capture_and_replay(actor *self);

#endif
