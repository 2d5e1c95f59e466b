/* Group `lookup`: what an op pays to find its context, stream and scratch. One op is
 * gpuctx_current, gpuctx_exec_stream and gpuctx_scratch, and the peer is cudaGetDevice. The control
 * and floor rows do not use the library, so they have no baseline figure. */
#include "groups.h"
#include "paths/paths.h"
#include "plain.h"

#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#define RATIO 1.2
#define SLACK_NS 10
#define CROWDED 1.5

static void get_device(void *state, size_t ops)
{
    (void)state;
    int device;
    for (size_t i = 0; i < ops; i++)
        BENCH_CUDA(cudaGetDevice(&device));
}

/* Shares nothing between threads, so what it loses at 16 is lost to the machine. */
static void malloc_and_free(void *state, size_t ops)
{
    (void)state;
    for (size_t i = 0; i < ops; i++) {
        void *volatile block = malloc(64);
        free(block);
    }
}

typedef struct checks {
    CUresult (*context_id)(CUcontext, unsigned long long *);
    CUresult (*is_capturing)(CUstream, CUstreamCaptureStatus *);
    CUcontext context;
    cudaStream_t stream;
} checks;

static void run_checks(void *state, size_t ops)
{
    const checks *self = state;
    unsigned long long id;
    CUstreamCaptureStatus status;
    for (size_t i = 0; i < ops; i++) {
        BENCH_REQUIRE(self->context_id(self->context, &id) == CUDA_SUCCESS);
        BENCH_REQUIRE(self->is_capturing(self->stream, &status) == CUDA_SUCCESS);
    }
}

/* The two driver calls by which an allocation, and a free on a context, each notice a device reset
 * and a capture. */
static void checks_row(void)
{
    static const char work[] = "Floor: cuCtxGetId and cuStreamIsCapturing alone";
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    BENCH_REQUIRE(driver);
    CUresult (*current)(CUcontext *) = dlsym(driver, "cuCtxGetCurrent");
    checks self = {dlsym(driver, "cuCtxGetId"), dlsym(driver, "cuStreamIsCapturing"),
                   .stream = plain_stream()};
    BENCH_REQUIRE(self.context_id && self.is_capturing && current &&
                  current(&self.context) == CUDA_SUCCESS);
    bench_row row = {0};
    bench_compare(&(bench_plan){.work = work},
                  &(bench_side){.name = "CUDA", .run = run_checks, .arg = &self}, 1, &row.ours);
    bench_report(&row, "%s", work);
}

static void report_cuda_versions(void)
{
    int runtime = 0;
    int driver = 0;
    char text[64];
    BENCH_CUDA(cudaRuntimeGetVersion(&runtime));
    BENCH_CUDA(cudaDriverGetVersion(&driver));
    (void)snprintf(text, sizeof(text), "runtime %d.%d, driver API %d.%d", runtime / 1000,
                   runtime % 1000 / 10, driver / 1000, driver % 1000 / 10);
    bench_fact("CUDA", text);
}

void lookup_rows(void)
{
    static const char work[] = "Context, stream and scratch";
    static const bench_side sides[] = {{.name = BENCH_OURS, .run = path_lookup, .ours = true},
                                       {.name = "cudaGetDevice", .run = get_device},
                                       {.name = "libc malloc and free", .run = malloc_and_free}};
    bench_figure alone[BENCH_COUNT(sides)];
    bench_figure crowded[BENCH_COUNT(sides)];
    report_cuda_versions();
    bench_compare(&(bench_plan){.work = work}, sides, BENCH_COUNT(sides), alone);
    bench_compare(&(bench_plan){.work = work, .threads = 16}, sides, BENCH_COUNT(sides), crowded);

    bench_row row = {alone[0], alone[1], BENCH_WITHIN, RATIO, .slack = SLACK_NS};
    bench_report(&row, "%s, 1 thread", work);
    row = (bench_row){crowded[0], alone[1], BENCH_WITHIN, CROWDED * RATIO,
                      .slack = CROWDED * SLACK_NS};
    row.peer.name = "cudaGetDevice on 1 thread";
    bench_report(&row, "%s, 16 threads", work);
    alone[0].name = "ours on 1 thread";
    bench_judge(crowded[0], BENCH_WITHIN, CROWDED, alone[0], "%s, 16 threads", work);
    alone[2].name = "the same on 1 thread";
    bench_judge(crowded[2], BENCH_REPORT, 0, alone[2],
                "Control: libc's malloc and free, 16 threads");
    checks_row();
}
