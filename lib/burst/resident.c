#include "burst/resident.h"

#include "base/wait.h"
#include "context/blocks.h"
#include "device/guard.h"

#include <stdlib.h>
#include <string.h>

/* A resident kernel saves the hand-overs of its bodies: one for each wait, and one for each group.
 * Each time that anything else comes between two bodies, it costs some. So a context earns credit
 * for the first and pays for the second, by either route, and posts while it could pay once more.
 * So staying pays from about three waits or twenty bodies, or a hundred bodies in a crowd. */
enum { HAND_OVER = 96, INTERRUPTION = 3 * HAND_OVER, MOST_CREDIT = 4 * INTERRUPTION };

/* Ids count up, so two bodies share a place only in a process that has run more than these. */
enum { KNOWN_BODIES = 512 };

typedef struct mapped {
    gpuctx_mailbox_ mailbox;
    uint64_t addresses[KNOWN_BODIES]; /* 0 while a launch has yet to write it */
} mapped;

typedef struct gx_resident {
    gx_poster poster;
    mapped *mapped;
    uint64_t launched_ns;
    uint64_t ids[KNOWN_BODIES];
} gx_resident;

gx_resident_times gx_resident_waits = GX_RESIDENT_TIMES;

/* A library that is loaded anew may have an old one's addresses and handles, but not its ids. */
static uint64_t id_of(const gpuctx_body *body)
{
    static _Atomic uint64_t last;
    uint64_t id = __atomic_load_n(body->id, __ATOMIC_RELAXED);
    if (!id)
        __atomic_compare_exchange_n(body->id, &id, ++last, false, __ATOMIC_RELAXED,
                                    __ATOMIC_RELAXED);
    return __atomic_load_n(body->id, __ATOMIC_RELAXED);
}

static uint64_t address_at(const gx_resident *resident, size_t place)
{
    return __atomic_load_n(&resident->mapped->addresses[place], __ATOMIC_ACQUIRE);
}

static uint64_t address_of(const gx_resident *resident, const gpuctx_body *body)
{
    uint64_t id = id_of(body);
    return resident->ids[id % KNOWN_BODIES] == id ? address_at(resident, id % KNOWN_BODIES) : 0;
}

/* Only a launch renews what a multiprocessor has cached of __constant__ variables. And if any body
 * of a file recurses, its resident kernel has only CUDA's default stack, of 1 KiB. */
static bool needs_a_launch(const gpuctx *ctx, const gpuctx_launch *alone)
{
    enum { MOST_STACK_BYTES = 512 };
    int constant_bytes = 0;
    int stack_bytes = 0;
    gx_code code = gx_driver.kernel_needs(alone, ctx->device->index, &constant_bytes, &stack_bytes);
    return code != GX_SUCCESS || constant_bytes || stack_bytes > MOST_STACK_BYTES;
}

uint64_t *gx_bodies_ask_address(gpuctx *ctx, const gx_small_op *op)
{
    gx_resident *resident = ctx->bodies.resident;
    uint64_t id = id_of(op->body);
    size_t place = id % KNOWN_BODIES;
    if (!resident || resident->ids[place] == id ||
        (resident->ids[place] && !address_at(resident, place)))
        return NULL;
    resident->ids[place] = id;
    uint64_t *address = &resident->mapped->addresses[place];
    *address = needs_a_launch(ctx, op->alone) ? GPUCTX_NO_ADDRESS_ : 0;
    return *address ? NULL : address;
}

void gx_bodies_went_alone(gpuctx *ctx, gx_launch_queue *queue, uint64_t *unasked)
{
    gx_resident *resident = ctx->bodies.resident;
    if (unasked)
        resident->ids[unasked - resident->mapped->addresses] = 0;
    GX_LOCKED(queue->lock);
    ctx->bodies.uses = queue->uses;
}

static bool may_post(const gpuctx *ctx)
{
    return ctx->bodies.credit > INTERRUPTION && ctx->burst.depth &&
           ctx->bodies.refused_in != ctx->burst.id;
}

void gx_bodies_prepare(gpuctx *ctx)
{
    if (gx_likely(ctx->bodies.resident) || !may_post(ctx))
        return;
    GX_KEEP_ERROR();
    const unsigned flags = GX_BLOCK_PINNED | GX_BLOCK_NO_WAIT;
    gx_resident *made = calloc(1, sizeof *made);
    void *block = NULL;
    gpuctx_status status =
        made ? gx_context_allocate_apart(ctx, flags, sizeof(mapped), &block) : GPUCTX_ERR_NO_MEMORY;
    /* A deleter may have run meanwhile, and made one itself or released the context. */
    if (status == GPUCTX_OK && !ctx->bodies.resident && may_post(ctx)) {
        made->mapped = memset(block, 0, sizeof(mapped));
        made->poster.mailbox = &made->mapped->mailbox;
        ctx->bodies.resident = made;
        return;
    }
    free(made);
    if (status == GPUCTX_OK)
        gx_free_internal(block, 0);
    else if (status == GPUCTX_NOT_READY)
        ctx->bodies.credit = 0;
    else
        ctx->bodies.refused_in = ctx->burst.id;
}

