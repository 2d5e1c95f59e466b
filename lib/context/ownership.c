/* Adopting, dropping, detaching and changing the flags of a context's resources. */
#include "context/capture.h"
#include "context/defer.h"
#include "context/locate.h"
#include "context/open_ops.h"
#include "context/slots.h"
#include "context/streams.h"
#include "device/caller_stream.h"

#include <gpuctx/ownership.h>

static gx_share *share_at(gpuctx *ctx, gpuctx_resource which)
{
    return which < GPUCTX_RESOURCE_EXEC_STREAM
               ? &ctx->slots.shares[which]
               : &ctx->streams.shares[which - GPUCTX_RESOURCE_EXEC_STREAM];
}

static gpuctx_status check_resource(gpuctx_resource which)
{
    if ((unsigned)which > GPUCTX_RESOURCE_SPECIAL_STREAM)
        return gx_fail(GPUCTX_ERR_INVALID, "%d is not a gpuctx_resource", (int)which);
    return GPUCTX_OK;
}

/* An owner may not be one of two, and only the library owns its own blocks and streams. */
static gpuctx_status check_may_own(gpuctx *ctx, gpuctx_resource which, void *handle)
{
    if (which >= GPUCTX_RESOURCE_EXEC_STREAM && gx_is_default_stream(handle))
        return gx_fail(GPUCTX_ERR_INVALID, "stream 0 cannot be owned; borrow it");
    for (gpuctx_resource other = 0; other <= GPUCTX_RESOURCE_SPECIAL_STREAM; other++) {
        const gx_owned *owned = share_at(ctx, other)->owned;
        if (other != which && owned && owned->handle == handle && owned->ownership == GPUCTX_OWNED)
            return gx_fail(GPUCTX_ERR_INVALID,
                           "the context already owns %p, which would be released "
                           "twice; borrow it here",
                           handle);
    }
    return GPUCTX_OK;
}

static gpuctx_status check_releasable(void *ptr, const gpuctx_deleter *deleter)
{
    GX_TRY(gx_refuse_internal(ptr));
    gx_location where;
    GX_TRY(gx_locate("ptr", ptr, 0, &where));
    if (where.start != ptr && !(deleter && deleter->release))
        return gx_fail(GPUCTX_ERR_INVALID,
                       "%p is not the start of an allocation, so only a deleter "
                       "could release it",
                       ptr);
    return GPUCTX_OK;
}

/* A pool block that the library will free is internal, so that nobody else may. */
static void set_flag(gx_owned *owned, gpuctx_ownership ownership, const gpuctx_deleter *deleter)
{
    bool was_internal = gx_owned_returns_to_pool(owned);
    owned->ownership = ownership;
    owned->deleter = deleter ? *deleter : (gpuctx_deleter){0};
    if (gx_owned_returns_to_pool(owned) != was_internal)
        gx_block_set_internal(owned->handle, !was_internal);
    owned->made &= ownership == GPUCTX_OWNED && !owned->deleter.release;
    if (owned->stream && !owned->made)
        gx_stream_disown(owned->stream);
}

/* The flag is set last, so that a failed adoption releases nothing. */
static gpuctx_status settle_adoption(gpuctx *ctx, gpuctx_status status, gx_owned *owned,
                                     gpuctx_ownership ownership, const gpuctx_deleter *deleter)
{
    if (status != GPUCTX_OK) {
        gx_owned_drop(owned);
        return status;
    }
    set_flag(owned, ownership, deleter);
    gx_context_advance_deferrals(ctx);
    return GPUCTX_OK;
}

static gpuctx_status change_flag(gpuctx *ctx, gpuctx_resource which, gpuctx_ownership ownership,
                                 const gpuctx_deleter *deleter)
{
    gx_share *share = share_at(ctx, which);
    gx_owned *owned = share->owned;
    if (share->lent && ownership == GPUCTX_OWNED)
        return gx_fail(GPUCTX_ERR_STATE,
                       "the resource is another context's, lent by gpuctx_borrow");
    if (ownership == GPUCTX_OWNED)
        GX_TRY(check_may_own(ctx, which, owned->handle));
    if (ownership == GPUCTX_OWNED && !owned->stream && !gx_owned_returns_to_pool(owned))
        GX_TRY(check_releasable(owned->handle, deleter));
    if (!share->lent)
        set_flag(owned, ownership, deleter);
    if (!owned->stream)
        gx_context_refresh_slot(ctx, which);
    return GPUCTX_OK;
}

