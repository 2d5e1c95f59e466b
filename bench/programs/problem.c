#include "program.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* All sides run the same kernels, but cuBLAS is free to order its sums in another way. */
#define TOLERANCE_BETWEEN_SIDES 1e-5

static int solve(const problem *task, runner *on, float *answer)
{
    eager_begin(on);
    int steps = task->program->solve(on, task, answer);
    eager_end(on);
    return steps;
}

static void require_near(const runner *on, size_t index, double value, double expected,
                         double tolerance)
{
    if (!(fabs(value - expected) <= tolerance * (1 + fabs(expected))))
        bench_fail("%s: element %zu of the answer is %.9g, and should be %.9g", on->kind->name,
                   index, value, expected);
}

problem problem_create_unconfirmed(const program *what, size_t elements, uint64_t seed, runner *on)
{
    problem task = {.program = what, .elements = elements};
    what->pose(&task, seed);
    task.answer = bench_calloc(task.answer_length, sizeof(float));
    task.steps = solve(&task, on, task.answer);
    return task;
}

problem problem_create(const program *what, size_t elements, uint64_t seed, runner *on)
{
    problem task = problem_create_unconfirmed(what, elements, seed, on);
    double *expected = bench_calloc(task.answer_length, sizeof(double));
    what->expect(&task, expected);
    for (size_t i = 0; i < task.answer_length; i++)
        require_near(on, i, task.answer[i], expected[i], what->tolerance);
    free(expected);
    return task;
}

void problem_destroy(problem *task)
{
    free(task->input);
    free(task->answer);
}

void problem_solve(const problem *task, runner *on, float *answer)
{
    int steps = solve(task, on, answer);
    if (steps != task->steps)
        bench_fail("%s took %d steps, and should take %d", on->kind->name, steps, task->steps);
    if (memcmp(answer, task->answer, task->answer_length * sizeof(float)) == 0)
        return;
    for (size_t i = 0; i < task->answer_length; i++)
        require_near(on, i, answer[i], task->answer[i], TOLERANCE_BETWEEN_SIDES);
}

float problem_noise(uint64_t *seed)
{
    return (float)(2 * bench_uniform(seed) - 1);
}
