#include "op/attachment.h"

#include "burst/calls.h"
#include "context/capture.h"
#include "context/streams.h"
#include "pool/site.h"

#include <gpuctx/library.h>
#include <stdlib.h>

/* A blank message shows whether a constructor described its failure. */
static const char *blank_message(void)
{
    const char *earlier = gpuctx_last_error();
    gx_error_set_static("");
    return earlier;
}

static void restore_if_blank(const char *const *earlier)
{
    if (!*gpuctx_last_error())
        gx_error_set_static(*earlier);
}

/* Gives the one that it replaces. An invalidated capture counts as none, and so does a burst's:
 * neither is replayed if it allocates. */
static gx_id outlast_capture_of(gpuctx *ctx)
{
    GX_KEEP_ERROR();
    const gx_id outer = gx_capture_to_outlast;
    if (!gx_calls_are_capturing(ctx))
        (void)gx_context_capture(ctx, &gx_capture_to_outlast);
    return outer;
}

static void restore_capture(const gx_id *outer)
{
    gx_capture_to_outlast = *outer;
}

static gpuctx_status construct(gpuctx *ctx, const gpuctx_attachment_type *type, void **object)
{
    GX_ON_DEVICE(ctx->device);
    const gx_id outer __attribute__((cleanup(restore_capture), unused)) = outlast_capture_of(ctx);
    const char *earlier __attribute__((cleanup(restore_if_blank), unused)) = blank_message();
    gpuctx_status status = type->create(ctx, type->user, object);
    if (status == GPUCTX_OK || *gpuctx_last_error())
        return status;
    return gx_fail(status, "the attachment's constructor returned %s", gpuctx_status_name(status));
}

/* More than a library's handle takes, its kernels included. */
#define ROOM_ENOUGH (512 * GX_MIB)

static bool is_nearly_full(gx_device *device)
{
    size_t free_bytes = 0;
    return gx_device_free_bytes(device, &free_bytes) == GX_SUCCESS && free_bytes < ROOM_ENOUGH;
}

/* Libraries report a full device in ways of their own, so on one any failure may be that. */
static gpuctx_status construct_making_room(gpuctx *ctx, const gpuctx_attachment_type *type,
                                           const gx_owned *exec, void **object)
{
    gpuctx_status status = construct(ctx, type, object);
    if (status == GPUCTX_OK)
        return GPUCTX_OK;
    status = gx_unless_lost(exec->device, status);
    if (status == GPUCTX_ERR_DEVICE_LOST || ctx->streams.shares[GPUCTX_EXEC].owned != exec ||
        (status != GPUCTX_ERR_NO_MEMORY && !is_nearly_full(exec->device)) ||
        !gx_lifecycle.give_back_idle(exec->device))
        return status;
    *object = NULL;
    return construct(ctx, type, object);
}

/* The constructor may throw, and may do anything to the context, even replace this stream. */
typedef struct making {
    gx_attachment *attachment;
    gx_owned *exec;
} making;

static void end_making(const making *self)
{
    free(self->attachment);
    gx_owned_drop(self->exec);
}

static gpuctx_status attach(gpuctx *ctx, const gpuctx_attachment_type *type, gx_owned *exec,
                            void **object)
{
    gx_attachment *made = malloc(sizeof *made);
    if (!made)
        return gx_fail_host_memory();
    making self __attribute__((cleanup(end_making))) = {made, gx_owned_share(exec)};
    *made = (gx_attachment){.type = type, .destroy = type->destroy, .user = type->user};
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the cleanup frees it */
    GX_TRY(construct_making_room(ctx, type, exec, &made->object));
    *object = made->object;
    made->next = exec->stream->attachments;
    while (!atomic_compare_exchange_weak(&exec->stream->attachments, &made->next, made)) {
    }
    self.attachment = NULL;
    return GPUCTX_OK;
}

gpuctx_status gx_attachment_of(gpuctx *ctx, const gpuctx_attachment_type *type, void **object)
{
    gx_owned *exec = ctx->streams.shares[GPUCTX_EXEC].owned;
    const gx_attachment *attachment = gx_stream_attachment(exec->stream, type);
    if (!attachment)
        return attach(ctx, type, exec, object);
    *object = attachment->object;
    return GPUCTX_OK;
}

gpuctx_status gpuctx_attachment(gpuctx *ctx, const gpuctx_attachment_type *type, void **object)
{
    GX_CONTEXT_CALL(ctx);
    GX_REQUIRE(type);
    GX_REQUIRE(object);
    if (type->struct_size < GX_SIZE_THROUGH(gpuctx_attachment_type, user))
        return gx_fail(GPUCTX_ERR_INVALID, "`struct_size` is %zu; set it to the struct's sizeof",
                       type->struct_size);
    GX_REQUIRE(type->create);
    gpuctx_stream handle = NULL;
    GX_TRY(gx_context_stream(ctx, GPUCTX_EXEC, &handle));
    gx_context_hands_out(ctx);
    ctx->burst.attachments_fetched++;
    return gx_attachment_of(ctx, type, object);
}
