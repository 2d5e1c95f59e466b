/* NULL and out-of-range arguments to the library, contexts, scratch, ownership and results. */
#include "misuse/refused.h"

#include <limits.h>
#include <string.h>

static void do_nothing(void *arg)
{
    (void)arg;
}

static void library(void)
{
    scene_open(&s, 0, 0);
    REFUSED(gpuctx_set_option(NULL, "1"));
    REFUSED(gpuctx_set_option("", "1"));
    REFUSED(gpuctx_set_option("device_limit", "-1"));
    REFUSED(gpuctx_get_option(NULL, &s.option_info));
    REFUSED(gpuctx_get_option("debug", NULL));
    s.option_info.struct_size = 0;
    REFUSED(gpuctx_get_option("debug", &s.option_info));
    REFUSED(gpuctx_backend(NULL));
    const char *no_format = NULL;
    CHECK(gpuctx_fail(GPUCTX_ERR_KERNEL, 1, no_format, 0) != GPUCTX_OK);
    CHECK(gpuctx_option_name(SIZE_MAX) == NULL);
    CHECK(gpuctx_status_name(TOO_HIGH) != NULL && gpuctx_status_name(NEGATIVE) != NULL);
}

static void devices(void)
{
    scene_open(&s, 0, 0);
    int count;
    REQUIRE_OK(gpuctx_device_count(&count));
    const int wrong[] = {-1, count, GX_MAX_DEVICES, INT_MAX, INT_MIN};
    for (size_t i = 0; i < TEST_COUNT(wrong); i++) {
        REFUSED(gpuctx_set_device(wrong[i]));
        REFUSED(gpuctx_get_device_info(wrong[i], &s.device_info));
        REFUSED(gpuctx_create(wrong[i], &s.created));
        REFUSED(gpuctx_reserve(wrong[i], 1));
        REFUSED(gpuctx_trim(wrong[i], 0));
        REFUSED(gpuctx_enable_peer_access(wrong[i], 0));
        REFUSED(gpuctx_enable_peer_access(0, wrong[i]));
        REFUSED(gpuctx_set_sealed(wrong[i], 1));
        REFUSED(gpuctx_get_stats(wrong[i], &s.stats));
        REFUSED(gpuctx_get_available(wrong[i], &(size_t){0}));
        REFUSED(gpuctx_reset_peaks(wrong[i]));
    }
    REFUSED(gpuctx_get_available(0, NULL));
    REFUSED(gpuctx_device_count(NULL));
    REFUSED(gpuctx_get_device_info(0, NULL));
    s.device_info.struct_size = 1;
    REFUSED(gpuctx_get_device_info(0, &s.device_info));
    CHECK_THAT(test_current_device(), ==, -1);
}

static void contexts(void)
{
    scene_open(&s, 0, BLOCK);
    REFUSED(gpuctx_current(NULL));
    REFUSED(gpuctx_find_current(NULL));
    REFUSED(gpuctx_create(0, NULL));
    CHECK_OK(gpuctx_bind(NULL));
    REFUSED(gpuctx_sync(NULL));
    REFUSED(gpuctx_release(NULL));
    REFUSED(gpuctx_destroy(NULL));
    REFUSED(gpuctx_destroy(test_current()));
    CHECK_THAT(gpuctx_device(NULL), ==, -1);
    CHECK_THAT(gpuctx_multiprocessors(NULL), ==, -1);
    CHECK_THAT(gpuctx_is_initialized(NULL), ==, 0);
    REFUSED(gpuctx_exec_stream(NULL, &s.out.stream));
    REFUSED(gpuctx_exec_stream(s.ctx, NULL));
    REFUSED(gpuctx_special_stream(NULL, &s.out.stream));
    REFUSED(gpuctx_special_stream(s.ctx, NULL));
    REFUSED(gpuctx_fill(NULL, s.block, 0, 1));
    REFUSED(gpuctx_fill(s.ctx, NULL, 0, 1));
    REFUSED(gpuctx_fill(s.ctx, s.pageable, 0, 1));
    REFUSED(gpuctx_fill(s.ctx, s.block, 0, 2 * SCENE_BYTES));
    REFUSED(gpuctx_fill(s.ctx, s.block, 0, SIZE_MAX));
    REFUSED(gpuctx_launch_host(NULL, do_nothing, NULL));
    REFUSED(gpuctx_launch_host(s.ctx, NULL, NULL));
    REFUSED(gpuctx_launch_host_copy(NULL, do_nothing, s.pageable, 1));
    REFUSED(gpuctx_launch_host_copy(s.ctx, NULL, s.pageable, 1));
    REFUSED(gpuctx_launch_host_copy(s.ctx, do_nothing, NULL, 1));
    REFUSED(gpuctx_launch_host_copy(s.ctx, do_nothing, s.pageable, SIZE_MAX - 3));

    char label[GPUCTX_MAX_LABEL + 2] = {0};
    memset(label, 'x', GPUCTX_MAX_LABEL + 1);
    REFUSED(gpuctx_set_label(NULL, "label"));
    REFUSED(gpuctx_set_label(s.ctx, NULL));
    REFUSED(gpuctx_set_label(s.ctx, label));
    finish_scene();
}

