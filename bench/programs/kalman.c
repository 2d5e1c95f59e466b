/* A bank of Kalman filters, with an upload and nine ops to a wait, of which two are products. Each
 * tracks a position and its first three derivatives from readings of the position, and has its own
 * noise and covariance. The host stops when the bank predicts its readings about as well as their
 * noise allows, after about 25 steps. */
#include "program.h"

#include <stddef.h>

#define STATES ((size_t)4)
#define SQUARE (STATES * STATES)
#define MOST_STEPS 40
#define INTERVAL 0.25F
#define PROCESS_NOISE 1e-4F
#define FIRST_VARIANCE 4
#define LOCKED_ON 0.3F /* the mean squared error of the predictions */

/* A covariance P is a row of 16, so F P F' is a product with the Kronecker square of F. */
typedef struct model {
    float transition[STATES][STATES];
    float squared_transition[SQUARE][SQUARE];
    float process_noise[STATES][STATES];
    float first_covariance[STATES][STATES];
    float first_mean[STATES];
} model;

#define MODEL_FLOATS (sizeof(model) / sizeof(float))
#define PART(name) (offsetof(model, name) / sizeof(float))

typedef struct state {
    nd_array model, variances, readings, means, covariances;
} state;

static size_t filters_of(const problem *task)
{
    return task->elements / SQUARE;
}

/* The input is the model, each filter's variance of a reading, and the readings of each step. */
static float *variances_of(const problem *task)
{
    return task->input + MODEL_FLOATS;
}

static float *readings_of(const problem *task, int step)
{
    return variances_of(task) + (size_t)(step + 1) * filters_of(task);
}

static void set_up(model *shared)
{
    for (size_t row = 0; row < STATES; row++) {
        float term = 1;
        for (size_t column = row; column < STATES; column++) {
            shared->transition[row][column] = term;
            term *= INTERVAL / (float)(column - row + 1);
        }
        shared->process_noise[row][row] = PROCESS_NOISE;
        shared->first_covariance[row][row] = FIRST_VARIANCE;
    }
    for (size_t row = 0; row < SQUARE; row++)
        for (size_t column = 0; column < SQUARE; column++)
            shared->squared_transition[row][column] =
                shared->transition[row / STATES][column / STATES] *
                shared->transition[row % STATES][column % STATES];
}

static void pose(problem *task, uint64_t seed)
{
    task->input = bench_calloc(MODEL_FLOATS + (MOST_STEPS + 1) * filters_of(task), sizeof(float));
    task->answer_length = filters_of(task) * STATES;
    set_up((model *)task->input);
    for (size_t filter = 0; filter < filters_of(task); filter++) {
        float path[STATES];
        float noise = 0.7F + 0.2F * problem_noise(&seed);
        for (size_t i = 0; i < STATES; i++)
            path[i] = 3 * problem_noise(&seed);
        variances_of(task)[filter] = noise * noise / 3;
        for (int step = 0; step < MOST_STEPS; step++) {
            float time = INTERVAL * (float)(step + 1);
            float position = path[0] + time * (path[1] + time / 2 * (path[2] + time / 3 * path[3]));
            readings_of(task, step)[filter] = position + noise * problem_noise(&seed);
        }
    }
}

static nd_array as_squares(nd_array rows)
{
    return nd_dense(rows.data, 3, (size_t[]){rows.shape[0], STATES, STATES});
}

static void predict(runner *on, state *now)
{
    float *shared = now->model.data;
    size_t filters = now->means.shape[0];
    nd_array transition = nd_matrix(shared + PART(transition), STATES, STATES);
    nd_array squared = nd_matrix(shared + PART(squared_transition), SQUARE, SQUARE);
    nd_array noise =
        nd_broadcast(nd_matrix(shared + PART(process_noise), STATES, STATES), 0, filters);
    eager_replace(on, &now->means, eager_matmul(on, 1, now->means, nd_swap_axes(transition, 0, 1)));
    eager_replace(on, &now->covariances,
                  eager_matmul(on, 1, nd_matrix(now->covariances.data, filters, SQUARE),
                               nd_swap_axes(squared, 0, 1)));
    eager_replace(on, &now->covariances,
                  eager_axpby(on, 1, as_squares(now->covariances), 1, noise));
}

