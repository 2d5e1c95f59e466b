/* The stress program: workers take random actions, each of which checks its own data. */
#ifndef TEST_STRESS_H
#define TEST_STRESS_H

#include "support/support.h"

#define MAX_BLOCK_BYTES ((size_t)256 << 10)
#define BLOCKS_EACH 6
#define MAX_LARGE_BYTES ((size_t)1 << 30)
#define LARGE_SAMPLES 6
#define IDLE_AGE_MS 5
#define CONSTANT_LIMIT ((size_t)4 << 10)
#define SPOILED 0xEE /* what a freed block is left with; no live one has this byte */

/* Device memory that is full of `byte` once the work queued so far on its holder is done. */
typedef struct block {
    void *ptr;
    size_t bytes;
    int byte;
    int device;
} block;

/* Too large to fill: only its samples have known contents, the first and last bytes among them. */
typedef struct large_block {
    void *ptr;
    block samples[LARGE_SAMPLES];
} large_block;

typedef struct worker {
    test_random random;
    gpuctx *ctx;
    int devices;
    bool captures_plainly;
    block blocks[BLOCKS_EACH];
    large_block large;
    unsigned char host[MAX_BLOCK_BYTES];
} worker;

/* Gives false if it did not get to its end, as when memory ran out. */
typedef struct action {
    const char *name;
    unsigned weight;
    bool (*run)(worker *w);
} action;

/* Each list ends with a NULL name. */
extern const action memory_actions[], work_actions[], op_actions[], foreign_actions[],
    capture_actions[], burst_actions[];
extern const action tight_actions[], large_actions[]; /* each for one size of limit */

/* Whether the call succeeded. Under the tight limit it may run out of memory, and nothing else. */
#define GOT(call) got(TEST_HERE, #call, (call))
bool got(const char *file, int line, const char *text, gpuctx_status status);

size_t pick(worker *w, size_t bound);

/* A new block, filled behind a delay now and then, so that a missing wait shows. */
bool block_create(worker *w, gpuctx *ctx, block *b);
void block_fill(worker *w, gpuctx *ctx, block *b);
bool block_verify(worker *w, gpuctx *ctx, const block *b);

/* Leaves a late write queued, which would spoil the data of an owner who came too early. */
void block_destroy(worker *w, gpuctx *ctx, block *b);

/* Verifies it first, and does nothing if there is none. */
void large_destroy(worker *w, gpuctx *ctx, large_block *large);

/* Decides that for the thread, whose context is new. */
void maybe_capture_plainly(worker *w);

/* A host function. */
void sleep_briefly(void *unused);

bool all_bytes(const void *host, int byte, size_t bytes);

/* What workers share: blocks on their way between threads, and one under access intents. */
void shared_open(gpuctx *ctx);
void shared_close(worker *w);
bool exchange_block(worker *w);
bool access_shared_block(worker *w);

#endif
