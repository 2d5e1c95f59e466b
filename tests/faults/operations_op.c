/* Ops, and what they need beside scratch. */
#include "faults/scene.h"

/* Its end has no second try, so the op is run whole. */
static gpuctx_status run_op(scene *s)
{
    gpuctx_op op;
    gpuctx_status status =
        gpuctx_op_begin(s->ctx, SCENE_BYTES, 4, GPUCTX_OP_RESULT | GPUCTX_OP_ERRORS, &op);
    return status == GPUCTX_OK ? gpuctx_op_end(&op, 0, NULL, 0) : status;
}

static gpuctx_status constant(scene *s)
{
    return gpuctx_op_constant(&s->op, s->pageable, 100, &s->out.constant);
}

static gpuctx_status fetch(scene *s)
{
    return gpuctx_result_fetch(s->ctx, s->block, SCENE_BYTES, &s->result);
}

/* clang-format off */
#define OPERATIONS(X)                                                                              \
    X(first_op, CONTEXT | MAKES_PARTS, run_op(s))                                                  \
    X(nested_op, OP, run_op(s))                                                                    \
    X(captured_op, CAPTURING, run_op(s))                                                           \
    X(constant, OP | MAKES_PARTS, constant(s))                                                     \
    X(captured_constant, OP | CAPTURING, constant(s))                                              \
    X(fetch, BLOCK | RESULT, fetch(s))                                                             \
    X(captured_fetch, BLOCK | CAPTURING, fetch(s))                                                 \
    X(errors_poll, OP, gpuctx_errors_poll(s->ctx))                                                 \
    X(scratch_drop, SCRATCH, gpuctx_scratch_drop(s->ctx, GPUCTX_REDUCTION))                        \
    X(free_anywhere, BLOCK, scene_ended(gpuctx_free_anywhere(s->block), &s->block))                \
    X(begin_group, CONTEXT, gpuctx_graph_begin_sharing(s->ctx, NULL))                              \
    X(join_group, GRAPH | SHARING, gpuctx_graph_begin_sharing(s->ctx, s->graph))                   \
    X(grow_group, GRAPH | SHARING | CAPTURING, gpuctx_malloc(s->ctx, 3 << 20, &s->new_block))      \
    X(launch_in_group, GRAPH | SHARING | OTHER, gpuctx_graph_launch(s->other, s->graph))           \
    X(graph_update, GRAPH | CAPTURING | ENDS_CAPTURE, gpuctx_graph_update(s->ctx, s->graph))       \
    X(malloc_exportable, IDLE_MEMORY, gpuctx_malloc_exportable(s->ctx, 3 << 20, &s->new_block))    \
    X(export, EXPORTED, gpuctx_export(s->exported, &s->new_descriptor.number))                     \
    X(import, EXPORTED, gpuctx_import(s->ctx, s->descriptor.number, SCENE_BYTES, &s->new_block))   \
    X(free_exported, EXPORTED, scene_ended(gpuctx_free(s->ctx, s->exported), &s->exported))
/* clang-format on */

DEFINE_OPERATIONS(op_operations, OPERATIONS);