static gpuctx_status never_create(gpuctx *ctx, void *user, void **object)
{
    FAIL("the constructor ran, with %p, %p and %p", (void *)ctx, user, (void *)object);
    return GPUCTX_ERR_STATE;
}

static void attachments(void)
{
    scene_open(&s, 0, CONTEXT);
    static const gpuctx_attachment_type good = {sizeof good, never_create, NULL, NULL};
    static const gpuctx_attachment_type unsized = {0, never_create, NULL, NULL};
    static const gpuctx_attachment_type empty = {sizeof empty, NULL, NULL, NULL};
    REFUSED(gpuctx_attachment(NULL, &good, &s.out.ptr));
    REFUSED(gpuctx_attachment(s.ctx, NULL, &s.out.ptr));
    REFUSED(gpuctx_attachment(s.ctx, &good, NULL));
    REFUSED(gpuctx_attachment(s.ctx, &unsized, &s.out.ptr));
    REFUSED(gpuctx_attachment(s.ctx, &empty, &s.out.ptr));
    finish_scene();
}

static void scratch(void)
{
    scene_open(&s, 0, SCRATCH | PUSHED);
    REFUSED(gpuctx_scratch(NULL, GPUCTX_SCALAR, 0, &s.out.ptr));
    REFUSED(gpuctx_scratch(s.ctx, GPUCTX_ALLOCATION + 1, 0, &s.out.ptr));
    REFUSED(gpuctx_scratch(s.ctx, NEGATIVE, 0, &s.out.ptr));
    REFUSED(gpuctx_scratch(s.ctx, GPUCTX_ALLOCATION, SCENE_BYTES, NULL));
    REFUSED(gpuctx_library_workspace(NULL, &(void *){NULL}, &(size_t){0}));
    REFUSED(gpuctx_library_workspace(s.ctx, NULL, &(size_t){0}));
    REFUSED(gpuctx_library_workspace(s.ctx, &(void *){NULL}, NULL));
    REFUSED(gpuctx_tickets(NULL, 1, &s.out.tickets));
    REFUSED(gpuctx_tickets(s.ctx, 1, NULL));
    REFUSED(gpuctx_scratch_mark(NULL, &s.mark));
    REFUSED(gpuctx_scratch_mark(s.ctx, NULL));
    REFUSED(gpuctx_scratch_push(NULL, 1, &s.out.ptr));
    REFUSED(gpuctx_scratch_push(s.ctx, 1, NULL));
    REFUSED(gpuctx_scratch_pop(NULL, s.mark));
    REFUSED(gpuctx_scratch_pop(s.ctx, UINT64_MAX));
    finish_scene();
}

static void never_release(void *resource, void *user)
{
    FAIL("the deleter ran, with %p and %p", resource, user);
}