void gx_bodies_release(gx_bodies *bodies, bool handles_alive)
{
    if (bodies->resident && handles_alive)
        gx_free_internal(bodies->resident->mapped, 0);
    free(bodies->resident);
}

static void keep_account(gx_bodies *bodies, gx_launch_queue *queue, const gpuctx_body *body)
{
    GX_LOCKED(queue->lock);
    uintptr_t file = (uintptr_t)body->resident.function | (uintptr_t)body->resident.kernel;
    size_t credit = bodies->credit + (bodies->waited ? HAND_OVER : 0);
    if (file != bodies->file && queue->resident)
        gx_queue_hand_over(queue);
    if (file != bodies->file || queue->uses != bodies->uses)
        credit = gx_excess(credit, INTERRUPTION);
    bodies->credit = (unsigned)gx_min(credit + HAND_OVER / gx_queue_group_size(queue), MOST_CREDIT);
    bodies->waited = false;
    bodies->file = file;
}

/* For the entry at that position. False if that is left unrun, and has been taken back. */
static bool launch(gpuctx *ctx, gx_launch_queue *queue, const gx_small_op *op, uint64_t position)
{
    gx_resident *resident = ctx->bodies.resident;
    gx_poster *poster = &resident->poster;
    const gpuctx_stay_ stay = {poster->mailbox, poster->serial + 1, position,
                               gx_resident_waits.silence_ns};
    gpuctx_launch kernel = op->resident;
    kernel.arguments = &(const gpuctx_argument)GPUCTX_ARGUMENT(stay);
    kernel.argument_count = 1;
    GX_ON_DEVICE_IF_POSSIBLE(queue->device);
    if (gx_bare_driver.launch(&kernel, queue->stream) == GX_SUCCESS) {
        poster->serial++;
        resident->launched_ns = gx_now_ns();
        queue->resident = poster;
        return true;
    }
    /* The kernel that is leaving may still take the entry. */
    if (queue->resident)
        (void)GX_TWICE(gx_bare_driver.stream_sync(queue->stream));
    queue->resident = NULL;
    ctx->bodies.refused_in = ctx->burst.id;
    return !gx_poster_take_back(poster, position);
}

typedef enum outcome { POSTED, GOES_ALONE, RING_IS_FULL } outcome;

static outcome try_post(gpuctx *ctx, gx_launch_queue *queue, const gx_small_op *op,
                        uint64_t address, uint64_t now)
{
    gx_resident *resident = ctx->bodies.resident;
    GX_LOCKED(queue->lock);
    if (!queue->resident || now - resident->launched_ns > gx_resident_waits.lifetime_ns)
        gx_queue_hand_over(queue);
    if (queue->held.count)
        return GOES_ALONE;
    if (!gx_poster_has_room(&resident->poster, op->closure.bytes))
        return RING_IS_FULL;
    GX_ASSERT(!queue->resident || queue->resident == &resident->poster);
    uint64_t position = resident->poster.head;
    bool is_heard =
        gx_poster_post(&resident->poster, address, op->closure, op->has_result) && queue->resident;
    if (!is_heard && !launch(ctx, queue, op, position))
        return GOES_ALONE;
    queue->in_residents++;
    ctx->bodies.uses = queue->uses;
    return POSTED;
}

/* A ring that stays full may be behind a blocked stream or a fault. Launches deal with both. */
static bool post(gpuctx *ctx, gx_launch_queue *queue, const gx_small_op *op, uint64_t address)
{
    for (uint64_t start = gx_now_ns(), now = start; now - start <= gx_resident_waits.room_ns;
         now = gx_now_ns()) {
        outcome result = try_post(ctx, queue, op, address, now);
        if (result != RING_IS_FULL)
            return result == POSTED;
        gx_pause(now - start);
    }
    ctx->bodies.credit = 0;
    return false;
}

bool gx_bodies_post(gpuctx *ctx, gx_launch_queue *queue, const gx_small_op *op)
{
    const gx_resident *resident = ctx->bodies.resident;
    keep_account(&ctx->bodies, queue, op->body);
    uint64_t address = resident ? address_of(resident, op->body) : 0;
    if (address == GPUCTX_NO_ADDRESS_)
        ctx->bodies.credit = (unsigned)gx_excess(ctx->bodies.credit, INTERRUPTION);
    return address > GPUCTX_NO_ADDRESS_ && may_post(ctx) && post(ctx, queue, op, address);
}
