/* The host backend's virtual memory. A piece's contents belong to its mapping, so it is mapped in
 * one place at a time, and is poisoned each time. Only one that is exported keeps them, in a file.
 */
#include "backend/host/capture.h"
#include "backend/host/contents.h"
#include "backend/host/entries.h"
#include "backend/host/region.h"
#include "base/wait.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* All of a process's address space on x86-64. */
#define LARGEST_RANGE ((size_t)1 << 47)

static size_t reserved_bytes;

/* What the setters of host.h were given. */
static unsigned refused_abilities;
static size_t address_limit = SIZE_MAX;
static size_t access_room;
static struct refusal {
    gx_host_mapping_step step;
    unsigned abilities;
    gx_code code;
} refusal;

static gx_code allow_step(gx_host_mapping_step step, unsigned abilities)
{
    return step == refusal.step && !(refusal.abilities & ~abilities) ? refusal.code : GX_SUCCESS;
}

static gx_code allow_call(void)
{
    return gx_host_has_feature(GX_HOST_PAGE_MAPPING) ? gx_host_allow_unsafe() : GX_NOT_SUPPORTED;
}

static bool is_whole_pages(size_t bytes)
{
    return bytes > 0 && bytes % GX_PAGE_BYTES == 0;
}

static gx_code range_reserve(size_t bytes, void **base)
{
    GX_HOST_LOCKED();
    GX_HOST_TRY(allow_call());
    if (!is_whole_pages(bytes))
        return GX_INVALID_VALUE;
    GX_HOST_TRY(allow_step(GX_HOST_RESERVE, 0));
    if (bytes > LARGEST_RANGE || reserved_bytes + bytes > address_limit)
        return GX_OUT_OF_MEMORY;
    gx_host_region range = {.bytes = bytes};
    GX_HOST_TRY(gx_host_region_add(&range, GX_PAGE_BYTES));
    reserved_bytes += bytes;
    *base = range.start;
    return GX_SUCCESS;
}

/* The one range that holds all these whole pages. */
static gx_code find_range(const char *address, size_t bytes, gx_host_region **found)
{
    GX_HOST_TRY(allow_call());
    gx_host_region *range = gx_host_region_find(address);
    if (!range || !gx_host_is_range(range) || !is_whole_pages(bytes) ||
        (uintptr_t)address % GX_PAGE_BYTES != 0 ||
        bytes > range->bytes - (size_t)(address - range->start))
        return GX_INVALID_VALUE;
    *found = range;
    return GX_SUCCESS;
}

static gx_code range_free(void *base, size_t bytes)
{
    GX_HOST_LOCKED();
    gx_host_region *range;
    GX_HOST_TRY(find_range(base, bytes, &range));
    if (range->bytes != bytes || range->piece_count > 0)
        return GX_INVALID_VALUE;
    reserved_bytes -= bytes;
    gx_host_region_remove(range);
    return GX_SUCCESS;
}

static size_t *account_of(const gx_host_piece *piece)
{
    return piece->on_host ? &gx_host_pinned_bytes : &piece->object.device->used_bytes;
}

static gx_code allow_abilities(unsigned abilities)
{
    unsigned refused = abilities & refused_abilities;
    /* Real drivers do not agree on a code, so neither do these. */
    if (refused & GX_PIECE_FABRIC)
        return GX_NOT_PERMITTED;
    return refused ? GX_INVALID_VALUE : allow_step(GX_HOST_CREATE, abilities);
}

static void close_file(int file)
{
    GX_NO_CANCEL();
    if (file >= 0)
        close(file);
}

/* `model` has its size, abilities, place and file, which this takes over. */
static gx_code add_piece(gx_host_device *device, gx_host_piece model, gx_piece *handle)
{
    gx_host_piece *piece = gx_host_object_create(GX_HOST_PIECE, device, sizeof *piece);
    if (!piece) {
        close_file(model.file);
        return GX_OUT_OF_MEMORY;
    }
    model.object = piece->object;
    *piece = model;
    *account_of(piece) += piece->imported ? 0 : piece->bytes;
    *handle = (uintptr_t)piece->object.handle;
    return GX_SUCCESS;
}

