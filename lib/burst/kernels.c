#include "burst/kernels.h"

#include "base/hash.h"
#include "base/units.h"

/* The limits of every device that CUDA 12 supports. */
enum { MOST_GRID_WIDTH = INT32_MAX, MOST_GRID_HEIGHT = 65535 };

static gx_kernel_note *set_of(gx_kernel_notes *notes, const gpuctx_launch *launch)
{
    return notes->sets[gx_mix(gx_kernel_of(launch) + launch->block[0]) % GX_KERNEL_SETS];
}

static gx_kernel_note *find_in(gx_kernel_note *set, const gpuctx_launch *launch)
{
    for (gx_kernel_note *each = set; each < set + GX_KERNEL_WAYS; each++)
        if (each->kernel == gx_kernel_of(launch) &&
            memcmp(each->block, launch->block, sizeof each->block) == 0)
            return each;
    return NULL;
}

gx_kernel_note *gx_kernel_find(gx_kernel_notes *notes, const gpuctx_launch *launch, int device,
                               uint64_t burst)
{
    bool grid_fits = launch->grid[0] - 1 < MOST_GRID_WIDTH &&
                     launch->grid[1] - 1 < MOST_GRID_HEIGHT &&
                     launch->grid[2] - 1 < MOST_GRID_HEIGHT;
    gx_kernel_note *note = grid_fits ? find_in(set_of(notes, launch), launch) : NULL;
    int cluster = 0;
    if (!note || launch->shared_bytes > note->shared_bytes || launch->attribute_count ||
        (note->burst != burst &&
         (gx_driver.kernel_cluster(launch, device, &cluster) != GX_SUCCESS || cluster)))
        return NULL;
    note->burst = burst;
    return note;
}

void gx_kernel_accepted(gx_kernel_notes *notes, const gpuctx_launch *launch)
{
    gx_kernel_note *set = set_of(notes, launch);
    gx_kernel_note *note = find_in(set, launch);
    if (!note) {
        size_t way = 0;
        while (way < GX_KERNEL_WAYS && set[way].kernel)
            way++;
        note = &set[way < GX_KERNEL_WAYS ? way : notes->added++ % GX_KERNEL_WAYS];
        *note = (gx_kernel_note){.kernel = gx_kernel_of(launch)};
        memcpy(note->block, launch->block, sizeof note->block);
    }
    note->shared_bytes = gx_max(note->shared_bytes, launch->shared_bytes);
}
