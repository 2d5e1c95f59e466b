/* Blocks that processes share. Each is one piece in a range of its own, and never becomes idle:
 * after its free another process may still be using it. */
#include "context/capture.h"
#include "context/retry.h"
#include "context/streams.h"
#include "heap/heaps.h"

#include <gpuctx/export.h>
#include <gpuctx/library.h>

static gpuctx_status allocate(gpuctx *ctx, size_t bytes, gx_piece imported, void **ptr)
{
    gx_fresh fresh = {.exported = true, .imported = imported};
    gx_site site = {.device = ctx->device, .context = ctx->serial, .fresh = &fresh};
    GX_TRY(gx_context_home(ctx, &site.home));
    return gx_allocate(&site, false, bytes, GX_PAGE_BYTES, ptr);
}

static gpuctx_status refuse_unable(const gx_device *device, unsigned abilities)
{
    if (device->properties.maps_pages && abilities & GX_PIECE_DESCRIPTOR)
        return GPUCTX_OK;
    return gx_fail(GPUCTX_ERR_STATE,
                   "device %d cannot share memory through a file descriptor; copy it instead",
                   device->index);
}

static gpuctx_status check_request(gpuctx *ctx, size_t bytes, void *const *ptr)
{
    GX_REQUIRE(ptr);
    if (bytes == 0)
        return gx_fail(GPUCTX_ERR_INVALID, "`bytes` is 0, and processes cannot share nothing");
    GX_TRY(gx_context_refuse_capture(ctx, "the making of a shared block"));
    return refuse_unable(ctx->device, ctx->device->properties.piece_abilities);
}

gpuctx_status gpuctx_malloc_exportable(gpuctx *ctx, size_t bytes, void **ptr)
{
    GX_RETRY_AFTER_CALLBACK(gpuctx_malloc_exportable(ctx, bytes, ptr), NULL);
    GX_CONTEXT_CALL(ctx);
    GX_TRY(check_request(ctx, bytes, ptr));
    gx_heap *heap = NULL;
    void *made = NULL;
    GX_TRY(gx_heap_of(ctx->device, false, &heap));
    GX_TRY(allocate(ctx, bytes, 0, &made));
    /* Only a heap's first piece shows what the device can really do. */
    gpuctx_status status = refuse_unable(ctx->device, heap->abilities);
    if (status == GPUCTX_OK)
        *ptr = made;
    else
        gx_free_internal(made, ctx->streams.home_id);
    return status;
}

gpuctx_status gpuctx_export(const void *ptr, int *descriptor)
{
    GX_LIBRARY_CALL();
    GX_REQUIRE(ptr);
    GX_REQUIRE(descriptor);
    gx_block *block = NULL;
    GX_TRY(gx_block_find(ptr, &block));
    const gx_heap *heap = gx_owner_heap(block->owner);
    if (!heap || !block->segment->is_exported || gx_block_ptr(block) != ptr)
        return gx_fail(GPUCTX_ERR_INVALID,
                       "%p is not the start of a block from gpuctx_malloc_exportable; others share "
                       "their physical memory with their neighbours",
                       ptr);
    GX_ON_DEVICE(heap->device);
    int made = -1;
    GX_TRY(gx_check(heap->device, gx_driver.piece_export(gx_block_ptr(block), &made),
                    "exporting memory"));
    *descriptor = made;
    return GPUCTX_OK;
}

typedef struct imported_piece {
    gx_device *device;
    gx_piece piece;
} imported_piece;

static void let_go(const imported_piece *self)
{
    if (!self->piece)
        return;
    GX_ON_DEVICE_IF_POSSIBLE(self->device);
    GX_INSIST(gx_driver.piece_release(self->piece));
}

/* The driver's codes for a wrong argument vary, and say little. */
static gpuctx_status blame_argument(gpuctx_status status, const char *cause)
{
    int code = gpuctx_last_code();
    if (status != GPUCTX_ERR_CUDA)
        return status;
    return gx_fail_code(code == GX_UNKNOWN ? status : GPUCTX_ERR_INVALID, code, "%s (%s)", cause,
                        gx_driver.code_name(code));
}

static gpuctx_status open_import(imported_piece *self, int descriptor)
{
    GX_ON_DEVICE(self->device);
    int home = -1;
    gx_code code = gx_driver.piece_import(descriptor, &self->piece, &home);
    GX_TRY(blame_argument(gx_check(self->device, code, "importing memory"),
                          "`descriptor` is not an open one from gpuctx_export, or its device is "
                          "not visible here"));
    if (home != self->device->index)
        return gx_fail(GPUCTX_ERR_INVALID,
                       "the memory is on device %d, but the context is on device %d; import it "
                       "there, and call gpuctx_enable_peer_access",
                       home, self->device->index);
    return GPUCTX_OK;
}

gpuctx_status gpuctx_import(gpuctx *ctx, int descriptor, size_t bytes, void **ptr)
{
    GX_RETRY_AFTER_CALLBACK(gpuctx_import(ctx, descriptor, bytes, ptr), NULL);
    GX_CONTEXT_CALL(ctx);
    GX_TRY(check_request(ctx, bytes, ptr));
    imported_piece opened __attribute__((cleanup(let_go))) = {ctx->device, 0};
    GX_TRY(open_import(&opened, descriptor));
    return blame_argument(allocate(ctx, bytes, opened.piece, ptr),
                          "the memory cannot be mapped; is `bytes` what the exporter asked for?");
}