static gx_code piece_create(gx_place place, size_t bytes, unsigned abilities, gx_piece *handle)
{
    GX_HOST_LOCKED();
    GX_HOST_TRY(allow_call());
    gx_host_device *device = gx_host_device_at(place.device);
    if (!device)
        return GX_INVALID_DEVICE;
    GX_HOST_TRY(device->fault);
    if (place.on_host && !gx_host_has_feature(GX_HOST_HOST_PAGE_MAPPING))
        return GX_NOT_SUPPORTED;
    if (!is_whole_pages(bytes))
        return GX_INVALID_VALUE;
    GX_HOST_TRY(allow_abilities(abilities));
    if (bytes > (place.on_host ? gx_host_pinned_room() : gx_host_device_room(device))) {
        device->graph_leftovers = 0;
        return GX_OUT_OF_MEMORY;
    }
    gx_host_piece model = {
        .bytes = bytes, .abilities = abilities, .on_host = place.on_host, .file = -1};
    if (abilities & GX_PIECE_FOR_EXPORT &&
        (model.file = gx_host_export_create(place.device, bytes)) < 0)
        return GX_OUT_OF_MEMORY;
    return add_piece(device, model, handle);
}

static gx_code piece_export(void *address, int *descriptor)
{
    GX_HOST_LOCKED();
    GX_HOST_TRY(allow_call());
    const gx_host_piece *piece = gx_host_region_piece(gx_host_region_find(address), address);
    if (!piece || piece->file < 0 || !(piece->abilities & GX_PIECE_DESCRIPTOR))
        return GX_INVALID_VALUE;
    *descriptor = fcntl(piece->file, F_DUPFD_CLOEXEC, 0);
    return *descriptor < 0 ? GX_OUT_OF_MEMORY : GX_SUCCESS;
}

static gx_code piece_import(int descriptor, gx_piece *handle, int *index)
{
    GX_HOST_LOCKED();
    GX_HOST_TRY(allow_call());
    gx_host_piece model = {.abilities = GX_PIECE_DESCRIPTOR, .imported = true};
    if (!gx_host_export_describe(descriptor, index, &model.bytes))
        return GX_INVALID_VALUE;
    gx_host_device *device = gx_host_device_at(*index);
    if (!device)
        return GX_INVALID_DEVICE;
    model.file = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
    return model.file < 0 ? GX_OUT_OF_MEMORY : add_piece(device, model, handle);
}

static void end_if_unused(gx_host_piece *piece)
{
    if (piece->start || piece->object.handle)
        return;
    *account_of(piece) -= piece->imported ? 0 : piece->bytes;
    close_file(piece->file);
    free(piece);
}

static gx_code piece_release(gx_piece handle)
{
    GX_HOST_LOCKED();
    GX_HOST_TRY(allow_call());
    gx_host_piece *piece = gx_host_object_find(GX_HOST_PIECE, (void *)(uintptr_t)handle);
    if (!piece)
        return GX_INVALID_VALUE;
    gx_host_object_close(&piece->object);
    end_if_unused(piece);
    return GX_SUCCESS;
}

static gx_code insert_piece(gx_host_region *range, size_t index, gx_host_piece *piece)
{
    if (range->piece_count == range->piece_capacity) {
        size_t capacity = 2 * range->piece_capacity + 1;
        gx_host_piece **grown = realloc(range->pieces, capacity * sizeof(gx_host_piece *));
        if (!grown)
            return GX_OUT_OF_MEMORY;
        range->pieces = grown;
        range->piece_capacity = capacity;
    }
    gx_host_piece **slot = range->pieces + index;
    memmove(slot + 1, slot, (range->piece_count++ - index) * sizeof(gx_host_piece *));
    *slot = piece;
    return GX_SUCCESS;
}

static gx_code piece_map(void *address, size_t bytes, gx_piece handle)
{
    GX_HOST_LOCKED();
    gx_host_region *range;
    GX_HOST_TRY(find_range(address, bytes, &range));
    size_t index = gx_host_pieces_before(range, address);
    if (index < range->piece_count && range->pieces[index]->start < (char *)address + bytes)
        return GX_INVALID_VALUE;
    gx_host_piece *piece = gx_host_object_find(GX_HOST_PIECE, (void *)(uintptr_t)handle);
    if (!piece)
        return GX_INVALID_VALUE;
    if (piece->start || piece->bytes != bytes)
        return GX_NOT_SUPPORTED;
    GX_HOST_TRY(allow_step(GX_HOST_MAP, piece->abilities));
    GX_HOST_TRY(insert_piece(range, index, piece));
    piece->start = address;
    return GX_SUCCESS;
}

/* Pieces that follow each other in a range: from `first` up to `end`. */
typedef struct piece_run {
    gx_host_region *range;
    gx_host_piece **first, **end;
} piece_run;

