#include "heap/graph_memory.h"

#include "base/housekeeper.h"
#include "device/capture.h"
#include "device/guard.h"
#include "device/witness.h"

#include <stdlib.h>

#define GRAPH_OF(each) GX_CONTAINER(each, gx_graph_memory, link)
#define GRAPH_WITH(each) GX_CONTAINER(each, gx_graph_memory, by_capture)

/* Captures are not a warm path, so one lock serves them all. */
static gx_lock lock = GX_LOCK(GX_RANK_GRAPHS);
static gx_link graphs = {&graphs, &graphs};
static gx_id_table by_capture;
static gx_link left_over = {&left_over, &left_over}; /* deferrals of closed graphs */

/* Set before `last_ended` is emptied, and until `left_over` is empty. So a thread that finds first
 * that empty and then this clear has missed nothing. */
static atomic_bool closing;

/* A stack of those that wait to be closed, each with a reference. It takes no lock, because the
 * lock's owner may be waiting for the thread on which CUDA ends a graph. */
static _Atomic(gx_graph_memory *) last_ended;

void gx_graph_memory_drop(gx_graph_memory *graph)
{
    if (!graph || --graph->references)
        return;
    gx_graph_memory *origin = graph->origin;
    if (origin != graph && --origin->references == 0)
        free(origin);
    free(graph);
}

static void mark_ended(gx_graph_memory *graph)
{
    if (atomic_exchange(&graph->ended, true))
        return;
    gx_graph_memory_share(graph);
    gx_graph_memory *last = last_ended;
    do
        graph->next_ended = last;
    while (!atomic_compare_exchange_weak(&last_ended, &last, graph));
}

/* CUDA calls this on a thread of its own, where no CUDA call is allowed. */
static void graph_gone(void *arg)
{
    gx_graph_memory *graph = arg;
    mark_ended(graph);
    gx_graph_memory_drop(graph);
    gx_housekeeper_wake();
}

static gx_graph_memory *find(gx_id capture, const gx_device *device, gpuctx_stream stream,
                             bool *by_hand)
{
    GX_LOCKED(&lock);
    GX_ID_TABLE_FOR_EACH (each, &by_capture, capture) {
        gx_graph_memory *graph = GRAPH_WITH(each);
        *by_hand = graph->by_hand;
        if (graph->device == device && graph->key == gx_stream_key(stream))
            return graph;
    }
    return NULL;
}

static void init(gx_graph_memory *graph, gx_device *device, gx_id capture)
{
    graph->capture = capture;
    graph->device = device;
    graph->order_lock = (gx_lock)GX_LOCK(GX_RANK_GRAPHS);
    graph->references = 1;
    graph->origin = graph;
    gx_list_init(&graph->link);
    gx_list_init(&graph->deferrals);
    gx_arena_init(&graph->arena, GX_RETAINED);
}

static gx_graph_memory *first_of(gx_id capture)
{
    GX_ASSERT(gx_holds(&lock));
    gx_id_link *first = gx_id_table_first(&by_capture, capture);
    return first ? GRAPH_WITH(first) : NULL;
}

/* Not every record has it: the streams of other devices keep their temporaries to themselves. */
static gx_graph_group *group_of(gx_id capture)
{
    GX_ASSERT(gx_holds(&lock));
    GX_ID_TABLE_FOR_EACH (each, &by_capture, capture)
        if (GRAPH_WITH(each)->group)
            return GRAPH_WITH(each)->group;
    return NULL;
}

static void enter_group(gx_graph_memory *graph, gx_graph_group *group)
{
    GX_ASSERT(gx_holds(&lock) && !graph->group && !group->memory.ended);
    graph->group = group;
    group->records++;
    gx_graph_memory_share(&group->memory);
}

static void enlist(gx_graph_memory *graph)
{
    gx_graph_group *group = group_of(graph->capture);
    if (group && group->memory.device == graph->device)
        enter_group(graph, group);
    const gx_graph_memory *earlier = first_of(graph->capture);
    if (earlier)
        graph->origin = gx_graph_memory_share(earlier->origin);
    gx_list_append(&graphs, &graph->link);
    gx_id_table_add(&by_capture, &graph->by_capture, graph->capture);
}

