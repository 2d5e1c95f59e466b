#include "support/internal.h"

#include <stdlib.h>
#include <string.h>

/* Runs one backend call, given as an expression, inside a scope. */
#define WITHIN(entering, call)                                                                     \
    do {                                                                                           \
        test_scope scope = (entering);                                                             \
        test_leave(scope, (call), __func__);                                                       \
    } while (0)
#define ON_DEVICE(device, call) WITHIN(test_enter_device(device), call)
#define ON_STREAM(stream, call) WITHIN(test_enter_stream(stream), call)

void test_start_library(void)
{
    int count;
    test_unwatched++;
    gpuctx_status status = gpuctx_device_count(&count);
    test_unwatched--;
    REQUIRE_OK(status);
}

void test_use_device(int device)
{
    if (device >= 0) {
        test_start_library();
        test_scope scope = test_enter_device(device);
        gx_code code = gx_driver.context_get_current(&scope.previous);
        test_leave(scope, code, __func__);
    } else if (test_backend_works()) {
        test_unwatched++;
        CHECK_THAT(gx_driver.context_set_current(NULL), ==, GX_SUCCESS);
        test_unwatched--;
    }
}

int test_current_device(void)
{
    int device = -1;
    test_unwatched++;
    if (!test_backend_works() || gx_driver.context_device(&device) != GX_SUCCESS)
        device = -1;
    test_unwatched--;
    return device;
}

static gpuctx_stream create_stream(int device, bool blocking)
{
    gpuctx_stream stream = NULL;
    test_start_library();
    ON_DEVICE(device, gx_driver.stream_create(blocking, false, &stream));
    return stream;
}

gpuctx_stream test_stream_create(int device)
{
    return create_stream(device, false);
}

gpuctx_stream test_blocking_stream_create(int device)
{
    return create_stream(device, true);
}

void test_stream_destroy(gpuctx_stream stream)
{
    ON_STREAM(stream, gx_driver.stream_destroy(stream));
}

void test_stream_sync(gpuctx_stream stream)
{
    ON_STREAM(stream, gx_driver.stream_sync(stream));
}

bool test_stream_idle(gpuctx_stream stream)
{
    test_scope scope = test_enter_stream(stream);
    gx_code code = gx_driver.stream_query(stream);
    test_leave(scope, code == GX_NOT_READY ? GX_SUCCESS : code, __func__);
    return code == GX_SUCCESS;
}

bool test_stream_finishes(gpuctx_stream stream, double milliseconds)
{
    double start = test_now_ms();
    while (!test_stream_idle(stream))
        if (!test_keep_waiting(start, milliseconds))
            return false;
    return true;
}

static gx_code order(gpuctx_stream waiter, gpuctx_stream signaller)
{
    gpuctx_native_event event;
    gx_code code = gx_driver.event_create(false, &event);
    if (code != GX_SUCCESS)
        return code;
    code = gx_driver.event_record(event, signaller);
    if (code == GX_SUCCESS)
        code = gx_driver.stream_wait(waiter, event, 0);
    gx_driver.event_destroy(event);
    return code;
}

void test_stream_order(gpuctx_stream waiter, gpuctx_stream signaller)
{
    ON_STREAM(signaller, order(waiter, signaller));
}

static gx_code allocate(gx_memory_kind kind, size_t bytes, void **ptr)
{
    switch (kind) {
    case GX_DEVICE:
        return gx_driver.device_alloc(bytes, ptr);
    case GX_MANAGED:
        return gx_driver.managed_alloc(bytes, ptr);
    case GX_PINNED:
        return gx_driver.pinned_alloc(bytes, ptr);
    default:
        *ptr = malloc(bytes);
        return *ptr ? GX_SUCCESS : GX_OUT_OF_MEMORY;
    }
}

void *test_buffer_create(gx_memory_kind kind, int device, size_t bytes)
{
    void *ptr = NULL;
    test_start_library();
    ON_DEVICE(device, allocate(kind, bytes, &ptr));
    return ptr;
}

void *test_device_buffer_try(int device, size_t bytes)
{
    void *ptr = NULL;
    test_start_library();
    test_scope scope = test_enter_device(device);
    gx_code code = gx_driver.device_alloc(bytes, &ptr);
    test_leave(scope, code == GX_OUT_OF_MEMORY ? GX_SUCCESS : code, __func__);
    return code == GX_SUCCESS ? ptr : NULL;
}

