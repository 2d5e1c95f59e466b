#include "backend/host/work.h"

#include "backend/host/contents.h"
#include "backend/host/region.h"
#include "base/hash.h"
#include "base/units.h"
#include "base/wait.h"

#include <stdlib.h>
#include <string.h>

/* From this size on, zeroing drops pages and does not write them. */
#define LAZY_ZERO_BYTES GX_MIB

const gx_host_work gx_host_nothing = {.kind = GX_HOST_NOTHING};

static pthread_cond_t transfers_over = PTHREAD_COND_INITIALIZER;

enum { MOST_BLOCK_THREADS = 1024, MOST_GRID_HEIGHT = 65535, MOST_SHARED_BYTES = 48 << 10 };
enum { ARGUMENT_ALIGNMENT = 64 };

static bool is_possible(const gpuctx_launch *launch)
{
    double threads = (double)launch->block[0] * launch->block[1] * launch->block[2];
    return threads >= 1 && threads <= MOST_BLOCK_THREADS && launch->grid[0] - 1 < INT32_MAX &&
           launch->grid[1] - 1 < MOST_GRID_HEIGHT && launch->grid[2] - 1 < MOST_GRID_HEIGHT &&
           launch->shared_bytes <= MOST_SHARED_BYTES;
}

gx_code gx_host_work_of_launch(const gpuctx_launch *launch, gx_host_work *work)
{
    if (!launch->host->run || !is_possible(launch))
        return GX_INVALID_VALUE;
    size_t first = gx_round_up(sizeof(gx_host_launch) + launch->argument_count * sizeof(void *),
                               ARGUMENT_ALIGNMENT);
    size_t bytes = first;
    for (size_t i = 0; i < launch->argument_count; i++)
        bytes += gx_round_up(launch->arguments[i].bytes, ARGUMENT_ALIGNMENT);
    gx_host_launch *made = aligned_alloc(ARGUMENT_ALIGNMENT, bytes);
    if (!made)
        return GX_OUT_OF_MEMORY;
    *made = (gx_host_launch){
        .references = 1, .run = launch->host->run, .in_clusters = launch->attribute_count > 0};
    char *next = (char *)made + first;
    for (size_t i = 0; i < launch->argument_count; i++) {
        const gpuctx_argument *each = &launch->arguments[i];
        made->arguments[i] = memcpy(next, each->value, each->bytes);
        made->digest = gx_hash_next(made->digest, gx_hash(next, each->bytes));
        next += gx_round_up(each->bytes, ARGUMENT_ALIGNMENT);
    }
    made->digest = gx_hash_next(made->digest, (uintptr_t)made->run);
    *work = (gx_host_work){.kind = GX_HOST_KERNEL, .launch = made};
    return GX_SUCCESS;
}

void gx_host_work_share(const gx_host_work *work)
{
    if (work->launch)
        work->launch->references++;
}

void gx_host_work_drop(const gx_host_work *work)
{
    if (work->launch && --work->launch->references == 0)
        free(work->launch);
}

/* From the first byte of the rows to their last; SIZE_MAX if that overflows. */
static size_t extent(const gx_host_work *work, size_t pitch)
{
    size_t bytes;
    if (__builtin_mul_overflow(work->height - 1, pitch, &bytes) ||
        __builtin_add_overflow(bytes, work->width, &bytes))
        return SIZE_MAX;
    return bytes;
}

static bool is_usable(const void *ptr, size_t bytes, bool pageable, const gx_host_device *user)
{
    if (pageable)
        return ptr && bytes < SIZE_MAX / 2;
    return gx_host_region_covers(gx_host_region_find(ptr), ptr, bytes, user);
}

bool gx_host_has_usable_memory(const gx_host_work *work, const gx_host_device *device)
{
    return is_usable(work->dst, extent(work, work->dst_pitch), work->dst_pageable,
                     work->dst_user ? work->dst_user : device) &&
           (work->kind != GX_HOST_COPY ||
            is_usable(work->src, extent(work, work->src_pitch), work->src_pageable,
                      work->src_user ? work->src_user : device));
}

static bool is_private_device_memory(const void *ptr)
{
    const gx_host_piece *piece = gx_host_region_piece(gx_host_region_find(ptr), ptr);
    return gx_host_kind_at(ptr) == GX_DEVICE && !(piece && piece->file >= 0);
}

/* Sets all but a middle part that it could map afresh. */
static void run_fill(const gx_host_work *work)
{
    size_t head = work->width;
    size_t middle = 0;
    if (work->byte == 0 && work->width >= LAZY_ZERO_BYTES && is_private_device_memory(work->dst)) {
        size_t page = gx_host_system_page();
        head = gx_round_up((uintptr_t)work->dst, page) - (uintptr_t)work->dst;
        middle = gx_round_down(work->width - head, page);
        if (!gx_host_map_zeros(work->dst + head, middle))
            middle = 0;
    }
    gx_lock_drop(&gx_host_lock);
    memset(work->dst, work->byte, head);
    memset(work->dst + head + middle, work->byte, work->width - head - middle);
    gx_lock_take(&gx_host_lock);
}

static void run_copy(const gx_host_work *work)
{
    gx_lock_drop(&gx_host_lock);
    for (size_t row = 0; row < work->height; row++)
        memmove(work->dst + row * work->dst_pitch, work->src + row * work->src_pitch, work->width);
    gx_lock_take(&gx_host_lock);
}

/* Once a GPU reports a fault it touches no memory, so running transfers finish first. */
static void fail_device(gx_host_device *device, gx_code code)
{
    device->doom = code;
    while (device->transfers > 0)
        gx_cond_wait(&transfers_over, &gx_host_lock);
    device->fault = device->doom;
}

/* CUDA promises nothing of a process's other devices after a fault. */
static void fail_process(gx_host_device *culprit, gx_code code)
{
    for (gx_host_device *each = gx_host_devices; each < gx_host_devices + GX_MAX_DEVICES; each++)
        if (each == culprit || each->primary.id)
            fail_device(each, code);
}

void gx_host_inject_fault(int device, gx_code code)
{
    GX_HOST_LOCKED();
    if (device >= 0 && device < GX_MAX_DEVICES)
        fail_process(&gx_host_devices[device], code);
}

static void run_transfer(const gx_host_work *work, gx_host_device *device)
{
    if (!gx_host_has_usable_memory(work, device)) {
        gx_host_dead_use_count++;
        fail_process(device, GX_ILLEGAL_ADDRESS);
        return;
    }
    device->transfers++;
    if (work->kind == GX_HOST_FILL)
        run_fill(work);
    else if (work->kind == GX_HOST_SIGNAL)
        __atomic_store_n((uint32_t *)work->dst, work->value, __ATOMIC_RELEASE);
    else
        run_copy(work);
    if (--device->transfers == 0)
        pthread_cond_broadcast(&transfers_over);
}

void gx_host_work_run(const gx_host_work *work, gx_host_device *device)
{
    if (device->doom)
        fail_device(device, device->doom);
    if (work->kind == GX_HOST_DESTRUCTOR || (work->kind == GX_HOST_CALL && !device->fault)) {
        gx_lock_drop(&gx_host_lock);
        work->fn(work->arg);
        gx_lock_take(&gx_host_lock);
    } else if (work->kind == GX_HOST_KERNEL && !device->fault) {
        gx_lock_drop(&gx_host_lock);
        work->launch->run(work->launch->arguments);
        gx_lock_take(&gx_host_lock);
    } else if (!device->fault) {
        run_transfer(work, device);
    }
}