static gpuctx_status create(gx_device *device, gpuctx_stream stream, bool by_hand,
                            gx_graph_memory **out)
{
    GX_ON_DEVICE(device);
    int state = GX_CAPTURE_NONE;
    gx_id capture = 0;
    gx_native_graph native = NULL;
    GX_TRY(gx_check(device, gx_driver.capture_info(stream, &state, &capture, &native),
                    "examining a capture"));
    gx_graph_memory *graph = calloc(1, sizeof *graph);
    if (!graph)
        return gx_fail_host_memory();
    init(graph, device, capture);
    graph->stream = stream;
    graph->key = gx_stream_key(stream);
    graph->by_hand = by_hand;
    graph->references += !by_hand;
    gx_code code = by_hand ? GX_SUCCESS : gx_driver.graph_on_destroy(native, graph_gone, graph);
    if (code != GX_SUCCESS) {
        free(graph);
        return gx_check(device, code, "tying memory to a graph");
    }
    GX_LOCKED(&lock);
    enlist(graph);
    gx_captures_seen++;
    *out = graph;
    return GPUCTX_OK;
}

gpuctx_status gx_graph_memory_of(gx_device *device, gpuctx_stream stream, gx_graph_memory **graph)
{
    gx_id capture = 0;
    GX_TRY(gx_stream_capture(device, stream, &capture));
    bool by_hand = false;
    *graph = capture ? find(capture, device, stream, &by_hand) : NULL;
    return capture && !*graph ? create(device, stream, by_hand, graph) : GPUCTX_OK;
}

gx_graph_memory *gx_graph_memory_find(gx_id capture, const gx_device *device, gpuctx_stream stream)
{
    return find(capture, device, stream, &(bool){false});
}

/* False if its capture has ended, and then it is not found again. */
static bool lasts(gx_graph_memory *graph, const gx_graph_memory *beside, bool *witnessed)
{
    GX_LOCKED(&lock);
    if (!graph->witness && beside && beside->capture == graph->capture)
        graph->witness = beside->witness;
    *witnessed = graph->witness || graph->by_hand;
    if (graph->witness && !gx_witness_is_capturing(graph->witness))
        graph->key = NULL;
    return graph->key != NULL;
}

static gpuctx_status to_use(gx_device *device, gpuctx_stream stream, const gx_graph_memory *beside,
                            gx_graph_memory **graph)
{
    bool witnessed = true;
    do
        GX_TRY(gx_graph_memory_of(device, stream, graph));
    while (*graph && !lasts(*graph, beside, &witnessed));
    if (!*graph || witnessed)
        return GPUCTX_OK;
    gx_id witness = 0;
    GX_TRY(gx_witness_join(device, stream, &witness));
    GX_LOCKED(&lock);
    (*graph)->witness = witness;
    return GPUCTX_OK;
}

gpuctx_status gx_graph_memory_to_use(gx_device *device, gpuctx_stream stream,
                                     gx_graph_memory **graph)
{
    return to_use(device, stream, NULL, graph);
}

gpuctx_status gx_graph_memory_beside(const gx_graph_memory *known, gpuctx_stream stream,
                                     gx_graph_memory **graph)
{
    return to_use(known->device, stream, known, graph);
}

gx_graph_memory *gx_graph_memory_seen(gx_id capture)
{
    if (!capture)
        return NULL;
    GX_LOCKED(&lock);
    gx_graph_memory *first = first_of(capture);
    return first ? gx_graph_memory_share(first) : NULL;
}

gpuctx_status gx_graph_memory_open_by_hand(gx_device *device, gpuctx_stream stream, gx_id *capture)
{
    gx_graph_memory *graph = NULL;
    GX_TRY(create(device, stream, true, &graph));
    *capture = graph->capture;
    return GPUCTX_OK;
}

void gx_graph_memory_end(gx_id capture)
{
    GX_LOCKED(&lock);
    GX_ID_TABLE_FOR_EACH (each, &by_capture, capture) {
        gx_graph_group *group = GRAPH_WITH(each)->group;
        if (group && group->open_capture == capture)
            group->open_capture = 0;
        mark_ended(GRAPH_WITH(each));
    }
}

gpuctx_status gx_graph_memory_join(gx_id capture, gx_graph_group *group)
{
    GX_LOCKED(&lock);
    gx_graph_memory *graph = first_of(capture);
    if (group && group->open_capture)
        return gx_fail(GPUCTX_ERR_STATE, "another graph that shares with this one is being "
                                         "captured; end that first");
    if (!group) {
        if (!(group = calloc(1, sizeof *group)))
            return gx_fail_host_memory();
        /* CUDA counts captures from 0, so none has this id. */
        init(&group->memory, graph->device, ~capture);
        group->memory.is_group = true;
        group->replays = GX_REPLAY_ORDER;
        enlist(&group->memory);
    }
    group->open_capture = capture;
    group->borrowed = 0;
    enter_group(graph, group);
    return GPUCTX_OK;
}

