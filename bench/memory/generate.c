/* Traces in the shapes of common programs, so that the pool is not tuned to a few recordings. */
#include "churn.h"
#include "trace.h"

#include <stdio.h>

#define SEEDS 2
#define LAYERS 12
#define KEPT_A_LAYER 6
#define ARRAYS 96

static size_t between(uint64_t *random, size_t least, size_t most)
{
    return least + bench_random(random) % (most - least + 1);
}

/* An op whose output replaces its input. */
static uint32_t replace(trace *self, uint32_t input, size_t bytes)
{
    uint32_t output = trace_allocate(self, bytes);
    trace_free(self, input);
    return output;
}

static void load_weights(trace *self, size_t width, int copies)
{
    for (int i = 0; i < LAYERS * copies; i++) {
        for (size_t factor = 1; factor <= 4; factor++) {
            trace_allocate(self, factor * width * width * sizeof(float));
            trace_allocate(self, factor * width * sizeof(float));
        }
    }
}

/* Activations pile up on the way forward and give way to gradients on the way back. */
static void training_step(trace *self, size_t width, size_t batch, size_t length)
{
    size_t row = batch * length * width * sizeof(float);
    size_t scores = batch * (width / 64) * length * length * sizeof(float);
    const size_t sizes[KEPT_A_LAYER] = {row, 3 * row, scores, row / width, 4 * row, row};
    uint32_t kept[LAYERS * KEPT_A_LAYER];
    uint32_t gradients[LAYERS * KEPT_A_LAYER];
    for (size_t i = 0; i < BENCH_COUNT(kept); i++) {
        size_t bytes = sizes[i % KEPT_A_LAYER];
        kept[i] = replace(self, trace_allocate(self, bytes), bytes);
    }
    uint32_t flowing = trace_allocate(self, 12 * row);
    for (size_t i = BENCH_COUNT(kept); i-- > 0;) {
        gradients[i] = trace_allocate(self, (i % 2 ? width : 1) * width * sizeof(float));
        flowing = replace(self, flowing, sizes[i % KEPT_A_LAYER]);
        trace_free(self, kept[i]);
    }
    trace_free(self, flowing);
    for (size_t i = 0; i < BENCH_COUNT(gradients); i++)
        trace_free(self, gradients[i]);
}

static void training(trace *self, uint64_t *random)
{
    size_t width = 64 * between(random, 7, 11);
    load_weights(self, width, 3);
    for (int step = 0; step < 12; step++) {
        size_t batch = between(random, 4, 12);
        training_step(self, width, batch, between(random, 100, 400));
    }
}

/* Every layer's keys and values are copied into a longer block for each new token. */
static void decoding(trace *self, uint64_t *random)
{
    size_t width = 64 * between(random, 12, 16);
    load_weights(self, width, 1);
    for (int request = 0; request < 5; request++) {
        size_t token = between(random, 2, 12) * width * sizeof(float);
        size_t prompt = between(random, 30, 400);
        uint32_t caches[2 * LAYERS];
        uint32_t hidden = trace_allocate(self, prompt * token);
        for (size_t i = 0; i < BENCH_COUNT(caches); i++) {
            hidden = replace(self, hidden, (i % 2 ? 1 : 4) * prompt * token);
            caches[i] = trace_allocate(self, prompt * token);
        }
        for (size_t length = prompt + 1; length <= prompt + 40; length++) {
            for (size_t i = 0; i < BENCH_COUNT(caches); i++) {
                hidden = replace(self, hidden, (i % 2 ? 1 : 4) * token);
                caches[i] = replace(self, caches[i], length * token);
            }
        }
        trace_free(self, hidden);
        for (size_t i = 0; i < BENCH_COUNT(caches); i++)
            trace_free(self, caches[i]);
    }
}

/* Variables of any size, reassigned at random through chains of temporaries. */
static void array_code(trace *self, uint64_t *random)
{
    const churn sizes = {"arrays", ARRAYS, 64, 128 * MIB};
    uint32_t variables[ARRAYS];
    for (size_t i = 0; i < ARRAYS; i++)
        variables[i] = trace_allocate(self, churn_size(&sizes, random));
    for (int statement = 0; statement < 1500; statement++) {
        size_t bytes = churn_size(&sizes, random);
        uint32_t value = trace_allocate(self, bytes);
        for (size_t ops = between(random, 0, 3); ops > 0; ops--)
            value = replace(self, value, bytes / between(random, 1, 4));
        uint32_t *variable = &variables[between(random, 0, ARRAYS - 1)];
        trace_free(self, *variable);
        *variable = value;
    }
}

void visit_generated_traces(trace_visitor *visit)
{
    static const struct {
        const char *name;
        void (*generate)(trace *self, uint64_t *random);
    } shapes[] = {{"training", training}, {"decoding", decoding}, {"array code", array_code}};

    for (size_t shape = 0; shape < BENCH_COUNT(shapes); shape++) {
        for (unsigned seed = 1; seed <= SEEDS; seed++) {
            trace self = {.from_model = shapes[shape].generate != array_code};
            uint64_t random = seed;
            (void)snprintf(self.name, sizeof(self.name), "generated %s %u", shapes[shape].name,
                           seed);
            shapes[shape].generate(&self, &random);
            trace_finish(&self, visit);
        }
    }
}
