#include "context/affinity.h"

#include "base/lock.h"
#include "base/options.h"

#include <ctype.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static gx_lock lock = GX_LOCK(GX_RANK_FEATURE);
static size_t next_turn;

static gx_device *nth_allowed(size_t n)
{
    gx_device *allowed[GX_MAX_DEVICES] = {gx_devices};
    size_t count = 0;
    for (int i = 0; i < gx_device_count; i++)
        if (gx_devices[i].allowed)
            allowed[count++] = &gx_devices[i];
    return allowed[count ? n % count : 0];
}

/* Among the devices nearest to `node`, or among all for a negative one. */
static gx_device *least_loaded(int node)
{
    gx_device *best = NULL;
    size_t lightest = SIZE_MAX;
    for (int i = 0; i < gx_device_count; i++) {
        gx_device *device = &gx_devices[i];
        size_t load = device->contexts;
        if (device->allowed && (node < 0 || device->properties.numa_node == node) &&
            load < lightest) {
            best = device;
            lightest = load;
        }
    }
    return best;
}

static gx_device *nearest(void)
{
    unsigned node = 0;
    bool known = syscall(SYS_getcpu, NULL, &node, NULL) == 0; /* glibc 2.28 has no wrapper */
    gx_device *device = known ? least_loaded((int)node) : NULL;
    return device ? device : least_loaded(-1);
}

static gx_local_rank parse_rank(const char *variable, const char *text)
{
    char *end = NULL;
    long value = strtol(text, &end, 10);
    bool has_digits = end != text;
    while (isspace((unsigned char)*end))
        end++;
    bool valid = has_digits && !*end && value >= 0 && value <= INT32_MAX;
    return (gx_local_rank){variable, text, valid, valid ? (size_t)value : 0};
}

gx_local_rank gx_read_local_rank(void)
{
    /* Innermost launcher first: torchrun and mpirun often run inside a job of Flux, PALS or Slurm,
     * and each of those inside the next. */
    static const char *const variables[] = {"LOCAL_RANK",         "OMPI_COMM_WORLD_LOCAL_RANK",
                                            "MPI_LOCALRANKID",    "MV2_COMM_WORLD_LOCAL_RANK",
                                            "FLUX_TASK_LOCAL_ID", "PALS_LOCAL_RANKID",
                                            "SLURM_LOCALID"};
    for (size_t i = 0; i < sizeof variables / sizeof *variables; i++) {
        const char *text = getenv(variables[i]);
        if (text && *text)
            return parse_rank(variables[i], text);
    }
    return (gx_local_rank){.valid = true};
}

static gpuctx_status local_rank(size_t *rank)
{
    gx_local_rank found = gx_read_local_rank();
    if (!found.valid)
        return gx_fail(GPUCTX_ERR_INVALID,
                       "option `affinity` is local-rank, but %s is \"%.40s\", which is not a rank",
                       found.variable, found.text);
    *rank = found.rank;
    return GPUCTX_OK;
}

void gx_affinity_stop(void)
{
    GX_LOCKED(&lock);
    next_turn = 0;
}

gpuctx_status gx_affinity_place(gpuctx **own, gx_device **device)
{
    uint64_t policy = gx_option_value(GX_OPT_AFFINITY);
    size_t turn = 0;
    if (policy == GX_AFFINITY_LOCAL_RANK)
        GX_TRY(local_rank(&turn));
    GX_LOCKED(&lock);
    if (policy == GX_AFFINITY_ROUND_ROBIN)
        turn = next_turn++;
    if (policy == GX_AFFINITY_LEAST_LOADED)
        *device = least_loaded(-1);
    else
        *device = policy == GX_AFFINITY_NUMA ? nearest() : nth_allowed(turn);
    gpuctx **ctx = &own[(*device)->index];
    return *ctx ? GPUCTX_OK : gx_context_create(*device, GX_OF_THREAD, ctx);
}
