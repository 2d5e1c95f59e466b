#include "server.h"
#include "ledger.h"
#include "ops/plain.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#define KERNEL_US 50
#define RETRY_US 20
#define LONG_LIVED_SHARE 0.05
#define LONG_LIFETIME 20

#define LONGEST_FILL_NS 5e9
#define SETTLING_NS 1e8 /* from the first free to the steady state */
#define STEADY_US 800000
#define STEADY_NS (STEADY_US * 1e3)
#define MOST_TIMED_A_THREAD (2 * STEADY_US / KERNEL_US)

typedef struct server {
    const entrant *one;
    const server_load *load;
    ledger *book;
    int *started; /* for the kernel to write; NULL on the host backend */
    _Atomic double steady_from_ns;
    atomic_size_t requests, refusals;
    atomic_size_t steady_requests, steady_served;
    double *allocation_ns; /* of each steady request */
} server;

static void sleep_as_a_kernel(void *unused)
{
    (void)unused;
    usleep(KERNEL_US);
}

static void compute(const server *self, const bench_lane *lane)
{
    if (self->started)
        launch_spin(lane->stream, KERNEL_US / 1e3, self->started);
    else
        BENCH_OK(gpuctx_launch_host(lane->ctx, sleep_as_a_kernel, NULL));
    entrant_sync(self->one, lane);
}

/* Gives their bytes. */
static size_t free_tenants(const entrant *one, const bench_lane *lane, tenant *list)
{
    size_t bytes = 0;
    for (tenant *next; list; list = next) {
        next = list->next;
        bytes += list->block.bytes;
        one->allocator->release(lane, &list->block);
        free(list);
    }
    return bytes;
}

static double draw_lifetime(const server_load *load, uint64_t *random)
{
    if (load->equal_lifetimes)
        return 1;
    double mean = bench_uniform(random) < LONG_LIVED_SHARE ? LONG_LIFETIME : 1;
    return -mean * log(1 - bench_uniform(random));
}

static void note_full(server *self)
{
    double never = INFINITY;
    if (isinf(self->steady_from_ns))
        atomic_compare_exchange_strong(&self->steady_from_ns, &never, bench_now_ns() + SETTLING_NS);
}

static void count_request(server *self, double start_ns, double allocation_ns, bool served)
{
    self->requests++;
    self->refusals += !served;
    double from_ns = self->steady_from_ns;
    if (start_ns < from_ns || start_ns >= from_ns + STEADY_NS)
        return;
    size_t index = self->steady_requests++;
    BENCH_REQUIRE(index < (size_t)self->load->threads * MOST_TIMED_A_THREAD);
    self->allocation_ns[index] = allocation_ns;
    self->steady_served += served;
}

static void take_request(server *self, const bench_lane *lane, int thread, uint64_t *random)
{
    bench_block block = {.bytes = churn_size(self->load->sizes, random)};
    tenant *ended = ledger_make_room(self->book, block.bytes, thread);
    if (ended)
        note_full(self);
    if (!ledger_admit(self->book, free_tenants(self->one, lane, ended), block.bytes)) {
        usleep(RETRY_US);
        return;
    }
    double start_ns = bench_now_ns();
    bool served = self->one->allocator->try_allocate(lane, &block);
    count_request(self, start_ns, bench_now_ns() - start_ns, served);
    compute(self, lane);

    double lifetime = draw_lifetime(self->load, random);
    bool foreign = bench_uniform(random) < self->load->foreign_share;
    if (served)
        ledger_enter(self->book, block, lifetime, foreign ? WHOEVER_ENDS_IT : thread);
    else
        ledger_cancel(self->book, block.bytes);
}

static void serve(void *arg, int thread)
{
    server *self = arg;
    bench_lane lane = entrant_lane(self->one);
    uint64_t random = (uint64_t)thread;
    double latest_steady_ns = bench_now_ns() + LONGEST_FILL_NS;
    for (;;) {
        double from_ns = self->steady_from_ns;
        if (bench_now_ns() >= (isinf(from_ns) ? latest_steady_ns : from_ns + STEADY_NS))
            break;
        take_request(self, &lane, thread, &random);
    }
    entrant_sync(self->one, &lane);
}

static server_outcome outcome_of(server *self)
{
    const char *name = self->one->allocator->name;
    server_outcome result = {self->requests, self->refusals, {.name = name}, {.name = name}};
    if (self->steady_served) {
        bench_figure calls = bench_figure_of(name, self->allocation_ns, self->steady_requests);
        result.request_time = bench_exact(name, STEADY_NS / (double)self->steady_served);
        result.allocation_p99 = bench_exact(name, calls.p99);
    }
    return result;
}

size_t server_budget(const server_load *load)
{
    return bench_card_bytes() / 100 * load->percent;
}

server_outcome server_run(entrant *one, const server_load *load)
{
    server self = {.one = one,
                   .load = load,
                   .book = ledger_create(server_budget(load), load->threads),
                   .started = bench_on_gpu() ? plain_device(sizeof(int)) : NULL,
                   .steady_from_ns = INFINITY,
                   .allocation_ns =
                       bench_calloc((size_t)load->threads * MOST_TIMED_A_THREAD, sizeof(double))};
    entrant_open(one, 0);
    bench_lane lane = entrant_lane(one);
    compute(&self, &lane); /* loads the kernel while the card has room for it */
    bench_on_threads(load->threads, serve, &self);

    free_tenants(one, &lane, ledger_destroy(self.book));
    entrant_close(one);
    BENCH_OK(gpuctx_shutdown()); /* after a peer too, so that every run has new streams */
    if (self.started)
        BENCH_CUDA(cudaFree(self.started));
    server_outcome result = outcome_of(&self);
    free(self.allocation_ns);
    return result;
}
