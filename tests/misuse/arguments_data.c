/* NULL and out-of-range arguments to copies, buffers and tables. */
#include "misuse/refused.h"

#include <string.h>

static void copies(void)
{
    scene_open(&s, 0, BLOCK);
    REFUSED(gpuctx_copy(NULL, s.block, s.pageable, 1));
    REFUSED(gpuctx_copy(s.ctx, NULL, s.pageable, 1));
    REFUSED(gpuctx_copy(s.ctx, s.block, NULL, 1));
    REFUSED(gpuctx_copy(s.ctx, s.block, s.pageable, SIZE_MAX));
    REFUSED(gpuctx_copy(s.ctx, s.pageable, (char *)s.block + 1, SCENE_BYTES));
    REFUSED(gpuctx_copy_on(NULL, GPUCTX_EXEC, s.block, s.pageable, 1));
    REFUSED(gpuctx_copy_on(s.ctx, TOO_HIGH, s.block, s.pageable, 1));
    REFUSED(gpuctx_copy_on(s.ctx, GPUCTX_SPECIAL, NULL, s.pageable, 1));
    REFUSED(gpuctx_copy_on(s.ctx, GPUCTX_SPECIAL, s.block, NULL, 1));
    REFUSED(gpuctx_copy_2d(NULL, GPUCTX_EXEC, s.block, 8, s.pageable, 8, 8, 2));
    REFUSED(gpuctx_copy_2d(s.ctx, NEGATIVE, s.block, 8, s.pageable, 8, 8, 2));
    REFUSED(gpuctx_copy_2d(s.ctx, GPUCTX_EXEC, NULL, 8, s.pageable, 8, 8, 2));
    REFUSED(gpuctx_copy_2d(s.ctx, GPUCTX_EXEC, s.block, 8, NULL, 8, 8, 2));
    REFUSED(gpuctx_copy_2d(s.ctx, GPUCTX_EXEC, s.block, 7, s.pageable, 8, 8, 2));
    REFUSED(gpuctx_copy_2d(s.ctx, GPUCTX_EXEC, s.block, 8, s.pageable, 7, 8, 2));
    REFUSED(gpuctx_copy_2d(s.ctx, GPUCTX_EXEC, s.block, SIZE_MAX / 2 + 9, s.pageable, 8, 8, 3));
    REFUSED(gpuctx_copy_2d(s.ctx, GPUCTX_EXEC, s.block, 8, s.pageable, 8, 8, SIZE_MAX / 8 + 2));

    const gpuctx_copy_item items[] = {{s.block, s.pageable, 8}, {NULL, s.pageable, 8}};
    REFUSED(gpuctx_copy_batch(NULL, GPUCTX_EXEC, 1, items));
    REFUSED(gpuctx_copy_batch(s.ctx, TOO_HIGH, 1, items));
    REFUSED(gpuctx_copy_batch(s.ctx, GPUCTX_EXEC, 1, NULL));
    REFUSED(gpuctx_copy_batch(s.ctx, GPUCTX_EXEC, 2, items));
    REFUSED(gpuctx_get_transfer_stats(NULL));
    s.transfer_stats.struct_size = 0;
    REFUSED(gpuctx_get_transfer_stats(&s.transfer_stats));
    CHECK_OK(gpuctx_set_transfer_log(NULL, &s));
    finish_scene();
}

