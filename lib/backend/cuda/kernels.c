/* The CUDA backend: kernels, and graphs that are built of them. */
#include "backend/cuda/symbols.h"
#include "base/hash.h"
#include "base/units.h"

#include <limits.h>
#include <stdlib.h>

typedef void *addresses[GPUCTX_MAX_ARGUMENTS];

static CUDA_KERNEL_NODE_PARAMS node_of(const gpuctx_launch *launch, addresses arguments)
{
    for (size_t i = 0; i < launch->argument_count; i++)
        arguments[i] = (void *)launch->arguments[i].value;
    return (CUDA_KERNEL_NODE_PARAMS){.func = launch->function,
                                     .gridDimX = launch->grid[0],
                                     .gridDimY = launch->grid[1],
                                     .gridDimZ = launch->grid[2],
                                     .blockDimX = launch->block[0],
                                     .blockDimY = launch->block[1],
                                     .blockDimZ = launch->block[2],
                                     .sharedMemBytes =
                                         (unsigned)gx_min(launch->shared_bytes, UINT_MAX),
                                     .kernelParams = launch->argument_count ? arguments : NULL,
                                     .kern = launch->kernel};
}

static gx_code launch_kernel(const gpuctx_launch *launch, gpuctx_stream stream)
{
    addresses arguments;
    CUDA_KERNEL_NODE_PARAMS node = node_of(launch, arguments);
    CUlaunchConfig config = {node.gridDimX,
                             node.gridDimY,
                             node.gridDimZ,
                             node.blockDimX,
                             node.blockDimY,
                             node.blockDimZ,
                             node.sharedMemBytes,
                             stream,
                             (CUlaunchAttribute *)launch->attributes,
                             (unsigned)gx_min(launch->attribute_count, UINT_MAX)};
    return (gx_code)gx_cu.LaunchKernelEx(&config, node.func ? node.func : (CUfunction)node.kern,
                                         node.kernelParams, NULL);
}

static const char *kernel_name(const gpuctx_launch *launch)
{
    const char *name = NULL;
    if (launch->function && gx_cu.FuncGetName)
        (void)gx_cu.FuncGetName(&name, launch->function);
    else if (launch->kernel && gx_cu.KernelGetName)
        (void)gx_cu.KernelGetName(&name, launch->kernel);
    return name;
}

static gx_code kernel_attribute(const gpuctx_launch *launch, int device, CUfunction_attribute which,
                                int *value)
{
    return (gx_code)(launch->function
                         ? gx_cu.FuncGetAttribute(value, which, launch->function)
                         : gx_cu.KernelGetAttribute(value, which, launch->kernel, device));
}

static gx_code kernel_cluster(const gpuctx_launch *launch, int device, int *width)
{
    return kernel_attribute(launch, device, CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH, width);
}

static gx_code kernel_needs(const gpuctx_launch *launch, int device, int *constant_bytes,
                            int *stack_bytes)
{
    gx_code code =
        kernel_attribute(launch, device, CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES, constant_bytes);
    return code ? code
                : kernel_attribute(launch, device, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, stack_bytes);
}

static gx_code graph_create(gx_native_graph *graph)
{
    return (gx_code)gx_cu.GraphCreate(graph, 0);
}

static gx_code graph_add_launch(gx_native_graph graph, gx_native_node *last,
                                const gpuctx_launch *launch)
{
    addresses arguments;
    CUDA_KERNEL_NODE_PARAMS node = node_of(launch, arguments);
    CUgraphNode before = *last;
    return (gx_code)gx_cu.GraphAddKernelNode(last, graph, &before, before != NULL, &node);
}

static gx_code graph_add_copy_of(gx_native_graph graph, gx_native_node *last, gx_native_graph other)
{
    CUgraphNode before = *last;
    return (gx_code)gx_cu.GraphAddChildGraphNode(last, graph, &before, before != NULL, other);
}

static gx_code exec_set_launch(gx_native_exec exec, gx_native_node node,
                               const gpuctx_launch *launch)
{
    addresses arguments;
    CUDA_KERNEL_NODE_PARAMS changed = node_of(launch, arguments);
    return (gx_code)gx_cu.GraphExecKernelNodeSetParams(exec, node, &changed);
}

/* The other way to pass arguments: a list of pairs that gives one buffer and its size. */
static uint64_t digest_of_buffer(void *const *extra)
{
    const void *buffer = NULL;
    size_t bytes = 0;
    for (; extra && *extra != CU_LAUNCH_PARAM_END; extra += 2) {
        if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER)
            buffer = extra[1];
        if (*extra == CU_LAUNCH_PARAM_BUFFER_SIZE)
            bytes = *(const size_t *)extra[1];
    }
    return gx_hash(buffer, buffer ? bytes : 0);
}

