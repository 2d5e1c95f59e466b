/* A piece of work as the rows see it, and its comparison between the sides. */
#ifndef BENCH_WORK_H
#define BENCH_WORK_H

#include "runner.h"

#define NEVER_SLOWER                                                                               \
    {                                                                                              \
        0.95, 0.95                                                                                 \
    }

/* One thread of one side. */
typedef struct visit {
    const struct work *what;
    runner *on;
    size_t turn; /* counts its runs */
    uint64_t seed;
    float *answer; /* pageable, with room for any array */
    bool in_burst;
} visit;

/* Whom ours is measured beside. A burst of launches is never to be faster. */
typedef enum rivals { PLAIN_AND_NO_BURST, PLAIN_AND_LAUNCHES, ONLY_LAUNCHES } rivals;

typedef struct work {
    const char *title;
    void (*run)(visit *self); /* does it once, and checks the answer */
    const void *arg;
    size_t most_bytes; /* as for a runner */
    double targets[2]; /* on 1 and on 16 threads, over the best plain side; 0 for none */
    bench_plan plan;   /* without `work` and `threads` */
    rivals beside;
    bool with_rmm, with_graph;
    bool one_burst; /* around all the runs of a sample, as around a program's loop */
    bool charted;   /* also measured on 2, 4 and 8 threads */
    const char *note;
} work;

void work_rows(const work *what);

/* The first run on a thread, in a process where the kernels are loaded. */
void first_run_rows(const work *what);

/* What others on the device lose while 16 threads do that work. */
void neighbour_rows(const work *what);

/* These make a bench_side, whose argument is a `pairing`. */
typedef struct pairing {
    const work *what;
    const runner_kind *kind;
} pairing;

void *visit_enter(void *arg, int thread);
void visit_run(void *state, size_t ops);
void visit_leave(void *state);

/* The groups. */
void program_rows(void);
void large_program_rows(void);
void first_solve_rows(void);
void chain_rows(void);
void resident_chain_rows(void);
void resident_program_rows(void);
void resident_neighbour_rows(void);
void placement_rows(void);

#endif
