/* One way to write a graph case for the library's graph calls and for plain CUDA's. */
#ifndef TEST_CAPTURES_H
#define TEST_CAPTURES_H

#include "context/probes.h"

typedef struct capture {
    bool plain; /* by cudaStreamBeginCapture in global mode, and its kin */
    gpuctx_graph *ours;
    test_graph native;
} capture;

void capture_begin(capture *graph, gpuctx *ctx);
void capture_end(capture *graph, gpuctx *ctx);
void capture_replay(capture *graph, gpuctx *ctx);
void capture_destroy(capture *graph);

/* Defines a case that takes `capture *graph`. BOTH_CASES lists it once for each way. */
#define GRAPH_CASE(name)                                                                           \
    static void name(capture *graph);                                                              \
    static void name##_by_our_calls(void)                                                          \
    {                                                                                              \
        name(&(capture){.plain = false});                                                          \
    }                                                                                              \
    static void name##_by_plain_calls(void)                                                        \
    {                                                                                              \
        name(&(capture){.plain = true});                                                           \
    }                                                                                              \
    static void name(capture *graph)

#define BOTH_CASES(name) TEST_CASE(name##_by_our_calls), TEST_CASE(name##_by_plain_calls)

/* Pinned memory that a case feeds a graph from, and reads its answer in. */
#define PORT_BYTES 4096
typedef struct ports {
    unsigned char in[PORT_BYTES], out[PORT_BYTES];
} ports;

ports *ports_create(gpuctx *ctx);

/* Queues copies from `in` to `via` and on to `out`. */
void relay(gpuctx *ctx, ports *io, void *via);

/* Whether a replay on `ctx` brings new bytes from `in` to `out`. */
bool replay_relays(capture *graph, gpuctx *ctx, ports *io);

#endif
