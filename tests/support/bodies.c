#include "support/internal.h"

#include "context/state.h"

#include <limits.h>
#include <string.h>

#pragma weak test_cuda_bodies_load
#pragma weak test_cuda_body

static void on_host(const void *closure)
{
    const test_body *body = closure;
    for (size_t i = 0; body->gathered && i < TEST_GATHERED; i++)
        body->gathered[i] = body->zeroed[i * body->step];
    if (body->zeroed)
        memset(body->zeroed, 0, body->bytes);
    if (body->errors)
        CHECK_OK(gpuctx_raise(body->errors, body->code, "a body's error"));
    if (!body->word)
        return;
    const uint32_t folded = test_folded(*body->word, 0, body->a);
    if (body->result.slot)
        CHECK_OK(gpuctx_publish(body->result, &folded, sizeof folded));
    __atomic_store_n(body->word, folded, __ATOMIC_RELEASE);
}

bool test_bodies_prepare(void)
{
    static bool loaded;
    if (test_on_host() || loaded || !test_cuda_bodies_load)
        return test_on_host() || loaded;
    test_start_library();
    test_scope scope = test_enter_device(0);
    loaded = test_cuda_bodies_load();
    test_leave(scope, loaded ? GX_SUCCESS : GX_UNKNOWN, "loading the bodies");
    return true;
}

gpuctx_status test_op_body(gpuctx *ctx, unsigned blocks, test_body body)
{
    static uint64_t id;
    gpuctx_op op;
    gpuctx_status status = gpuctx_op_begin(ctx, 0, 0, GPUCTX_OP_NO_STREAM, &op);
    if (status)
        return status;
    status = strcmp(gx_driver.name, "host") == 0
                 ? gpuctx_op_run(&op, &(gpuctx_body){.id = &id, .host = on_host}, blocks, &body,
                                 sizeof body)
                 : test_cuda_body(&op, blocks, &body);
    return status ? gpuctx_op_cancel(&op, status) : gpuctx_op_end(&op, 0, NULL, 0);
}

void test_favour_resident(gpuctx *ctx)
{
    ctx->bodies.credit = INT_MAX;
}

gpuctx_status test_op_resident(gpuctx *ctx, test_body body)
{
    test_favour_resident(ctx);
    return test_op_body(ctx, 1, body);
}