static float correct(runner *on, state *now)
{
    nd_array with_position = nd_select(now->covariances, 1, 0);
    nd_array errors = eager_axpby(on, 1, now->readings, -1, nd_select(now->means, 1, 0));
    nd_array spreads = eager_axpby(on, 1, nd_select(with_position, 1, 0), 1, now->variances);
    nd_array gains = eager_binary(on, ND_DIVIDE, with_position, nd_broadcast(spreads, 1, STATES));
    eager_replace(on, &now->means,
                  eager_multiply_add(on, 1, gains, nd_broadcast(errors, 1, STATES), now->means));
    eager_replace(on, &now->covariances,
                  eager_multiply_add(on, -1, nd_broadcast(gains, 2, STATES),
                                     nd_broadcast(with_position, 1, STATES), now->covariances));
    float squared_error = eager_dot(on, errors, errors);
    eager_drop(on, gains);
    eager_drop(on, spreads);
    eager_drop(on, errors);
    return squared_error;
}

static float step(runner *on, void *now)
{
    predict(on, now);
    return correct(on, now);
}

static nd_array for_each_filter(runner *on, float *values, size_t length, size_t filters)
{
    nd_array repeated = nd_broadcast(nd_vector(values, length), 0, filters);
    return eager_axpby(on, 1, repeated, 0, repeated);
}

static int solve(runner *on, const problem *task, float *answer)
{
    size_t filters = filters_of(task);
    state now;
    now.model = eager_upload(on, nd_vector(task->input, MODEL_FLOATS));
    now.variances = eager_upload(on, nd_vector(variances_of(task), filters));
    now.means = for_each_filter(on, now.model.data + PART(first_mean), STATES, filters);
    now.covariances = for_each_filter(on, now.model.data + PART(first_covariance), SQUARE, filters);
    int steps = 0;
    for (bool locked = false; !locked && steps < MOST_STEPS; steps++) {
        now.readings = eager_upload(on, nd_vector(readings_of(task, steps), filters));
        locked = eager_step(on, step, &now, sizeof(now)) < LOCKED_ON * (float)filters;
        eager_drop(on, now.readings);
    }
    eager_download(on, answer, now.means);
    eager_drop(on, now.covariances);
    eager_drop(on, now.means);
    eager_drop(on, now.variances);
    eager_drop(on, now.model);
    return steps;
}

/* Multiplies the 4 values that lie `apart` by F, which is upper triangular. */
static void advance(const model *shared, double *values, size_t apart)
{
    for (size_t row = 0; row < STATES; row++)
        for (size_t column = row + 1; column < STATES; column++)
            values[row * apart] += shared->transition[row][column] * values[column * apart];
}

static void step_on_cpu(const model *shared, double *mean, double *covariance, double reading,
                        double variance)
{
    double first_row[STATES];
    advance(shared, mean, 1);
    for (size_t i = 0; i < STATES; i++)
        advance(shared, covariance + i, STATES);
    for (size_t i = 0; i < STATES; i++) {
        advance(shared, covariance + i * STATES, 1);
        covariance[i * STATES + i] += PROCESS_NOISE;
        first_row[i] = covariance[i];
    }
    double error = reading - mean[0];
    for (size_t row = 0; row < STATES; row++) {
        double gain = first_row[row] / (first_row[0] + variance);
        mean[row] += gain * error;
        for (size_t column = 0; column < STATES; column++)
            covariance[row * STATES + column] -= gain * first_row[column];
    }
}

static void expect(const problem *task, double *means)
{
    for (size_t filter = 0; filter < filters_of(task); filter++) {
        double covariance[SQUARE] = {0};
        for (size_t i = 0; i < STATES; i++)
            covariance[i * STATES + i] = FIRST_VARIANCE;
        for (int done = 0; done < task->steps; done++)
            step_on_cpu((const model *)task->input, means + filter * STATES, covariance,
                        readings_of(task, done)[filter], variances_of(task)[filter]);
    }
}

const program kalman = {pose, solve, expect, 1e-3};