static void buffers(void)
{
    scene_open(&s, 0, BUFFER | HOST_BUFFER | BLOCK);
    REFUSED(gpuctx_buffer_create(NULL, GPUCTX_MEMORY_DEVICE, 1, &s.new_buffer));
    REFUSED(gpuctx_buffer_create(s.ctx, GPUCTX_MEMORY_MANAGED + 1, 1, &s.new_buffer));
    REFUSED(gpuctx_buffer_create(s.ctx, GPUCTX_MEMORY_DEVICE, 1, NULL));
    REFUSED(gpuctx_buffer_wrap(NULL, s.block, 1, GPUCTX_BORROWED, NULL, &s.new_buffer));
    REFUSED(gpuctx_buffer_wrap(s.ctx, NULL, 1, GPUCTX_BORROWED, NULL, &s.new_buffer));
    REFUSED(gpuctx_buffer_wrap(s.ctx, s.block, SIZE_MAX, GPUCTX_BORROWED, NULL, &s.new_buffer));
    REFUSED(gpuctx_buffer_wrap(s.ctx, s.block, 1, TOO_HIGH, NULL, &s.new_buffer));
    REFUSED(gpuctx_buffer_wrap(s.ctx, s.block, 1, GPUCTX_OWNED, NULL, NULL));
    REFUSED(gpuctx_buffer_retain(NULL));
    CHECK_OK(gpuctx_buffer_release(NULL, NULL));
    CHECK(gpuctx_buffer_data(NULL) == NULL && gpuctx_buffer_size(NULL) == 0);
    REFUSED(gpuctx_buffer_get_info(NULL, &s.buffer_info));
    REFUSED(gpuctx_buffer_get_info(s.buffer, NULL));
    s.buffer_info.struct_size = 0;
    REFUSED(gpuctx_buffer_get_info(s.buffer, &s.buffer_info));
    REFUSED(gpuctx_buffer_resize(NULL, s.buffer, 1));
    REFUSED(gpuctx_buffer_resize(s.ctx, NULL, 1));
    REFUSED(gpuctx_buffer_detach(NULL, &s.detached));
    REFUSED(gpuctx_buffer_detach(s.buffer, NULL));
    REFUSED(gpuctx_buffer_free_detached(NULL, s.block));
    REFUSED(gpuctx_buffer_free_detached(s.ctx, (char *)s.block + 256));
    REFUSED(gpuctx_buffer_to_device(NULL, s.host_buffer, &s.new_buffer));
    REFUSED(gpuctx_buffer_to_device(s.ctx, NULL, &s.new_buffer));
    REFUSED(gpuctx_buffer_to_device(s.ctx, s.host_buffer, NULL));
    REFUSED(gpuctx_buffer_to_host(NULL, s.buffer, &s.new_buffer));
    REFUSED(gpuctx_buffer_to_host(s.ctx, NULL, &s.new_buffer));
    REFUSED(gpuctx_buffer_to_host(s.ctx, s.buffer, NULL));
    REFUSED(gpuctx_buffer_copy(NULL, s.buffer, s.host_buffer, &s.out.bytes));
    REFUSED(gpuctx_buffer_copy(s.ctx, NULL, s.host_buffer, &s.out.bytes));
    REFUSED(gpuctx_buffer_copy(s.ctx, s.buffer, NULL, &s.out.bytes));
    finish_scene();
}

static void tables(void)
{
    scene_open(&s, 0, TABLE_CHANGED);
    char too_long[GPUCTX_MAX_TABLE_NAME + 2] = {0};
    memset(too_long, 'x', GPUCTX_MAX_TABLE_NAME + 1);
    const char *const names[] = {NULL, "", too_long, "\xff"};
    for (size_t i = 0; i < TEST_COUNT(names); i++)
        REFUSED(gpuctx_table_set(s.ctx, s.table, names[i], s.pageable, 1, 0));
    REFUSED(gpuctx_table_create(NULL, 0, &s.table));
    REFUSED(gpuctx_table_create(s.ctx, GPUCTX_MAX_TABLE_BUFFERS + 1, &s.table));
    REFUSED(gpuctx_table_create(s.ctx, 0, NULL));
    CHECK_OK(gpuctx_table_destroy(NULL, NULL));
    REFUSED(gpuctx_table_set(NULL, s.table, "a", s.pageable, 1, 0));
    REFUSED(gpuctx_table_set(s.ctx, NULL, "a", s.pageable, 1, 0));
    REFUSED(gpuctx_table_set(s.ctx, s.table, "a", s.pageable, 1, 24));
    REFUSED(gpuctx_table_set(s.ctx, s.table, "a", s.pageable, 1, 2 * GPUCTX_MAX_TABLE_ALIGNMENT));
    REFUSED(gpuctx_table_remove(NULL, "a", &s.out.number));
    REFUSED(gpuctx_table_remove(s.table, NULL, &s.out.number));
    REFUSED(gpuctx_table_clear(NULL));
    REFUSED(gpuctx_table_names(NULL, 1, &s.out.text, &s.out.bytes));
    REFUSED(gpuctx_table_names(s.table, 1, NULL, &s.out.bytes));
    REFUSED(gpuctx_table_names(s.table, 1, &s.out.text, NULL));
    REFUSED(gpuctx_table_update(NULL, s.table));
    REFUSED(gpuctx_table_update(s.ctx, NULL));
    REFUSED(gpuctx_table_find(NULL, s.table, "a", &s.out.descriptor));
    REFUSED(gpuctx_table_find(s.ctx, NULL, "a", &s.out.descriptor));
    REFUSED(gpuctx_table_find(s.ctx, s.table, NULL, &s.out.descriptor));
    REFUSED(gpuctx_table_find(s.ctx, s.table, "a", NULL));
    REFUSED(gpuctx_table_get_args(NULL, s.table, &s.out.args));
    REFUSED(gpuctx_table_get_args(s.ctx, NULL, &s.out.args));
    REFUSED(gpuctx_table_get_args(s.ctx, s.table, NULL));
    REFUSED(gpuctx_table_get_info(NULL, &s.table_info));
    REFUSED(gpuctx_table_get_info(s.table, NULL));
    s.table_info.struct_size = 0;
    REFUSED(gpuctx_table_get_info(s.table, &s.table_info));
    finish_scene();
}

TEST_MAIN(TEST_CASE(copies), TEST_CASE(buffers), TEST_CASE(tables))
