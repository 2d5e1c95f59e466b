/* The library, devices, contexts, scratch, ownership and results. */
#include "faults/scene.h"

#include <stdlib.h>

static void do_nothing(void *arg)
{
    (void)arg;
}

static gpuctx_status attachment_create(gpuctx *ctx, void *user, void **object)
{
    (void)ctx;
    (void)user;
    *object = malloc(1);
    return *object ? GPUCTX_OK : GPUCTX_ERR_NO_MEMORY;
}

static void attachment_destroy(void *object, void *user)
{
    (void)user;
    free(object);
}

static const gpuctx_attachment_type attachment = {sizeof attachment, attachment_create,
                                                  attachment_destroy, NULL};

static gpuctx_status find_current(scene *s)
{
    gpuctx_status status = gpuctx_find_current(&s->out.ctx);
    return status == GPUCTX_ERR_NOT_FOUND ? GPUCTX_OK : status;
}

static gpuctx_status read_result(scene *s,
                                 gpuctx_status (*read)(gpuctx *, gpuctx_result, void *, size_t))
{
    gpuctx_status status = read(s->ctx, s->result, &s->out.value, sizeof s->out.value);
    if (status == GPUCTX_OK)
        CHECK_THAT(s->out.value, ==, SCENE_VALUE);
    return status;
}

static gpuctx_status fetch_workspace(scene *s)
{
    return gpuctx_library_workspace(s->ctx, &(void *){NULL}, &(size_t){0});
}

