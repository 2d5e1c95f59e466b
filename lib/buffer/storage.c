#include "buffer/storage.h"

#include "base/lock.h"
#include "base/units.h"
#include "base/wait.h"
#include "copy/calls.h"
#include "heap/locate.h"

#include <gpuctx/memory.h>
#include <stdlib.h>

enum { ALIGNMENT = 256 };
#define MOST_BYTES ((size_t)1 << 47)

/* Owned memory of the driver's that the pools do not know, so that shutdown can give it back. */
static pthread_mutex_t outside_lock = PTHREAD_MUTEX_INITIALIZER;
static gx_link outside = {&outside, &outside};

static bool pool_frees_it(const gx_storage *storage)
{
    return storage->pooled && !storage->deleter.release;
}

static bool is_owned(const gx_storage *storage)
{
    return storage->ptr && storage->ownership == GPUCTX_OWNED;
}

static bool is_outside(const gx_storage *storage)
{
    return is_owned(storage) && storage->kind != GX_PAGEABLE && !pool_frees_it(storage);
}

static bool is_alive(const gx_storage *storage)
{
    return storage->kind == GX_PAGEABLE ||
           gx_device_unchanged(storage->device, storage->generation);
}

void gx_storage_disown(gx_storage *storage)
{
    if (is_outside(storage)) {
        GX_LOCKED(&outside_lock);
        gx_list_remove(&storage->for_shutdown);
    }
    storage->ptr = storage->device_address = NULL;
    storage->capacity = 0;
    storage->pooled = false;
    storage->ownership = GPUCTX_OWNED;
    storage->deleter = (gpuctx_deleter){0};
}

static void release_outside(const gx_storage *storage)
{
    GX_NO_CANCEL();
    if (storage->deleter.release)
        storage->deleter.release(storage->ptr, storage->deleter.user);
    else if (storage->kind == GX_PAGEABLE)
        free(storage->ptr);
    else
        (void)gx_release_by_origin(storage->ptr);
}

static void release_memory(gpuctx *ctx, gx_storage *storage)
{
    if (is_owned(storage) && is_alive(storage)) {
        if (pool_frees_it(storage))
            gx_block_give_back(ctx, storage->ptr);
        else
            release_outside(storage);
    }
    gx_storage_disown(storage);
}

static gx_storage *first_outside(void)
{
    GX_LOCKED(&outside_lock);
    return gx_list_empty(&outside) ? NULL : GX_CONTAINER(outside.next, gx_storage, for_shutdown);
}

static void release_at_shutdown(void)
{
    for (gx_storage *storage; (storage = first_outside());) {
        storage->holds++; /* a deleter may release buffers */
        release_memory(NULL, storage);
        gx_storage_drop(NULL, storage);
    }
}

static gpuctx_status publish(const gx_storage *described, gx_storage **storage)
{
    gx_storage *made = malloc(sizeof *made);
    if (!made)
        return gx_fail_host_memory();
    *made = *described;
    made->holds = 1;
    made->generation = made->device->generation;
    if (is_outside(made)) {
        static gx_hook hook = {.run = release_at_shutdown};
        gx_on_stop(&hook);
        GX_LOCKED(&outside_lock);
        gx_list_append(&outside, &made->for_shutdown);
    }
    *storage = made;
    return GPUCTX_OK;
}

static gpuctx_status find_device_address(gpuctx *ctx, gx_storage *storage)
{
    if (!storage->ptr || storage->kind != GX_PINNED) {
        storage->device_address = storage->kind == GX_PAGEABLE ? NULL : storage->ptr;
        return GPUCTX_OK;
    }
    if (storage->pooled)
        return gpuctx_host_device_address(ctx, storage->ptr, &storage->device_address);
    GX_ON_DEVICE(storage->device);
    return gx_check(storage->device,
                    gx_driver.pinned_device_address(storage->ptr, &storage->device_address),
                    "mapping pinned memory");
}

static gpuctx_status alloc_managed(gx_device *device, size_t bytes, void **ptr)
{
    if (device->sealed)
        return gx_fail(GPUCTX_ERR_STATE,
                       "device %d is sealed, and managed memory always comes from the driver",
                       device->index);
    GX_ON_DEVICE(device);
    return gx_check(device, gx_driver.managed_alloc(bytes, ptr), "allocating managed memory");
}

