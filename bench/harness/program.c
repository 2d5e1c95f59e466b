/* What every benchmark program shares: its main, failure, the clock and random numbers. */
#include "harness.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define CACHE_LINE_PAIR 128

void bench_fail(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    flockfile(stderr);
    if (bench_library() == BENCH_BASELINE)
        (void)fputs("on the baseline: ", stderr);
    (void)vfprintf(stderr, format, args);
    (void)fputc('\n', stderr);
    va_end(args);
    _exit(EXIT_FAILURE); /* other threads are still measuring */
}

bool bench_on_gpu(void)
{
    const char *backend = NULL;
    BENCH_OK(gpuctx_backend(&backend));
    return strcmp(backend, "cuda") == 0;
}

size_t bench_card_bytes(void)
{
    gpuctx_device_info device = {.struct_size = sizeof(device)};
    BENCH_OK(gpuctx_get_device_info(0, &device));
    return device.total_bytes;
}

void bench_enlarge_host_card(void)
{
    if (bench_on_gpu())
        return;
    BENCH_OK(gpuctx_shutdown());
    BENCH_OK(gpuctx_set_option("host_device_size", "80G"));
}

gpuctx_stats bench_stats(void)
{
    gpuctx_stats stats = {.struct_size = sizeof(stats)};
    BENCH_OK(gpuctx_get_stats(0, &stats));
    return stats;
}

gpuctx_stream bench_stream(gpuctx *ctx)
{
    gpuctx_stream stream = NULL;
    BENCH_OK(gpuctx_exec_stream(ctx, &stream));
    return stream;
}

gpuctx *bench_context(void)
{
    gpuctx *ctx = NULL;
    BENCH_OK(gpuctx_current(&ctx));
    bench_stream(ctx);
    return ctx;
}

const char *bench_threads(int threads)
{
    static char text[32];
    (void)snprintf(text, sizeof(text), "%d thread%s", threads, threads == 1 ? "" : "s");
    return text;
}

double bench_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

void *bench_calloc(size_t count, size_t size)
{
    size_t bytes = (count * size / CACHE_LINE_PAIR + 1) * CACHE_LINE_PAIR;
    void *memory = aligned_alloc(CACHE_LINE_PAIR, bytes);
    BENCH_REQUIRE(memory);
    return memset(memory, 0, bytes);
}

/* SplitMix64. */
uint64_t bench_random(uint64_t *state)
{
    uint64_t bits = *state += 0x9e3779b97f4a7c15U;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
    return bits ^ (bits >> 31);
}

double bench_uniform(uint64_t *state)
{
    return (double)(bench_random(state) >> 11) / (double)(UINT64_C(1) << 53);
}

static void run_group(const bench_group *group)
{
    bench_load_libraries(group->flags);
    if ((group->flags & BENCH_NEEDS_GPU) && !bench_on_gpu()) {
        bench_skip(group->name, "needs a GPU");
        return;
    }
    gpuctx_device_info device = {.struct_size = sizeof(device)};
    BENCH_OK(gpuctx_get_device_info(0, &device));
    bench_fact("card", device.name);
    bench_fact("backend", bench_on_gpu() ? "cuda" : "host");
    bench_fact("libgpuctx", gpuctx_version());
    if (bench_library_count() > 1)
        bench_fact("beside", bench_baseline_name());
    group->run();
}

int bench_main(int argc, char **argv, const bench_group *groups, size_t count)
{
    (void)setvbuf(stdout, NULL, _IOLBF, 0); /* a crash loses no finished row */
    bool list = argc == 2 && strcmp(argv[1], "--list") == 0;
    for (size_t i = 0; argc == 2 && i < count; i++) {
        if (list) {
            puts(groups[i].name);
        } else if (strcmp(argv[1], groups[i].name) == 0) {
            run_group(&groups[i]);
            return EXIT_SUCCESS;
        }
    }
    if (!list)
        bench_fail("usage: %s --list | GROUP", argv[0]);
    return EXIT_SUCCESS;
}
