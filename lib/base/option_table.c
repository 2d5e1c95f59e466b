#include "base/option_table.h"

#ifdef GX_HAVE_CUDA
#define DEFAULT_BACKEND "cuda"
#else
#define DEFAULT_BACKEND "host"
#endif

#define CHOICE(text, ...) .takes = (text), .kind = GX_KIND_CHOICE, .words = {__VA_ARGS__}
#define FLAG CHOICE("on or off", "off", "on")
#define NUMBER(from, to)                                                                           \
    .takes = "a whole number from " #from " to " #to, .kind = GX_KIND_NUMBER, .least = (from),     \
    .most = (to)
#define SIZE                                                                                       \
    .takes = "a size above 0, such as 4096, 512M or 1.5 GiB", .kind = GX_KIND_SIZE, .least = 1
#define LIMIT                                                                                      \
    .takes = "a size such as 512M or 1.5 GiB, a percentage up to 100%, or none",                   \
    .kind = GX_KIND_LIMIT
#define AT_START .at_start = true

const gx_option_spec gx_option_table[GX_OPT_COUNT] = {
    [GX_OPT_BACKEND] = {"backend", DEFAULT_BACKEND, "Run on real GPUs, or on the CPU alone",
                        CHOICE("cuda or host", "cuda", "host"), AT_START},
    [GX_OPT_HOST_DEVICES] = {"host_devices", "1", "Devices that the host backend models",
                             NUMBER(1, 64), AT_START},
    [GX_OPT_HOST_DEVICE_SIZE] = {"host_device_size", "64 GiB",
                                 "Memory of each device of the host backend", SIZE, AT_START},
    [GX_OPT_DEVICES] = {"devices", "all", "Devices that may be used",
                        "all, or a list of devices from 0 to 63 such as 0,2 or 4-7",
                        GX_KIND_DEVICES, AT_START},
    [GX_OPT_AFFINITY] = {"affinity", "follow", "Where a thread goes that has chosen no device",
                         CHOICE("follow, round-robin, least-loaded, local-rank or numa", "follow",
                                "round-robin", "least-loaded", "local-rank", "numa")},
    [GX_OPT_BLOCKING_STREAMS] = {"blocking_streams", "off", "Order new streams with stream 0",
                                 FLAG},
    [GX_OPT_REDUCTION_SIZE] = {"reduction_size", "8 MiB", "Default size of the reduction slot",
                               SIZE},
    [GX_OPT_SCALAR_SIZE] = {"scalar_size", "16 B", "Default size of the scalar slot", SIZE},
    [GX_OPT_ALLOCATION_SIZE] = {"allocation_size", "8 MiB", "Default size of the allocation slot",
                                SIZE},
    [GX_OPT_CONSTANT_LIMIT] = {"constant_limit", "1 MiB",
                               "Bytes of constants that a device keeps before it starts afresh",
                               SIZE},
    [GX_OPT_BACKING] = {"backing", "auto",
                        "Build the device pool on mapped pages, or on whole allocations",
                        CHOICE("auto, pages or slabs", "auto", "pages", "slabs"), AT_START},
    [GX_OPT_PINNED_BACKING] = {"pinned_backing", "slabs",
                               "Build the pinned pool on whole allocations, or on mapped pages",
                               CHOICE("slabs or pages", "slabs", "pages"), AT_START},
    [GX_OPT_DEVICE_LIMIT] = {"device_limit", "none", "Most memory held on each device", LIMIT},
    [GX_OPT_PINNED_LIMIT] = {"pinned_limit", "none",
                             "Most pinned host memory in use; idle slabs may add to it", LIMIT},
    [GX_OPT_IDLE_LIMIT] = {"idle_limit", "none",
                           "Most idle memory kept on a device, caches included", LIMIT},
    [GX_OPT_CACHE_LIMIT] = {"cache_limit", "none", "Most device memory in one context's cache",
                            LIMIT},
    [GX_OPT_IDLE_AGE] = {"idle_age", "10 s",
                         "How long memory stays unused before it goes back to the driver",
                         "a time above 0, such as 10 s, 1.5s or 250 ms, or none", GX_KIND_TIME},
    [GX_OPT_STREAM_CACHE] = {"stream_cache", "64", "Idle streams of each kind that a device keeps",
                             NUMBER(0, 65536)},
    [GX_OPT_EVENT_CACHE] = {"event_cache", "1024", "Idle events of each kind that a device keeps",
                            NUMBER(0, 1048576)},
    [GX_OPT_COPY_THREADS] = {"copy_threads", "auto", "Threads that help with large pageable copies",
                             "auto, or a whole number from 0 to 64", GX_KIND_NUMBER, .most = 64,
                             .words = {"auto"}},
    [GX_OPT_PREFETCH_THRESHOLD] = {"prefetch_threshold", "1 MiB",
                                   "Smallest managed buffer that is prefetched",
                                   .takes = "a size such as 0, 512K or 1.5 MiB",
                                   .kind = GX_KIND_SIZE},
    [GX_OPT_DEBUG] = {"debug", "off", "Check for misuse, and report leaks at shutdown", FLAG,
                      AT_START},
    [GX_OPT_TRACE] = {"trace", "", "File that records every allocation and free",
                      "a file name of at most 4095 bytes", GX_KIND_PATH, AT_START},
    [GX_OPT_REPORT] = {"report", "off", "Write who holds what to stderr at exit",
                       CHOICE("off, text or json", "off", "text", "json")},
};
