#include "support/internal.h"

static const test_neighbour_calls *calls(void)
{
    static const test_neighbour_calls on_host = {gx_host_context_create, gx_host_context_destroy,
                                                 gx_host_capture_into,   gx_host_capture_branch,
                                                 gx_host_capture_alloc,  gx_host_set_blocking_sync};
#ifdef GX_HAVE_CUDA
    if (!test_on_host())
        return &test_cuda_neighbour;
#endif
    return &on_host;
}

gx_driver_context test_context_try(int device, bool green)
{
    test_start_library();
    test_scope scope = test_enter_device(device);
    gx_driver_context context = calls()->context_create(device, green);
    test_leave(scope, GX_SUCCESS, __func__);
    return context;
}

gx_driver_context test_context_create(int device, bool green)
{
    gx_driver_context context = test_context_try(device, green);
    if (!context)
        test_skip("this CUDA cannot make such a context");
    return context;
}

void test_context_destroy(gx_driver_context context)
{
    calls()->context_destroy(context);
}

void test_use_context(gx_driver_context context)
{
    test_unwatched++;
    CHECK_THAT(gx_driver.context_set_current(context), ==, GX_SUCCESS);
    test_unwatched--;
}

gpuctx_stream test_stream_create_here(void)
{
    gpuctx_stream stream = NULL;
    test_unwatched++;
    gx_code code = gx_driver.stream_create(false, false, &stream);
    test_unwatched--;
    REQUIRE(CHECK_THAT(code, ==, GX_SUCCESS));
    return stream;
}

static void leave_or_skip(test_scope scope, gx_code code, const char *what)
{
    test_leave(scope, code == GX_NOT_SUPPORTED ? GX_SUCCESS : code, what);
    if (code == GX_NOT_SUPPORTED)
        test_skip("this CUDA is too old for %s", what);
}

void test_capture_into(gpuctx_stream stream, gx_native_graph graph)
{
    test_scope scope = test_enter_stream(stream);
    gx_code code = calls()->capture_into(stream, graph);
    if (code == GX_NOT_SUPPORTED)
        CHECK_THAT(gx_driver.graph_destroy(graph), ==, GX_SUCCESS);
    leave_or_skip(scope, code, __func__);
    /* Its end will be counted as making one. */
    test_adjust_live(TEST_GRAPHS, -1);
}

void test_capture_branch(gpuctx_stream stream)
{
    test_scope scope = test_enter_stream(stream);
    leave_or_skip(scope, calls()->capture_branch(stream), __func__);
}

void *test_capture_alloc(gpuctx_stream stream, size_t bytes)
{
    void *ptr = NULL;
    test_scope scope = test_enter_stream(stream);
    leave_or_skip(scope, calls()->capture_alloc(stream, bytes, &ptr), __func__);
    test_adjust_live(TEST_DEVICE_BUFFERS, 1);
    return ptr;
}

void test_set_blocking_sync(bool on)
{
    test_start_library();
    test_scope scope = test_enter_device(0);
    calls()->set_blocking_sync(0, on);
    test_leave(scope, GX_SUCCESS, __func__);
}
