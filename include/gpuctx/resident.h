/* The library's: what a resident kernel does, for a GPU and for the host backend alike.
 *
 * Whoever includes this has defined GPUCTX_RESIDENT_, which begins a function, and these for the
 * threads of one block, each with `gpuctx_resident_` before its name and `_` after:
 *
 *     thread(), threads()       this one's index, and their number
 *     barrier()
 *     lower(shared, value)      an atomic minimum
 *     load(word)                acquires: what the host had seen, later loads see
 *     store(word, value)        reaches the host soon
 *     announce(word, value)     reaches the host before any later load is made
 *     now()                     in nanoseconds */
#if defined(GPUCTX_RESIDENT_) && !defined(GPUCTX_RESIDENT_H)
#define GPUCTX_RESIDENT_H

#include <gpuctx/mailbox.h>
#include <string.h>

/* In lines. A wide look holds any entry. A narrow one is back sooner, and spares the bus. */
#define GPUCTX_WIDE_LOOK_ 16U
#define GPUCTX_NARROW_LOOK_ 4U

/* What the block's threads share. It is 16-byte aligned, and so is each closure in it. */
typedef struct gpuctx_resident_room_ {
    unsigned char cargo[GPUCTX_WIDE_LOOK_ * GPUCTX_LINE_CARGO_];
    unsigned posted_lines;
    int leaving;
} gpuctx_resident_room_;

/* What came of one look. */
typedef struct gpuctx_resident_news_ {
    unsigned posted_lines, run_lines;
    int stopped;
    int published; /* the last body that ran has a result */
} gpuctx_resident_news_;

/* The first thread's own. */
typedef struct gpuctx_resident_pace_ {
    uint64_t last_ran_ns;
    unsigned pause_ns;
    int paused; /* before the last look */
} gpuctx_resident_pace_;

/* A host needs a moment to answer a result. A look that comes just too early wastes a whole trip,
 * so the first one pauses for as long as makes about one in twelve too early. */
GPUCTX_RESIDENT_ void gpuctx_resident_wait_(gpuctx_resident_pace_ *pace, gpuctx_resident_news_ news)
{
    const unsigned shorter = 8, longer = 96, longest = 2000;
    if (pace->paused && news.posted_lines && pace->pause_ns >= shorter)
        pace->pause_ns -= shorter;
    if (pace->paused && !news.posted_lines && pace->pause_ns < longest)
        pace->pause_ns += longer;
    pace->paused = news.published;
    if (news.run_lines)
        pace->last_ran_ns = gpuctx_resident_now_();
    while (pace->paused && gpuctx_resident_now_() - pace->last_ran_ns < pace->pause_ns) {
    }
}

/* Reads so many lines in one trip to the host, and gives how many of the first are posted. */
GPUCTX_RESIDENT_ unsigned gpuctx_resident_look_(const gpuctx_mailbox_ *mailbox, uint32_t position,
                                                unsigned lines, gpuctx_resident_room_ *room)
{
    for (unsigned i = gpuctx_resident_thread_(); i < lines * GPUCTX_LINE_WORDS_;
         i += gpuctx_resident_threads_()) {
        const unsigned line = i / GPUCTX_LINE_WORDS_;
        const uint64_t word = gpuctx_resident_load_(
            &mailbox->ring[(position + line) % GPUCTX_RING_LINES_][i % GPUCTX_LINE_WORDS_]);
        memcpy(&room->cargo[(size_t)i * GPUCTX_WORD_CARGO_], &word, GPUCTX_WORD_CARGO_);
        if (word >> GPUCTX_WORD_CARGO_ * 8 != GPUCTX_LAP_AT_(position + line))
            gpuctx_resident_lower_(&room->posted_lines, line);
    }
    gpuctx_resident_barrier_();
    return room->posted_lines < lines ? room->posted_lines : lines;
}

/* Runs the entries that are whole among the posted lines. */
GPUCTX_RESIDENT_ gpuctx_resident_news_ gpuctx_resident_run_(const gpuctx_resident_room_ *room,
                                                            unsigned posted_lines)
{
    gpuctx_resident_news_ news = {posted_lines, 0, 0, 0};
    while (news.run_lines < posted_lines) {
        const gpuctx_entry_ *entry =
            (const gpuctx_entry_ *)&room->cargo[(size_t)news.run_lines * GPUCTX_LINE_CARGO_];
        news.stopped = !entry->lines;
        if (news.stopped || news.run_lines + entry->lines > posted_lines)
            break;
        news.run_lines += entry->lines;
        news.published = entry->has_result && news.run_lines == posted_lines;
        ((void (*)(const void *))entry->address)(entry + 1);
        gpuctx_resident_barrier_();
    }
    return news;
}

GPUCTX_RESIDENT_ void gpuctx_resident_serve_(const gpuctx_stay_ *stay, gpuctx_resident_room_ *room)
{
    const unsigned quarter = GPUCTX_RING_LINES_ / 4, usual_pause_ns = 800;
    const int leads = gpuctx_resident_thread_() == 0;
    gpuctx_mailbox_ *mailbox = stay->mailbox;
    uint64_t position = gpuctx_resident_load_(&mailbox->progress[(stay->serial - 1) % 2]);
    if (position < stay->first)
        position = stay->first;
    gpuctx_resident_pace_ pace = {gpuctx_resident_now_(), usual_pause_ns, 0};
    if (leads)
        room->leaving = 0;

    for (gpuctx_resident_news_ news = {1, 0, 0, 0};; position += news.run_lines) {
        if (leads) {
            gpuctx_resident_wait_(&pace, news);
            if (!news.run_lines && gpuctx_resident_now_() - pace.last_ran_ns >= stay->silence_ns) {
                room->leaving = 1;
                gpuctx_resident_announce_(&mailbox->leaving, stay->serial);
            }
            room->posted_lines = GPUCTX_WIDE_LOOK_;
        }
        gpuctx_resident_barrier_();
        const int leaving = room->leaving;
        const unsigned lines = leaving || (news.posted_lines && !news.published)
                                   ? GPUCTX_WIDE_LOOK_
                                   : GPUCTX_NARROW_LOOK_;
        news = gpuctx_resident_run_(
            room, gpuctx_resident_look_(mailbox, (uint32_t)position, lines, room));
        const int ends = news.stopped || (leaving && !news.run_lines);
        if (leads && (ends || position % quarter + news.run_lines >= quarter))
            gpuctx_resident_store_(&mailbox->progress[stay->serial % 2], position + news.run_lines);
        if (ends)
            return;
        gpuctx_resident_barrier_();
    }
}

#endif
