#include "field.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void add_module(field *all, const char *name, bench_memory memory)
{
    const char *folder = getenv("BENCH_PEERS");
    char path[4096];
    (void)snprintf(path, sizeof(path), "%s/%s.so", folder ? folder : "bench/modules", name);
    if (!bench_on_gpu() || access(path, F_OK) != 0)
        return;
    void *module = dlopen(path, RTLD_NOW);
    const bench_allocator *list = module ? dlsym(module, "bench_allocators") : NULL;
    if (!list) {
        bench_skip(name, dlerror());
        return;
    }
    for (; list->name; list++)
        if (list->memory == memory)
            all->entrants[all->count++].allocator = list;
}

field field_of(bench_memory memory)
{
    field all = {.entrants = {{.allocator = our_allocator(memory)}}, .count = 1};
    if (memory == BENCH_DEVICE) {
        add_module(&all, "malloc_async", memory);
        add_module(&all, "torch_device", memory);
    }
    add_module(&all, memory == BENCH_PINNED ? "torch_pinned" : "rmm", memory);
    return all;
}

void field_compare(field *all, size_t live_bytes, const bench_plan *plan, bench_side side,
                   bench_figure *figures)
{
    bench_side sides[BENCH_MAX_SIDES];
    for (size_t i = 0; i < all->count; i++) {
        entrant *one = &all->entrants[i];
        one->pool = one->allocator->open(live_bytes);
        sides[i] = side;
        sides[i].name = one->allocator->name;
        sides[i].arg = one;
        sides[i].ours = side.ours && i == 0;
    }
    bench_compare(plan, sides, all->count, figures);
    /* Ours closes last, because the peers were using its streams. */
    for (size_t i = all->count; i-- > 1;)
        all->entrants[i].allocator->close(all->entrants[i].pool);
    bench_shut_down_libraries();
}

bench_lane entrant_lane(const entrant *one)
{
    gpuctx *ctx = bench_context();
    return (bench_lane){.pool = one->pool, .stream = bench_stream(ctx), .ctx = ctx};
}
