/* Copies, buffers and packed tables. */
#include "faults/scene.h"

#include <string.h>

/* The destination lies outside the scene, because a failed copy may write part of it. */
static gpuctx_status download(scene *s)
{
    unsigned char host[SCENE_BYTES] = {0};
    gpuctx_status status = gpuctx_copy(s->ctx, host, s->block, sizeof host);
    if (status == GPUCTX_OK)
        CHECK(host[0] == s->block_byte && memcmp(host, host + 1, sizeof host - 1) == 0);
    return status;
}

static gpuctx_status copy_batch(scene *s)
{
    const size_t half = SCENE_BYTES / 2;
    unsigned char host[64];
    const gpuctx_copy_item items[] = {{s->block, s->pageable, half},
                                      {(char *)s->block + half, s->pageable, half},
                                      {host, s->large_block, sizeof host}};
    return block_becomes(s, PAGEABLE_BYTE,
                         gpuctx_copy_batch(s->ctx, GPUCTX_EXEC, TEST_COUNT(items), items));
}

static gpuctx_status retain_and_release(scene *s)
{
    gpuctx_status status = gpuctx_buffer_retain(s->buffer);
    if (status != GPUCTX_OK)
        return status;
    status = gpuctx_buffer_release(s->other, s->buffer);
    if (status != GPUCTX_OK)
        CHECK_OK(gpuctx_buffer_release(NULL, s->buffer));
    return status;
}

gpuctx_status scene_set_array(scene *s, char letter, size_t bytes)
{
    unsigned char data[SCENE_BYTES];
    const char name[] = {letter, '\0'};
    memset(data, letter, bytes);
    return gpuctx_table_set(s->ctx, s->table, name, data, bytes, 0);
}

static gpuctx_status table_becomes(scene *s, const char *arrays, gpuctx_status status)
{
    if (status == GPUCTX_OK)
        s->table_arrays = arrays;
    return status;
}

static gpuctx_status create_buffer(scene *s, gpuctx_memory_kind kind)
{
    return gpuctx_buffer_create(s->ctx, kind, SCENE_BYTES, &s->new_buffer);
}

