/* Kinds of graph, and of update, that only CUDA has. */
#include "clusters.cuh"
#include "kernels.cuh"

#include <gpuctx/gpuctx.hpp>

static __global__ void add_first(unsigned *total, const unsigned *words)
{
    *total += *words;
}

/* Work that adds 7 to `total`, through a temporary and a block from before the capture. */
static void queue_work(gpuctx *ctx, unsigned *total, unsigned *older)
{
    unsigned *temporary = new_words(ctx);

    queue_set(test_exec(ctx), temporary, 3);
    queue_set(test_exec(ctx), older, 4);
    add_first<<<1, 1, 0, test_exec(ctx)>>>(total, temporary);
    add_first<<<1, 1, 0, test_exec(ctx)>>>(total, older);
    CHECK_OK(gpuctx_free(ctx, temporary));
    CHECK_OK(gpuctx_free(ctx, older));
}

static cudaGraph_t capture_work(gpuctx *ctx, unsigned *total)
{
    cudaGraph_t graph = nullptr;
    unsigned *older = new_words(ctx);

    REQUIRE_CUDA(cudaStreamBeginCapture(test_exec(ctx), cudaStreamCaptureModeGlobal));
    queue_work(ctx, total, older);
    REQUIRE_CUDA(cudaStreamEndCapture(test_exec(ctx), &graph));
    return graph;
}

/* The context that `build` captures on makes no later call. */
static void check_memory_follows(cudaGraph_t (*build)(gpuctx *ctx, unsigned *total))
{
    gpuctx *ctx = gpu_context();
    gpuctx *maker = test_create(0);
    auto *total = static_cast<unsigned *>(test_buffer_create(GX_PINNED, 0, sizeof(unsigned)));
    cudaGraphExec_t executable = nullptr;

    *total = 0;
    cudaGraph_t graph = build(maker, total);
    REQUIRE_CUDA(cudaGraphInstantiate(&executable, graph));
    CHECK_CUDA(cudaGraphDestroy(graph));
    for (unsigned replay = 1; replay <= 3; replay++) {
        CHECK_OK(gpuctx_trim(0, 0));
        CHECK_THAT(test_stats(0).live_bytes, >=, 2 * BYTES);
        CHECK_CUDA(cudaGraphLaunch(executable, test_exec(ctx)));
        CHECK_OK(gpuctx_sync(ctx));
        CHECK_THAT(*total, ==, 7 * replay);
    }
    CHECK_CUDA(cudaGraphExecDestroy(executable));
    for (double start = test_now_ms();
         test_stats(0).held_bytes && test_keep_waiting(start, TEST_PATIENCE_MS);)
        CHECK_OK(gpuctx_trim(0, 0));
    CHECK_THAT(test_stats(0).held_bytes, ==, 0);
    CHECK_OK(gpuctx_destroy(maker));
    test_buffer_destroy(total);
}

static void a_clone_keeps_its_memory_and_returns_it()
{
    check_memory_follows([](gpuctx *ctx, unsigned *total) {
        cudaGraph_t original = capture_work(ctx, total);
        cudaGraph_t clone = nullptr;

        REQUIRE_CUDA(cudaGraphClone(&clone, original));
        CHECK_CUDA(cudaGraphDestroy(original));
        return clone;
    });
}

static void so_does_a_child_graph()
{
    check_memory_follows([](gpuctx *ctx, unsigned *total) {
        cudaGraph_t child = capture_work(ctx, total);
        cudaGraph_t parent = nullptr;
        cudaGraphNode_t node = nullptr;

        REQUIRE_CUDA(cudaGraphCreate(&parent, 0));
        REQUIRE_CUDA(cudaGraphAddChildGraphNode(&node, parent, nullptr, 0, child));
        CHECK_CUDA(cudaGraphDestroy(child));
        return parent;
    });
}

