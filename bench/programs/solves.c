/* Groups `burst-programs`, `burst-large` and `resident-programs`: the programs of kmeans.c,
 * kalman.c and lbfgs.c. One op is a solve, in a burst: the uploads from pageable memory, the loop,
 * and the download of the answer, which is checked. Elements are those of the largest array.
 *
 * runner.h describes the sides. Targets are against best plain or, in rows that are "resident where
 * it pays", against a burst of launches. first.c describes `burst-first`. */
#include "program.h"
#include "work.h"

#include "common/example.h"

#include <stdio.h>

/* They take turns, so that what the last solve left in memory is never the right answer. */
#define PROBLEMS 2

#define SMALL ((size_t)1 << 12)
#define MEDIUM ((size_t)1 << 18)
#define LARGE ((size_t)1 << 24)

#define USUAL_PLAN                                                                                 \
    {                                                                                              \
        .samples = 11, .sample_ms = 10, .warm_ops = 6, .discard = 2                                \
    }

typedef struct posing {
    const program *what;
    size_t elements, most_bytes;
    problem problems[PROBLEMS];
} posing;

static void pose(int index, void *arg)
{
    posing *all = arg;
    runner *on = plain_runner.open(all->most_bytes);
    all->problems[index] = problem_create(all->what, all->elements, (uint64_t)index, on);
    plain_runner.close(on);
}

static void solve(visit *self)
{
    const problem *problems = self->what->arg;
    problem_solve(&problems[self->turn % PROBLEMS], self->on, self->answer);
}

/* `uploads` is how many of the largest array a solve uploads before its first wait. */
static void measure(void (*rows)(const work *), const program *what, size_t elements,
                    size_t uploads, work solves)
{
    const size_t small_uploads_bytes = 4096;
    posing all = {what, elements,
                  .most_bytes = uploads * elements * sizeof(float) + small_uploads_bytes};
    example_run_threads(PROBLEMS, pose, &all);
    solves.run = solve;
    solves.arg = all.problems;
    solves.most_bytes = all.most_bytes;
    rows(&solves);
    for (size_t i = 0; i < PROBLEMS; i++)
        problem_destroy(&all.problems[i]);
}

static void small_programs(void (*rows)(const work *))
{
    /* On 1 thread these can miss. We take 14 to 19% longer than the hand-captured graph, which
     * patches nothing. The ratio follows the host: it is about 1.6 where plain launches are fast,
     * and 2 where they are slow. */
    work loop = {.targets = {1.8, 3},
                 .plan = USUAL_PLAN,
                 .with_rmm = true,
                 .with_graph = true,
                 .charted = true};
    loop.title = "k-means in a burst, 4K elements";
    measure(rows, &kmeans, SMALL, 1, loop);
    loop.title = "Kalman filters in a burst, 4K elements";
    measure(rows, &kalman, SMALL, 1, loop);
}

static void small_lbfgs(void (*rows)(const work *))
{
    /* On 1 thread this can miss: the device sets the pace, and the ratio follows the host's
     * launches. chains.c says where a resident kernel's time goes. */
    measure(rows, &lbfgs, SMALL, 3,
            (work){"L-BFGS with a resident kernel, 4K elements", .targets = {2, 5},
                   .plan = USUAL_PLAN, .beside = PLAIN_AND_LAUNCHES, .with_rmm = true,
                   .charted = true, .note = "cannot be captured by hand"});
}

void resident_program_rows(void)
{
    static const struct {
        const char *name;
        const program *what;
        size_t uploads;
    } programs[] = {{"L-BFGS", &lbfgs, 3}, {"k-means", &kmeans, 1}, {"Kalman filters", &kalman, 1}};
    /* These lie on both sides of the most that one block takes. It stops there because a body that
     * is launched after all loses more, the longer it is. A program that stays resident would gain
     * somewhat beyond. */
    static const size_t sizes[] = {SMALL / 4, SMALL, GPUCTX_ONE_BLOCK_ELEMENTS, 3 * SMALL,
                                   MEDIUM / 4};
    small_lbfgs(work_rows);
    for (size_t i = 0; i < BENCH_COUNT(programs); i++) {
        for (const size_t *size = sizes; size < sizes + BENCH_COUNT(sizes); size++) {
            char title[80];
            (void)snprintf(title, sizeof title, "%s, resident where it pays, %zuK elements",
                           programs[i].name, *size >> 10);
            if (programs[i].what != &lbfgs || *size != SMALL)
                measure(work_rows, programs[i].what, *size, programs[i].uploads,
                        (work){title, .plan = USUAL_PLAN, .beside = ONLY_LAUNCHES});
        }
    }
}

void program_rows(void)
{
    /* These are the targets at 256K elements. On 16 threads the device sets the pace, as it does
     * for the hand-captured graph, and the ratio moves between 1.7 and 2.2 from run to run. */
    work loop = {.targets = {1.3, 2}, .plan = USUAL_PLAN, .with_rmm = true, .with_graph = true};
    small_programs(work_rows);
    loop.title = "k-means in a burst, 256K elements";
    measure(work_rows, &kmeans, MEDIUM, 1, loop);
    loop.title = "Kalman filters in a burst, 256K elements";
    measure(work_rows, &kalman, MEDIUM, 1, loop);
}

void large_program_rows(void)
{
    measure(work_rows, &kmeans, LARGE, 1,
            (work){"k-means in a burst, 16M elements", .targets = NEVER_SLOWER,
                   .plan = {.samples = 5, .discard = 1}});
}

void first_solve_rows(void)
{
    small_programs(first_run_rows);
    small_lbfgs(first_run_rows);
}
