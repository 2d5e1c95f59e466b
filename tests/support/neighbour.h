/* What other code in the process does with CUDA, on either backend. These REQUIRE success, as those
 * of foreign.h do. */
#ifndef TEST_NEIGHBOUR_H
#define TEST_NEIGHBOUR_H

#include "support/foreign.h"

/* A green context, or one from cuCtxCreate; the current one stays. NULL if CUDA is too old. */
gx_driver_context test_context_try(int device, bool green);

/* The same, but it skips the case instead. */
gx_driver_context test_context_create(int device, bool green);
void test_context_destroy(gx_driver_context context);
void test_use_context(gx_driver_context context);

/* A non-blocking stream of the current context. */
gpuctx_stream test_stream_create_here(void);

/* As cudaStreamBeginCaptureToGraph with no dependencies, for a graph that has no executable yet. */
void test_capture_into(gpuctx_stream stream, gx_native_graph graph);

/* As cudaStreamUpdateCaptureDependencies with none. */
void test_capture_branch(gpuctx_stream stream);

/* As cudaMallocAsync on a capturing stream. End it with test_buffer_destroy after a launch. */
void *test_capture_alloc(gpuctx_stream stream, size_t bytes);

/* As cudaSetDeviceFlags with cudaDeviceScheduleBlockingSync, for device 0. */
void test_set_blocking_sync(bool on);

#endif
