#include "field.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* NULL if the peer is absent. */
static const bench_allocator *load_module(const char *name)
{
    const char *folder = getenv("BENCH_PEERS");
    char path[4096];
    (void)snprintf(path, sizeof(path), "%s/%s.so", folder ? folder : "bench/modules", name);
    if (!bench_on_gpu() || access(path, F_OK) != 0)
        return NULL;
    void *module = dlopen(path, RTLD_NOW);
    const bench_allocator *list = module ? dlsym(module, "bench_allocators") : NULL;
    if (!list)
        bench_skip(name, dlerror());
    return list;
}

const bench_allocator *peer_allocator(const char *module, const char *name)
{
    for (const bench_allocator *list = load_module(module); list && list->name; list++)
        if (strcmp(list->name, name) == 0)
            return list;
    return NULL;
}

static void add_module(field *all, const char *name, bench_memory memory, bool exclusive_too)
{
    for (const bench_allocator *list = load_module(name); list && list->name; list++)
        if (list->memory == memory && (exclusive_too || !list->exclusive)) {
            BENCH_REQUIRE(all->count < BENCH_MAX_SIDES);
            all->entrants[all->count++].allocator = list;
        }
}

static field gather(bench_memory memory, bool exclusive_too)
{
    field all = {.entrants = {{.allocator = our_allocator(memory)}}, .count = 1};
    if (memory == BENCH_DEVICE) {
        add_module(&all, "malloc_async", memory, exclusive_too);
        add_module(&all, "torch_device", memory, exclusive_too);
    }
    add_module(&all, memory == BENCH_PINNED ? "torch_pinned" : "rmm", memory, exclusive_too);
    return all;
}

field field_of(bench_memory memory)
{
    return gather(memory, false);
}

field field_for_traces(void)
{
    return gather(BENCH_DEVICE, true);
}

field field_with_cuda_pool(const bench_allocator *ours)
{
    field all = {.entrants = {{.allocator = ours}}, .count = 1};
    add_module(&all, "malloc_async", BENCH_DEVICE, false);
    return all;
}

void entrant_open(entrant *one, size_t live_bytes)
{
    one->pool = one->allocator->open(live_bytes);
}

static void read_held_peak(entrant *one)
{
    one->held_peak = one->allocator->held_peak ? one->allocator->held_peak(one->pool) : 0;
}

void entrant_close(entrant *one)
{
    read_held_peak(one);
    one->allocator->close(one->pool);
}

void field_compare(field *all, size_t live_bytes, const bench_plan *plan, bench_side side,
                   bench_figure *figures)
{
    bench_side sides[BENCH_MAX_SIDES];
    for (size_t i = 0; i < all->count; i++) {
        entrant *one = &all->entrants[i];
        entrant_open(one, live_bytes);
        sides[i] = side;
        sides[i].name = one->allocator->name;
        sides[i].arg = one;
        sides[i].ours = side.ours && i == 0;
    }
    bench_compare(plan, sides, all->count, figures);
    read_held_peak(&all->entrants[0]);
    /* Ours closes last, because the peers were using its streams. */
    for (size_t i = all->count; i-- > 1;)
        entrant_close(&all->entrants[i]);
    bench_shut_down_libraries();
}

bench_lane entrant_lane(const entrant *one)
{
    gpuctx *ctx = bench_context();
    gpuctx_stream stream = one->streams ? one->streams->take() : bench_stream(ctx);
    return (bench_lane){.pool = one->pool, .stream = stream, .ctx = ctx};
}

void entrant_sync(const entrant *one, const bench_lane *lane)
{
    if (one->streams)
        one->streams->sync(lane->stream);
    BENCH_OK(gpuctx_sync(lane->ctx));
}

void entrant_leave(const entrant *one, const bench_lane *lane)
{
    if (one->streams && one->streams->give_back)
        one->streams->give_back(lane->stream);
}
