/* The runtime's last error belongs to the caller, whatever the driver tells the library. */
#include "faults/scene.h"

#include <cuda_runtime_api.h>

/* One refused slab costs nothing, whereas pages would fill the card before one was refused. */
static void needs_slabs_on_cuda(void)
{
    test_needs_cuda("the last error is the CUDA runtime's");
    test_option("backing", "slabs");
}

static void run_out_of_memory(void)
{
    gpuctx *ctx = test_current();
    size_t free_bytes, total_bytes;
    REQUIRE(cudaMemGetInfo(&free_bytes, &total_bytes) == cudaSuccess);

    /* Less than the card has, so that it is the driver that refuses. */
    void *ptr;
    CHECK_STATUS(gpuctx_malloc(ctx, total_bytes - (64 << 20), &ptr), GPUCTX_ERR_NO_MEMORY);
    CHECK_OK(gpuctx_trim(0, 0));

    /* Handled: the second block fits only once the first one's cache is taken back. */
    gpuctx *other = test_create(0);
    test_option("device_limit", "96M");
    CHECK_OK(gpuctx_free(other, test_malloc(other, 60 << 20)));
    CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, 80 << 20)));
    CHECK_OK(gpuctx_destroy(other));
}

static void leave_an_error_pending(void)
{
    REQUIRE(cudaSetDevice(0) == cudaSuccess);
    REQUIRE(cudaSetDevice(GX_MAX_DEVICES) == cudaErrorInvalidDevice);
}

static void out_of_memory_leaves_it_clean(void)
{
    needs_slabs_on_cuda();
    run_out_of_memory();
    CHECK_THAT(cudaGetLastError(), ==, cudaSuccess);
}

static void out_of_memory_keeps_a_pending_error(void)
{
    needs_slabs_on_cuda();
    leave_an_error_pending();
    run_out_of_memory();
    CHECK_THAT(cudaGetLastError(), ==, cudaErrorInvalidDevice);
}

static void run_with_a_pending_error(const operation *op)
{
    static scene s;
    leave_an_error_pending();
    scene_open(&s, 0, op->needs);
    CHECK_OK(op->run(&s));
    scene_close(&s, false);
    CHECK_THAT(cudaGetLastError(), ==, cudaErrorInvalidDevice);
}

static void every_call_keeps_a_pending_error(void)
{
    test_needs_cuda("the last error is the CUDA runtime's");
    for_each_operation(run_with_a_pending_error);
}

TEST_MAIN(TEST_CASE(out_of_memory_leaves_it_clean), TEST_CASE(out_of_memory_keeps_a_pending_error),
          TEST_CASE(every_call_keeps_a_pending_error))