static gpuctx_status check_may_change(gpuctx *ctx, gpuctx_resource which)
{
    GX_TRY(gx_context_refuse_capture(ctx, "a change of resources"));
    if (which == GPUCTX_RESOURCE_EXEC_STREAM)
        GX_TRY(gx_context_refuse_open_op(ctx));
    if (which == GPUCTX_RESOURCE_ALLOCATION && ctx->slots.pushed_bytes)
        return gx_fail(GPUCTX_ERR_STATE,
                       "temporaries are pushed on the allocation buffer; pop them first");
    return GPUCTX_OK;
}

static gpuctx_status check_buffer(const gpuctx *ctx, void *ptr, size_t bytes, gx_location *where)
{
    GX_REQUIRE(ptr);
    if (bytes == 0)
        return gx_fail(GPUCTX_ERR_INVALID, "`bytes` is 0; give the buffer's size");
    GX_TRY(gx_locate("ptr", ptr, 0, where));
    if (where->kind == GX_PAGEABLE)
        return gx_fail(GPUCTX_ERR_INVALID,
                       "%p is plain host memory, which kernels cannot reach; "
                       "adopt device, managed or pinned memory",
                       ptr);
    if ((uintptr_t)ptr % GX_ADOPTED_ALIGNMENT)
        return gx_fail(GPUCTX_ERR_INVALID, "%p is misaligned; scratch is aligned to 256 bytes",
                       ptr);
    if (where->kind == GX_DEVICE && where->device != ctx->device->index)
        return gx_fail(GPUCTX_ERR_INVALID, "%p is on device %d, but the context is on device %d",
                       ptr, where->device, ctx->device->index);
    return gx_locate("ptr", ptr, bytes, where);
}

gpuctx_status gpuctx_adopt_scratch(gpuctx *ctx, gpuctx_slot slot, void *ptr, size_t bytes,
                                   gpuctx_ownership ownership, const gpuctx_deleter *deleter)
{
    GX_CONTEXT_CALL(ctx);
    GX_TRY(gx_check_slot(slot));
    GX_TRY(gx_check_ownership(ownership, deleter));
    gx_location where;
    GX_TRY(check_buffer(ctx, ptr, bytes, &where));
    gpuctx_resource which = (gpuctx_resource)slot;
    GX_TRY(check_may_change(ctx, which));
    gx_share *share = share_at(ctx, which);
    gx_owned *owned = share->owned;
    if (owned && owned->handle == ptr && !share->lent) {
        GX_TRY(change_flag(ctx, which, ownership, deleter));
        owned->zeroed &= bytes <= owned->bytes;
        owned->bytes = bytes;
        gx_context_refresh_slot(ctx, slot);
        return GPUCTX_OK;
    }
    if (owned && owned->ownership == GPUCTX_OWNED && !share->lent &&
        (uintptr_t)ptr - (uintptr_t)owned->handle < owned->bytes)
        return gx_fail(GPUCTX_ERR_INVALID,
                       "%p lies in the buffer that it would replace and release", ptr);
    if (ownership == GPUCTX_OWNED) {
        GX_TRY(check_may_own(ctx, which, ptr));
        GX_TRY(check_releasable(ptr, deleter));
    }
    gx_owned model = {.device = ctx->device, .handle = ptr, .bytes = bytes, .kind = where.kind};
    model.pooled = where.pooled;
    GX_TRY(gx_owned_create(model, &owned));
    gpuctx_status status = gx_context_replace_slot(ctx, slot, owned);
    return settle_adoption(ctx, status, owned, ownership, deleter);
}

gpuctx_status gpuctx_scratch_drop(gpuctx *ctx, gpuctx_slot slot)
{
    GX_CONTEXT_CALL(ctx);
    GX_TRY(gx_check_slot(slot));
    GX_TRY(check_may_change(ctx, (gpuctx_resource)slot));
    GX_TRY(gx_context_replace_slot(ctx, slot, NULL));
    gx_context_advance_deferrals(ctx);
    return GPUCTX_OK;
}

static gpuctx_status admit_stream(gpuctx *ctx, gpuctx_stream *stream)
{
    if (*stream == GX_STREAM_PER_THREAD)
        return gx_fail(GPUCTX_ERR_INVALID,
                       "cudaStreamPerThread means another stream on each thread, "
                       "so a context cannot keep it");
    gx_id capture = 0;
    gx_device *device = ctx->device;
    gx_call_names(*stream);
    GX_TRY(gx_stream_capture(ctx->device, *stream, &capture));
    if (capture)
        return gx_fail(GPUCTX_ERR_STATE,
                       "the stream is capturing; adopt it before the capture begins");
    GX_TRY(gx_caller_stream(stream, &device));
    if (device != ctx->device)
        return gx_fail(GPUCTX_ERR_INVALID,
                       "the stream is on device %d, but the context is on device %d", device->index,
                       ctx->device->index);
    return GPUCTX_OK;
}

