#include "heap/block.h"

#include "base/lock.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* A sheet is aligned to its size, so a record leads to it. Spares come in doubling counts, so that
 * a small cache takes few. */
#define SHEET_BYTES (128 * GX_KIB)
enum { SHEET_BLOCKS = SHEET_BYTES / sizeof(gx_block) - 1, FIRST_COUNT = 4, LARGEST_COUNT = 64 };

typedef struct sheet {
    struct sheet *next, *next_blank;
    size_t unused; /* counted by a trim */
    gx_block blocks[SHEET_BLOCKS];
} sheet;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(sheet *) sheets;
static sheet *blank_sheets;
static gx_spares unused;

static bool add_sheet(void)
{
    sheet *added = blank_sheets;
    if (added) {
        blank_sheets = added->next_blank;
    } else {
        if (!(added = aligned_alloc(SHEET_BYTES, sizeof *added)))
            return false;
        memset(added, 0, sizeof *added);
        added->next = sheets;
        sheets = added;
    }
    for (size_t i = SHEET_BLOCKS; i-- > 0;)
        gx_spares_push(&unused, &added->blocks[i]);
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

static sheet *sheet_of(const gx_block *record)
{
    return (sheet *)gx_round_down((uintptr_t)record, SHEET_BYTES);
}

void gx_blocks_trim(void)
{
    GX_LOCKED(&lock);
    for (sheet *each = sheets; each; each = each->next)
        each->unused = 0;
    for (const gx_block *record = unused.first; record; record = record->next)
        sheet_of(record)->unused++;
    for (gx_block **record = &unused.first; *record;)
        if (sheet_of(*record)->unused == SHEET_BLOCKS)
            *record = (*record)->next;
        else
            record = &(*record)->next;
    size_t page = gx_min((size_t)sysconf(_SC_PAGESIZE), SHEET_BYTES);
    for (sheet *each = sheets; each; each = each->next) {
        if (each->unused != SHEET_BLOCKS)
            continue;
        unused.count -= SHEET_BLOCKS;
        each->next_blank = blank_sheets;
        blank_sheets = each;
        (void)madvise((char *)each + page, SHEET_BYTES - page, MADV_DONTNEED);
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
    blank_sheets = NULL;
}
