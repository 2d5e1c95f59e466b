/* The spy's entries: each reports its call, passes it on, and counts the handles that came or went.
 */
#include "support/internal.h"

#include "device/device.h"

_Thread_local bool test_in_backend;

static gx_backend real;

/* A sticky fault is reported by a call that ends its handle all the same. */
static bool has_ended(gx_code code)
{
    return !gx_is_worth_retrying(code) && code != GX_CONTEXT_DESTROYED;
}

static void count_handles(gx_code code, test_handle_kind kind, int64_t change)
{
    if (change > 0 ? code == GX_SUCCESS : change < 0 && has_ended(code))
        test_adjust_live(kind, change);
}

#define NONE TEST_ALL_HANDLES, 0
#define PAGES(bytes) ((int64_t)((bytes) / GX_PAGE_BYTES))

/* Name, parameters, arguments, then the kind of handle and the change in their number. */
/* clang-format off */
#define ENTRIES(X)                                                                                 \
    X(device_properties, (int a, gx_device_properties *b), (a, b), NONE)                           \
    X(device_memory, (size_t *a, size_t *b), (a, b), NONE)                                         \
    X(peer_possible, (int a, int b, int *c), (a, b, c), NONE)                                      \
    X(peer_enable, (gx_driver_context a), (a), NONE)                                               \
    X(context_retain, (int a, gx_driver_context *b), (a, b), NONE)                                 \
    X(context_get_current, (gx_driver_context *a), (a), NONE)                                      \
    X(context_set_current, (gx_driver_context a), (a), NONE)                                       \
    X(context_id, (gx_driver_context a, gx_id *b), (a, b), NONE)                                   \
    X(context_device, (int *a), (a), NONE)                                                         \
    X(context_state, (int a, gx_context_state *b), (a, b), NONE)                                   \
    X(stream_flags, (gpuctx_stream a, unsigned *b), (a, b), NONE)                                  \
    X(stream_green_context, (gpuctx_stream a, gx_driver_context *b), (a, b), NONE)                                   \
    X(copy_peer, (gx_peer_rows a, gx_peer_rows b, size_t c, size_t d, gpuctx_stream e),            \
      (a, b, c, d, e), NONE)                                                                       \
    X(capture_front, (gpuctx_stream a, gx_native_graph *b, gx_nodes *c), (a, b, c), NONE)          \
    X(node_parents, (gx_native_graph a, gx_native_node b, gx_nodes *c), (a, b, c), NONE)           \
    X(context_sync, (void), (), NONE)                                                              \
    X(stream_create, (bool a, bool b, gpuctx_stream *c), (a, b, c), TEST_STREAMS, 1)               \
    X(stream_destroy, (gpuctx_stream a), (a), TEST_STREAMS, -1)                                    \
    X(stream_sync, (gpuctx_stream a), (a), NONE)                                                   \
    X(stream_query, (gpuctx_stream a), (a), NONE)                                                  \
    X(stream_wait, (gpuctx_stream a, gpuctx_native_event b, unsigned c), (a, b, c), NONE)          \
    X(stream_id, (gpuctx_stream a, gx_id *b), (a, b), NONE)                                        \
    X(stream_context, (gpuctx_stream a, gx_driver_context *b), (a, b), NONE)                       \
    X(launch_host, (gpuctx_stream a, void (*b)(void *), void *c), (a, b, c), NONE)                 \
    X(launch, (const gpuctx_launch *a, gpuctx_stream b), (a, b), NONE)                             \
    X(kernel_cluster, (const gpuctx_launch *a, int b, int *c), (a, b, c), NONE)                    \
    X(kernel_needs, (const gpuctx_launch *a, int b, int *c, int *d), (a, b, c, d), NONE)                  \
    X(event_create, (bool a, gpuctx_native_event *b), (a, b), TEST_EVENTS, 1)                      \
    X(event_destroy, (gpuctx_native_event a), (a), TEST_EVENTS, -1)                                \
    X(event_record, (gpuctx_native_event a, gpuctx_stream b), (a, b), NONE)                        \
    X(event_query, (gpuctx_native_event a), (a), NONE)                                             \
    X(event_sync, (gpuctx_native_event a), (a), NONE)                                              \
    X(event_elapsed, (float *a, gpuctx_native_event b, gpuctx_native_event c), (a, b, c), NONE)    \
    X(device_alloc, (size_t a, void **b), (a, b), TEST_DEVICE_BUFFERS, 1)                          \
    X(managed_alloc, (size_t a, void **b), (a, b), TEST_DEVICE_BUFFERS, 1)                         \
    X(device_free, (void *a), (a), TEST_DEVICE_BUFFERS, a ? -1 : 0)                                \
    X(pinned_alloc, (size_t a, void **b), (a, b), TEST_PINNED_BUFFERS, 1)                          \
    X(pinned_free, (void *a), (a), TEST_PINNED_BUFFERS, a ? -1 : 0)                                \
    X(pinned_device_address, (void *a, void **b), (a, b), NONE)                                    \
    X(range_reserve, (size_t a, void **b), (a, b), TEST_RANGES, 1)                                 \
    X(range_free, (void *a, size_t b), (a, b), TEST_RANGES, -1)                                    \
    X(piece_create, (gx_place a, size_t b, unsigned c, gx_piece *d), (a, b, c, d), TEST_PIECES, 1) \
    X(piece_release, (gx_piece a), (a), TEST_PIECES, -1)                                           \
    X(piece_map, (void *a, size_t b, gx_piece c), (a, b, c), TEST_MAPPED_PAGES, PAGES(b))          \
    X(pages_unmap, (void *a, size_t b), (a, b), TEST_MAPPED_PAGES, -PAGES(b))                      \
    X(pages_allow, (void *a, size_t b, gx_place c), (a, b, c), NONE)                               \
    X(piece_export, (void *a, int *b), (a, b), NONE)                                               \
    X(piece_import, (int a, gx_piece *b, int *c), (a, b, c), TEST_PIECES, 1)                       \
    X(pointer_info, (const void *a, gx_pointer_info *b), (a, b), NONE)                             \
    X(fill, (void *a, int b, size_t c, gpuctx_stream d), (a, b, c, d), NONE)                       \
    X(signal, (void *a, uint32_t b, gpuctx_stream c), (a, b, c), NONE)                             \
    X(copy, (void *a, const void *b, size_t c, gpuctx_stream d), (a, b, c, d), NONE)               \
    X(copy_2d, (void *a, size_t b, const void *c, size_t d, size_t e, size_t f, gpuctx_stream g),  \
      (a, b, c, d, e, f, g), NONE)                                                                 \
    X(copy_batch, (void **a, void **b, size_t *c, size_t d, gpuctx_stream e), (a, b, c, d, e), NONE) \
    X(managed_prefer, (void *a, size_t b, int c), (a, b, c), NONE)                                 \
    X(managed_prefetch, (void *a, size_t b, int c, gpuctx_stream d), (a, b, c, d), NONE)           \
    X(capture_mode_exchange, (int *a), (a), NONE)                                                  \
    X(capture_status, (gpuctx_stream a, int *b), (a, b), NONE)                                     \
    X(capture_info, (gpuctx_stream a, int *b, gx_id *c, gx_native_graph *d), (a, b, c, d), NONE)   \
    X(capture_begin, (gpuctx_stream a, int b), (a, b), NONE)                                       \
    X(capture_end, (gpuctx_stream a, gx_native_graph *b), (a, b), TEST_GRAPHS, 1)                  \
    X(graph_create, (gx_native_graph *a), (a), TEST_GRAPHS, 1)                                     \
    X(graph_add_launch, (gx_native_graph a, gx_native_node *b, const gpuctx_launch *c),            \
      (a, b, c), NONE)                                                                             \
    X(graph_add_copy_of, (gx_native_graph a, gx_native_node *b, gx_native_graph c),                \
      (a, b, c), NONE)                                                                             \
    X(exec_set_launch, (gx_native_exec a, gx_native_node b, const gpuctx_launch *c),               \
      (a, b, c), NONE)                                                                             \
    X(graph_examine, (gx_native_graph a, size_t *b, uint64_t *c), (a, b, c), NONE)                 \
    X(graph_clusters, (gx_native_graph a, int b, gx_clusters *c), (a, b, c), NONE)                 \
    X(graph_on_destroy, (gx_native_graph a, void (*b)(void *), void *c), (a, b, c), NONE)          \
    X(graph_instantiate, (gx_native_graph a, gx_native_exec *b), (a, b), TEST_EXECS, 1)            \
    X(graph_launch, (gx_native_exec a, gpuctx_stream b), (a, b), NONE)                             \
    X(exec_update, (gx_native_exec a, gx_native_graph b, int *c), (a, b, c), NONE)                            \
    X(graph_destroy, (gx_native_graph a), (a), TEST_GRAPHS, -1)                                    \
    X(exec_destroy, (gx_native_exec a), (a), TEST_EXECS, -1)
/* clang-format on */

#define DEFINE_ENTRY(name, parameters, arguments, ...)                                             \
    static gx_code spy_##name parameters                                                           \
    {                                                                                              \
        gx_code code = test_spy_on_call(CALL(name), #name);                                        \
        if (code != GX_SUCCESS)                                                                    \
            return code;                                                                           \
        const char *call_name = gx_call_name;                                                      \
        gx_call_name = test_unwatched ? NULL : call_name;                                          \
        test_in_backend = true;                                                                    \
        code = real.name arguments;                                                                \
        test_in_backend = false;                                                                   \
        gx_call_name = call_name;                                                                  \
        count_handles(code, __VA_ARGS__);                                                          \
        return code;                                                                               \
    }

ENTRIES(DEFINE_ENTRY)

#define INSTALL_ENTRY(name, ...) table->name = spy_##name;

void test_spy_wrap(gx_backend *table)
{
    real = *table;
    ENTRIES(INSTALL_ENTRY)
}

bool test_backend_works(void)
{
    return real.context_set_current && gx_driver.context_set_current;
}
