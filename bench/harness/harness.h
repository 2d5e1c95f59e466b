/* The benchmark harness, for C and C++. A program lists its groups and calls bench_main; run.py
 * runs each group in a process of its own and gathers the JSON lines that it prints.
 * Every figure is a cost, so lower is better. */
#ifndef BENCH_HARNESS_H
#define BENCH_HARNESS_H

#include "libraries.h"

#include <gpuctx/gpuctx.h>
#include <stdbool.h>

GPUCTX_BEGIN_DECLS

#define BENCH_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define BENCH_MAX_SIDES 8
#define BENCH_MAX_THREADS 16

enum {
    BENCH_NEEDS_GPU = 1,    /* reported as skipped on the host backend */
    BENCH_NO_BASELINE = 2,  /* never run on the baseline library, which may take minutes over it */
    BENCH_NEEDS_BURSTS = 4, /* not run on a baseline from before bursts */
    BENCH_LAUNCHES = 8 /* calls gpuctx_op_launch, for which such a baseline gets a plain launch */
};

typedef struct bench_group {
    const char *name;
    void (*run)(void);
    unsigned flags;
} bench_group;

/* With `--list`, prints the groups' names; with a name, runs that group. */
int bench_main(int argc, char **argv, const bench_group *groups, size_t count);

/* A failure ends the group and is reported; the rows that it printed before are kept. */
__attribute__((noreturn, format(printf, 1, 2))) void bench_fail(const char *format, ...);

#define BENCH_REQUIRE(condition)                                                                   \
    (__builtin_expect(!!(condition), 1) ? (void)0                                                  \
                                        : bench_fail("%s:%d: %s", __FILE__, __LINE__, #condition))
#define BENCH_OK(call)                                                                             \
    (__builtin_expect((call) == GPUCTX_OK, 1)                                                      \
         ? (void)0                                                                                 \
         : bench_fail("%s:%d: %s", __FILE__, __LINE__, gpuctx_last_error()))
/* For files that include CUDA's headers. */
#define BENCH_CUDA(call)                                                                           \
    (__builtin_expect((call) == cudaSuccess, 1)                                                    \
         ? (void)0                                                                                 \
         : bench_fail("%s:%d: %s", __FILE__, __LINE__, cudaGetErrorString(cudaGetLastError())))

/* The name of our side. */
#define BENCH_OURS "libgpuctx"

bool bench_on_gpu(void);
size_t bench_card_bytes(void);
void bench_enlarge_host_card(void); /* to an H100's size, by a shutdown; nothing on a GPU */
gpuctx_stats bench_stats(void);
gpuctx *bench_context(void); /* this thread's, with its exec stream fetched */
gpuctx_stream bench_stream(gpuctx *ctx);
const char *bench_threads(int threads); /* "1 thread", "16 threads"; valid until the next call */
double bench_now_ns(void);
void *bench_calloc(size_t count, size_t size); /* never NULL, and on cache lines of its own */
uint64_t bench_random(uint64_t *state);        /* any seed will do */
double bench_uniform(uint64_t *state);         /* in [0, 1) */

typedef struct bench_spread {
    double median, q1, q3;
    size_t samples; /* 0: not measured */
} bench_spread;

typedef struct bench_figure {
    const char *name; /* whose it is */
    double median;
    double q1, q3; /* the spread */
    double p99;
    size_t samples;             /* 0: not measured */
    bench_spread baseline;      /* the cost of the same work on the baseline library */
    bench_spread over_baseline; /* our cost over the baseline's, round by round */
} bench_figure;

/* For rows that take their own samples, which this sorts; and for one exact value. */
bench_figure bench_figure_of(const char *name, double *samples, size_t count);
bench_figure bench_exact(const char *name, double value);

/* The same for work of ours: `ours` and `baseline` have a sample for each round, in their order.
 * `baseline` is not read where there is no such library. */
bench_figure bench_paired(const char *name, double *ours, double *baseline, size_t rounds);

/* The baseline's side of a figure, as a peer. */
bench_figure bench_baseline_of(bench_figure ours);

/* One way to do the work. All four functions run on each measuring thread; only `run` is timed. */
typedef struct bench_side {
    const char *name;
    void (*run)(void *state, size_t ops);
    void *arg;
    void *(*enter)(void *arg, int thread); /* gives the thread's state; NULL: the state is `arg` */
    void (*settle)(void *state);           /* after each sample: sync, verify; may be NULL */
    void (*leave)(void *state);            /* may be NULL */
    bool ours; /* then all four also run on the baseline library, with a state of its own */
} bench_side;

/* Zero gives each field its default. */
typedef struct bench_plan {
    const char *work; /* names the measurement in the JSON */
    int threads;      /* 1 */
    int samples;      /* 15 for each side */
    double sample_ms; /* 6; a sample is at least one op on each thread */
    size_t warm_ops;  /* run on each thread before any sample; 1 */
    size_t max_ops;   /* for each thread and sample, so that a queue does not fill; no limit */
    size_t items;     /* that one op handles; costs are then for one item; 1 */
    bool lockstep;    /* all threads do the same number of ops, because they depend on each other */
    int discard;      /* samples that are thrown away first; 3 */
} bench_plan;

/* Measures the sides in turn, sample by sample, on new threads whose current device is 0. A sample
 * is the mean ns an op on each thread; p99 is over batches of about 10 us, or single longer ops.
 * `figures` gets one for each side, and all go into the JSON. */
void bench_compare(const bench_plan *plan, const bench_side *sides, size_t count,
                   bench_figure *figures);

/* For rows that take their own samples: calls `run` on new threads whose current device is 0. They
 * start together, each with a context and its stream, and none exits until all have returned. */
void bench_on_threads(int count, void (*run)(void *arg, int thread), void *arg);

/* The lowest median among those measured, or one that is not measured. */
bench_figure bench_fastest(const bench_figure *figures, size_t count);

typedef enum bench_goal {
    BENCH_REPORT, /* no target */
    BENCH_FASTER, /* peer / ours >= target */
    BENCH_WITHIN, /* ours <= target * peer + slack; without a target, ours <= slack */
} bench_goal;

typedef struct bench_row {
    bench_figure ours, peer; /* if either is not measured, the row is skipped */
    bench_goal goal;
    double target;
    double slack;
    const char *unit; /* NULL for "ns"; or "bytes", "count", "%", "instructions" */
    double bytes;     /* that one op moves, to show GB/s too; or 0 */
    const char *note; /* may be NULL */
} bench_row;

/* Each prints one row of the table, titled by `format`. Titles say how many threads ran. */
__attribute__((format(printf, 2, 3))) void bench_report(const bench_row *row, const char *format,
                                                        ...);
__attribute__((format(printf, 5, 6))) void bench_judge(bench_figure ours, bench_goal goal,
                                                       double target, bench_figure peer,
                                                       const char *format, ...);
void bench_skip(const char *title, const char *reason);

/* Prints a figure that is in no row, and a fact about the run, such as a peer's version. */
void bench_record(const char *work, int threads, const char *unit, bench_figure figure);
void bench_fact(const char *name, const char *value);

GPUCTX_END_DECLS

#endif
