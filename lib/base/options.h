/* The options table. Reading a value is safe from any thread once gx_options_start succeeded. */
#ifndef GX_BASE_OPTIONS_H
#define GX_BASE_OPTIONS_H

#include <gpuctx/types.h>
#include <stdbool.h>

/* [start] marks those that cannot change between gx_options_start and gx_options_stop. */
typedef enum gx_option {
    GX_OPT_BACKEND,            /* [start] text: "cuda" or "host", the default without CUDA */
    GX_OPT_HOST_DEVICES,       /* [start] 1; 1 to 64 */
    GX_OPT_HOST_DEVICE_SIZE,   /* [start] 64 GiB */
    GX_OPT_DEVICES,            /* [start] a bit for each allowed device; "all" is every bit */
    GX_OPT_AFFINITY,           /* gx_affinity */
    GX_OPT_BLOCKING_STREAMS,   /* off */
    GX_OPT_REDUCTION_SIZE,     /* 8 MiB; this and the next two are above 0 */
    GX_OPT_SCALAR_SIZE,        /* 16 B */
    GX_OPT_ALLOCATION_SIZE,    /* 8 MiB */
    GX_OPT_CONSTANT_LIMIT,     /* 1 MiB; above 0 */
    GX_OPT_BACKING,            /* [start] gx_backing */
    GX_OPT_PINNED_BACKING,     /* [start] 1 for pages; slabs */
    GX_OPT_DEVICE_LIMIT,       /* a limit; none */
    GX_OPT_PINNED_LIMIT,       /* a limit, of the host's memory; none */
    GX_OPT_IDLE_LIMIT,         /* a limit on a device's idle memory, caches included; none */
    GX_OPT_CACHE_LIMIT,        /* a limit on one context's cache of device memory; none */
    GX_OPT_IDLE_AGE,           /* nanoseconds, 1 to 2^60; 10 s; "none" is GX_OPT_NEVER */
    GX_OPT_STREAM_CACHE,       /* idle streams of each kind that a device keeps; 64 */
    GX_OPT_EVENT_CACHE,        /* idle events of each kind that a device keeps; 1024 */
    GX_OPT_COPY_THREADS,       /* helpers for pageable copies, 0 to 64; "auto" is GX_OPT_AUTO */
    GX_OPT_PREFETCH_THRESHOLD, /* 1 MiB */
    GX_OPT_DEBUG,              /* [start] off */
    GX_OPT_TRACE,              /* [start] text: a file to write, or "" */
    GX_OPT_REPORT,             /* gx_report_mode, written to stderr at exit */
    GX_OPT_COUNT
} gx_option;

#define GX_OPT_AUTO UINT64_MAX
#define GX_OPT_NEVER UINT64_MAX

typedef enum gx_affinity {
    GX_AFFINITY_FOLLOW,
    GX_AFFINITY_ROUND_ROBIN,
    GX_AFFINITY_LEAST_LOADED,
    GX_AFFINITY_LOCAL_RANK,
    GX_AFFINITY_NUMA
} gx_affinity;

typedef enum gx_backing { GX_BACKING_AUTO, GX_BACKING_PAGES, GX_BACKING_SLABS } gx_backing;
typedef enum gx_report_mode { GX_REPORT_OFF, GX_REPORT_TEXT, GX_REPORT_JSON } gx_report_mode;

/* Reads the GPUCTX_* variables; a bad one is an error that names it. */
gpuctx_status gx_options_start(void);
void gx_options_stop(void);

/* A number, size, time, flag, choice or set of devices. One atomic load. */
uint64_t gx_option_value(gx_option option);

/* A limit in bytes, with a percentage taken of `total`; SIZE_MAX for none. One atomic load. */
size_t gx_option_limit(gx_option option, size_t total);

/* A [start] option's text, valid until gx_options_stop. */
const char *gx_option_text(gx_option option);

#endif
