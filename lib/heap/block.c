#include "heap/block.h"

#include "base/lock.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* A sheet is aligned to its size, so a record leads to it. Spares come in doubling counts, so that
 * a small cache takes few. */
#define SHEET_BYTES (128 * GX_KIB)
enum { SHEET_BLOCKS = SHEET_BYTES / sizeof(gx_block) - 1, FIRST_COUNT = 4, BATCH_COUNT = 64 };

typedef struct sheet {
    struct sheet *next, *next_blank;
    size_t unused; /* counted by a trim */
    gx_block blocks[SHEET_BLOCKS];
} sheet;

/* Unused records change hands in batches, so that no list is walked inside the lock: other cores
 * wrote it last. A batch's first record has its count in `bytes`, and the next batch in `prev`. */
static gx_lock lock = GX_BRIEF_LOCK(GX_RANK_LEAF);
static _Atomic(sheet *) sheets;
static sheet *blank_sheets;
static gx_block *batches;

static void move_records(gx_spares *from, gx_spares *to, size_t most)
{
    for (; most && from->count; most--)
        gx_spares_push(to, gx_spares_pop(from));
}

static gx_spares pop_batch(void)
{
    gx_block *first = batches;
    batches = first->prev;
    return (gx_spares){.first = first, .count = (unsigned)gx_peek(first->bytes)};
}

static sheet *blank_sheet(void)
{
    sheet *blank = blank_sheets;
    if (blank) {
        blank_sheets = blank->next_blank;
    } else if ((blank = aligned_alloc(SHEET_BYTES, sizeof *blank))) {
        memset(blank, 0, sizeof *blank);
        blank->next = sheets;
        sheets = blank;
    }
    return blank;
}

/* A batch, or else a whole sheet. Empty if the host is out of memory. */
static gx_spares take_unused(void)
{
    GX_LOCKED(&lock);
    if (batches)
        return pop_batch();
    gx_spares records = {0};
    sheet *blank = blank_sheet();
    for (size_t i = 0; blank && i < SHEET_BLOCKS; i++)
        gx_spares_push(&records, &blank->blocks[i]);
    return records;
}

bool gx_spares_add(gx_spares *spares)
{
    unsigned count = spares->next_count ? spares->next_count : FIRST_COUNT;
    do {
        gx_spares taken = take_unused();
        if (!taken.count)
            return false;
        move_records(&taken, spares, count);
        gx_spares_shrink(&taken, 0);
    } while (spares->count < GX_SPARES_LEAST);
    spares->next_count = count < BATCH_COUNT ? 2 * count : count;
    return true;
}

void gx_spares_shrink(gx_spares *spares, unsigned keep)
{
    while (spares->count > keep) {
        gx_spares batch = {0};
        move_records(spares, &batch, gx_min(spares->count - keep, BATCH_COUNT));
        gx_poke(batch.first->bytes, batch.count);
        GX_LOCKED(&lock);
        batch.first->prev = batches;
        batches = batch.first;
    }
}

void gx_blocks_visit(bool retained_too, gx_block_visitor visit, void *arg)
{
    for (sheet *each = sheets; each; each = each->next)
        for (size_t i = 0; i < SHEET_BLOCKS; i++) {
            uintptr_t owner = each->blocks[i].owner;
            if (gx_owner_heap(owner) || (retained_too && gx_owner_state(owner) == GX_RETAINED))
                visit(&each->blocks[i], owner, arg);
        }
}

/* In a free block the word is a link, which is no home's id. */
__attribute__((no_sanitize_thread)) void gx_blocks_rehome(uint64_t from, uint64_t to)
{
    for (sheet *each = sheets; each; each = each->next)
        for (gx_block *block = each->blocks; block < each->blocks + SHEET_BLOCKS; block++)
            if (gx_block_home(block) == from)
                __sync_bool_compare_and_swap(&block->home, from, to);
}

static sheet *sheet_of(const gx_block *record)
{
    return (sheet *)gx_round_down((uintptr_t)record, SHEET_BYTES);
}

/* Returns the unused records of the sheets that stay. */
static gx_spares blank_unused_sheets(void)
{
    GX_LOCKED(&lock);
    for (sheet *each = sheets; each; each = each->next)
        each->unused = 0;
    for (const gx_block *batch = batches; batch; batch = batch->prev)
        for (const gx_block *record = batch; record; record = record->next)
            sheet_of(record)->unused++;
    gx_spares kept = {0};
    while (batches)
        for (gx_spares batch = pop_batch(); batch.count;) {
            gx_block *record = gx_spares_pop(&batch);
            if (sheet_of(record)->unused != SHEET_BLOCKS)
                gx_spares_push(&kept, record);
        }
    size_t page = gx_min((size_t)sysconf(_SC_PAGESIZE), SHEET_BYTES);
    for (sheet *each = sheets; each; each = each->next) {
        if (each->unused != SHEET_BLOCKS)
            continue;
        each->next_blank = blank_sheets;
        blank_sheets = each;
        (void)madvise((char *)each + page, SHEET_BYTES - page, MADV_DONTNEED);
    }
    return kept;
}

void gx_blocks_trim(void)
{
    gx_spares kept = blank_unused_sheets();
    gx_spares_shrink(&kept, 0);
}

void gx_blocks_stop(void)
{
    GX_LOCKED(&lock);
    for (sheet *next, *each = atomic_exchange(&sheets, NULL); each; each = next) {
        next = each->next;
        free(each);
    }
    batches = NULL;
    blank_sheets = NULL;
}
