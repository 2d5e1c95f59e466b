#include "heap/block.h"

#include "base/lock.h"

#include <stdlib.h>
#include <string.h>

/* A sheet fills 32 KiB. Spares come in doubling counts, so that a small cache takes few. */
enum { SHEET_BLOCKS = 511, FIRST_COUNT = 4, LARGEST_COUNT = 64 };

typedef struct sheet {
    struct sheet *next;
    gx_block blocks[SHEET_BLOCKS];
} sheet;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(sheet *) sheets;
static gx_spares unused;

static bool add_sheet(void)
{
    sheet *added = aligned_alloc(_Alignof(sheet), sizeof *added);
    if (!added)
        return false;
    memset(added, 0, sizeof *added);
    for (size_t i = SHEET_BLOCKS; i-- > 0;)
        gx_spares_push(&unused, &added->blocks[i]);
    added->next = sheets;
    sheets = added;
    return true;
}

bool gx_spares_add(gx_spares *spares)
{
    unsigned count = spares->next_count ? spares->next_count : FIRST_COUNT;
    GX_LOCKED(&lock);
    if (unused.count < count && !add_sheet())
        return false;
    for (unsigned i = 0; i < count; i++)
        gx_spares_push(spares, gx_spares_pop(&unused));
    spares->next_count = count < LARGEST_COUNT ? 2 * count : count;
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
    for (sheet *each = sheets; each; each = each->next)
        for (size_t i = 0; i < SHEET_BLOCKS; i++) {
            uintptr_t owner = each->blocks[i].owner;
            if (gx_owner_heap(owner))
                visit(&each->blocks[i], owner, arg);
        }
}

void gx_blocks_stop(void)
{
    GX_LOCKED(&lock);
    for (sheet *next, *each = atomic_exchange(&sheets, NULL); each; each = next) {
        next = each->next;
        free(each);
    }
    unused = (gx_spares){0};
}
