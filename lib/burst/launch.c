/* An op's launches, held or plain. */
#include "burst/burst.h"
#include "burst/calls.h"
#include "burst/host_bodies.h"
#include "burst/resident.h"
#include "context/open_ops.h"
#include "context/streams.h"

#include <string.h>

/* CUDA's own limit for all of them. */
enum { MOST_ARGUMENT_BYTES = 32764 };

#define GX_OP_CALL(op)                                                                             \
    GX_PASSIVE_CALL();                                                                             \
    GX_TRY(enter(&gx_this_call, (op)))

static gpuctx_status enter(gx_call *call, const gpuctx_op *op)
{
    GX_REQUIRE(op);
    if (!op->ctx)
        return gx_fail(GPUCTX_ERR_INVALID, "the op is not from gpuctx_op_begin");
    return gx_context_enter(call, op->ctx);
}

static gpuctx_status check_open(const gpuctx_op *op)
{
    return gx_open_op_find(op->ctx, op, &(gx_open_op *){NULL});
}

static gpuctx_status check_arguments(const gpuctx_launch *launch)
{
    GX_REQUIRE(launch->arguments || !launch->argument_count);
    GX_REQUIRE(launch->attributes || !launch->attribute_count);
    if (launch->argument_count > GPUCTX_MAX_ARGUMENTS)
        return gx_fail(GPUCTX_ERR_INVALID, "a launch takes at most %d arguments, not %zu",
                       GPUCTX_MAX_ARGUMENTS, launch->argument_count);
    for (size_t i = 0; i < launch->argument_count; i++)
        if (!launch->arguments[i].value || launch->arguments[i].bytes - 1 >= MOST_ARGUMENT_BYTES)
            return gx_fail(GPUCTX_ERR_INVALID,
                           "argument %zu is at %p and has %zu bytes; give its address and its size",
                           i, launch->arguments[i].value, launch->arguments[i].bytes);
    return GPUCTX_OK;
}

static bool is_on_host(void)
{
    return strcmp(gx_driver.name, "host") == 0;
}

/* Leaves the one kernel that this backend reads. */
static gpuctx_status choose_kernel(gpuctx_launch *launch)
{
    if (is_on_host()) {
        launch->function = NULL;
        launch->kernel = NULL;
        return launch->host ? GPUCTX_OK
                            : gx_fail(GPUCTX_ERR_INVALID,
                                      "the host backend runs no CUDA kernel; set `launch->host`");
    }
    launch->host = NULL;
    return !launch->function != !launch->kernel
               ? GPUCTX_OK
               : gx_fail(GPUCTX_ERR_INVALID, "set one of `launch->function` and `launch->kernel`");
}

static gpuctx_status launch_now(gpuctx *ctx, const gpuctx_launch *launch)
{
    GX_ON_DEVICE(ctx->device);
    /* The first launch loads the kernel, which takes device memory. */
    gx_code code =
        GX_MAKING_ROOM(ctx->device, gx_driver.launch(launch, gx_context_handle(ctx, GPUCTX_EXEC)));
    if (code == GX_SUCCESS)
        return GPUCTX_OK;
    char what[GX_MESSAGE_BYTES / 2];
    gx_describe_launch(launch, what, sizeof what);
    return gx_describe(ctx->device, code, what);
}

static bool hold(gpuctx *ctx, gx_launch_queue *queue, const gpuctx_launch *launch)
{
    GX_LOCKED(queue->lock);
    queue->chains.burst = ctx->burst.id;
    if (gx_queue_expects_a_solo(queue))
        return false;
    gx_kernel_note *note =
        gx_kernel_find(&queue->kernels, launch, ctx->device->index, ctx->burst.id);
    return note && gx_queue_hold(queue, launch, NULL, &note->haste);
}

static gpuctx_status hold_or_launch(gpuctx *ctx, gx_launch_queue *queue,
                                    const gpuctx_launch *launch)
{
    if (queue && hold(ctx, queue, launch))
        return GPUCTX_OK;
    GX_TRY(launch_now(ctx, launch));
    if (!queue)
        return GPUCTX_OK;
    GX_LOCKED(queue->lock);
    gx_queue_count_plain(queue);
    if (!launch->attribute_count)
        gx_kernel_accepted(&queue->kernels, launch);
    return GPUCTX_OK;
}

