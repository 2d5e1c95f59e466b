/* Group `pinned-held`: how much pinned memory large blocks of changing size take from a cold pool,
 * over peak live. There is no peer. These are the rows of one thread, and pinned_threads.c has the
 * others. */
#include "field.h"
#include "groups.h"

#include <stdio.h>

#define LARGEST_MIB 200
#define REQUESTS 200
#define MOST_LIVE 8

static size_t varying(size_t request, uint64_t *random)
{
    (void)request;
    return MIB + bench_random(random) % ((LARGEST_MIB - 1) * MIB + 1);
}

static size_t rising(size_t request, uint64_t *random)
{
    (void)random;
    return (request + 1) * LARGEST_MIB / REQUESTS * MIB;
}

/* Each request first frees the oldest of `live_count` blocks, as a queue of batches does. */
static void measure(const char *name, size_t (*size_of)(size_t request, uint64_t *random),
                    size_t live_count, const char *setting)
{
    gpuctx *ctx = bench_context();
    bench_block blocks[MOST_LIVE] = {0};
    uint64_t random = 1;
    size_t live = 0;
    size_t live_peak = 0;
    size_t held_peak = 0;
    double start = bench_now_ns();
    for (size_t request = 0; request < REQUESTS; request++) {
        bench_block *block = &blocks[request % live_count];
        BENCH_OK(gpuctx_host_free(ctx, block->ptr));
        BENCH_OK(gpuctx_sync(ctx));
        live -= block->bytes;
        block->bytes = size_of(request, &random);
        BENCH_OK(gpuctx_host_alloc(ctx, block->bytes, &block->ptr));
        live += block->bytes;
        size_t held = bench_stats().pinned_held_bytes;
        live_peak = live > live_peak ? live : live_peak;
        held_peak = held > held_peak ? held : held_peak;
    }
    char note[64];
    (void)snprintf(note, sizeof(note), "took %.0f ms", (bench_now_ns() - start) / 1e6);
    BENCH_OK(gpuctx_shutdown());
    bench_row row = {.ours = bench_exact(BENCH_OURS, (double)held_peak),
                     .peer = bench_exact("peak live", (double)live_peak),
                     .goal = BENCH_WITHIN,
                     .target = 1.3,
                     .unit = "bytes",
                     .note = note};
    bench_report(&row, "Peak pinned held, %s sizes of 1 to %d MiB, %zu live%s", name, LARGEST_MIB,
                 live_count, setting);
}

static void measure_all(const char *setting)
{
    measure("varying", varying, 1, setting);
    measure("varying", varying, MOST_LIVE, setting);
    measure("rising", rising, 1, setting);
}

void pinned_held_rows(void)
{
    /* With default options these miss: a block that outgrows the slabs leaves them idle, and
     * freeing one waits for the device. Pages meet the target, but are not the default, because
     * cudaHostGetDevicePointer is wrong there. That call fails on CUDA's own host pool. Memory from
     * cudaHostRegister is no way out: a copy cannot span two registrations, and ending one waits
     * for the device. */
    measure_all("");
    pinned_thread_rows();
    BENCH_OK(gpuctx_set_option("pinned_backing", "pages"));
    measure_all(", pinned_backing = pages");
}
