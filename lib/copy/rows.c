#include "copy/rows.h"

#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum { LINE = 64, LEAST_UNCACHED = 4096, READ_AHEAD = 2048 };

bool gx_rows_overlap(const gx_rows *a, const gx_rows *b)
{
    uintptr_t a_start = (uintptr_t)a->start;
    uintptr_t b_start = (uintptr_t)b->start;
    if (a_start >= b_start + gx_rows_extent(b) || b_start >= a_start + gx_rows_extent(a))
        return false;
    for (size_t row = 0; row < a->height; row++) {
        uintptr_t first = a_start + row * a->pitch;
        uintptr_t last = first + a->width - 1;
        if (last < b_start)
            continue;
        /* Of b's rows that start by `last`, this one ends latest. */
        size_t nearest = gx_min((last - b_start) / b->pitch, b->height - 1);
        if (b_start + nearest * b->pitch + b->width > first)
            return true;
    }
    return false;
}

static void move(char *dst, const char *src, size_t bytes, bool uncached)
{
    size_t done = 0;
#ifdef __SSE2__
    if (uncached && bytes >= LEAST_UNCACHED) {
        done = gx_round_up((uintptr_t)dst, LINE) - (uintptr_t)dst;
        memcpy(dst, src, done);
        for (; done + LINE <= bytes; done += LINE) {
            const __m128i *from = (const __m128i *)(const void *)(src + done);
            __m128i *to = (__m128i *)(void *)(dst + done);
            _mm_prefetch((const char *)((uintptr_t)from + READ_AHEAD), _MM_HINT_T1);
            __m128i line[4] = {_mm_loadu_si128(from), _mm_loadu_si128(from + 1),
                               _mm_loadu_si128(from + 2), _mm_loadu_si128(from + 3)};
            _mm_stream_si128(to, line[0]);
            _mm_stream_si128(to + 1, line[1]);
            _mm_stream_si128(to + 2, line[2]);
            _mm_stream_si128(to + 3, line[3]);
        }
        _mm_sfence();
    }
#else
    (void)uncached;
#endif
    memcpy(dst + done, src + done, bytes - done);
}

void gx_rows_pack(char *packed, const gx_rows *rows, size_t offset, size_t bytes, bool uncached)
{
    for (size_t done = 0, part = 0; done < bytes; done += part) {
        part = gx_rows_run(rows, offset + done, bytes - done);
        move(packed + done, gx_rows_at(rows, offset + done), part, uncached);
    }
}

void gx_rows_unpack(const gx_rows *rows, const char *packed, size_t offset, size_t bytes,
                    bool uncached)
{
    for (size_t done = 0, part = 0; done < bytes; done += part) {
        part = gx_rows_run(rows, offset + done, bytes - done);
        move(gx_rows_at(rows, offset + done), packed + done, part, uncached);
    }
}
