#include "backend/host/graph.h"

#include "backend/host/work.h"
#include "base/hash.h"

#include <stdlib.h>

enum { FIRST_CAPACITY = 16 };

gx_host_graph *gx_host_graph_create(gx_host_device *device)
{
    gx_host_graph *graph = gx_host_object_create(GX_HOST_GRAPH, device, sizeof *graph);
    if (graph)
        graph->references = 1;
    return graph;
}

gx_code gx_host_graph_add(gx_host_graph *graph, const gx_host_work *work, gx_host_place *place,
                          gx_host_place also)
{
    if (graph->count == graph->capacity) {
        size_t capacity = graph->capacity ? 2 * graph->capacity : FIRST_CAPACITY;
        gx_host_node *nodes = realloc(graph->nodes, capacity * sizeof *nodes);
        if (!nodes)
            return GX_OUT_OF_MEMORY;
        graph->nodes = nodes;
        graph->capacity = capacity;
    }
    graph->nodes[graph->count++] = (gx_host_node){.work = *work, .after = {*place, also}};
    gx_host_work_share(work);
    *place = graph->count;
    return GX_SUCCESS;
}

gx_code gx_host_graph_keep_branch(gx_host_graph *graph, gx_host_place last)
{
    if (graph->end)
        GX_HOST_TRY(gx_host_graph_add(graph, &(gx_host_work){0}, &last, graph->end));
    graph->end = last;
    return GX_SUCCESS;
}

bool gx_host_graph_finish(gx_host_graph *graph, gx_host_place last)
{
    if (gx_host_graph_keep_branch(graph, last) != GX_SUCCESS)
        return false;
    for (gx_host_place place = graph->count; place > 0; place--) {
        const gx_host_node *current = &graph->nodes[place - 1];
        if (place != graph->end && !current->leads_to_end) {
            if (current->work.kind != GX_HOST_NOTHING)
                return false;
            continue;
        }
        for (size_t i = 0; i < 2; i++)
            if (current->after[i])
                graph->nodes[current->after[i] - 1].leads_to_end = true;
    }
    graph->finished = true;
    return true;
}

/* CUDA changes only copies of one row. */
static bool changes_rows(const gx_host_work *a, const gx_host_work *b)
{
    return a->kind == GX_HOST_COPY && (a->height > 1 || b->height > 1) &&
           (a->height != b->height || a->width != b->width || a->dst != b->dst || a->src != b->src);
}

int gx_host_graphs_difference(const gx_host_graph *a, const gx_host_graph *b)
{
    if (a->count != b->count || a->end != b->end)
        return GX_DIFFERENT_SHAPE;
    for (size_t i = 0; i < a->count; i++) {
        const gx_host_node *one = &a->nodes[i];
        const gx_host_node *other = &b->nodes[i];
        if (one->after[0] != other->after[0] || one->after[1] != other->after[1])
            return GX_DIFFERENT_SHAPE;
        if (one->work.kind != other->work.kind)
            return GX_DIFFERENT_KIND;
        if (changes_rows(&one->work, &other->work))
            return GX_DIFFERENT_PARAMETERS;
    }
    return 0;
}

bool gx_host_graph_digest(const gx_host_graph *graph, uint64_t *digest)
{
    for (const gx_host_node *each = graph->nodes; each < graph->nodes + graph->count; each++) {
        const gx_host_work *work = &each->work;
        if (work->kind != GX_HOST_NOTHING && work->kind != GX_HOST_KERNEL &&
            work->kind != GX_HOST_FILL)
            return false;
        const uint64_t parts[] = {work->launch ? work->launch->digest : 0, (uintptr_t)work->dst,
                                  work->width, (uint64_t)work->byte};
        *digest = gx_hash_next(*digest, gx_hash(parts, sizeof parts));
    }
    return true;
}

gx_host_task *gx_host_graph_release(gx_host_graph *graph)
{
    if (--graph->references > 0)
        return NULL;
    gx_host_task *destructors = graph->destructors;
    for (size_t i = 0; i < graph->count; i++)
        gx_host_work_drop(&graph->nodes[i].work);
    free(graph->nodes);
    free(graph);
    return destructors;
}
