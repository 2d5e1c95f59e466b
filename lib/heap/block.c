#include "heap/block.h"

#include "base/lock.h"

#include <stdlib.h>
#include <string.h>

enum { CHUNK_BLOCKS = 511, FIRST_REFILL = 4, LARGEST_REFILL = 64 };

typedef struct chunk {
    struct chunk *next;
    gx_block blocks[CHUNK_BLOCKS];
} chunk;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(chunk *) chunks;
static gx_spares unused;

static bool add_chunk(void)
{
    chunk *added = aligned_alloc(_Alignof(chunk), sizeof *added);
    if (!added)
        return false;
    memset(added, 0, sizeof *added);
    for (size_t i = CHUNK_BLOCKS; i-- > 0;)
        gx_spares_push(&unused, &added->blocks[i]);
    added->next = chunks;
    chunks = added;
    return true;
}

bool gx_spares_refill(gx_spares *spares)
{
    unsigned count = spares->next_refill ? spares->next_refill : FIRST_REFILL;
    GX_LOCKED(&lock);
    if (unused.count < count && !add_chunk())
        return false;
    for (unsigned i = 0; i < count; i++)
        gx_spares_push(spares, gx_spares_pop(&unused));
    spares->next_refill = count < LARGEST_REFILL ? 2 * count : count;
    return true;
}

void gx_spares_shrink(gx_spares *spares, unsigned keep)
{
    if (spares->count <= keep)
        return;
    gx_block *first = spares->first;
    gx_block *last = NULL;
    unsigned count = spares->count - keep;
    while (spares->count > keep)
        last = gx_spares_pop(spares);
    GX_LOCKED(&lock);
    last->next = unused.first;
    unused.first = first;
    unused.count += count;
}

void gx_blocks_visit_live(void (*visit)(gx_block *block, uintptr_t owner, void *arg), void *arg)
{
    for (chunk *each = chunks; each; each = each->next)
        for (size_t i = 0; i < CHUNK_BLOCKS; i++) {
            uintptr_t owner = each->blocks[i].owner;
            if (owner & GX_LIVE)
                visit(&each->blocks[i], owner, arg);
        }
}

void gx_blocks_stop(void)
{
    GX_LOCKED(&lock);
    for (chunk *next, *each = atomic_exchange(&chunks, NULL); each; each = next) {
        next = each->next;
        free(each);
    }
    unused = (gx_spares){0};
}