static void ownership(void)
{
    scene_open(&s, 0, SCRATCH | OTHER | FOREIGN_BUFFER | FOREIGN_STREAM);
    const gpuctx_deleter deleter = {never_release, NULL};
    const gpuctx_ownership owned = GPUCTX_OWNED;
    const gpuctx_resource held = GPUCTX_RESOURCE_REDUCTION;
    void *buffer = s.foreign_buffer;
    REFUSED(gpuctx_adopt_scratch(NULL, GPUCTX_SCALAR, buffer, 256, owned, NULL));
    REFUSED(gpuctx_adopt_scratch(s.ctx, TOO_HIGH, buffer, 256, owned, NULL));
    REFUSED(gpuctx_adopt_scratch(s.ctx, GPUCTX_SCALAR, NULL, 256, owned, NULL));
    REFUSED(gpuctx_adopt_scratch(s.ctx, GPUCTX_SCALAR, buffer, 0, owned, NULL));
    REFUSED(gpuctx_adopt_scratch(s.ctx, GPUCTX_SCALAR, buffer, SIZE_MAX, owned, NULL));
    REFUSED(gpuctx_adopt_scratch(s.ctx, GPUCTX_SCALAR, buffer, 256, TOO_HIGH, NULL));
    REFUSED(gpuctx_adopt_scratch(s.ctx, GPUCTX_SCALAR, buffer, 256, GPUCTX_BORROWED, &deleter));
    REFUSED(gpuctx_adopt_stream(NULL, GPUCTX_EXEC, s.foreign_stream, owned, NULL));
    REFUSED(gpuctx_adopt_stream(s.ctx, TOO_HIGH, s.foreign_stream, owned, NULL));
    REFUSED(gpuctx_adopt_stream(s.ctx, GPUCTX_EXEC, NULL, owned, NULL));
    REFUSED(gpuctx_adopt_stream(s.ctx, GPUCTX_EXEC, GX_STREAM_PER_THREAD, GPUCTX_BORROWED, NULL));
    REFUSED(gpuctx_adopt_stream(s.ctx, GPUCTX_EXEC, s.foreign_stream, NEGATIVE, NULL));
    REFUSED(gpuctx_set_ownership(NULL, held, owned, NULL));
    REFUSED(gpuctx_set_ownership(s.ctx, TOO_HIGH, owned, NULL));
    REFUSED(gpuctx_set_ownership(s.ctx, held, TOO_HIGH, NULL));
    REFUSED(gpuctx_detach(NULL, held, &s.out.ptr));
    REFUSED(gpuctx_detach(s.ctx, NEGATIVE, &s.out.ptr));
    REFUSED(gpuctx_detach(s.ctx, held, NULL));
    REFUSED(gpuctx_get_resource_info(NULL, held, &s.resource_info));
    REFUSED(gpuctx_get_resource_info(s.ctx, GPUCTX_RESOURCE_SPECIAL_STREAM + 1, &s.resource_info));
    REFUSED(gpuctx_get_resource_info(s.ctx, held, NULL));
    s.resource_info.struct_size = SIZE_MAX;
    REFUSED(gpuctx_get_resource_info(s.ctx, held, &s.resource_info));
    REFUSED(gpuctx_move(NULL, s.ctx));
    REFUSED(gpuctx_move(s.ctx, NULL));
    REFUSED(gpuctx_move(s.ctx, s.ctx));
    REFUSED(gpuctx_borrow(NULL, s.ctx));
    REFUSED(gpuctx_borrow(s.ctx, NULL));
    REFUSED(gpuctx_borrow(s.ctx, s.ctx));
    CHECK(gpuctx_is_initialized(s.ctx));
    finish_scene();
}

