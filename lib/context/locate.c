#include "context/locate.h"

#include "context/capture.h"
#include "heap/heaps.h"

#include <errno.h>
#include <gpuctx/memory.h>
#include <sys/uio.h>
#include <unistd.h>

static gpuctx_status ask_driver(const char *name, const void *ptr, gx_location *location)
{
    gx_pointer_info info;
    GX_TRY(gx_check(NULL, GX_TWICE(gx_driver.pointer_info(ptr, &info)), "examining a pointer"));
    if (info.kind != GX_PAGEABLE && gx_heaps_contain(ptr))
        return gx_fail(GPUCTX_ERR_INVALID, "`%s` (%p) lies in pool memory that has been freed",
                       name, ptr);
    *location = (gx_location){info.kind, info.device, false, info.start, info.bytes, false};
    return GPUCTX_OK;
}

gpuctx_status gx_locate(const char *name, const void *ptr, size_t bytes, gx_location *location)
{
    if (bytes > UINTPTR_MAX - (uintptr_t)ptr)
        return gx_fail(GPUCTX_ERR_INVALID, "%zu bytes from `%s` overflow the address space", bytes,
                       name);
    uintptr_t owner = 0;
    const gx_block *block = gx_map_find_live(ptr, &owner);
    if (block) {
        const gx_heap *heap = gx_owner_heap(owner);
        *location = (gx_location){heap->pinned ? GX_PINNED : GX_DEVICE,
                                  heap->device->index,
                                  true,
                                  gx_block_ptr(block),
                                  gx_peek(block->bytes),
                                  block->segment->is_range};
    } else {
        GX_TRY(ask_driver(name, ptr, location));
    }
    size_t offset = (uintptr_t)ptr - (uintptr_t)location->start;
    if (location->start && offset + bytes > location->bytes)
        return gx_fail(
            GPUCTX_ERR_INVALID,
            "`%s` runs past the end of its block: %zu bytes at offset %zu, in a block of %zu", name,
            bytes, offset, location->bytes);
    return GPUCTX_OK;
}

gpuctx_status gpuctx_get_pointer_info(const void *ptr, gpuctx_pointer_info *info)
{
    GX_LIBRARY_CALL();
    GX_REQUIRE(info);
    gx_location where;
    GX_TRY(gx_locate("ptr", ptr, 1, &where));
    gpuctx_pointer_info full = {.pooled = where.pooled,
                                .kind = (gpuctx_memory_kind)where.kind,
                                .device = where.device,
                                .start = where.start,
                                .bytes = where.bytes};
    return gx_struct_out(info, &full, sizeof full, GX_SIZE_THROUGH(gpuctx_pointer_info, bytes));
}

static bool is_out_of_hosts_reach(const void *ptr)
{
    char byte;
    const struct iovec to = {&byte, 1};
    const struct iovec from = {(void *)ptr, 1};
    return process_vm_readv(getpid(), &to, 1, &from, 1, 0) < 0 && errno == EFAULT;
}

gpuctx_status gx_context_locate(gpuctx *ctx, const char *name, const void *ptr, size_t bytes,
                                gx_location *location)
{
    GX_TRY(gx_locate(name, ptr, bytes, location));
    gx_id capture = 0;
    if (location->kind == GX_PAGEABLE)
        GX_TRY(gx_context_capture(ctx, &capture));
    if (capture && is_out_of_hosts_reach(ptr))
        *location = (gx_location){.kind = GX_DEVICE, .device = ctx->device->index};
    return GPUCTX_OK;
}