static void so_does_a_conditional_nodes_body()
{
#if CUDART_VERSION >= 13000
    check_memory_follows([](gpuctx *ctx, unsigned *total) {
        cudaGraph_t parent = nullptr;
        cudaGraphNode_t node = nullptr;
        cudaGraphNodeParams branch = {};
        unsigned *older = new_words(ctx);

        REQUIRE_CUDA(cudaGraphCreate(&parent, 0));
        REQUIRE_CUDA(cudaGraphConditionalHandleCreate(&branch.conditional.handle, parent, 1,
                                                      cudaGraphCondAssignDefault));
        branch.type = cudaGraphNodeTypeConditional;
        branch.conditional.type = cudaGraphCondTypeIf;
        branch.conditional.size = 1;
        REQUIRE_CUDA(cudaGraphAddNode(&node, parent, nullptr, nullptr, 0, &branch));
        cudaGraph_t body = branch.conditional.phGraph_out[0];
        REQUIRE_CUDA(cudaStreamBeginCaptureToGraph(test_exec(ctx), body, nullptr, nullptr, 0,
                                                   cudaStreamCaptureModeGlobal));
        queue_work(ctx, total, older);
        REQUIRE_CUDA(cudaStreamEndCapture(test_exec(ctx), &body));
        return parent;
    });
#else
    test_skip("it is written for the calls of CUDA 13");
#endif
}

/* A launch in clusters of `size`, which is the kernel's own or else an attribute. */
static void launch_in_clusters(gpuctx *ctx, bool by_op, bool own, unsigned size, float *x)
{
    cudaLaunchAttribute cluster{};
    cluster.id = cudaLaunchAttributeClusterDimension;
    cluster.val.clusterDim = {size, 1, 1};
    const cudaLaunchConfig_t config = {8, 1, 0, test_exec(ctx), &cluster, !own && size > 1};
    void (*const kernel)(float *) = !own || size == 1 ? add_no_cluster
                                    : size == 2       ? add_own_cluster<2>
                                                      : add_own_cluster<4>;

    if (by_op)
        gpuctxx::op<>().launch(kernel, 8, {1, 0, config.attrs, config.numAttrs}, x);
    else
        CHECK_CUDA(cudaLaunchKernelEx(&config, kernel, x));
}

static void an_update_to_another_cluster_size_is_right_or_refused()
{
    gpuctx *ctx = gpu_context();
    needs_clusters();
    auto *x = static_cast<float *>(test_buffer_create(GX_PINNED, 0, sizeof(float)));

    for (unsigned change = 0; change < 2 * 3 * 3 * 2; change++) {
        const bool by_op = change / 18;
        const bool own = change % 2;
        const unsigned from = 1U << change / 2 % 3;
        const unsigned to = 1U << change / 6 % 3;
        gpuctx_graph *graph = nullptr;

        REQUIRE_OK(gpuctx_graph_begin(ctx));
        launch_in_clusters(ctx, by_op, own, from, x);
        REQUIRE_OK(gpuctx_graph_end(ctx, &graph));
        REQUIRE_OK(gpuctx_graph_begin(ctx));
        launch_in_clusters(ctx, by_op, own, to, x);
        const gpuctx_status status = gpuctx_graph_update(ctx, graph);
        CHECK(status == GPUCTX_OK || (status == GPUCTX_ERR_INVALID && from != to));
        *x = 0;
        CHECK_OK(gpuctx_graph_launch(ctx, graph));
        CHECK_OK(gpuctx_sync(ctx));
        CHECK_THAT(*x, ==, status == GPUCTX_OK ? to : from);
        CHECK_OK(gpuctx_graph_destroy(graph));
    }
    test_buffer_destroy(x);
}

TEST_MAIN(TEST_CASE(a_clone_keeps_its_memory_and_returns_it), TEST_CASE(so_does_a_child_graph),
          TEST_CASE(so_does_a_conditional_nodes_body),
          TEST_CASE(an_update_to_another_cluster_size_is_right_or_refused))
