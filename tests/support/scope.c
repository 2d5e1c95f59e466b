#include "support/internal.h"

static test_scope enter(void)
{
    test_scope scope = {.mode = GX_MODE_RELAXED};
    test_unwatched++;
    gx_driver.context_get_current(&scope.previous);
    return scope;
}

static test_scope switch_to(test_scope scope, gx_driver_context context, gx_code code)
{
    if (code == GX_SUCCESS)
        code = gx_driver.context_set_current(context);
    gx_driver.capture_mode_exchange(&scope.mode);
    if (code != GX_SUCCESS)
        test_leave(scope, code, "selecting a device");
    return scope;
}

test_scope test_enter_device(int device)
{
    test_scope scope = enter();
    gx_driver_context context = NULL;
    gx_code code = gx_driver.context_retain(device, &context);
    return switch_to(scope, context, code);
}

test_scope test_enter_stream(gpuctx_stream stream)
{
    test_scope scope = enter();
    gx_driver_context context = NULL;
    gx_code code = gx_driver.stream_context(stream, &context);
    return switch_to(scope, context, code);
}

void test_leave(test_scope scope, gx_code code, const char *what)
{
    gx_driver.capture_mode_exchange(&scope.mode);
    gx_driver.context_set_current(scope.previous);
    test_unwatched--;
    if (code != GX_SUCCESS) {
        FAIL("%s gave %s (%d)", what, gx_driver.code_name(code), code);
        test_abandon(TEST_HERE, what);
    }
}
