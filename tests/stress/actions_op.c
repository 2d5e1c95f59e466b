/* Actions on ops, constants, fetched results, graphs that share or change, and exported blocks. */
#include "stress/stress.h"

#include <string.h>
#include <unistd.h>

enum { DEEPEST_OP = 3, CONSTANT_KINDS = 40, MOST_TICKETS = 2048, FETCHED_BYTES = 4096 };

static block workspace_of(const gpuctx_op *op, size_t bytes)
{
    return (block){op->workspace, bytes, 0, gpuctx_device(op->ctx)};
}

/* There are few kinds, so threads meet each other's, and more than fit in one edition. */
static bool ask_for_constant(worker *w, const gpuctx_op *op, block *constant)
{
    const void *address = NULL;
    const size_t kind = 1 + pick(w, CONSTANT_KINDS);
    const size_t bytes = kind * CONSTANT_LIMIT / 4 / CONSTANT_KINDS;
    memset(w->host, (int)kind, bytes);
    if (!GOT(gpuctx_op_constant(op, w->host, bytes, &address)))
        return false;
    *constant = (block){(void *)(uintptr_t)address, bytes, (int)kind, gpuctx_device(op->ctx)};
    return true;
}

/* The inner ops may outgrow the tickets and the edition that this one has. */
static bool run_op(worker *w, size_t depth)
{
    const size_t bytes = test_random_size(&w->random, 1, MAX_BLOCK_BYTES / DEEPEST_OP);
    const size_t tickets = test_random_size(&w->random, 1, MOST_TICKETS);
    gpuctx_op op;
    if (!GOT(
            gpuctx_op_begin(pick(w, 2) ? w->ctx : NULL, bytes, tickets, (unsigned)pick(w, 4), &op)))
        return false;
    block workspace = workspace_of(&op, bytes);
    block constant;
    block_fill(w, op.ctx, &workspace);
    bool done = ask_for_constant(w, &op, &constant) && (depth == 1 || run_op(w, depth - 1));
    if (done) {
        block_verify(w, op.ctx, &constant);
        block_verify(w, op.ctx, &workspace);
        block_verify(w, op.ctx, &(block){op.tickets, tickets * sizeof *op.tickets, 0, 0});
    }
    CHECK_OK(gpuctx_launch_host(op.ctx, sleep_briefly, NULL));
    CHECK_OK(gpuctx_fill(op.ctx, op.workspace, SPOILED, bytes));
    CHECK_OK(op.result.slot ? gpuctx_op_cancel(&op, GPUCTX_OK) : gpuctx_op_end(&op, 0, NULL, 0));
    return done;
}

static bool nest_ops(worker *w)
{
    return run_op(w, 1 + pick(w, DEEPEST_OP));
}

static bool check_fetched(worker *w, gpuctx *ctx, gpuctx_result result, const block *source)
{
    return CHECK_OK(gpuctx_result_wait(ctx, result, w->host, source->bytes)) &&
           CHECK(all_bytes(w->host, source->byte, source->bytes));
}

/* The op is over, and another may have replaced the edition, before the copy runs. */
static bool fetch_constant(worker *w)
{
    gpuctx_op op;
    block constant;
    if (!GOT(gpuctx_op_begin(w->ctx, 0, 0, 0, &op)))
        return false;
    CHECK_OK(gpuctx_launch_host(w->ctx, sleep_briefly, NULL));
    bool done = ask_for_constant(w, &op, &constant) &&
                GOT(gpuctx_result_fetch(w->ctx, constant.ptr, constant.bytes, &op.result));
    CHECK_OK(gpuctx_op_end(&op, 0, NULL, 0));
    if (!done)
        return false;
    (void)run_op(w, 1);
    return pick(w, 4) ? check_fetched(w, w->ctx, op.result, &constant)
                      : CHECK_OK(gpuctx_result_discard(w->ctx, op.result));
}

static void free_without_context(void *ptr)
{
    CHECK_OK(gpuctx_free_anywhere(ptr));
}

static void spoil_and_free_anywhere(worker *w, const block *b)
{
    CHECK_OK(gpuctx_launch_host(w->ctx, sleep_briefly, NULL));
    CHECK_OK(gpuctx_fill(w->ctx, b->ptr, SPOILED, b->bytes));
    if (pick(w, 2))
        test_thread_join(test_thread_start(free_without_context, b->ptr));
    else
        CHECK_OK(gpuctx_free_anywhere(b->ptr));
}

static bool free_anywhere(worker *w)
{
    block b;
    if (!block_create(w, w->ctx, &b))
        return false;
    block_verify(w, w->ctx, &b);
    spoil_and_free_anywhere(w, &b);
    return true;
}

static bool drop_scratch(worker *w)
{
    block b = {.bytes = test_random_size(&w->random, 1, MAX_BLOCK_BYTES),
               .device = gpuctx_device(w->ctx)};
    gpuctx_result result;
    if (!GOT(gpuctx_scratch(w->ctx, GPUCTX_ALLOCATION, b.bytes, &b.ptr)))
        return false;
    block_fill(w, w->ctx, &b);
    b.bytes = b.bytes < FETCHED_BYTES ? b.bytes : FETCHED_BYTES;
    bool done = GOT(gpuctx_result_fetch(w->ctx, b.ptr, b.bytes, &result));
    CHECK_OK(gpuctx_scratch_drop(w->ctx, GPUCTX_ALLOCATION));
    return done && check_fetched(w, w->ctx, result, &b);
}

