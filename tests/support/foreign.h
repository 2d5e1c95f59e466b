/* What a user would do with plain CUDA calls, on either backend.
 *
 * These REQUIRE success unless they return a code. The spy counts
 * the handles that they make, but never counts, fails or stalls their calls. Only test_use_device
 * changes the current device. Default streams are those of the current device. */
#ifndef TEST_FOREIGN_H
#define TEST_FOREIGN_H

#include "backend/backend.h"

/* Fills gx_driver, and initialises no device. Only the helpers that make something call it. */
void test_start_library(void);

/* As cudaSetDevice; -1 leaves the thread with no current device. */
void test_use_device(int device);

/* -1 if there is none. */
int test_current_device(void);

gpuctx_stream test_stream_create(int device); /* non-blocking */
gpuctx_stream test_blocking_stream_create(int device);
void test_stream_destroy(gpuctx_stream stream);
void test_stream_sync(gpuctx_stream stream);
bool test_stream_idle(gpuctx_stream stream);

/* Whether the stream becomes idle in this time. To see that it is ordered behind a hold, expect
 * false after some 30 ms; to see that it is not, expect true within TEST_PATIENCE_MS. */
bool test_stream_finishes(gpuctx_stream stream, double milliseconds);

/* Orders `waiter` after the work queued so far on `signaller`. */
void test_stream_order(gpuctx_stream waiter, gpuctx_stream signaller);

/* Memory of any kind from the driver, or from malloc if it is GX_PAGEABLE. */
void *test_buffer_create(gx_memory_kind kind, int device, size_t bytes);
void *test_device_buffer_try(int device, size_t bytes); /* NULL if the device is full */
void test_buffer_destroy(void *ptr);

/* These queue work. On CUDA, host functions of different streams may run one at a time. */
void test_fill(gpuctx_stream stream, void *dst, int byte, size_t bytes);
void test_copy(gpuctx_stream stream, void *dst, const void *src, size_t bytes);
void test_launch(gpuctx_stream stream, void (*fn)(void *arg), void *arg);

/* These copy on `stream` and sync it. */
void test_read(gpuctx_stream stream, void *host, const void *src, size_t bytes);
void test_write(gpuctx_stream stream, void *dst, const void *host, size_t bytes);
bool test_all_bytes(gpuctx_stream stream, const void *src, int byte, size_t bytes);

/* `mode` is a GX_MODE_*, and the status a GX_CAPTURE_*. */
void test_capture_begin(gpuctx_stream stream, int mode);
int test_capture_status(gpuctx_stream stream);

typedef struct test_graph {
    gx_native_graph graph;
    gx_native_exec exec;
    int device;
} test_graph;

/* Ends the capture and instantiates it, or throws it away if `graph` is NULL. */
gx_code test_capture_end(gpuctx_stream stream, test_graph *graph);
void test_graph_launch(const test_graph *graph, gpuctx_stream stream);
void test_graph_destroy(test_graph *graph);

/* As cudaDeviceReset, on the host backend only. What dies no longer counts as a live handle. */
void test_reset_device(int device);

#endif
