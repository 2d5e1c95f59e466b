/* A burst, from its first plain launches to a graph with a library call in it, or on the host
 * backend to a resident kernel. */
#include "faults/scene.h"

#include "context/state.h"

#include <string.h>

enum { STEPS = 5, WORDS = 64 };

static gpuctx_status joining_call(gpuctx *ctx, gpuctx_stream stream, const void *key)
{
    const uint32_t a = 0;
    const gpuctx_argument arguments[] = {{key, sizeof(uint32_t *)}, GPUCTX_ARGUMENT(a)};
    gpuctx_launch launch = test_kernel(1);
    launch.arguments = arguments;
    launch.argument_count = TEST_COUNT(arguments);
    gx_code code = gx_driver.launch(&launch, stream);
    return gx_check(ctx->device, code, "the library's launch");
}

static gpuctx_status launch_step(gpuctx *ctx, uint32_t *word, uint32_t a)
{
    const gpuctx_argument arguments[] = {GPUCTX_ARGUMENT(word), GPUCTX_ARGUMENT(a)};
    gpuctx_launch launch = test_kernel(0);
    gpuctx_op op;
    gpuctx_status status = gpuctx_op_begin(ctx, 0, 0, GPUCTX_OP_NO_STREAM, &op);
    if (status)
        return status;
    launch.arguments = arguments;
    launch.argument_count = TEST_COUNT(arguments);
    if ((status = gpuctx_op_launch(&op, &launch)) ||
        (status = gpuctx_op_call(&op, joining_call, &word, sizeof word)) ||
        (status = a % 2 ? gpuctx_op_stream(&op) : gpuctx_burst_flush(ctx)))
        return gpuctx_op_cancel(&op, status);
    return gpuctx_op_end(&op, 0, NULL, 0);
}

typedef struct closure {
    uint32_t *word, a;
} closure;

static void fold_twice(const void *given)
{
    const closure *fold = given;
    *fold->word = test_folded(test_folded(*fold->word, 0, fold->a), 1, 0);
}

/* The first goes alone, and the sync makes its address known to the others. */
static gpuctx_status body_step(gpuctx *ctx, uint32_t *word, uint32_t a)
{
    static uint64_t id;
    const closure fold = {word, a};
    gpuctx_op op;
    gpuctx_status status = gpuctx_op_begin(ctx, 0, 0, GPUCTX_OP_NO_STREAM, &op);
    if (status)
        return status;
    test_favour_resident(ctx);
    status =
        gpuctx_op_run(&op, &(gpuctx_body){.id = &id, .host = fold_twice}, 1, &fold, sizeof fold);
    if (status || (a == 0 && (status = gpuctx_sync(ctx))))
        return gpuctx_op_cancel(&op, status);
    return gpuctx_op_end(&op, 0, NULL, 0);
}

/* Unless a call says otherwise, each launch has run once. A host kernel can write any memory, and
 * a word is not used again while a failed run may still write it. */
static gpuctx_status run_steps(scene *s, bool as_bodies)
{
    static _Atomic uint32_t runs;
    static uint32_t words[WORDS];
    const bool on_host = strcmp(gx_driver.name, "host") == 0;
    uint32_t *word = on_host ? &words[runs++ % WORDS] : s->foreign_buffer;
    uint32_t expected = on_host ? *word : 0;
    test_stop_burst_clock();
    gpuctx_status status = gpuctx_burst_begin(s->ctx);
    if (status)
        return status;
    for (uint32_t i = 0; status == GPUCTX_OK && i < STEPS; i++) {
        status = (as_bodies && on_host ? body_step : launch_step)(s->ctx, word, i);
        expected = test_folded(test_folded(expected, 0, i), 1, 0);
    }
    if ((status = gpuctx_burst_end(s->ctx, status)) || (status = gpuctx_sync(s->ctx))) {
        /* Where calls keep failing, a refused launch may be a second failure. */
        s->ctx->burst.refusal.code = GX_SUCCESS;
        return status;
    }
    if (on_host)
        CHECK_THAT(*word, ==, expected);
    return GPUCTX_OK;
}

#define NEEDS (CONTEXT | FOREIGN_BUFFER | KERNELS | TOUCHES_MEMORY)
#define OPERATIONS(X)                                                                              \
    X(burst, NEEDS, run_steps(s, false)) X(resident, NEEDS | MAKES_PARTS, run_steps(s, true))

DEFINE_OPERATIONS(burst_operations, OPERATIONS);
