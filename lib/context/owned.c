#include "context/owned.h"

#include "base/lock.h"
#include "base/wait.h"
#include "context/retry.h"
#include "device/guard.h"
#include "pool/site.h"

#include <stdlib.h>

static gx_lock lock = GX_LOCK(GX_RANK_LEAF);
static gx_link enlisted = {&enlisted, &enlisted};

gpuctx_status gx_check_ownership(gpuctx_ownership ownership, const gpuctx_deleter *deleter)
{
    if (ownership != GPUCTX_BORROWED && ownership != GPUCTX_OWNED)
        return gx_fail(GPUCTX_ERR_INVALID,
                       "`ownership` is %d, neither GPUCTX_BORROWED nor GPUCTX_OWNED",
                       (int)ownership);
    if (deleter && deleter->release && ownership == GPUCTX_BORROWED)
        return gx_fail(GPUCTX_ERR_INVALID, "a borrowed resource is never released, so its deleter "
                                           "would never run; pass GPUCTX_OWNED or no deleter");
    return GPUCTX_OK;
}

gpuctx_status gx_owned_create(gx_owned model, gx_owned **owned)
{
    gx_owned *made = malloc(sizeof *made);
    if (!made)
        return gx_fail_host_memory();
    *made = model;
    atomic_init(&made->references, 1);
    made->generation = made->device->generation;
    *owned = made;
    return GPUCTX_OK;
}

static bool is_pageable(const gx_owned *owned)
{
    return !owned->stream && owned->kind == GX_PAGEABLE;
}

bool gx_owned_needs_release(const gx_owned *owned)
{
    return owned->handle && owned->ownership == GPUCTX_OWNED &&
           (is_pageable(owned) || gx_device_unchanged(owned->device, owned->generation));
}

static void release_foreign(const gx_owned *owned)
{
    GX_NO_CANCEL();
    gx_guard guard __attribute__((cleanup(gx_guard_leave))) = {0};
    /* A buffer's deleter finds the thread's current device as it was. */
    if (!is_pageable(owned) && !(owned->enlisted && owned->deleter.release))
        gx_guard_insist(&guard, owned->device);
    if (owned->deleter.release)
        owned->deleter.release(owned->handle, owned->deleter.user);
    else if (owned->stream)
        GX_INSIST(gx_driver.stream_destroy(owned->handle));
    else if (owned->kind == GX_PAGEABLE)
        free(owned->handle);
    else
        GX_INSIST((owned->kind == GX_PINNED ? gx_driver.pinned_free
                                            : gx_driver.device_free)(owned->handle));
}

void gx_owned_disown(gx_owned *owned)
{
    if (owned->enlisted) {
        GX_LOCKED(&lock);
        gx_list_remove(&owned->for_shutdown);
    }
    owned->handle = owned->device_address = NULL;
    owned->bytes = 0;
    owned->enlisted = owned->pooled = false;
    owned->ownership = GPUCTX_OWNED;
    owned->deleter = (gpuctx_deleter){0};
}

static void release(gx_owned *owned)
{
    if (owned->stream) {
        if (owned->ownership == GPUCTX_OWNED)
            gx_oom_note_end(owned->handle);
        (owned->made ? gx_stream_give : gx_stream_end)(owned->stream);
    }
    if (!(owned->made && owned->stream) && gx_owned_needs_release(owned)) {
        if (gx_owned_returns_to_pool(owned))
            gx_free_internal(owned->handle, 0);
        else
            release_foreign(owned);
    }
    gx_owned_disown(owned);
}

void gx_owned_drop(void *owned)
{
    gx_owned *self = owned;
    if (!self || --self->references)
        return;
    release(self);
    free(self);
}

void gx_owned_enlist(gx_owned *owned)
{
    if (is_pageable(owned) || gx_owned_returns_to_pool(owned) || !gx_owned_needs_release(owned))
        return;
    GX_LOCKED(&lock);
    gx_list_append(&enlisted, &owned->for_shutdown);
    owned->enlisted = true;
}

/* With a reference, because a deleter may release its own buffer. */
static gx_owned *first_enlisted(void)
{
    GX_LOCKED(&lock);
    if (gx_list_empty(&enlisted))
        return NULL;
    gx_owned *first = GX_CONTAINER(enlisted.next, gx_owned, for_shutdown);
    first->references++; /* NOLINT(clang-analyzer-unix.Malloc): a freed one has left the list */
    return first;
}

void gx_owned_stop(void)
{
    for (gx_owned *owned; (owned = first_enlisted()); gx_owned_drop(owned))
        release(owned);
}