bool gx_graph_memory_delay(gx_graph_memory *graph, gx_link *deferral, size_t bytes)
{
    GX_LOCKED(&lock);
    if (graph->ended)
        return false;
    gx_list_append(&graph->deferrals, deferral);
    graph->origin->kept_bytes += bytes;
    return true;
}

gpuctx_status gx_graph_arena_take(gx_arena *arena, const gx_request *request, gx_block **block)
{
    if (!gx_peek(arena->bytes))
        return GPUCTX_OK;
    if (!gx_spares_ready(&arena->spares))
        return gx_fail_host_memory();
    *block = gx_arena_take(arena, request->size, request->alignment);
    if (*block)
        gx_poke((*block)->owner, GX_RETAINED);
    return GPUCTX_OK;
}

void gx_graph_blocks_add(gx_block **to, gx_block *list)
{
    for (gx_block *next; list; list = next) {
        next = list->next;
        gx_poke(list->owner, GX_RETAINED);
        list->next = *to;
        *to = list;
    }
}

void gx_graph_memory_leave_behind(gx_graph_memory *graph)
{
    GX_ASSERT(!graph->heap || gx_holds(&graph->heap->lock));
    gx_graph_blocks_add(&graph->left_behind, gx_arena_take_all(&graph->arena));
    if (graph->lent)
        gx_graph_blocks_add(&graph->left_behind, gx_arena_take_all(graph->lent));
    gx_graph_blocks_add(&graph->left_behind, graph->until_join);
    graph->until_join = NULL;
}

/* To its group while that lasts, else to the heap. */
static void return_blocks(gx_graph_memory *graph)
{
    gx_heap *heap = graph->heap;
    GX_ASSERT(gx_holds(&lock) && gx_holds(&heap->lock));
    gx_graph_memory_leave_behind(graph);
    bool shared = graph->group && !graph->group->memory.ended;
    if (shared)
        graph->group->memory.heap = heap;
    else
        heap->live -= (long)gx_blocks_bytes(graph->left_behind);
    gx_arena_put_list(shared ? &graph->group->memory.arena : &heap->idle, graph->left_behind);
    graph->left_behind = NULL;
    gx_spares_shrink(&graph->arena.spares, 0);
    if (graph->lent)
        gx_spares_shrink(&graph->lent->spares, 0);
}

static bool has_blocks(const gx_graph_memory *graph)
{
    return graph->heap && !graph->heap->dead;
}

static gx_stretch stretch_of(const gx_block *block)
{
    return (gx_stretch){gx_peek(block->start), gx_block_end(block)};
}

/* Whole pages, so that graphs of many sizes have few different needs. */
static bool note_needs(gx_graph_memory *graph)
{
    for (const gx_block *each = graph->left_behind; each; each = each->next) {
        const gx_stretch pages = {gx_round_down(gx_peek(each->start), GX_PAGE_BYTES),
                                  gx_round_up(gx_block_end(each), GX_PAGE_BYTES)};
        gx_stretch *grown = realloc(graph->needs, (graph->need_count + 1) * sizeof *grown);
        if (grown)
            graph->needs = grown;
        if (!grown || !gx_cover_add(&graph->group->needed, pages))
            return false;
        graph->needs[graph->need_count++] = pages;
    }
    return true;
}

/* It goes on growing where it has memory, which also keeps that range alive. */
static void find_top(gx_graph_group *group)
{
    group->top = 0;
    for (gx_block *each = NULL; (each = gx_arena_next(&group->memory.arena, each, GX_GRANULE));)
        if (each->segment == group->range)
            group->top = gx_max(group->top, gx_block_end(each));
    if (!group->top)
        group->range = NULL;
}

/* An open capture may yet use it, and calls this as it ends. */
static void give_back_unneeded(gx_graph_group *group)
{
    GX_ASSERT(gx_holds(&lock));
    if (!has_blocks(&group->memory) || group->open_capture || group->needs_all)
        return;
    gx_heap *heap = group->memory.heap;
    gx_arena *arena = &group->memory.arena;
    GX_LOCKED(&heap->lock);
    for (gx_block *each = NULL; (each = gx_arena_next(arena, each, GX_GRANULE));) {
        const gx_stretch gap = gx_cover_first_gap(&group->needed, stretch_of(each));
        if (gap.start == gap.end || !gx_spares_ready(&arena->spares))
            continue;
        heap->live -= (long)(gap.end - gap.start);
        gx_arena_put(&heap->idle, gx_arena_cut(arena, each, gap.start, gap.end - gap.start));
        each = NULL;
    }
    find_top(group);
}

