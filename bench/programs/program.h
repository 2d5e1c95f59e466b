/* The whole programs, and problems for them with answers that the CPU has confirmed. */
#ifndef BENCH_PROGRAM_H
#define BENCH_PROGRAM_H

#include "eager.h"

typedef struct problem {
    const struct program *program;
    size_t elements; /* of the largest array */
    float *input;    /* pageable */
    size_t answer_length;
    float *answer;
    int steps;
} problem;

typedef struct program {
    /* Sets `input` and `answer_length`. */
    void (*pose)(problem *task, uint64_t seed);
    /* From pageable input to a pageable answer. Gives the number of steps. */
    int (*solve)(runner *on, const problem *task, float *answer);
    /* The answer after `task->steps`, by plain loops in double precision. */
    void (*expect)(const problem *task, double *answer);
    double tolerance; /* of that */
} program;

extern const program kmeans, kalman, lbfgs;

/* Solves a new problem on `on`, and fails unless the CPU agrees. */
problem problem_create(const program *what, size_t elements, uint64_t seed, runner *on);
/* The same without the CPU, for sizes that `tolerance` was not set for. */
problem problem_create_unconfirmed(const program *what, size_t elements, uint64_t seed, runner *on);
void problem_destroy(problem *task);

/* Solves it again, and fails unless the steps and the answer are the same. */
void problem_solve(const problem *task, runner *on, float *answer);

/* Uniform in [-1, 1). */
float problem_noise(uint64_t *seed);

#endif
