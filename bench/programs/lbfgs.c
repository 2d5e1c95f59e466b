/* L-BFGS with a backtracking line search, with about 2.4 ops to a wait. It minimises the sum of
 * w e^2 / 2 + e^4 / 4, where e = x - target, from x = 0. The input is the weights w, the target and
 * the start. Scalars from the device steer nearly every op, so no part of it can be captured. The
 * host stops when the gradient is flat, after about 18 steps. */
#include "program.h"

#define HISTORY 5
#define MOST_STEPS 100
#define FLAT 1e-9F /* the gradient's mean square */
#define ENOUGH_DESCENT 1e-4F
#define SHORTEST_STRIDE 1e-6F

typedef struct point {
    nd_array x, gradient;
    float value;
} point;

typedef struct pair {
    nd_array move, change; /* of x and of the gradient */
    float curvature;       /* their dot product */
} pair;

typedef struct state {
    nd_array weights, target;
    point at;
    pair pairs[HISTORY];
    int steps;
} state;

static void pose(problem *task, uint64_t seed)
{
    task->input = bench_calloc(3 * task->elements, sizeof(float));
    task->answer_length = task->elements;
    for (size_t i = 0; i < task->elements; i++) {
        task->input[i] = 5.5F + 4.5F * problem_noise(&seed);
        task->input[task->elements + i] = problem_noise(&seed);
    }
}

/* Takes `x` over. */
static point evaluate(runner *on, const state *now, nd_array x)
{
    nd_array errors = eager_axpby(on, 1, x, -1, now->target);
    nd_array squares = eager_binary(on, ND_MULTIPLY, errors, errors);
    nd_array factors = eager_axpby(on, 1, now->weights, 1, squares);
    point there = {x, eager_binary(on, ND_MULTIPLY, factors, errors), 0};
    eager_replace(on, &factors, eager_axpby(on, 0.5F, now->weights, 0.25F, squares));
    there.value = eager_dot(on, factors, squares);
    eager_drop(on, factors);
    eager_drop(on, squares);
    eager_drop(on, errors);
    return there;
}

static void drop_point(runner *on, const point *gone)
{
    eager_drop(on, gone->gradient);
    eager_drop(on, gone->x);
}

static void drop_pair(runner *on, const pair *gone)
{
    eager_drop(on, gone->change);
    eager_drop(on, gone->move);
}

static int oldest_step(const state *now)
{
    return now->steps > HISTORY ? now->steps - HISTORY : 0;
}

/* The two-loop recursion. */
static nd_array direction_of(runner *on, const state *now)
{
    float shares[HISTORY] = {0};
    nd_array way = eager_axpby(on, -1, now->at.gradient, 0, now->at.gradient);
    for (int i = now->steps - 1; i >= oldest_step(now); i--) {
        const pair *old = &now->pairs[i % HISTORY];
        shares[i % HISTORY] = eager_dot(on, old->move, way) / old->curvature;
        eager_replace(on, &way, eager_axpby(on, 1, way, -shares[i % HISTORY], old->change));
    }
    if (now->steps) {
        const pair *last = &now->pairs[(now->steps - 1) % HISTORY];
        float scale = last->curvature / eager_dot(on, last->change, last->change);
        eager_replace(on, &way, eager_axpby(on, scale, way, 0, way));
    }
    for (int i = oldest_step(now); i < now->steps; i++) {
        const pair *old = &now->pairs[i % HISTORY];
        float share = eager_dot(on, old->change, way) / old->curvature;
        eager_replace(on, &way, eager_axpby(on, 1, way, shares[i % HISTORY] - share, old->move));
    }
    return way;
}

static point search(runner *on, const state *now, nd_array way)
{
    float slope = eager_dot(on, now->at.gradient, way);
    float stride = 1;
    for (;;) {
        point there = evaluate(on, now, eager_axpby(on, 1, now->at.x, stride, way));
        if (there.value <= now->at.value + ENOUGH_DESCENT * stride * slope)
            return there;
        drop_point(on, &there);
        stride /= 2;
        BENCH_REQUIRE(stride > SHORTEST_STRIDE);
    }
}

static void step(runner *on, state *now)
{
    nd_array way = direction_of(on, now);
    point next = search(on, now, way);
    pair *latest = &now->pairs[now->steps % HISTORY];
    if (now->steps++ >= HISTORY)
        drop_pair(on, latest);
    latest->move = eager_axpby(on, 1, next.x, -1, now->at.x);
    latest->change = eager_axpby(on, 1, next.gradient, -1, now->at.gradient);
    latest->curvature = eager_dot(on, latest->move, latest->change);
    eager_drop(on, way);
    drop_point(on, &now->at);
    now->at = next;
}

static int solve(runner *on, const problem *task, float *answer)
{
    size_t length = task->elements;
    state now = {.weights = eager_upload(on, nd_vector(task->input, length))};
    now.target = eager_upload(on, nd_vector(task->input + length, length));
    now.at = evaluate(on, &now, eager_upload(on, nd_vector(task->input + 2 * length, length)));
    while (eager_dot(on, now.at.gradient, now.at.gradient) > FLAT * (float)length &&
           now.steps < MOST_STEPS)
        step(on, &now);
    eager_download(on, answer, now.at.x);
    for (int i = oldest_step(&now); i < now.steps; i++)
        drop_pair(on, &now.pairs[i % HISTORY]);
    drop_point(on, &now.at);
    eager_drop(on, now.target);
    eager_drop(on, now.weights);
    return now.steps;
}

static void expect(const problem *task, double *x)
{
    for (size_t i = 0; i < task->elements; i++)
        x[i] = task->input[task->elements + i];
}

const program lbfgs = {pose, solve, expect, 1e-3};