/* clang-format off */
#define OPERATIONS(X)                                                                              \
    X(upload, BLOCK | TOUCHES_MEMORY,                                                              \
      block_becomes(s, PAGEABLE_BYTE, gpuctx_copy(s->ctx, s->block, s->pageable, SCENE_BYTES)))    \
    X(download, BLOCK | TOUCHES_MEMORY, download(s))                                               \
    X(staged_upload, LARGE | TOUCHES_MEMORY,                                                       \
      gpuctx_copy(s->ctx, s->large_block, s->large_host, SCENE_LARGE_BYTES))                       \
    X(staged_download, LARGE | TOUCHES_MEMORY,                                                     \
      gpuctx_copy(s->ctx, s->large_host, s->large_block, SCENE_LARGE_BYTES))                       \
    X(captured_upload, BLOCK | CAPTURING | TOUCHES_MEMORY,                                         \
      gpuctx_copy(s->ctx, s->block, s->pageable, SCENE_BYTES))                                     \
    X(copy_on_special, BLOCK | PINNED | TOUCHES_MEMORY,                                            \
      block_becomes(s, PINNED_BYTE,                                                                \
                    gpuctx_copy_on(s->ctx, GPUCTX_SPECIAL, s->block, s->pinned, SCENE_BYTES)))     \
    X(copy_2d, BLOCK | TOUCHES_MEMORY,                                                             \
      block_becomes(s, PAGEABLE_BYTE,                                                              \
                    gpuctx_copy_2d(s->ctx, GPUCTX_EXEC, s->block, 64, s->pageable, 64, 64, 64)))   \
    X(adapter_upload, LARGE | FOREIGN_STREAM | TOUCHES_MEMORY,                                     \
      gpuctx_adapter_copy(s->device, s->foreign_stream, s->large_block, SCENE_LARGE_BYTES,         \
                          s->large_host, SCENE_LARGE_BYTES, SCENE_LARGE_BYTES, 1))                 \
    X(adapter_download, LARGE | FOREIGN_STREAM | TOUCHES_MEMORY,                                   \
      gpuctx_adapter_copy(s->device, s->foreign_stream, s->large_host, 64, s->large_block, 64, 64, \
                          64))                                                                     \
    X(copy_batch, BLOCK | LARGE | TOUCHES_MEMORY, copy_batch(s))                                   \
    X(get_transfer_stats, 0, gpuctx_get_transfer_stats(&s->transfer_stats))                        \
    X(set_transfer_log, 0, gpuctx_set_transfer_log(NULL, NULL))                                    \
    X(create_host_buffer, CONTEXT, create_buffer(s, GPUCTX_MEMORY_HOST))                           \
    X(create_pinned_buffer, CONTEXT, create_buffer(s, GPUCTX_MEMORY_PINNED))                       \
    X(create_device_buffer, CONTEXT, create_buffer(s, GPUCTX_MEMORY_DEVICE))                       \
    X(create_managed_buffer, CONTEXT, create_buffer(s, GPUCTX_MEMORY_MANAGED))                     \
    X(buffer_wrap, FOREIGN_BUFFER,                                                                 \
      scene_ended(gpuctx_buffer_wrap(s->ctx, s->foreign_buffer, SCENE_BYTES, GPUCTX_OWNED, NULL,   \
                                     &s->new_buffer), &s->foreign_buffer))                         \
    X(buffer_retain, BUFFER | OTHER, retain_and_release(s))                                        \
    X(buffer_release, BUFFER, scene_ended(gpuctx_buffer_release(s->ctx, s->buffer), &s->buffer))   \
    X(managed_release, MANAGED_BUFFER,                                                             \
      scene_ended(gpuctx_buffer_release(s->ctx, s->buffer), &s->buffer))                           \
    X(buffer_get_info, BUFFER, gpuctx_buffer_get_info(s->buffer, &s->buffer_info))                 \
    X(buffer_resize, BUFFER, gpuctx_buffer_resize(s->ctx, s->buffer, 3 << 20))                     \
    X(host_resize, HOST_BUFFER, gpuctx_buffer_resize(s->ctx, s->host_buffer, 1 << 16))             \
    X(managed_resize, MANAGED_BUFFER | FREES_TO_DRIVER,                                            \
      gpuctx_buffer_resize(s->ctx, s->buffer, 2 << 20))                                            \
    X(buffer_detach, BUFFER, gpuctx_buffer_detach(s->buffer, &s->detached))                        \
    X(free_detached, FOREIGN_BUFFER | FREES_TO_DRIVER,                                             \
      scene_ended(gpuctx_buffer_free_detached(s->ctx, s->foreign_buffer), &s->foreign_buffer))     \
    X(to_device, HOST_BUFFER, gpuctx_buffer_to_device(s->ctx, s->host_buffer, &s->new_buffer))     \
    X(to_other_device, BUFFER | OTHER | TWO_DEVICES,                                               \
      gpuctx_buffer_to_device(s->other, s->buffer, &s->new_buffer))                                \
    X(to_host, BUFFER, gpuctx_buffer_to_host(s->ctx, s->buffer, &s->new_buffer))                   \
    X(share_to_device, MANAGED_BUFFER, gpuctx_buffer_to_device(s->ctx, s->buffer, &s->new_buffer)) \
    X(share_to_host, MANAGED_BUFFER, gpuctx_buffer_to_host(s->ctx, s->buffer, &s->new_buffer))     \
    X(buffer_copy, BUFFER | HOST_BUFFER,                                                           \
      gpuctx_buffer_copy(s->ctx, s->host_buffer, s->buffer, &s->out.bytes))                        \
    X(table_create, CONTEXT, table_becomes(s, "", gpuctx_table_create(s->ctx, 0, &s->table)))      \
    X(table_destroy, TABLE_CHANGED,                                                                \
      scene_ended(gpuctx_table_destroy(s->ctx, s->table), &s->table))                              \
    X(table_add, TABLE, table_becomes(s, "abce", scene_set_array(s, 'e', SCENE_BYTES)))            \
    X(table_change, TABLE, scene_set_array(s, 'a', SCENE_BYTES))                                   \
    X(table_remove, TABLE,                                                                         \
      table_becomes(s, "bc", gpuctx_table_remove(s->table, "a", &s->out.number)))                  \
    X(table_clear, TABLE, table_becomes(s, "", gpuctx_table_clear(s->table)))                      \
    X(table_names, TABLE, gpuctx_table_names(s->table, 0, NULL, &s->out.bytes))                    \
    X(table_update, TABLE_CHANGED, gpuctx_table_update(s->ctx, s->table))                          \
    X(table_find, TABLE_CHANGED, gpuctx_table_find(s->ctx, s->table, "d", &s->out.descriptor))     \
    X(table_get_args, TABLE_CHANGED, gpuctx_table_get_args(s->ctx, s->table, &s->out.args))        \
    X(captured_args, TABLE | CAPTURING, gpuctx_table_get_args(s->ctx, s->table, &s->out.args))     \
    X(table_get_info, TABLE, gpuctx_table_get_info(s->table, &s->table_info))
/* clang-format on */

DEFINE_OPERATIONS(data_operations, OPERATIONS);