static void results(void)
{
    scene_open(&s, 0, RESULT | OTHER);
    gpuctx_result bad[] = {{NULL, 0, 0}, s.result, s.result};
    bad[1].index = UINT32_MAX;
    bad[2].tag ^= 0x100;
    for (size_t i = 0; i < TEST_COUNT(bad); i++) {
        REFUSED(gpuctx_result_wait(s.ctx, bad[i], &s.out, 4));
        REFUSED(gpuctx_result_poll(s.ctx, bad[i], &s.out, 4));
        REFUSED(gpuctx_result_discard(s.ctx, bad[i]));
    }
    REFUSED(gpuctx_result_create(NULL, &s.result));
    REFUSED(gpuctx_result_create(s.ctx, NULL));
    REFUSED(gpuctx_result_wait(NULL, s.result, &s.out, 4));
    REFUSED(gpuctx_result_wait(s.other, s.result, &s.out, 4));
    REFUSED(gpuctx_result_wait(s.ctx, s.result, NULL, 4));
    REFUSED(gpuctx_result_wait(s.ctx, s.result, &s.out, GPUCTX_MAX_RESULT_BYTES + 1));
    REFUSED(gpuctx_result_poll(NULL, s.result, &s.out, 4));
    REFUSED(gpuctx_result_poll(s.ctx, s.result, NULL, 4));
    REFUSED(gpuctx_result_poll(s.ctx, s.result, &s.out, SIZE_MAX));
    REFUSED(gpuctx_result_discard(NULL, s.result));
    REFUSED(gpuctx_publish(bad[0], s.pageable, 4));
    REFUSED(gpuctx_publish(s.result, NULL, 4));
    REFUSED(gpuctx_publish(s.result, s.pageable, GPUCTX_MAX_RESULT_BYTES + 1));
    REFUSED(gpuctx_errors(NULL, &s.out.errors));
    REFUSED(gpuctx_errors(s.ctx, NULL));
    REFUSED(gpuctx_raise(NULL, 1, "message"));
    CHECK_OK(gpuctx_result_wait(s.ctx, s.result, &s.out.value, sizeof s.out.value));
    CHECK_THAT(s.out.value, ==, SCENE_VALUE);
    finish_scene();
}

static void ops(void)
{
    scene_open(&s, 0, OP | BLOCK | SCRATCH);
    gpuctx_op made_up = s.op;
    made_up.id++;
    const gpuctx_op bad[] = {{0}, made_up};
    for (size_t i = 0; i < TEST_COUNT(bad); i++) {
        REFUSED(gpuctx_op_end(&bad[i], 0, NULL, 0));
        REFUSED(gpuctx_op_constant(&bad[i], s.pageable, 4, &s.out.constant));
    }
    REFUSED(gpuctx_op_begin(s.ctx, 0, 0, 0, NULL));
    REFUSED(gpuctx_op_begin(s.ctx, 0, 0, 8, &s.op));
    REFUSED(gpuctx_op_begin(s.ctx, SIZE_MAX, 0, 0, &s.op));
    REFUSED(gpuctx_op_begin(s.ctx, 1, SIZE_MAX, GPUCTX_OP_RESULT, &s.op));
    REFUSED(gpuctx_op_end(NULL, 0, NULL, 0));
    CHECK_STATUS(gpuctx_op_cancel(NULL, GPUCTX_ERR_STATE), GPUCTX_ERR_STATE);
    REFUSED(gpuctx_op_constant(NULL, s.pageable, 4, &s.out.constant));
    REFUSED(gpuctx_op_constant(&s.op, NULL, 4, &s.out.constant));
    REFUSED(gpuctx_op_constant(&s.op, s.pageable, SIZE_MAX, &s.out.constant));
    REFUSED(gpuctx_op_constant(&s.op, s.pageable, 4, NULL));
    REFUSED(gpuctx_result_fetch(NULL, s.block, 4, &s.result));
    REFUSED(gpuctx_result_fetch(s.ctx, NULL, 4, &s.result));
    REFUSED(gpuctx_result_fetch(s.ctx, s.pageable, 4, &s.result));
    REFUSED(gpuctx_result_fetch(s.ctx, s.block, 0, &s.result));
    REFUSED(gpuctx_result_fetch(s.ctx, s.block, SCENE_BYTES + 1, &s.result));
    REFUSED(gpuctx_result_fetch(s.ctx, s.block, 4, NULL));
    REFUSED(gpuctx_errors_poll(NULL));
    REFUSED(gpuctx_scratch_drop(NULL, GPUCTX_SCALAR));
    REFUSED(gpuctx_scratch_drop(s.ctx, GPUCTX_ALLOCATION + 1));
    CHECK_OK(gpuctx_op_end(&s.op, 0, NULL, 0));
    finish_scene();
}

TEST_MAIN(TEST_CASE(library), TEST_CASE(devices), TEST_CASE(contexts), TEST_CASE(attachments),
          TEST_CASE(scratch), TEST_CASE(ownership), TEST_CASE(results), TEST_CASE(ops))