gpuctx_status gpuctx_op_launch(const gpuctx_op *op, const gpuctx_launch *launch)
{
    GX_OP_CALL(op);
    GX_REQUIRE(launch);
    gpuctx_launch chosen = *launch;
    GX_TRY(check_open(op));
    GX_TRY(check_arguments(launch));
    GX_TRY(choose_kernel(&chosen));
    return hold_or_launch(op->ctx, gx_burst_queue(op->ctx), &chosen);
}

static gpuctx_status check_body(const gpuctx_body *body)
{
    GX_REQUIRE(body);
    GX_REQUIRE(body->id);
    if (is_on_host())
        return body->host ? GPUCTX_OK
                          : gx_fail(GPUCTX_ERR_INVALID,
                                    "the host backend runs no CUDA kernel; set `body->host`");
    return body->version == GPUCTX_MAILBOX_VERSION_
               ? GPUCTX_OK
               : gx_fail(GPUCTX_ERR_INVALID,
                         "the body has version %u, not %d; on a GPU it comes from "
                         "<gpuctx/body.hpp>, of this release or an earlier one",
                         body->version, GPUCTX_MAILBOX_VERSION_);
}

static gpuctx_launch launch_of(struct gpuctx_body_kernel kernel, const gpuctx_host_kernel *host,
                               unsigned blocks)
{
    return (gpuctx_launch){.function = kernel.function,
                           .kernel = kernel.kernel,
                           .host = host,
                           .grid = {blocks, 1, 1},
                           .block = {GPUCTX_BODY_THREADS, 1, 1}};
}

gpuctx_status gpuctx_op_run(const gpuctx_op *op, const gpuctx_body *body, unsigned blocks,
                            const void *closure, size_t bytes)
{
    GX_OP_CALL(op);
    gx_bodies_prepare(op->ctx);
    GX_TRY(check_open(op));
    GX_TRY(check_body(body));
    uint64_t *address = NULL;
    const gpuctx_argument arguments[] = {
        {closure, bytes}, GPUCTX_ARGUMENT(address), GPUCTX_ARGUMENT(body->host)};
    gpuctx_launch alone = launch_of(body->alone, &gx_host_alone, blocks);
    alone.arguments = arguments;
    alone.argument_count = is_on_host() ? 3 : 2;
    gx_small_op small = {body, arguments[0], op->result.slot != NULL, &alone,
                         launch_of(body->resident, &gx_host_resident, 1)};
    GX_TRY(check_arguments(&alone));
    GX_TRY(choose_kernel(&alone));
    GX_TRY(choose_kernel(&small.resident));

    gpuctx *ctx = op->ctx;
    gx_launch_queue *queue = gx_burst_queue(ctx);
    if (!queue || blocks != 1 || bytes > GPUCTX_MAX_RESIDENT_BYTES)
        return hold_or_launch(ctx, queue, &alone);
    if (gx_bodies_post(ctx, queue, &small))
        return GPUCTX_OK;
    address = gx_bodies_ask_address(ctx, &small);
    gpuctx_status status = hold_or_launch(ctx, queue, &alone);
    gx_bodies_went_alone(ctx, queue, status == GPUCTX_OK ? NULL : address);
    return status;
}

gpuctx_status gpuctx_op_call(const gpuctx_op *op, gpuctx_call call, const void *key, size_t bytes)
{
    GX_OP_CALL(op);
    GX_REQUIRE(call);
    GX_REQUIRE(key || !bytes);
    GX_TRY(check_open(op));
    return gx_calls_run(op->ctx, gx_burst_queue(op->ctx), &(gx_library_call){call, key, bytes});
}

gpuctx_status gpuctx_op_stream(gpuctx_op *op)
{
    GX_OP_CALL(op);
    gpuctx *ctx = op->ctx;
    gpuctx_stream stream = NULL;
    GX_TRY(gx_context_stream(ctx, GPUCTX_EXEC, &stream));
    gx_burst_give_stream_out(ctx);
    op->stream = gx_stream_handle(stream);
    return GPUCTX_OK;
}
