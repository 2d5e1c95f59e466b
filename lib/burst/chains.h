/* A chain is a kept graph whose nodes form one line. Any launches run through one of their length:
 * each node that holds something else is patched first. A library call is a copy of its captured
 * graph, and is never patched, since CUDA may keep an attribute of the kernel that was there.
 *
 * Patching arguments costs a seventh of a launch, and patching the kernel more than half. So
 * kernels that keep coming in one order get a chain of their own. Others share one, where that
 * still pays. */
#ifndef GX_BURST_CHAINS_H
#define GX_BURST_CHAINS_H

#include "burst/record.h"

/* The most launches that are held, graphs that a stream keeps, and keys that it counts. */
enum { GX_LONGEST_CHAIN = 32, GX_CHAINS = 32, GX_SIGHTINGS = 256 };

typedef struct gx_records {
    const gx_record *at[GX_LONGEST_CHAIN];
    size_t count;
} gx_records;

/* Starts as all zero. */
typedef struct gx_chains {
    struct gx_chain *kept[GX_CHAINS];
    uint64_t keys[GX_CHAINS], last_used[GX_CHAINS];
    uint64_t
        burst; /* of the latest launch; a kernel's handle may mean another kernel in the next */

    uint64_t launches;   /* handed over so far, by any route: the clock of this cache */
    uint64_t paid_until; /* the time on that clock at which all new graphs have been paid for */
    uint64_t sightings[GX_SIGHTINGS];
    unsigned times[GX_SIGHTINGS];
    size_t sighted;
} gx_chains;

/* Whether to make a graph for this key, which has none: it has lately come `least_times` times, and
 * few graphs have been made for the number of launches. Never if that is 0. */
bool gx_chains_may_add(gx_chains *chains, uint64_t key, unsigned least_times);

/* These need the device's guard. The first launches all of the records, or gives false and has
 * launched none. `may_share` allows a chain of other kernels. */
bool gx_chains_launch(gx_chains *chains, const gx_records *records, gpuctx_stream stream,
                      unsigned least_times, bool may_share);
void gx_chains_release(gx_chains *chains, bool handles_alive);

size_t gx_chains_count(const gx_chains *chains);

/* Either may be NULL. A reset has ended the executable, but not the graph. */
void gx_graph_and_exec_destroy(gx_native_graph graph, gx_native_exec exec, bool handles_alive);

#endif