static void end_reuse(gx_graph_memory *graph)
{
    GX_LOCKED(&graph->heap->lock);
    gx_graph_memory_leave_behind(graph);
    graph->origin->kept_bytes += gx_blocks_bytes(graph->left_behind);
    if (!graph->group)
        return;
    graph->group->needs_all |= !note_needs(graph);
    return_blocks(graph);
}

gx_graph_group *gx_graph_memory_hand_back(gx_id capture, size_t *unfreed)
{
    if (!capture)
        return NULL;
    GX_LOCKED(&lock);
    GX_ID_TABLE_FOR_EACH (each, &by_capture, capture)
        if (has_blocks(GRAPH_WITH(each)))
            end_reuse(GRAPH_WITH(each));
    gx_graph_group *group = group_of(capture);
    *unfreed = group ? group->borrowed : 0;
    if (group) {
        group->open_capture = 0;
        give_back_unneeded(group);
    }
    return group;
}

void gx_graph_group_take_back(gx_graph_group *group, gx_graph_memory *borrower, gx_heap *heap,
                              gx_block *block)
{
    GX_LOCKED(&lock);
    if (group->memory.ended) {
        gx_heap_put_idle(heap, block);
        return;
    }
    if (!borrower || borrower->ended) {
        gx_lock_take(&heap->lock);
        gx_arena_put(&group->memory.arena, block);
        gx_lock_drop(&heap->lock);
        give_back_unneeded(group);
        return;
    }
    GX_LOCKED(&heap->lock);
    borrower->heap = heap;
    block->next = borrower->left_behind;
    borrower->left_behind = block;
    group->borrowed -= borrower->capture == group->open_capture;
}

static void leave_group(gx_graph_memory *graph)
{
    gx_graph_group *group = graph->group;
    for (size_t i = 0; i < graph->need_count; i++)
        gx_cover_remove(&group->needed, graph->needs[i]);
    free(graph->needs);
    give_back_unneeded(group);
    if (!--group->records) {
        gx_fence_drop(group->replays.last);
        mark_ended(&group->memory);
    }
    gx_graph_memory_drop(&group->memory);
}

/* The list's reference is then the caller's to drop. */
static void close_graph(gx_graph_memory *graph, gx_link *due)
{
    GX_ASSERT(gx_holds(&lock) && graph->ended);
    gx_list_remove(&graph->link);
    gx_id_table_remove(&by_capture, &graph->by_capture);
    gx_list_splice(due, &graph->deferrals);
    if (has_blocks(graph)) {
        GX_LOCKED(&graph->heap->lock);
        return_blocks(graph);
    }
    free(graph->lent);
    if (graph->group)
        leave_group(graph);
}

static void close_stack(gx_link *due)
{
    /* Turned round, so that deleters run in the order in which their graphs ended. */
    gx_graph_memory *first = NULL;
    for (gx_graph_memory *next, *graph = atomic_exchange(&last_ended, NULL); graph; graph = next) {
        next = graph->next_ended;
        graph->next_ended = first;
        first = graph;
    }
    for (gx_graph_memory *next, *graph = first; graph; graph = next) {
        next = graph->next_ended;
        /* A shutdown may have closed it just as it ended. */
        if (!gx_list_empty(&graph->link)) {
            close_graph(graph, due);
            graph->references--; /* the stack still has one */
        }
        gx_graph_memory_drop(graph);
    }
}

void gx_graph_memory_close(bool all, bool (*wanted)(gx_link *deferral), gx_link *due)
{
    if (!all && !last_ended && (wanted || !closing))
        return;
    GX_LOCKED(&lock);
    closing = true;
    if (all)
        GX_LIST_FOR_EACH (link, &graphs)
            mark_ended(GRAPH_OF(link));
    gx_link freed = {&freed, &freed};
    if (!wanted)
        gx_list_splice(&freed, &left_over);
    /* A group ends as its last graph is closed. */
    while (last_ended)
        close_stack(&freed);
    GX_LIST_FOR_EACH (link, &freed) {
        gx_list_remove(link);
        gx_list_append(!wanted || wanted(link) ? due : &left_over, link);
    }
    closing = !gx_list_empty(&left_over);
}