/* Fails unless whole pieces cover exactly these bytes. */
static gx_code find_run(const char *address, size_t bytes, piece_run *run)
{
    gx_host_region *range;
    GX_HOST_TRY(find_range(address, bytes, &range));
    size_t first = gx_host_pieces_before(range, address);
    size_t end = first;
    size_t covered = 0;
    while (covered < bytes && end < range->piece_count &&
           range->pieces[end]->start == address + covered)
        covered += range->pieces[end++]->bytes;
    if (covered != bytes)
        return GX_INVALID_VALUE;
    *run = (piece_run){range, range->pieces + first, range->pieces + end};
    return GX_SUCCESS;
}

static gx_code pages_unmap(void *address, size_t bytes)
{
    GX_HOST_LOCKED();
    piece_run run;
    GX_HOST_TRY(find_run(address, bytes, &run));
    gx_host_map_nothing(address, bytes);
    for (gx_host_piece **each = run.first; each < run.end; each++) {
        (*each)->start = NULL;
        (*each)->allowed = 0;
        (*each)->is_open = false;
        end_if_unused(*each);
    }
    size_t after = run.range->piece_count - (size_t)(run.end - run.range->pieces);
    memmove(run.first, run.end, after * sizeof(gx_host_piece *));
    run.range->piece_count -= (size_t)(run.end - run.first);
    return GX_SUCCESS;
}

static gx_code allow_user(const gx_host_piece *piece, gx_place user)
{
    gx_host_device *device = gx_host_device_at(user.device);
    if (!device)
        return GX_INVALID_DEVICE;
    GX_HOST_TRY(allow_step(GX_HOST_ALLOW, piece->abilities));
    if (piece->on_host)
        return GX_SUCCESS;
    if (gx_host_device_room(piece->object.device) < access_room)
        return GX_NOT_READY;
    if (user.on_host)
        return GX_NOT_SUPPORTED;
    if (piece->object.device == device)
        return GX_SUCCESS;
    return gx_host_has_feature(GX_HOST_PEERS) ? gx_host_link(device, piece->object.device)
                                              : GX_INVALID_DEVICE;
}

/* Devices are threads here, and cannot be let in without the CPU. So a piece on the host stays shut
 * to all until the CPU is allowed. */
static bool is_opened_by(const gx_host_piece *piece, gx_place user)
{
    return !piece->is_open && piece->on_host == user.on_host;
}

/* Gives contents to the pieces that `user` opens, as many neighbours at a time as there are. */
static gx_code open_pieces(piece_run run, gx_place user)
{
    for (gx_host_piece **next = run.first; next < run.end;) {
        gx_host_piece **first = next;
        size_t bytes = 0;
        while (next < run.end && is_opened_by(*next, user))
            bytes += (*next++)->bytes;
        if (bytes == 0) {
            next++;
            continue;
        }
        if (!gx_host_map_fresh((*first)->start, bytes))
            return GX_OUT_OF_MEMORY;
        for (; first < next; (*first++)->is_open = true)
            if ((*first)->file >= 0 &&
                !gx_host_export_map((*first)->file, (*first)->start, (*first)->bytes))
                return GX_OUT_OF_MEMORY;
    }
    return GX_SUCCESS;
}

static gx_code pages_allow(void *address, size_t bytes, gx_place user)
{
    GX_HOST_LOCKED();
    piece_run run;
    GX_HOST_TRY(find_run(address, bytes, &run));
    for (gx_host_piece **each = run.first; each < run.end; each++)
        GX_HOST_TRY(allow_user(*each, user));
    GX_HOST_TRY(open_pieces(run, user));
    if (!user.on_host)
        for (gx_host_piece **each = run.first; each < run.end; each++)
            (*each)->allowed |= (uint64_t)1 << user.device;
    return GX_SUCCESS;
}

void gx_host_add_pages(gx_backend *table)
{
    table->range_reserve = range_reserve;
    table->range_free = range_free;
    table->piece_create = piece_create;
    table->piece_release = piece_release;
    table->piece_map = piece_map;
    table->pages_unmap = pages_unmap;
    table->pages_allow = pages_allow;
    table->piece_export = piece_export;
    table->piece_import = piece_import;
}

void gx_host_refuse_abilities(unsigned abilities)
{
    GX_HOST_LOCKED();
    refused_abilities = abilities;
}

void gx_host_refuse_step(gx_host_mapping_step step, unsigned abilities, gx_code code)
{
    GX_HOST_LOCKED();
    refusal = (struct refusal){step, abilities, code};
}

void gx_host_set_access_room(size_t bytes)
{
    GX_HOST_LOCKED();
    access_room = bytes;
}

void gx_host_set_address_limit(size_t bytes)
{
    GX_HOST_LOCKED();
    address_limit = bytes;
}

void gx_host_pages_restore(void)
{
    refused_abilities = 0;
    address_limit = SIZE_MAX;
    access_room = 0;
    refusal.code = GX_SUCCESS;
}