static gpuctx_status alloc_memory(gpuctx *ctx, gx_storage *storage)
{
    size_t bytes = storage->capacity;
    if (bytes > MOST_BYTES)
        return gx_fail(GPUCTX_ERR_NO_MEMORY, "no memory can hold %zu bytes", bytes);
    storage->pooled = storage->kind == GX_DEVICE || storage->kind == GX_PINNED;
    switch (storage->kind) {
    case GX_DEVICE:
        return gpuctx_malloc(ctx, bytes, &storage->ptr);
    case GX_PINNED:
        return gpuctx_host_alloc(ctx, bytes, &storage->ptr);
    case GX_MANAGED:
        return alloc_managed(storage->device, bytes, &storage->ptr);
    default:
        storage->ptr = aligned_alloc(ALIGNMENT, gx_round_up(bytes, ALIGNMENT));
        return storage->ptr ? GPUCTX_OK : gx_fail_host_memory();
    }
}

gpuctx_status gx_storage_alloc(gpuctx *ctx, gx_memory_kind kind, size_t bytes, gx_storage **storage)
{
    gx_storage made = {.capacity = bytes, .kind = kind, .ownership = GPUCTX_OWNED};
    made.device = gx_context_device(ctx);
    made.generation = made.device->generation;
    gx_list_init(&made.for_shutdown);
    if (bytes)
        GX_TRY(alloc_memory(ctx, &made));
    gpuctx_status status = find_device_address(ctx, &made);
    if (status == GPUCTX_OK)
        status = publish(&made, storage);
    if (status != GPUCTX_OK)
        release_memory(ctx, &made);
    return status;
}

static gpuctx_status check_ownership(gpuctx_ownership ownership, const gpuctx_deleter *deleter)
{
    if (ownership != GPUCTX_BORROWED && ownership != GPUCTX_OWNED)
        return gx_fail(GPUCTX_ERR_INVALID, "`ownership` is %d", (int)ownership);
    if (deleter && deleter->release && ownership == GPUCTX_BORROWED)
        return gx_fail(GPUCTX_ERR_INVALID, "a deleter goes with GPUCTX_OWNED only");
    return GPUCTX_OK;
}

gpuctx_status gx_storage_wrap(gpuctx *ctx, void *ptr, size_t bytes, gpuctx_ownership ownership,
                              const gpuctx_deleter *deleter, gx_storage **storage)
{
    GX_TRY(check_ownership(ownership, deleter));
    if (bytes)
        GX_REQUIRE(ptr);
    gx_location location = {.kind = GX_PAGEABLE};
    if (ptr)
        GX_TRY(gx_locate("ptr", ptr, bytes, &location));
    gx_storage made = {.ptr = ptr, .capacity = bytes, .kind = location.kind};
    made.pooled = location.pooled;
    made.ownership = ownership;
    made.deleter = deleter ? *deleter : (gpuctx_deleter){0};
    made.device = gx_context_device(ctx);
    if (is_owned(&made) && !made.deleter.release && location.start && location.start != ptr)
        return gx_fail(GPUCTX_ERR_INVALID,
                       "%p is not the start of its allocation, so only a "
                       "deleter can free it",
                       ptr);
    if (location.kind == GX_DEVICE || location.kind == GX_MANAGED)
        GX_TRY(gx_device_find_open(location.device, &made.device));
    GX_TRY(find_device_address(ctx, &made));
    return publish(&made, storage);
}

void gx_storage_drop(gpuctx *ctx, gx_storage *storage)
{
    if (--storage->holds)
        return;
    release_memory(ctx, storage);
    free(storage);
}

static void drop_later(void *storage)
{
    gx_storage_drop(NULL, storage);
}

static gpuctx_status keep_block_for(gpuctx *ctx, const gx_storage *storage)
{
    gpuctx_stream stream = NULL;
    GX_TRY(gx_context_stream(ctx, GPUCTX_EXEC, &stream));
    return gpuctx_record_use(stream, storage->ptr, GPUCTX_USE_QUEUED);
}

static gpuctx_status hold_for(gpuctx *ctx, gx_storage *storage)
{
    storage->holds++;
    gpuctx_status status = gx_context_defer(ctx, drop_later, storage);
    if (status != GPUCTX_OK)
        storage->holds--;
    return status;
}

gpuctx_status gx_storage_keep_for(gpuctx *ctx, gx_storage *storage)
{
    if (!ctx || !is_owned(storage) || !is_alive(storage))
        return GPUCTX_OK;
    gpuctx_status status =
        pool_frees_it(storage) ? keep_block_for(ctx, storage) : hold_for(ctx, storage);
    return status == GPUCTX_ERR_DEVICE_LOST ? GPUCTX_OK : status;
}

gpuctx_status gx_storage_let_go(gpuctx *ctx, gx_storage *storage)
{
    if (storage->holds > 1 || !pool_frees_it(storage))
        GX_TRY(gx_storage_keep_for(ctx, storage));
    gx_storage_drop(ctx, storage);
    return GPUCTX_OK;
}
