/* Group `server`: the loads that the server of server.h runs, and their targets beside
 * cudaMallocAsync. One op is a request, which allocates a block of log-uniform size, runs a short
 * kernel and syncs.
 *
 * Each side starts from an empty pool, and goes on after a refusal. Refusals count from the first
 * request. The time and p99 cover a steady state that begins shortly after the first free, and are
 * one reading each. */
#include "groups.h"
#include "ops/plain.h"
#include "server.h"

#include <stdio.h>

#define OWN 0
#define FOREIGN 0.25

/* The share of our requests that may be refused, over the peer's. */
#define NO_REFUSAL 0
#define HALF_THE_PEERS 0.5
#define AS_THE_PEER 1

static const churn usual = {"1 to 256 MiB", .smallest = MIB, .largest = 256 * MIB};
static const churn small = {"64 KiB to 32 MiB", .smallest = 64 * KIB, .largest = 32 * MIB};
static const churn large = {"16 MiB to 1 GiB", .smallest = 16 * MIB, .largest = GIB};

static void report_refused_share(const field *all, const server_outcome *results, double target,
                                 const char *title)
{
    bench_figure shares[2] = {0};
    char note[128] = "";
    for (size_t i = 0, used = 0; i < all->count; i++) {
        const char *name = all->entrants[i].allocator->name;
        BENCH_REQUIRE(results[i].requests > 0);
        shares[i] =
            bench_exact(name, 100 * (double)results[i].refusals / (double)results[i].requests);
        used += (size_t)snprintf(note + used, sizeof(note) - used, "%s%s %zu of %zu",
                                 used ? ", " : "", name, results[i].refusals, results[i].requests);
    }
    bench_row row = {shares[0], shares[1], BENCH_WITHIN, target, .unit = "%", .note = note};
    bench_report(&row, "%s: refused", title);
}

static void measure(server_load load, double refusal_target)
{
    char title[128];
    (void)snprintf(title, sizeof(title), "Server at %zu%%, %s, %s%s frees, %s", load.percent,
                   load.sizes->name, load.equal_lifetimes ? "equal lifetimes, " : "",
                   load.foreign_share > 0 ? "foreign" : "own", bench_threads(load.threads));
    if (bench_on_gpu() && server_budget(&load) > plain_free_bytes()) {
        bench_skip(title, "the card has less free");
        return;
    }
    field all = field_with_cuda_pool(our_allocator(BENCH_DEVICE));
    server_outcome results[2] = {0};
    for (size_t i = 0; i < all.count; i++)
        results[i] = server_run(&all.entrants[i], &load);
    report_refused_share(&all, results, refusal_target, title);
    bench_judge(results[0].request_time, BENCH_WITHIN, 1, results[1].request_time,
                "%s: time for a request served", title);
    bench_judge(results[0].allocation_p99, BENCH_WITHIN, 1, results[1].allocation_p99,
                "%s: p99 of an allocation", title);
}

void server_rows(void)
{
    bench_enlarge_host_card();
    for (size_t percent = 80; percent <= 83; percent += 3) {
        for (int threads = 8; threads <= 16; threads *= 2) {
            measure((server_load){percent, threads, &usual, .foreign_share = OWN}, NO_REFUSAL);
            measure((server_load){percent, threads, &usual, .foreign_share = FOREIGN}, NO_REFUSAL);
        }
    }
    /* At 90%, some runs refuse up to 0.03% of our requests, also where the peer refuses none of the
     * third as many that it serves. We then move pieces, and a move takes milliseconds, so p99 can
     * be twice the peer's. */
    for (size_t percent = 88; percent <= 90; percent += 2) {
        measure((server_load){percent, 16, &usual, .foreign_share = OWN}, HALF_THE_PEERS);
        measure((server_load){percent, 16, &usual, .foreign_share = FOREIGN}, HALF_THE_PEERS);
    }
    /* Its p99 can miss. The requests near p99 spend about half their time growing the pool, and a
     * third in a cache that sheds its leftovers. The median request takes 0.5 us, and the peer's 6
     * to 9. On 16 threads our p99 is the lower one. */
    measure((server_load){83, 4, &small, .foreign_share = FOREIGN}, AS_THE_PEER);
    measure((server_load){80, 16, &large, .foreign_share = FOREIGN}, AS_THE_PEER);
    measure((server_load){83, 32, &usual, FOREIGN, .equal_lifetimes = true}, AS_THE_PEER);
}