void test_buffer_destroy(void *ptr)
{
    gx_pointer_info info = {.kind = GX_PAGEABLE};
    test_unwatched++;
    gx_code code = gx_driver.pointer_info(ptr, &info);
    test_unwatched--;
    REQUIRE(CHECK_THAT(code, ==, GX_SUCCESS));
    if (info.kind == GX_PAGEABLE) {
        free(ptr);
        return;
    }
    test_scope scope = test_enter_device(info.device);
    code = info.kind == GX_PINNED ? gx_driver.pinned_free(ptr) : gx_driver.device_free(ptr);
    test_leave(scope, code, __func__);
}

void test_fill(gpuctx_stream stream, void *dst, int byte, size_t bytes)
{
    ON_STREAM(stream, gx_driver.fill(dst, byte, bytes, stream));
}

void test_copy(gpuctx_stream stream, void *dst, const void *src, size_t bytes)
{
    ON_STREAM(stream, gx_driver.copy(dst, src, bytes, stream));
}

void test_launch(gpuctx_stream stream, void (*fn)(void *arg), void *arg)
{
    ON_STREAM(stream, gx_driver.launch_host(stream, fn, arg));
}

void test_read(gpuctx_stream stream, void *host, const void *src, size_t bytes)
{
    test_copy(stream, host, src, bytes);
    test_stream_sync(stream);
}

void test_write(gpuctx_stream stream, void *dst, const void *host, size_t bytes)
{
    test_read(stream, dst, host, bytes);
}

bool test_all_bytes(gpuctx_stream stream, const void *src, int byte, size_t bytes)
{
    unsigned char *seen = __real_calloc(bytes + 1, 1);
    REQUIRE(seen);
    test_read(stream, seen, src, bytes);
    bool all =
        bytes == 0 || (seen[0] == (unsigned char)byte && memcmp(seen, seen + 1, bytes - 1) == 0);
    __real_free(seen);
    return all;
}

void test_capture_begin(gpuctx_stream stream, int mode)
{
    ON_STREAM(stream, gx_driver.capture_begin(stream, mode));
}

int test_capture_status(gpuctx_stream stream)
{
    int status = -1;
    test_unwatched++;
    CHECK_THAT(gx_driver.capture_status(stream, &status), ==, GX_SUCCESS);
    test_unwatched--;
    return status;
}

gx_code test_capture_end(gpuctx_stream stream, test_graph *graph)
{
    test_graph made = {0};
    test_unwatched++;
    gx_code code = gx_driver.capture_end(stream, &made.graph);
    test_unwatched--;
    if (code != GX_SUCCESS)
        return code;
    test_scope scope = test_enter_stream(stream);
    code = gx_driver.context_device(&made.device);
    if (code == GX_SUCCESS && graph)
        code = gx_driver.graph_instantiate(made.graph, &made.exec);
    if (code == GX_SUCCESS && graph)
        *graph = made;
    else
        gx_driver.graph_destroy(made.graph);
    test_leave(scope, GX_SUCCESS, __func__);
    return code;
}

void test_graph_launch(const test_graph *graph, gpuctx_stream stream)
{
    ON_STREAM(stream, gx_driver.graph_launch(graph->exec, stream));
}

void test_graph_destroy(test_graph *graph)
{
    test_scope scope = test_enter_device(graph->device);
    gx_code code = graph->exec ? gx_driver.exec_destroy(graph->exec) : GX_SUCCESS;
    if (code == GX_SUCCESS && graph->graph)
        code = gx_driver.graph_destroy(graph->graph);
    *graph = (test_graph){0};
    test_leave(scope, code, __func__);
}

void test_reset_device(int device)
{
    REQUIRE(test_on_host());
    gx_host_losses losses = gx_host_reset_device(device);
    test_adjust_live(TEST_STREAMS, -losses.streams);
    test_adjust_live(TEST_EVENTS, -losses.events);
    test_adjust_live(TEST_EXECS, -losses.execs);
    test_adjust_live(TEST_DEVICE_BUFFERS, -losses.device_buffers);
    test_adjust_live(TEST_PINNED_BUFFERS, -losses.pinned_buffers);
}
