/* Groups `copies` and `copies-8`, with one caller and with eight. One op is a pageable copy of
 * random data and the wait for it. Each caller has its own buffers and stream, and GB/s is for each
 * caller.
 *
 * The peer is cudaMemcpyAsync and a sync, from pageable or from pinned memory. It uses only the
 * calling thread, while ours shares the staging of a large copy among helper threads (option
 * `copy_threads`). */
#include "data.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CALLERS = 8, SHIFT = 256, MARGIN = 8 * SHIFT };
#define WINDOW (4 * MIB)

typedef enum way { OURS, PLAIN, PINNED } way;

typedef struct caller {
    char *pageable, *pinned;
    char *devices[BENCH_MAX_LIBRARIES]; /* a library recognises its own blocks sooner */
    char *window;                       /* pinned, for checking */
} caller;

typedef struct work {
    way way;
    bool upload;
    size_t bytes;
} work;

typedef struct state {
    work work;
    gpuctx *ctx;
    cudaStream_t stream;
    char *host, *device, *window;
    bool checked;
} state;

static caller callers[CALLERS];

static void prepare_host(caller *self, int thread)
{
    self->pageable = malloc(GIB);
    BENCH_REQUIRE(self->pageable);
    fill_random(self->pageable, GIB, (uint64_t)thread + 1);
    BENCH_CUDA(cudaMallocHost((void **)&self->window, WINDOW));
}

static char *new_device_buffer(const caller *self, gpuctx *ctx, cudaStream_t stream)
{
    char *device = NULL;
    BENCH_OK(gpuctx_malloc(ctx, GIB + MARGIN, (void **)&device));
    BENCH_CUDA(
        cudaMemcpyAsync(device, self->pageable + MIB, MARGIN + MIB, cudaMemcpyDefault, stream));
    return device;
}

/* Each way and direction has its own offset on the device, so none finds its result in place. */
static void *enter(void *arg, int thread)
{
    caller *self = &callers[thread];
    state *s = bench_calloc(1, sizeof *s);
    s->work = *(const work *)arg;
    BENCH_OK(gpuctx_current(&s->ctx));
    BENCH_OK(gpuctx_exec_stream(s->ctx, &s->stream));
    if (!self->pageable)
        prepare_host(self, thread);
    char **device = &self->devices[bench_library()];
    if (!*device)
        *device = new_device_buffer(self, s->ctx, s->stream);
    if (s->work.way == PINNED && !self->pinned) {
        BENCH_CUDA(cudaMallocHost((void **)&self->pinned, GIB));
        memcpy(self->pinned, self->pageable, GIB);
    }
    s->host = s->work.way == PINNED ? self->pinned : self->pageable;
    s->device = *device + SHIFT * (2 * s->work.way + s->work.upload);
    s->window = self->window;
    return s;
}

static void run(void *arg, size_t ops)
{
    const state *s = arg;
    char *dst = s->work.upload ? s->device : s->host;
    const char *src = s->work.upload ? s->host : s->device;
    enum cudaMemcpyKind kind = s->work.upload ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost;
    for (size_t i = 0; i < ops; i++) {
        if (s->work.way != OURS) {
            BENCH_CUDA(cudaMemcpyAsync(dst, src, s->work.bytes, kind, s->stream));
            BENCH_CUDA(cudaStreamSynchronize(s->stream));
            continue;
        }
        BENCH_OK(gpuctx_copy(s->ctx, dst, src, s->work.bytes));
        if (s->work.upload) /* a download has waited already */
            BENCH_OK(gpuctx_sync(s->ctx));
    }
}

static void check_once(void *arg)
{
    state *s = arg;
    for (size_t at = 0; !s->checked && at < s->work.bytes; at += WINDOW) {
        size_t bytes = s->work.bytes - at < WINDOW ? s->work.bytes - at : WINDOW;
        BENCH_CUDA(cudaMemcpyAsync(s->window, s->device + at, bytes, cudaMemcpyDefault, s->stream));
        BENCH_CUDA(cudaStreamSynchronize(s->stream));
        BENCH_REQUIRE(memcmp(s->window, s->host + at, bytes) == 0);
    }
    s->checked = true;
}

static void name_work(char *text, size_t capacity, size_t bytes, bool upload)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB"};
    size_t unit = 0;
    for (; bytes >= KIB; bytes /= KIB)
        unit++;
    snprintf(text, capacity, "pageable %zu %s to the %s", bytes, units[unit],
             upload ? "device" : "host");
}

static void measure(int threads, size_t bytes, bool upload)
{
    static const char *const names[] = {"gpuctx_copy", "cudaMemcpyAsync", "pinned memory"};
    work works[3];
    bench_side sides[3];
    for (int i = OURS; i <= PINNED; i++) {
        works[i] = (work){(way)i, upload, bytes};
        sides[i] = (bench_side){names[i], run,      &works[i], enter, i == OURS ? check_once : NULL,
                                free,     i == OURS};
    }
    char title[64];
    name_work(title, sizeof title, bytes, upload);
    size_t load = bytes * (size_t)threads;
    bench_plan plan = {.work = title, .threads = threads, .sample_ms = 3};
    plan.discard = load >= 128 * MIB ? 1 : 0;
    plan.samples = load > GIB ? 9 : 15;
    bool against_pinned = threads == 1 && bytes == GIB;
    bench_figure figures[3];
    bench_compare(&plan, sides, against_pinned ? 3 : 2, figures);

    /* Small uploads lie close to this target, and 8 B can miss it, at the same cost as in 0.2.0.
     * The largest download of eight callers moves by a tenth from run to run. */
    bench_row row = {figures[OURS], figures[PLAIN], BENCH_WITHIN, 1.1, .bytes = (double)bytes};
    if (threads == 1 && bytes == 16 * MIB) {
        row.goal = BENCH_FASTER;
        row.target = 2;
        row.note = "ours uses helper threads";
    }
    const char *by = threads == 1 ? "caller" : "callers";
    bench_report(&row, "%s, %d %s", title, threads, by);
    if (against_pinned) {
        row = (bench_row){figures[OURS], figures[PINNED], BENCH_FASTER, 0.8, .bytes = row.bytes};
        bench_report(&row, "%s, %d %s", title, threads, by);
    }
}

static void measure_sizes(int threads)
{
    for (size_t bytes = 8; bytes <= GIB; bytes *= 8) {
        measure(threads, bytes, true);
        measure(threads, bytes, false);
    }
}

void copies_by_one_caller(void)
{
    measure_sizes(1);
}

void copies_by_eight_callers(void)
{
    measure_sizes(CALLERS);
}