gpuctx_status gpuctx_adopt_stream(gpuctx *ctx, gpuctx_stream_kind kind, gpuctx_stream stream,
                                  gpuctx_ownership ownership, const gpuctx_deleter *deleter)
{
    GX_CONTEXT_CALL(ctx);
    GX_TRY(gx_check_stream_kind(kind));
    GX_TRY(gx_check_ownership(ownership, deleter));
    gpuctx_resource which = GPUCTX_RESOURCE_EXEC_STREAM + kind;
    GX_TRY(check_may_change(ctx, which));
    GX_TRY(admit_stream(ctx, &stream));
    if (ctx->streams.handles[kind] == stream)
        return change_flag(ctx, which, ownership, deleter);
    if (ownership == GPUCTX_OWNED)
        GX_TRY(check_may_own(ctx, which, stream));
    unsigned non_blocking = stream != GX_STREAM_LEGACY;
    if (!gx_is_default_stream(stream))
        GX_TRY(gx_check(ctx->device, gx_driver.stream_flags(stream, &non_blocking),
                        "examining the stream"));
    gx_owned *owned = NULL;
    GX_TRY(gx_owned_create((gx_owned){.device = ctx->device, .handle = stream}, &owned));
    gpuctx_status status = gx_stream_wrap(ctx->device, stream, &owned->stream);
    if (status == GPUCTX_OK) {
        owned->stream->blocking = !non_blocking;
        status = gx_context_replace_stream(ctx, kind, owned);
    }
    return settle_adoption(ctx, status, owned, ownership, deleter);
}

static gpuctx_status check_present(gpuctx *ctx, gpuctx_resource which)
{
    GX_TRY(check_resource(which));
    if (!share_at(ctx, which)->owned)
        return gx_fail(GPUCTX_ERR_NOT_FOUND,
                       "the context has not made or adopted that resource yet");
    return check_may_change(ctx, which);
}

gpuctx_status gpuctx_set_ownership(gpuctx *ctx, gpuctx_resource resource,
                                   gpuctx_ownership ownership, const gpuctx_deleter *deleter)
{
    GX_CONTEXT_CALL(ctx);
    GX_TRY(gx_check_ownership(ownership, deleter));
    GX_TRY(check_present(ctx, resource));
    return change_flag(ctx, resource, ownership, deleter);
}

static void *handle_of(const gx_owned *owned)
{
    return owned->stream ? gx_stream_handle(owned->handle) : owned->handle;
}

gpuctx_status gpuctx_detach(gpuctx *ctx, gpuctx_resource resource, void **handle)
{
    GX_CONTEXT_CALL(ctx);
    GX_REQUIRE(handle);
    GX_TRY(check_present(ctx, resource));
    gx_share share = *share_at(ctx, resource);
    if (share.lent)
        return gx_fail(GPUCTX_ERR_STATE,
                       "the resource is another context's, lent by gpuctx_borrow; "
                       "detach it there, or release this context");
    if (share.owned->stream) {
        /* The caches are in this stream's order, and there is no successor to pass that on to. */
        GX_TRY(gx_context_drain(ctx));
        if (share.owned->stream->blocking && ctx->stores.cache &&
            !gx_store_flush(&ctx->stores.cache->store, GX_ALL_BLOCKS, GX_BY_OWNER))
            return gx_fail_host_memory();
        gx_context_set_stream(ctx, resource - GPUCTX_RESOURCE_EXEC_STREAM, (gx_share){0}, NULL);
    } else {
        *share_at(ctx, resource) = (gx_share){0};
        gx_context_refresh_slot(ctx, resource);
    }
    set_flag(share.owned, GPUCTX_BORROWED, NULL);
    *handle = handle_of(share.owned);
    gx_owned_drop(share.owned);
    return GPUCTX_OK;
}

gpuctx_status gpuctx_get_resource_info(gpuctx *ctx, gpuctx_resource resource,
                                       gpuctx_resource_info *info)
{
    GX_PASSIVE_CALL();
    GX_TRY(gx_context_enter_passively(&gx_this_call, ctx));
    GX_TRY(check_resource(resource));
    GX_REQUIRE(info);
    if (resource == GPUCTX_RESOURCE_EXEC_STREAM)
        gx_context_hands_out(ctx);
    const gx_share *share = share_at(ctx, resource);
    gpuctx_resource_info full = {0};
    if (share->owned)
        full = (gpuctx_resource_info){.present = 1,
                                      .adopted = gx_share_is_adopted(share),
                                      .ownership =
                                          share->lent ? GPUCTX_BORROWED : share->owned->ownership,
                                      .handle = handle_of(share->owned),
                                      .bytes = share->owned->bytes};
    return gx_struct_out(info, &full, sizeof full, GX_SIZE_THROUGH(gpuctx_resource_info, bytes));
}