/* A graph that passes a constant through its workspace, and fetches it from there. */
typedef struct relay {
    gpuctx_graph *graph;
    gpuctx_result result;
    block constant;
} relay;

static bool queue_relay(worker *w, relay *r)
{
    gpuctx_op op;
    const size_t bytes = test_random_size(&w->random, CONSTANT_LIMIT, MAX_BLOCK_BYTES);
    if (!GOT(gpuctx_op_begin(w->ctx, bytes, 0, 0, &op)))
        return false;
    bool done = ask_for_constant(w, &op, &r->constant);
    if (done) {
        CHECK_OK(gpuctx_copy(w->ctx, op.workspace, r->constant.ptr, r->constant.bytes));
        CHECK_OK(gpuctx_launch_host(w->ctx, sleep_briefly, NULL));
        done = GOT(gpuctx_result_fetch(w->ctx, op.workspace, r->constant.bytes, &r->result));
        CHECK_OK(gpuctx_fill(w->ctx, op.workspace, SPOILED, bytes));
    }
    CHECK_OK(gpuctx_op_end(&op, 0, NULL, 0));
    return done;
}

/* Updates the graph if there is one. */
static bool capture_relay(worker *w, gpuctx_graph *other, relay *r)
{
    relay next = {.graph = r->graph};
    REQUIRE_OK(gpuctx_graph_begin_sharing(w->ctx, other));
    if (!queue_relay(w, &next)) {
        CHECK_OK(gpuctx_graph_end(w->ctx, NULL));
        return false;
    }
    REQUIRE_OK(next.graph ? gpuctx_graph_update(w->ctx, next.graph)
                          : gpuctx_graph_end(w->ctx, &next.graph));
    *r = next;
    return true;
}

static void replay_relay(gpuctx *ctx, const relay *r)
{
    unsigned char value[CONSTANT_LIMIT];
    if (CHECK_OK(gpuctx_graph_launch(ctx, r->graph)) &&
        CHECK_OK(gpuctx_result_wait(ctx, r->result, value, r->constant.bytes)))
        CHECK(all_bytes(value, r->constant.byte, r->constant.bytes));
}

static void replay_elsewhere(void *arg)
{
    const relay *r = arg;
    REQUIRE_OK(gpuctx_set_device(r->constant.device));
    for (int i = 0; i < 2; i++)
        replay_relay(test_current(), r);
    CHECK_OK(gpuctx_graph_launch(test_current(), r->graph));
    CHECK_OK(gpuctx_graph_destroy(r->graph));
}

/* One graph of a group is replayed and destroyed on another thread, while the other changes. */
static bool share_and_update(worker *w)
{
    relay ours = {0}, theirs = {0};
    bool done = capture_relay(w, NULL, &ours) && capture_relay(w, ours.graph, &theirs);
    if (done) {
        pthread_t thread = test_thread_start(replay_elsewhere, &theirs);
        replay_relay(w->ctx, &ours);
        CHECK_OK(gpuctx_graph_launch(w->ctx, ours.graph));
        done = capture_relay(w, pick(w, 4) ? ours.graph : NULL, &ours);
        replay_relay(w->ctx, &ours);
        test_thread_join(thread);
    }
    CHECK_OK(gpuctx_graph_destroy(ours.graph));
    return done;
}

static bool import_and_verify(worker *w, const block *exported)
{
    block imported = *exported;
    int descriptor = -1;
    REQUIRE_OK(gpuctx_export(exported->ptr, &descriptor));
    bool done = GOT(gpuctx_import(w->ctx, descriptor, imported.bytes, &imported.ptr));
    close(descriptor);
    if (done) {
        CHECK_OK(gpuctx_sync(w->ctx));
        block_verify(w, w->ctx, &imported);
        block_destroy(w, w->ctx, &imported);
    }
    return done;
}

static bool export_and_import(worker *w)
{
    block b = {.bytes = test_random_size(&w->random, 1, MAX_BLOCK_BYTES),
               .device = gpuctx_device(w->ctx)};
    gpuctx_status status = gpuctx_malloc_exportable(w->ctx, b.bytes, &b.ptr);
    if (status == GPUCTX_ERR_STATE && !test_on_host())
        return true; /* the device cannot export, and the run must not wait for it to */
    if (!GOT(status))
        return false;
    block_fill(w, w->ctx, &b);
    bool done = import_and_verify(w, &b);
    spoil_and_free_anywhere(w, &b);
    return done;
}

const action op_actions[] = {{"nest ops", 10, nest_ops},
                             {"fetch a constant", 6, fetch_constant},
                             {"free anywhere", 4, free_anywhere},
                             {"drop scratch", 2, drop_scratch},
                             {"share and update graphs", 4, share_and_update},
                             {"export and import", 3, export_and_import},
                             {NULL, 0, NULL}};
