#include "burst/mailbox.h"

#include "base/invariant.h"
#include "base/units.h"

#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a word's cargo is its first bytes");
_Static_assert(GPUCTX_LINE_CARGO_ == GPUCTX_LINE_WORDS_ * GPUCTX_WORD_CARGO_ &&
                   GPUCTX_LINE_CARGO_ % 16 == 0 && sizeof(gpuctx_entry_) == 16,
               "closures are 16-byte aligned");

enum { CARGO_BITS = GPUCTX_WORD_CARGO_ * 8, LAP_BITS = 64 - CARGO_BITS };

/* Each word is one load, which reads past its cargo. */
static const unsigned char no_cargo[GPUCTX_LINE_CARGO_ + LAP_BITS / 8];

static uint32_t lines_for(size_t bytes)
{
    return (uint32_t)((sizeof(gpuctx_entry_) + bytes - 1) / GPUCTX_LINE_CARGO_ + 1);
}

static void put_line(const gx_poster *poster, uint64_t position, const unsigned char *cargo)
{
    uint64_t *words = poster->mailbox->ring[position % GPUCTX_RING_LINES_];
    uint64_t lap = (uint64_t)GPUCTX_LAP_AT_(position) << CARGO_BITS;
    for (size_t i = 0; i < GPUCTX_LINE_WORDS_; i++) {
        uint64_t word;
        memcpy(&word, cargo + i * GPUCTX_WORD_CARGO_, sizeof word);
        __atomic_store_n(&words[i], lap | word << LAP_BITS >> LAP_BITS, __ATOMIC_RELEASE);
    }
}

static void read_progress(gx_poster *poster)
{
    const uint64_t *progress = poster->mailbox->progress;
    poster->consumed = gx_max(__atomic_load_n(&progress[0], __ATOMIC_ACQUIRE),
                              __atomic_load_n(&progress[1], __ATOMIC_ACQUIRE));
    GX_ASSERT(poster->consumed <= poster->head);
}

bool gx_poster_has_room(gx_poster *poster, size_t bytes)
{
    uint64_t end = poster->head + lines_for(bytes) + 1;
    if (end - poster->consumed > GPUCTX_RING_LINES_)
        read_progress(poster);
    return end - poster->consumed <= GPUCTX_RING_LINES_;
}

bool gx_poster_post(gx_poster *poster, uint64_t address, gpuctx_argument closure, bool has_result)
{
    GX_ASSERT(closure.bytes <= GPUCTX_MAX_RESIDENT_BYTES);
    GX_ASSERT(gx_poster_has_room(poster, closure.bytes));
    const gpuctx_entry_ entry = {address, lines_for(closure.bytes), has_result};
    unsigned char cargo[sizeof entry + GPUCTX_MAX_RESIDENT_BYTES + sizeof no_cargo];
    memcpy(mempcpy(mempcpy(cargo, &entry, sizeof entry), closure.value, closure.bytes), no_cargo,
           sizeof no_cargo);
    for (size_t line = 0; line < entry.lines; line++)
        put_line(poster, poster->head++, cargo + line * GPUCTX_LINE_CARGO_);
    __sync_synchronize();
    return __atomic_load_n(&poster->mailbox->leaving, __ATOMIC_RELAXED) != poster->serial;
}

bool gx_poster_take_back(gx_poster *poster, uint64_t position)
{
    read_progress(poster);
    if (poster->consumed > position)
        return false;
    while (poster->head > position)
        put_line(poster, --poster->head - GPUCTX_RING_LINES_, no_cargo);
    return true;
}

void gx_poster_stop(gx_poster *poster)
{
    GX_ASSERT(poster->head - poster->consumed < GPUCTX_RING_LINES_);
    put_line(poster, poster->head++, no_cargo);
}
