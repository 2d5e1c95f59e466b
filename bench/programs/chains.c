/* Groups `burst-chains` and `resident-chains`: chains of dependent ops, each into a new temporary,
 * the last a dot product for the host. One op of a row is a whole chain and the wait for its value.
 * In the first group each chain has a burst of its own. In the second, one burst is open for a
 * whole sample, as around a program's loop.
 *
 * runner.h describes the sides. Targets are against best plain, and a resident row must also keep
 * up with a burst of launches. neighbour.c describes `resident-neighbour`.
 *
 * Each chain draws new scalars and, unless it is `whole`, a new length. Every temporary is a
 * multiple of the input, so the host follows that factor, and a launch that is lost or has an old
 * argument shows in the dot. */
#include "kernels.h"
#include "ops/plain.h"
#include "work.h"

#include <stdlib.h>
#include <string.h>

#define SIDE ((size_t)64)
#define LONGEST (SIDE * SIDE)
#define STARTS ((size_t)64)
#define INPUTS (LONGEST + 4 * STARTS)
#define LONG_NS 100000
#define CHAIN_PLAN                                                                                 \
    {                                                                                              \
        .samples = 15, .warm_ops = 32, .discard = 2                                                \
    }

typedef struct progress {
    nd_array input, last;
    float a, b;
    double factor; /* of `last` over `input` */
} progress;

typedef struct chain {
    int ops;
    nd_array (*next)(visit *self, progress *now);
    bool whole; /* always takes all of the input */
    float (*dot)(runner *on, nd_array x, nd_array y);
} chain;

static float *input, *identity;
static double sums[INPUTS + 1], squares[INPUTS + 1]; /* for each length */

static void follow_axpby(progress *now, size_t kind)
{
    now->factor = now->a * now->factor + now->b * (double)(kind + 1);
}

static nd_array ndarray_op(visit *self, progress *now)
{
    follow_axpby(now, 0);
    return eager_axpby(self->on, now->a, now->last, now->b, now->input);
}

static nd_array cpp_op(visit *self, progress *now)
{
    follow_axpby(now, 0);
    return kernel_axpby(self->on, 0, now->a, now->last, now->b, now->input);
}

static nd_array cpp_body(visit *self, progress *now)
{
    follow_axpby(now, 0);
    return body_axpby(self->on, now->a, now->last, now->b, now->input);
}

static nd_array random_kernel(visit *self, progress *now)
{
    size_t kind = bench_random(&self->seed) % KERNEL_KINDS;
    follow_axpby(now, kind);
    return kernel_axpby(self->on, kind, now->a, now->last, now->b, now->input);
}

/* If the kernel is held back, the host's work no longer hides it. */
static nd_array long_kernel_and_host_work(visit *self, progress *now)
{
    follow_axpby(now, 0);
    nd_array out = kernel_slow_axpby(self->on, LONG_NS, now->a, now->last, now->b, now->input);
    for (double start = bench_now_ns(); bench_now_ns() - start < LONG_NS;) {
    }
    return out;
}

/* The scalar is part of the call's key. */
static nd_array product_and_op(visit *self, progress *now)
{
    nd_array product = eager_matmul(self->on, now->a, nd_matrix(now->last.data, SIDE, SIDE),
                                    nd_matrix(identity, SIDE, SIDE));
    nd_array out = eager_axpby(self->on, 1, nd_vector(product.data, LONGEST), now->b, now->input);
    follow_axpby(now, 0);
    eager_drop(self->on, product);
    return out;
}

static void run(visit *self)
{
    const chain *plan = self->what->arg;
    size_t length = LONGEST - (plan->whole ? 0 : bench_random(&self->seed) % (LONGEST / 4));
    progress now = {.input = nd_vector(input, length), .factor = 1};
    now.last = now.input;
    if (!self->in_burst)
        eager_begin(self->on);
    for (int op = 1; op < plan->ops; op++) {
        now.a = (float)(0.75 + bench_uniform(&self->seed) / 2);
        now.b = (float)bench_uniform(&self->seed);
        nd_array out = plan->next(self, &now);
        if (op > 1)
            eager_drop(self->on, now.last);
        now.last = out;
    }
    require_close(plan->dot(self->on, now.last, now.input), now.factor * squares[length]);
    if (plan->ops > 1)
        eager_drop(self->on, now.last);
    if (!self->in_burst)
        eager_end(self->on);
}

/* Each sum starts elsewhere, so an old one is never right. */
static void sum(visit *self)
{
    size_t start = self->turn % STARTS * 4;
    const nd_array x = nd_vector(input + start, LONGEST);
    nd_reduction job;
    float value = 0;
    BENCH_OK(nd_describe_whole(ND_SUM, &x, NULL, (nd_output){0}, &job));
    self->on->kind->reduce(self->on, &job, &value);
    require_close(value, sums[start + LONGEST] - sums[start]);
}

