/* A request that would be refused without a word to the driver, after a fault that no call has
 * seen. The context has no stream, whose check for a capture might see it first. */
#include "support/support.h"

#include <gpuctx/adapters.h>

static gpuctx *ctx;
static gpuctx_table *table;

static gpuctx_status create_buffer(gpuctx_memory_kind kind, size_t bytes)
{
    return gpuctx_buffer_create(ctx, kind, bytes, &(gpuctx_buffer *){NULL});
}

static gpuctx_status fill_table(size_t bytes)
{
    gpuctx_status status = gpuctx_table_set(ctx, table, "a", NULL, bytes, 0);
    return status == GPUCTX_OK ? gpuctx_table_update(ctx, table) : status;
}

/* clang-format off */
#define REQUESTS(X)                                                                                \
    X(malloc, gpuctx_malloc(ctx, bytes, &ptr))                                                     \
    X(aligned, gpuctx_malloc_aligned(ctx, bytes, 4096, &ptr))                                      \
    X(async, gpuctx_malloc_async(NULL, bytes, &ptr))                                               \
    X(adapter, gpuctx_adapter_malloc(0, bytes, &ptr))                                              \
    X(adapter_async, gpuctx_adapter_malloc_async(0, NULL, bytes, &ptr))                            \
    X(reserve, gpuctx_reserve(0, bytes))                                                           \
    X(pinned, gpuctx_host_alloc(ctx, bytes, &ptr))                                                 \
    X(scratch, gpuctx_scratch(ctx, GPUCTX_ALLOCATION, bytes, &ptr))                                \
    X(tickets, gpuctx_tickets(ctx, bytes, &(unsigned *){NULL}))                                    \
    X(push, gpuctx_scratch_push(ctx, bytes, &ptr))                                                 \
    X(result, gpuctx_result_create(ctx, &(gpuctx_result){0}))                                      \
    X(errors, gpuctx_errors(ctx, &(gpuctx_error_slot *){NULL}))                                    \
    X(stream, gpuctx_exec_stream(ctx, &(gpuctx_stream){NULL}))                                     \
    X(device_buffer, create_buffer(GPUCTX_MEMORY_DEVICE, bytes))                                   \
    X(pinned_buffer, create_buffer(GPUCTX_MEMORY_PINNED, bytes))                                   \
    X(managed_buffer, create_buffer(GPUCTX_MEMORY_MANAGED, bytes))                                 \
    X(table, fill_table(bytes))
/* clang-format on */

#define REQUEST_FUNCTION(name, call)                                                               \
    static gpuctx_status ask_##name(size_t bytes)                                                  \
    {                                                                                              \
        void *ptr = NULL;                                                                          \
        (void)ptr, (void)bytes;                                                                    \
        return (call);                                                                             \
    }
#define REQUEST_ENTRY(name, call) {#name, ask_##name},
REQUESTS(REQUEST_FUNCTION)

static const struct {
    const char *name;
    gpuctx_status (*ask)(size_t bytes);
} requests[] = {REQUESTS(REQUEST_ENTRY)};

static int count_call(int device, size_t bytes, void *calls)
{
    (void)device, (void)bytes;
    test_raise(calls);
    return 1;
}

static void check_each_says_lost(size_t bytes, bool sealed)
{
    test_needs_host("the fault is injected");
    test_option("host_device_size", "256M");
    test_signal callbacks = {0};
    CHECK_OK(gpuctx_set_oom_callback(count_call, &callbacks));
    for (size_t i = 0; i < TEST_COUNT(requests); i++) {
        test_use_device(0);
        ctx = test_current();
        REQUIRE_OK(gpuctx_table_create(ctx, 1, &table));
        REQUIRE_OK(gpuctx_set_sealed(0, sealed));
        gx_host_inject_fault(0, GX_ILLEGAL_ADDRESS);
        if (!CHECK_STATUS(requests[i].ask(bytes), GPUCTX_ERR_DEVICE_LOST) ||
            !CHECK_THAT(gpuctx_last_code(), ==, GX_ILLEGAL_ADDRESS))
            FAIL("that was request `%s`", requests[i].name);
        CHECK_OK(gpuctx_table_destroy(NULL, table));
        CHECK_OK(gpuctx_shutdown());
        test_reset_device(0);
    }
    CHECK_THAT(test_raised(&callbacks), ==, 0);
    CHECK_OK(gpuctx_set_oom_callback(NULL, NULL));
}

static void over_the_limit(void)
{
    test_option("device_limit", "0");
    test_option("pinned_limit", "0");
    check_each_says_lost(GX_MIB, false);
}

static void on_a_sealed_device(void)
{
    check_each_says_lost(GX_MIB, true);
}

static void of_an_absurd_size(void)
{
    check_each_says_lost((size_t)1 << 45, false);
    check_each_says_lost((size_t)1 << 60, false);
    check_each_says_lost(SIZE_MAX, false);
}

static void looking_for_a_fault_breaks_no_capture(void)
{
    test_option("device_limit", "4M");
    test_use_device(0);
    gpuctx_stream stream = test_stream_create(0);
    test_capture_begin(stream, GX_MODE_GLOBAL);
    CHECK_STATUS(gpuctx_reserve(0, 8 * GX_MIB), GPUCTX_ERR_NO_MEMORY);
    CHECK_MESSAGE("device_limit");
    CHECK_THAT(test_capture_end(stream, NULL), ==, GX_SUCCESS);
    test_stream_destroy(stream);
}

static const char *const settings[] = {"backing=pages", "backing=slabs", NULL};

TEST_MAIN_FOR_EACH(settings, TEST_CASE(over_the_limit), TEST_CASE(on_a_sealed_device),
                   TEST_CASE(of_an_absurd_size), TEST_CASE(looking_for_a_fault_breaks_no_capture))
