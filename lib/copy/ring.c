/* The sizes come from sweeps on two H100 hosts. One fact shapes most of them: a transfer runs at
 * less than half speed over lines that are still in some core's own cache. */
#include "copy/ring.h"

#include "base/units.h"
#include "copy/stage.h"

#define PIECE (128 * GX_KIB)
#define SMALL_CHUNK (256 * GX_KIB)
#define LEAST_CHUNK (16 * GX_KIB)

/* A full ring is larger than the helpers' own caches together, and fits in the shared one. */
#define MOST_CHUNK (4 * GX_MIB)
#define MOST_RING (GX_MOST_SLOTS * MOST_CHUNK)

/* One thread drains a ring fastest if the transfers keep landing in the same few lines. */
enum { LONE_DOWNLOAD_SLOTS = 4 };

static size_t power_of_two_within(size_t value)
{
    return (size_t)1 << (63 - __builtin_clzll(value | 1));
}

bool gx_ring_is_needless(size_t bytes, bool upload)
{
    return bytes <= gx_min(upload ? SMALL_CHUNK / 2 : SMALL_CHUNK, gx_staging_limit());
}

/* Waking them takes time, which a smaller copy cannot win back. */
bool gx_ring_wants_helpers(size_t bytes)
{
    return bytes >= 2 * GX_MIB;
}

/* The driver reads a small upload with the CPU. In a long one the ring backs up, and a chunk has
 * left its writers' caches by the time it is sent. */
bool gx_ring_is_uncached(size_t bytes, bool upload)
{
    return upload ? bytes >= 32 * GX_KIB && bytes <= 2 * MOST_RING : bytes >= MOST_RING;
}

bool gx_ring_choose(size_t bytes, bool upload, bool helped, gx_ring_shape *shape)
{
    size_t slots = GX_MOST_SLOTS;
    size_t chunk = gx_min(SMALL_CHUNK, bytes / 2 + bytes % 2);
    if (upload || helped)
        chunk = gx_min(gx_max(chunk, (bytes - 1) / slots + 1), MOST_CHUNK);
    else
        slots = LONE_DOWNLOAD_SLOTS;
    size_t most = gx_staging_limit() / slots;
    if (most < LEAST_CHUNK)
        return false;
    /* Rounded up, so that an upload which fits in a full ring never waits for a slot. */
    chunk = gx_min(power_of_two_within(2 * chunk - 1), power_of_two_within(most));
    size_t chunks = (bytes + chunk - 1) / chunk;
    *shape = (gx_ring_shape){chunk, gx_min(chunk, PIECE), chunks, gx_min(chunks, slots)};
    return true;
}