static void prepare(void)
{
    float *host = bench_calloc(INPUTS, sizeof(float));
    input = random_floats(INPUTS, 1, &(double){0});
    identity = plain_device(LONGEST * sizeof(float));
    for (size_t i = 0; i < SIDE; i++)
        host[i * SIDE + i] = 1;
    BENCH_CUDA(cudaMemcpy(identity, host, LONGEST * sizeof(float), cudaMemcpyDefault));
    BENCH_CUDA(cudaMemcpy(host, input, INPUTS * sizeof(float), cudaMemcpyDefault));
    for (size_t i = 0; i < INPUTS; i++) {
        sums[i + 1] = sums[i] + host[i];
        squares[i + 1] = squares[i] + (double)host[i] * host[i];
    }
    free(host);
}

void chain_rows(void)
{
    static const struct {
        const char *title;
        chain plan;
        double targets[2];
        bool with_rmm;
    } rows[] = {
        /* 20 ops can miss on 16 threads, and 5 on one. Every node is patched at every step, and
         * that is the driver's time. On an H200 a patch takes 1 us on one thread, and launching
         * five patched nodes 7 us, so five ops save little over five launches, and the device
         * starts later. On 16 threads a patch takes 2.5 us and the launch 45 us.
         *
         * Groups of 3 to 8 launches on one thread, groups of 12 on 16, and handles as CUfunction
         * move these rows by about their noise. Larger groups are slower on one thread. */
        {"20 dependent ops in a burst", {20, ndarray_op, false, eager_dot}, {1.5, 4.5}, true},
        {"5 dependent ops in a burst", {5, ndarray_op, false, eager_dot}, {1.25, 2.3}, true},
        {"20 dependent ops in a burst, by C++ op.launch",
         {20, cpp_op, false, eager_dot},
         {0, 0},
         false},
        {"20 kernels drawn at random from 16, in a burst",
         {20, random_kernel, false, eager_dot},
         {1, 3},
         false},
        /* On 1 thread, this row and the last cost about what they do with no burst, and lie close
         * to their target. */
        {"One op and a wait in a burst", {1, NULL, false, eager_dot}, NEVER_SLOWER, false},
        {"Host work between long kernels in a burst",
         {9, long_kernel_and_host_work, false, eager_dot},
         NEVER_SLOWER,
         false},
        {"cuBLAS calls whose keys never repeat, in a burst",
         {5, product_and_op, true, eager_dot},
         NEVER_SLOWER,
         false},
    };
    prepare();
    for (size_t i = 0; i < BENCH_COUNT(rows); i++)
        work_rows(&(work){rows[i].title,
                          run,
                          &rows[i].plan,
                          LONGEST * sizeof(float),
                          {rows[i].targets[0], rows[i].targets[1]},
                          CHAIN_PLAN,
                          .with_rmm = rows[i].with_rmm});
}

static const chain five_ops = {5, ndarray_op, true, eager_dot};

static work in_one_burst(const char *title, const chain *plan)
{
    return (work){title,
                  plan ? run : sum,
                  plan,
                  LONGEST * sizeof(float),
                  .plan = CHAIN_PLAN,
                  .beside = PLAIN_AND_LAUNCHES,
                  .one_burst = true};
}

void resident_chain_rows(void)
{
    static const chain lambdas = {5, cpp_body, true, body_dot};
    static const chain two_files = {5, cpp_body, true, eager_dot};
    static const struct {
        const char *title;
        const chain *plan;
        double targets[2];
    } rows[] = {
        {"Sum of 4,096 floats to the host, resident", NULL, {2, 4.5}},
        /* This can miss. The device sets the pace, and the ratio follows the host's launches: 2.3
         * to 2.8 on one thread, and 9.5 to 10.8 on 16. The host posts an op in 0.3 us, but each
         * after the first adds 1.4 us. The device makes a second trip to the host for the later
         * ops, which takes over 1 us. The rest is the body, on one multiprocessor, with the
         * registers that an indirect call saves.
         *
         * Reading ahead with cp.async, wider reads, and blocks of 256 or 1,024 threads gain
         * nothing. The pause before the first read after a result gains 1 us. For arrays this
         * small, a cluster's barriers cost more than its blocks save. */
        {"Five ops and a wait, resident", &five_ops, {3, 10}},
        {"Five C++ lambdas and a wait, resident", &lambdas, {0, 0}},
        /* The dot product is that of examples/ndarray, so the file changes twice in each chain.
         * That is too often for a kernel to stay, and on 1 thread the row misses: each lambda is
         * launched as one block, where the peer's kernel has 16, which costs about 1.7 us an op. */
        {"Five bodies from two files and a wait, resident where it pays", &two_files, {0, 0}},
    };
    prepare();
    for (size_t i = 0; i < BENCH_COUNT(rows); i++) {
        work each = in_one_burst(rows[i].title, rows[i].plan);
        memcpy(each.targets, rows[i].targets, sizeof each.targets);
        work_rows(&each);
    }
}

void resident_neighbour_rows(void)
{
    const work crowd = in_one_burst("five ops and a wait", &five_ops);
    prepare();
    neighbour_rows(&crowd);
}
