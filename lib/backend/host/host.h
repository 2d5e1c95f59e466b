/* Controls of the host backend, for tests. All are safe from any thread, before or after it starts.
 * Like CUDA's, its devices and handles outlast gpuctx_shutdown.
 *
 * tests/memory/unsupported.c uses them to imitate WSL2 and other devices that refuse a mapping, and
 * tests/neighbours/ to imitate the drivers of CUDA 12 and GPUs that cannot peer. */
#ifndef GX_HOST_H
#define GX_HOST_H

#include "backend/backend.h"

/* Every byte of fresh memory. */
#define GX_HOST_POISON 0xA5

typedef struct gx_host_losses {
    int streams, events, execs, device_buffers, pinned_buffers;
} gx_host_losses;

/* As cudaDeviceReset: waits for the device's work, then ends its streams, events, executables
 * and allocations, and clears a fault. Reserved ranges and pieces stay. Gives how many handles
 * ended. */
gx_host_losses gx_host_reset_device(int device);

/* A sticky fault, as of a kernel: on every device in use, work that has not started is skipped,
 * and calls give `code` until that device's reset. Handles are still ended by calls that give
 * `code`. It may be called from a host function. */
void gx_host_inject_fault(int device, gx_code code);

/* A green context, or one as from cuCtxCreate. NULL if there are 16 already. */
gx_driver_context gx_host_context_create(int device, bool green);
void gx_host_context_destroy(gx_driver_context context);

/* As cudaDeviceScheduleBlockingSync, but only `context_state` heeds it. */
void gx_host_set_blocking_sync(int device, bool on);

/* As cudaStreamBeginCaptureToGraph with no dependencies: a relaxed capture that adds a branch to a
 * graph, under the id of that graph's first capture. */
gx_code gx_host_capture_into(gpuctx_stream stream_handle, gx_native_graph handle);

/* As cudaStreamUpdateCaptureDependencies with none: the stream's next work follows nothing. */
gx_code gx_host_capture_branch(gpuctx_stream handle);

/* As cudaMallocAsync during a capture: until the graph's first launch the memory looks pageable,
 * and a thread that touches it crashes. It ends by `device_free`. */
gx_code gx_host_capture_alloc(gpuctx_stream handle, size_t bytes, void **ptr);

/* Whether the device's context was ever retained. */
bool gx_host_was_initialized(int device);

/* All are on at first. The library reads most of them once, so set them before first use. */
typedef enum gx_host_feature {
    GX_HOST_PEERS,
    GX_HOST_PAGE_MAPPING,
    GX_HOST_HOST_PAGE_MAPPING, /* pieces on the host */
    GX_HOST_CONCURRENT_MANAGED,
    GX_HOST_GREEN_STREAM_CONTEXT /* without, `stream_context` answers as in CUDA 12.6 to 12.9 */
} gx_host_feature;

void gx_host_set_feature(gx_host_feature feature, bool on);

/* The devices go on saying that they can peer, but giving one access gives `code`. GX_SUCCESS ends
 * it. */
void gx_host_refuse_peers(gx_code code);

/* Makes the devices integrated ones: `device_memory` then shows a sixteenth of what is free. */
void gx_host_set_integrated(bool integrated);

/* As the memory that graphs have left: it counts as used until an allocation needs it. A buffer
 * then gets it. A piece fails, but leaves it free. */
void gx_host_set_graph_leftovers(int device, size_t bytes);

/* The devices go on advertising every GX_PIECE_* ability, but `piece_create` refuses these. */
void gx_host_refuse_abilities(unsigned abilities);

typedef enum gx_host_mapping_step {
    GX_HOST_RESERVE,
    GX_HOST_CREATE,
    GX_HOST_MAP,
    GX_HOST_ALLOW
} gx_host_mapping_step;

/* This one step gives `code` for every piece that has all these abilities; a range has none. WSL2
 * is GX_HOST_ALLOW, GX_PIECE_RDMA and GX_UNKNOWN. GX_SUCCESS ends it. */
void gx_host_refuse_step(gx_host_mapping_step step, unsigned abilities, gx_code code);

/* As on WSL2: `pages_allow` gives GX_NOT_READY unless the piece's device has this much free. 0 at
 * first. */
void gx_host_set_access_room(size_t bytes);

/* The most bytes that all reserved ranges may have together. No limit at first. */
void gx_host_set_address_limit(size_t bytes);

/* Making a stream or an event needs this much free on the device, and takes none. 0 at first. */
void gx_host_set_handle_room(size_t bytes);

typedef struct gx_host_piece_info {
    char *start;
    size_t bytes; /* 0 where nothing is mapped */
    unsigned abilities;
} gx_host_piece_info;

/* The piece that is mapped around this address. */
gx_host_piece_info gx_host_piece_at(const void *ptr);

/* -1 at first. */
void gx_host_set_numa_node(int device, int node);

/* Makes gx_host_backend_start give this code, as CUDA does with no driver or no GPU. */
void gx_host_set_start_code(gx_code code);

/* Whether work on `device` may touch this address, by pages_allow or peer_enable. */
bool gx_host_can_reach(int device, const void *ptr);

/* Whether this is one of the threads that run queued work. */
bool gx_host_is_worker(void);

/* How often a destroyed handle or freed device memory was used. */
uint64_t gx_host_dead_uses(void);

/* How often a call of the library has touched a stream that it does not name. Each has failed. */
uint64_t gx_host_trespasses(void);

/* Resets every device, and puts all of the above back as it is in a new process. */
void gx_host_restore(void);

#endif
