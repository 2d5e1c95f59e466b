/* The table of device calls. Each entry is one CUDA driver call deep and decides nothing.
 *
 * Entries return CUDA's codes, on the host backend too. They never touch the runtime's last error.
 * [current] marks those that act on the thread's current device context, and fail with
 * GX_INVALID_CONTEXT without one; the default streams need one in every entry that takes a stream.
 * [unsafe] marks those that invalidate a global-mode capture on any thread, or any but a relaxed
 * one on this thread, unless this thread's capture mode is relaxed. */
#ifndef GX_BACKEND_H
#define GX_BACKEND_H

#include <gpuctx/burst.h>
#include <gpuctx/event.h>
#include <gpuctx/types.h>
#include <stdbool.h>

/* The codes that the library tells apart: our name, and CUDA's value and name. */
#define GX_CODES(X)                                                                                \
    X(GX_SUCCESS, 0, "CUDA_SUCCESS")                                                               \
    X(GX_INVALID_VALUE, 1, "CUDA_ERROR_INVALID_VALUE")                                             \
    X(GX_OUT_OF_MEMORY, 2, "CUDA_ERROR_OUT_OF_MEMORY")                                             \
    X(GX_DEINITIALIZED, 4, "CUDA_ERROR_DEINITIALIZED")                                             \
    X(GX_STUB_DRIVER, 34, "CUDA_ERROR_STUB_LIBRARY")                                               \
    X(GX_NO_DRIVER, 35, "cudaErrorInsufficientDriver")                                             \
    X(GX_NO_DEVICE, 100, "CUDA_ERROR_NO_DEVICE")                                                   \
    X(GX_INVALID_DEVICE, 101, "CUDA_ERROR_INVALID_DEVICE")                                         \
    X(GX_INVALID_CONTEXT, 201, "CUDA_ERROR_INVALID_CONTEXT")                                       \
    X(GX_PEER_UNSUPPORTED, 217, "CUDA_ERROR_PEER_ACCESS_UNSUPPORTED")                              \
    X(GX_INVALID_HANDLE, 400, "CUDA_ERROR_INVALID_HANDLE")                                         \
    X(GX_ILLEGAL_STATE, 401, "CUDA_ERROR_ILLEGAL_STATE")                                           \
    X(GX_NOT_READY, 600, "CUDA_ERROR_NOT_READY")                                                   \
    X(GX_ILLEGAL_ADDRESS, 700, "CUDA_ERROR_ILLEGAL_ADDRESS")                                       \
    X(GX_PEER_ALREADY_ENABLED, 704, "CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED")                      \
    X(GX_CONTEXT_DESTROYED, 709, "CUDA_ERROR_CONTEXT_IS_DESTROYED")                                \
    X(GX_TOO_MANY_PEERS, 711, "CUDA_ERROR_TOO_MANY_PEERS")                                         \
    X(GX_NOT_PERMITTED, 800, "CUDA_ERROR_NOT_PERMITTED")                                           \
    X(GX_NOT_SUPPORTED, 801, "CUDA_ERROR_NOT_SUPPORTED")                                           \
    X(GX_CAPTURE_UNSUPPORTED, 900, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED")                        \
    X(GX_CAPTURE_INVALIDATED, 901, "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED")                        \
    X(GX_CAPTURE_MERGE, 902, "CUDA_ERROR_STREAM_CAPTURE_MERGE")                                    \
    X(GX_CAPTURE_UNMATCHED, 903, "CUDA_ERROR_STREAM_CAPTURE_UNMATCHED")                            \
    X(GX_CAPTURE_UNJOINED, 904, "CUDA_ERROR_STREAM_CAPTURE_UNJOINED")                              \
    X(GX_CAPTURE_ISOLATION, 905, "CUDA_ERROR_STREAM_CAPTURE_ISOLATION")                            \
    X(GX_CAPTURE_IMPLICIT, 906, "CUDA_ERROR_STREAM_CAPTURE_IMPLICIT")                              \
    X(GX_CAPTURED_EVENT, 907, "CUDA_ERROR_CAPTURED_EVENT")                                         \
    X(GX_CAPTURE_WRONG_THREAD, 908, "CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD")                      \
    X(GX_GRAPH_DIFFERS, 910, "CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE")                               \
    X(GX_UNKNOWN, 999, "CUDA_ERROR_UNKNOWN")

typedef int gx_code;
#define GX_CODE_VALUE(code, value, name) code = (value),
enum { GX_CODES(GX_CODE_VALUE) };

#define GX_MAX_DEVICES 64
#define GX_PAGE_BYTES ((size_t)2 << 20)

/* NULL means the legacy stream too. Each driver context has its own, green ones included. */
#define GX_STREAM_LEGACY ((gpuctx_stream)0x1)
#define GX_STREAM_PER_THREAD ((gpuctx_stream)0x2)

typedef struct CUctx_st *gx_driver_context;
typedef struct CUgraph_st *gx_native_graph;
typedef struct CUgraphExec_st *gx_native_exec;
typedef struct CUgraphNode_st *gx_native_node;
typedef unsigned long long gx_id;    /* never 0, never reused */
typedef unsigned long long gx_piece; /* physical memory: a multiple of GX_PAGE_BYTES */

/* A device, or the host memory nearest to it. */
typedef struct gx_place {
    int device;
    bool on_host;
} gx_place;

/* What a piece can be made able to do: be reached by a network card, and be exported as a POSIX
 * descriptor or as a fabric handle. */
enum { GX_PIECE_RDMA = 1, GX_PIECE_DESCRIPTOR = 2, GX_PIECE_FABRIC = 4 };

/* Beside those: it is going to be exported, which the host backend must know ahead. */
enum { GX_PIECE_FOR_EXPORT = 8 };

enum { GX_CAPTURE_NONE, GX_CAPTURE_ACTIVE, GX_CAPTURE_BROKEN };
enum { GX_MODE_GLOBAL, GX_MODE_THREAD_LOCAL, GX_MODE_RELAXED };

/* Why an executable cannot be updated, with CUDA's values. */
enum {
    GX_DIFFERENT_SHAPE = 2,
    GX_DIFFERENT_KIND = 3,
    GX_DIFFERENT_PARAMETERS = 5,
    GX_DIFFERENT_FIXED_STEP = 6,
    GX_DIFFERENT_KERNEL = 7,
    GX_DIFFERENT_ATTRIBUTES = 8
};

typedef enum gx_memory_kind { GX_PAGEABLE, GX_PINNED, GX_DEVICE, GX_MANAGED } gx_memory_kind;

typedef struct gx_pointer_info {
    gx_memory_kind kind;
    int device;  /* -1 for pageable memory */
    char *start; /* of the driver's allocation or reserved range; NULL for pageable memory */
    size_t bytes;
} gx_pointer_info;

/* One side of a copy between devices. Host memory has the context of the stream. */
typedef struct gx_peer_rows {
    const void *start;
    size_t pitch;
    gx_driver_context context;
} gx_peer_rows;

/* Some nodes of a graph. `count` says how many there are, which may be more than fit. */
enum { GX_MOST_NODES = 128 };

typedef struct gx_nodes {
    size_t count;
    gx_native_node at[GX_MOST_NODES];
} gx_nodes;

/* For each node of a graph, in the order of their making: whether it is a launch in clusters. */
typedef struct gx_clusters {
    size_t count;
    bool *has;
} gx_clusters;

typedef struct gx_context_state {
    bool active; /* someone in the process has initialised it */
    bool blocks; /* its waits are to sleep, as under cudaDeviceScheduleBlockingSync */
} gx_context_state;

typedef struct gx_device_properties {
    char name[256];
    size_t total_bytes;
    int multiprocessors;
    int numa_node;
    bool maps_pages;          /* virtual memory calls work, with pages of GX_PAGE_BYTES */
    bool maps_host_pages;     /* and with pieces on the host */
    unsigned piece_abilities; /* what the device says; `piece_create` may still refuse them */
    size_t host_bytes;        /* the most pinned memory that there could be */
    bool concurrent_managed;
} gx_device_properties;

typedef struct gx_backend {
    const char *name;

    /* Ends idle threads of the backend's own, and leaves every handle valid. */
    void (*stop)(void);
    const char *(*code_name)(gx_code code);

    gx_code (*device_properties)(int device, gx_device_properties *properties);
    gx_code (*device_memory)(size_t *free_bytes, size_t *total_bytes); /* [current] */
    gx_code (*peer_possible)(int device, int peer, int *possible);     /* device reaches peer */
    gx_code (*peer_enable)(gx_driver_context peer);                    /* [current] reaches peer */

    /* Retaining initialises the device's primary context, again after a reset. The handle
     * survives a reset; its id fails until the next retain, and then differs. */
    gx_code (*context_retain)(int device, gx_driver_context *context);
    gx_code (*context_get_current)(gx_driver_context *context);  /* may give NULL */
    gx_code (*context_set_current)(gx_driver_context context);   /* may take NULL */
    gx_code (*context_id)(gx_driver_context context, gx_id *id); /* NULL: the current one */
    gx_code (*context_sync)(void);          /* [current] [unsafe] waits for the whole device */
    gx_code (*context_device)(int *device); /* [current] */
    gx_code (*context_state)(int device, gx_context_state *state); /* of the primary one */

    gx_code (*stream_create)(bool blocking, bool high_priority,
                             gpuctx_stream *stream); /* [current] */
    gx_code (*stream_destroy)(gpuctx_stream stream);
    gx_code (*stream_sync)(gpuctx_stream stream);  /* [unsafe] */
    gx_code (*stream_query)(gpuctx_stream stream); /* [unsafe] */
    gx_code (*stream_wait)(gpuctx_stream stream, gpuctx_native_event event, unsigned zero);
    gx_code (*stream_id)(gpuctx_stream stream, gx_id *id); /* breaks the stream's capture */
    /* The first may give GX_NOT_SUPPORTED for a green stream. The second gives NULL for any other.
     */
    gx_code (*stream_context)(gpuctx_stream stream, gx_driver_context *context);
    gx_code (*stream_green_context)(gpuctx_stream stream, gx_driver_context *green);
    gx_code (*stream_flags)(gpuctx_stream stream, unsigned *flags); /* 0 for a blocking one */
    gx_code (*launch_host)(gpuctx_stream stream, void (*fn)(void *arg), void *arg); /* [current] */
    gx_code (*launch)(const gpuctx_launch *launch, gpuctx_stream stream);           /* [current] */
    const char *(*kernel_name)(const gpuctx_launch *launch); /* NULL if it cannot tell */
    /* The width of the cluster that the kernel itself asks for, or 0. */
    gx_code (*kernel_cluster)(const gpuctx_launch *launch, int device, int *width);
    /* The sizes of the __constant__ variables that it may read, and of a thread's stack. */
    gx_code (*kernel_needs)(const gpuctx_launch *launch, int device, int *constant_bytes,
                            int *stack_bytes);

    gx_code (*event_create)(bool timed, gpuctx_native_event *event); /* [current] */
    gx_code (*event_destroy)(gpuctx_native_event event);
    gx_code (*event_record)(gpuctx_native_event event, gpuctx_stream stream);
    gx_code (*event_query)(gpuctx_native_event event); /* [unsafe] */
    gx_code (*event_sync)(gpuctx_native_event event);  /* [unsafe] */
    gx_code (*event_elapsed)(float *milliseconds, gpuctx_native_event start,
                             gpuctx_native_event stop); /* [unsafe] */

    /* All [current] and [unsafe]. The frees may wait for the whole device. These allocations die
     * with a reset of the device that was current. `device_free` takes managed memory too. */
    gx_code (*device_alloc)(size_t bytes, void **ptr);
    gx_code (*managed_alloc)(size_t bytes, void **ptr);
    gx_code (*device_free)(void *ptr);
    gx_code (*pinned_alloc)(size_t bytes, void **ptr); /* mapped and portable */
    gx_code (*pinned_free)(void *ptr);
    gx_code (*pinned_device_address)(void *ptr, void **address);

    /* Virtual memory: all [unsafe], none waits, and all of it survives a reset. A mapped piece
     * lives until it is both released and unmapped. It is mapped whole, and `pages_unmap` and
     * `pages_allow` take any number of whole pieces. Nobody may use a piece until allowed: a `user`
     * on the host is the CPU, which can use only pieces on the host. */
    gx_code (*range_reserve)(size_t bytes, void **base); /* aligned to a page */
    gx_code (*range_free)(void *base, size_t bytes);
    gx_code (*piece_create)(gx_place place, size_t bytes, unsigned abilities, gx_piece *piece);
    gx_code (*piece_release)(gx_piece piece);
    gx_code (*piece_map)(void *address, size_t bytes, gx_piece piece);
    gx_code (*pages_unmap)(void *address, size_t bytes);
    gx_code (*pages_allow)(void *address, size_t bytes, gx_place user);
    gx_code (*piece_export)(void *address, int *descriptor); /* the one mapped there */
    gx_code (*piece_import)(int descriptor, gx_piece *piece, int *device);

    gx_code (*pointer_info)(const void *ptr, gx_pointer_info *info); /* succeeds on any address */

    /* All [current]. Copies work out their direction; nothing is promised about when pageable
     * memory is read or written before the stream is synced. `device` -1 is the host. */
    gx_code (*fill)(void *dst, int byte, size_t bytes, gpuctx_stream stream);
    /* Stores 4 bytes in pinned memory, once all that earlier work wrote can be seen there. */
    gx_code (*signal)(void *word, uint32_t value, gpuctx_stream stream);
    gx_code (*copy)(void *dst, const void *src, size_t bytes, gpuctx_stream stream);
    gx_code (*copy_2d)(void *dst, size_t dst_pitch, const void *src, size_t src_pitch, size_t width,
                       size_t height, gpuctx_stream stream);
    /* The only copy that reaches mapped memory of a device without peer access. No capture allows
     * it. */
    gx_code (*copy_peer)(gx_peer_rows dst, gx_peer_rows src, size_t width, size_t height,
                         gpuctx_stream stream);
    /* In no set order, with no pageable memory, and not on a default or capturing stream. */
    gx_code (*copy_batch)(void **dsts, void **srcs, size_t *sizes, size_t count,
                          gpuctx_stream stream);
    gx_code (*managed_prefer)(void *ptr, size_t bytes, int device);
    gx_code (*managed_prefetch)(void *ptr, size_t bytes, int device, gpuctx_stream stream);

    gx_code (*capture_mode_exchange)(int *mode); /* this thread's GX_MODE_* */
    gx_code (*capture_status)(gpuctx_stream stream, int *status);
    gx_code (*capture_info)(gpuctx_stream stream, int *status, gx_id *id, gx_native_graph *graph);
    /* The nodes that the stream's next work will follow, and those that a node follows. Both give
     * GX_NOT_SUPPORTED on a driver before 12.3. */
    gx_code (*capture_front)(gpuctx_stream stream, gx_native_graph *graph, gx_nodes *nodes);
    gx_code (*node_parents)(gx_native_graph graph, gx_native_node node, gx_nodes *nodes);
    gx_code (*capture_begin)(gpuctx_stream stream, int mode);
    gx_code (*capture_end)(gpuctx_stream stream, gx_native_graph *graph);

    /* All [current]. `graph_on_destroy` ties a user object to the graph: `fn` runs once, on any
     * thread, when the graph, its executables and their launches are gone, and may not call the
     * backend. After a failure it never runs. */
    gx_code (*graph_on_destroy)(gx_native_graph graph, void (*fn)(void *arg), void *arg);
    gx_code (*graph_instantiate)(gx_native_graph graph, gx_native_exec *exec);
    gx_code (*graph_launch)(gx_native_exec exec, gpuctx_stream stream);
    /* For later launches. With GX_GRAPH_DIFFERS it gives a GX_DIFFERENT_*, or another number. */
    gx_code (*exec_update)(gx_native_exec exec, gx_native_graph graph, int *difference);
    gx_code (*graph_destroy)(gx_native_graph graph);
    gx_code (*exec_destroy)(gx_native_exec exec);

    /* All [current]. A node is added after `*last`, which is NULL for the first, and becomes it.
     * None of these takes a launch's attributes. An executable's node is changed for its later
     * launches, while the graph is still there. */
    gx_code (*graph_create)(gx_native_graph *graph);
    gx_code (*graph_add_launch)(gx_native_graph graph, gx_native_node *last,
                                const gpuctx_launch *launch);
    gx_code (*graph_add_copy_of)(gx_native_graph graph, gx_native_node *last,
                                 gx_native_graph other);
    gx_code (*exec_set_launch)(gx_native_exec exec, gx_native_node node,
                               const gpuctx_launch *launch);

    /* Counts the nodes, and gives GX_NOT_SUPPORTED if any does work other than a kernel or a fill.
     * `digest` may be NULL, or gets a hash of that work. */
    gx_code (*graph_examine)(gx_native_graph graph, size_t *nodes, uint64_t *digest);
    /* The caller frees `clusters->has`, even after a failure. */
    gx_code (*graph_clusters)(gx_native_graph graph, int device, gx_clusters *clusters);

    /* NVTX. These do nothing where it is missing or no tool listens. A heap is a whole allocation
     * from `device_alloc`, in which compute-sanitizer then allows only the annotated blocks. */
    void (*name_stream)(gpuctx_stream stream, const char *name);
    void (*range_push)(const char *name);
    void (*range_pop)(void);
    void *(*annotate_heap)(void *base, size_t bytes); /* the heap's handle, maybe NULL */
    void (*forget_heap)(void *heap);
    void (*annotate_block)(void *heap, void *ptr, size_t bytes);
    void (*forget_block)(void *ptr);
} gx_backend;

/* The table in use, filled when the library starts. */
extern gx_backend gx_driver;

/* Fills `gx_driver` with the backend of this name and starts it. False if the build has none. */
bool gx_backend_start(const char *name, int *device_count, gx_code *code);

/* If set, it is shown the table after each start, and may replace entries. */
extern void (*gx_backend_wrapper)(gx_backend *table);

/* Each fills the table and counts the devices, initialising none; it may be called again. It may
 * leave out `stop` and the NVTX entries. Where an entry has the driver's own signature, the CUDA
 * backend puts the driver's function there, so that warm calls pay for one call. */
gx_code gx_cuda_backend_start(gx_backend *table, int *device_count);
gx_code gx_host_backend_start(gx_backend *table, int *device_count);

#endif