/* clang-format off */
#define OPERATIONS(X)                                                                              \
    X(set_option, 0, gpuctx_set_option("stream_cache", "64"))                                      \
    X(get_option, 0, gpuctx_get_option("device_limit", &s->option_info))                           \
    X(backend, 0, gpuctx_backend(&s->out.text))                                                    \
    X(device_count, 0, gpuctx_device_count(&s->out.number))                                        \
    X(get_device_info, 0, gpuctx_get_device_info(s->device, &s->device_info))                      \
    X(set_device, 0, gpuctx_set_device(s->device))                                                 \
    X(current, USES_CURRENT_DEVICE, gpuctx_current(&s->out.ctx))                                   \
    X(place, USES_CURRENT_DEVICE | PLACES_THREAD, gpuctx_current(&s->out.ctx))                     \
    X(find_current, CONTEXT, find_current(s))                                                      \
    X(create, 0, gpuctx_create(s->device, &s->created))                                            \
    X(bind, CONTEXT, gpuctx_bind(s->ctx))                                                          \
    X(unbind, CONTEXT, gpuctx_bind(NULL))                                                          \
    X(sync, SCRATCH, gpuctx_sync(s->ctx))                                                          \
    X(release, SCRATCH | PUSHED | RESULT, gpuctx_release(s->ctx))                                  \
    X(destroy, SCRATCH | PUSHED | RESULT, scene_ended(gpuctx_destroy(s->ctx), &s->ctx))            \
    X(exec_stream, CONTEXT, gpuctx_exec_stream(s->ctx, &s->out.stream))                            \
    X(special_stream, CONTEXT, gpuctx_special_stream(s->ctx, &s->out.stream))                      \
    X(special_after_scratch, OTHER, gpuctx_special_stream(s->other, &s->out.stream))               \
    X(fill, BLOCK | TOUCHES_MEMORY,                                                                \
      block_becomes(s, 0x44, gpuctx_fill(s->ctx, s->block, 0x44, SCENE_BYTES)))                    \
    X(launch_host, CONTEXT, gpuctx_launch_host(s->ctx, do_nothing, NULL))                          \
    X(launch_host_copy, CONTEXT, gpuctx_launch_host_copy(s->ctx, do_nothing, s->pageable, 100))    \
    X(captured_host_copy, CAPTURING,                                                               \
      gpuctx_launch_host_copy(s->ctx, do_nothing, s->pageable, 100))                               \
    X(set_label, CONTEXT, gpuctx_set_label(s->ctx, "label"))                                       \
    X(attachment, CONTEXT, gpuctx_attachment(s->ctx, &attachment, &s->out.ptr))                    \
    X(reduction, CONTEXT, gpuctx_scratch(s->ctx, GPUCTX_REDUCTION, 128 << 10, &s->out.ptr))        \
    X(scalar, CONTEXT, gpuctx_scratch(s->ctx, GPUCTX_SCALAR, 0, &s->out.ptr))                      \
    X(grow_reduction, SCRATCH, gpuctx_scratch(s->ctx, GPUCTX_REDUCTION, 3 << 20, &s->out.ptr))     \
    X(grow_allocation, SCRATCH, gpuctx_scratch(s->ctx, GPUCTX_ALLOCATION, 3 << 20, &s->out.ptr))   \
    X(captured_scratch, CAPTURING,                                                                 \
      gpuctx_scratch(s->ctx, GPUCTX_REDUCTION, 128 << 10, &s->out.ptr))                            \
    X(library_workspace, CONTEXT | LEAVES_WORKSPACE, fetch_workspace(s))                           \
    X(captured_library_workspace, CAPTURING, fetch_workspace(s))                                   \
    X(tickets, CONTEXT, gpuctx_tickets(s->ctx, 4, &s->out.tickets))                                \
    X(captured_tickets, CAPTURING, gpuctx_tickets(s->ctx, 4, &s->out.tickets))                     \
    X(mark, CONTEXT, gpuctx_scratch_mark(s->ctx, &s->mark))                                        \
    X(push, CONTEXT, gpuctx_scratch_push(s->ctx, SCENE_BYTES, &s->out.ptr))                        \
    X(pop, PUSHED, gpuctx_scratch_pop(s->ctx, s->mark))                                            \
    X(borrow_buffer, SCRATCH | FOREIGN_BUFFER,                                                     \
      gpuctx_adopt_scratch(s->ctx, GPUCTX_ALLOCATION, s->foreign_buffer, SCENE_BYTES,              \
                           GPUCTX_BORROWED, NULL))                                                 \
    X(own_buffer, SCRATCH | FOREIGN_BUFFER,                                                        \
      scene_ended(gpuctx_adopt_scratch(s->ctx, GPUCTX_REDUCTION, s->foreign_buffer, SCENE_BYTES,   \
                                       GPUCTX_OWNED, NULL), &s->foreign_buffer))                   \
    X(own_stream, SCRATCH | FOREIGN_STREAM,                                                        \
      scene_ended(gpuctx_adopt_stream(s->ctx, GPUCTX_EXEC, s->foreign_stream, GPUCTX_OWNED, NULL), \
                  &s->foreign_stream))                                                             \
    X(set_ownership, SCRATCH,                                                                      \
      gpuctx_set_ownership(s->ctx, GPUCTX_RESOURCE_ALLOCATION, GPUCTX_OWNED, NULL))                \
    X(detach_buffer, SCRATCH, gpuctx_detach(s->ctx, GPUCTX_RESOURCE_ALLOCATION, &s->new_block))    \
    X(detach_stream, SCRATCH,                                                                      \
      gpuctx_detach(s->ctx, GPUCTX_RESOURCE_EXEC_STREAM, (void **)&s->foreign_stream))             \
    X(get_resource_info, SCRATCH,                                                                  \
      gpuctx_get_resource_info(s->ctx, GPUCTX_RESOURCE_REDUCTION, &s->resource_info))              \
    X(move, SCRATCH | OTHER, gpuctx_move(s->other, s->ctx))                                        \
    X(borrow, SCRATCH | OTHER, gpuctx_borrow(s->other, s->ctx))                                    \
    X(result_create, CONTEXT, gpuctx_result_create(s->ctx, &s->result))                            \
    X(captured_result, CAPTURING, gpuctx_result_create(s->ctx, &s->result))                        \
    X(result_wait, RESULT, read_result(s, gpuctx_result_wait))                                     \
    X(result_poll, RESULT, read_result(s, gpuctx_result_poll))                                     \
    X(result_discard, RESULT, gpuctx_result_discard(s->ctx, s->result))                            \
    X(errors, CONTEXT, gpuctx_errors(s->ctx, &s->out.errors))                                      \
    X(captured_errors, CAPTURING, gpuctx_errors(s->ctx, &s->out.errors))
/* clang-format on */

DEFINE_OPERATIONS(context_operations, OPERATIONS);