static CUresult digest_kernel(CUgraphNode node, uint64_t *digest)
{
    CUDA_KERNEL_NODE_PARAMS k = {0};
    CUresult code = gx_cu.GraphKernelNodeGetParams(node, &k);
    const uint64_t shape[] = {(uintptr_t)k.func, k.gridDimX,       k.gridDimY,
                              k.gridDimZ,        k.blockDimX,      k.blockDimY,
                              k.blockDimZ,       k.sharedMemBytes, digest_of_buffer(k.extra)};
    *digest = gx_hash_next(*digest, gx_hash(shape, sizeof shape));
    size_t offset = 0;
    size_t bytes = 0;
    for (size_t i = 0; k.kernelParams && gx_cu.FuncGetParamInfo &&
                       gx_cu.FuncGetParamInfo(k.func, i, &offset, &bytes) == CUDA_SUCCESS;
         i++)
        *digest = gx_hash_next(*digest, gx_hash(k.kernelParams[i], bytes));
    return code;
}

static CUresult digest_fill(CUgraphNode node, uint64_t *digest)
{
    CUDA_MEMSET_NODE_PARAMS f = {0};
    CUresult code = gx_cu.GraphMemsetNodeGetParams(node, &f);
    const uint64_t shape[] = {f.dst, f.pitch, f.value, f.elementSize, f.width, f.height};
    *digest = gx_hash_next(*digest, gx_hash(shape, sizeof shape));
    return code;
}

static CUresult examine_node(CUgraphNode node, uint64_t *digest)
{
    CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
    CUresult code = gx_cu.GraphNodeGetType(node, &type);
    if (type == CU_GRAPH_NODE_TYPE_KERNEL)
        return digest ? digest_kernel(node, digest) : code;
    if (type == CU_GRAPH_NODE_TYPE_MEMSET)
        return digest ? digest_fill(node, digest) : code;
    return type == CU_GRAPH_NODE_TYPE_EMPTY ? code : CUDA_ERROR_NOT_SUPPORTED;
}

static gx_code graph_examine(gx_native_graph graph, size_t *count, uint64_t *digest)
{
    CUgraphNode nodes[GX_MOST_NODES];
    *count = GX_MOST_NODES;
    CUresult code = gx_cu.GraphGetNodes(graph, nodes, count);
    if (code == CUDA_SUCCESS && *count >= GX_MOST_NODES)
        return GX_NOT_SUPPORTED;
    for (size_t i = 0; code == CUDA_SUCCESS && i < *count; i++)
        code = examine_node(nodes[i], digest);
    return (gx_code)code;
}

/* By an attribute of the launch, or as its kernel was compiled. A device without clusters may
 * refuse either question. */
static bool is_in_clusters(CUgraphNode node, int device)
{
    CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
    if (gx_cu.GraphNodeGetType(node, &type) != CUDA_SUCCESS || type != CU_GRAPH_NODE_TYPE_KERNEL)
        return false;
    CUlaunchAttributeValue given = {.clusterDim = {0, 0, 0}};
    CUDA_KERNEL_NODE_PARAMS k = {0};
    int width = 0;
    (void)gx_cu.GraphKernelNodeGetAttribute(node, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &given);
    if (gx_cu.GraphKernelNodeGetParams(node, &k) == CUDA_SUCCESS)
        (void)kernel_cluster(&(gpuctx_launch){.function = k.func, .kernel = k.kern}, device,
                             &width);
    return given.clusterDim.x * given.clusterDim.y * given.clusterDim.z > 1 || width;
}

static gx_code graph_clusters(gx_native_graph graph, int device, gx_clusters *clusters)
{
    CUresult code = gx_cu.GraphGetNodes(graph, NULL, &clusters->count);
    if (code != CUDA_SUCCESS || !clusters->count)
        return (gx_code)code;
    CUgraphNode *nodes = calloc(clusters->count, sizeof(CUgraphNode));
    clusters->has = calloc(clusters->count, sizeof(bool));
    code = nodes && clusters->has ? gx_cu.GraphGetNodes(graph, nodes, &clusters->count)
                                  : CUDA_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; code == CUDA_SUCCESS && i < clusters->count; i++)
        clusters->has[i] = is_in_clusters(nodes[i], device);
    free(nodes);
    return (gx_code)code;
}

void gx_cuda_fill_kernels(gx_backend *table)
{
    table->launch = launch_kernel;
    table->kernel_name = kernel_name;
    table->kernel_cluster = kernel_cluster;
    table->kernel_needs = kernel_needs;
    table->graph_create = graph_create;
    table->graph_add_launch = graph_add_launch;
    table->graph_add_copy_of = graph_add_copy_of;
    table->exec_set_launch = exec_set_launch;
    table->graph_examine = graph_examine;
    table->graph_clusters = graph_clusters;
}
