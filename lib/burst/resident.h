/* Which bodies go to a resident kernel, and when one is launched.
 *
 * The library holds no kernel: each file with bodies brings its own, and the address of a body's
 * function is known only on the device. So a body goes alone, as an ordinary launch, until one of
 * those has written its address to the host.
 *
 * A kernel stays only while bodies keep coming, and the host replaces it once it is old. So whoever
 * waits for the device gets through, whatever this thread does or fails to do. */
#ifndef GX_BURST_RESIDENT_H
#define GX_BURST_RESIDENT_H

#include "burst/queue.h"

/* A body of one block, whose closure fits in an entry. */
typedef struct gx_small_op {
    const gpuctx_body *body;
    gpuctx_argument closure;
    bool has_result;
    const gpuctx_launch *alone;
    gpuctx_launch resident; /* of its file's kernel, without the argument */
} gx_small_op;

/* Tests change these, so that no clock decides for them. */
typedef struct gx_resident_times {
    uint64_t silence_ns;  /* after which a kernel leaves */
    uint64_t lifetime_ns; /* after which it gets no more bodies */
    uint64_t room_ns;     /* for which a post waits while the ring is full */
} gx_resident_times;

/* A launch each millisecond costs a busy thread under a tenth. */
/* clang-format off */
#define GX_RESIDENT_TIMES {.silence_ns = 100000, .lifetime_ns = 1000000, .room_ns = 1000000}
/* clang-format on */

extern gx_resident_times gx_resident_waits;

/* Makes the mailbox once that would pay, if it can without a wait. Deleters may run. */
void gx_bodies_prepare(gpuctx *ctx);

/* False if the op is to go alone. Then the other two come before and after its launch. */
bool gx_bodies_post(gpuctx *ctx, gx_launch_queue *queue, const gx_small_op *op);

/* Where that launch is to write the body's address, or NULL. */
uint64_t *gx_bodies_ask_address(gpuctx *ctx, const gx_small_op *op);

/* `unasked` is that place if the launch has failed, and otherwise NULL. */
void gx_bodies_went_alone(gpuctx *ctx, gx_launch_queue *queue, uint64_t *unasked);

/* The stream has no work left. */
void gx_bodies_release(gx_bodies *bodies, bool handles_alive);

#endif
