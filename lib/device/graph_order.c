#include "device/graph_order.h"

#include "base/units.h"

#include <search.h>
#include <stdlib.h>

/* Goes back from some nodes, nearest first, so it seldom sees more than what was added lately. */
typedef struct walk {
    gx_nodes *sought;
    void *seen; /* a tree of tsearch */
    gx_native_node *queue;
    size_t count, capacity;
} walk;

static int compare(const void *a, const void *b)
{
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

static void keep(void *node)
{
    (void)node;
}

static bool visit(walk *w, gx_native_node node)
{
    if (tfind(node, &w->seen, compare))
        return true;
    for (size_t i = w->sought->count; i-- > 0;)
        if (w->sought->at[i] == node)
            w->sought->at[i] = w->sought->at[--w->sought->count];
    if (w->count == w->capacity) {
        w->capacity = 2 * w->capacity + GX_MOST_NODES;
        gx_native_node *grown = realloc(w->queue, w->capacity * sizeof(gx_native_node));
        if (!grown)
            return false;
        w->queue = grown;
    }
    w->queue[w->count++] = node;
    return tsearch(node, &w->seen, compare) != NULL;
}

static bool visit_all(walk *w, const gx_nodes *nodes)
{
    for (size_t i = 0; i < gx_min(nodes->count, GX_MOST_NODES) && w->sought->count; i++)
        if (!visit(w, nodes->at[i]))
            return false;
    return true;
}

static bool reaches(gx_native_graph graph, const gx_nodes *from, gx_nodes *sought)
{
    walk w = {.sought = sought};
    bool going = visit_all(&w, from);
    for (size_t next = 0; going && sought->count && next < w.count; next++) {
        gx_nodes parents;
        going = gx_driver.node_parents(graph, w.queue[next], &parents) == GX_SUCCESS &&
                visit_all(&w, &parents);
    }
    tdestroy(w.seen, keep);
    free(w.queue);
    return sought->count == 0;
}

bool gx_graph_front_advance(gx_nodes *front, gpuctx_stream stream)
{
    gx_native_graph graph = NULL;
    gx_nodes now = {0};
    gx_code code = gx_driver.capture_front(stream, &graph, &now);
    if (code == GX_NOT_SUPPORTED)
        return true;
    /* A front that is not known in full can never be shown to have been passed. */
    if (code != GX_SUCCESS)
        now.count = SIZE_MAX;
    bool in_line =
        code == GX_SUCCESS && front->count <= GX_MOST_NODES && reaches(graph, &now, front);
    *front = now;
    return in_line;
}
