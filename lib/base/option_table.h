/* What each option is called, what it takes, and its default. */
#ifndef GX_BASE_OPTION_TABLE_H
#define GX_BASE_OPTION_TABLE_H

#include "base/options.h"

typedef enum gx_option_kind {
    GX_KIND_CHOICE,  /* the index of one of `words` */
    GX_KIND_NUMBER,  /* `least` to `most`; words[0], if there is one, is GX_OPT_AUTO */
    GX_KIND_SIZE,    /* bytes, from `least` up */
    GX_KIND_LIMIT,   /* bytes, GX_LIMIT_SHARE plus millionths, or GX_LIMIT_NONE */
    GX_KIND_TIME,    /* nanoseconds, above 0, or GX_OPT_NEVER */
    GX_KIND_DEVICES, /* a bit for each device */
    GX_KIND_PATH     /* text, which is kept as it is */
} gx_option_kind;

#define GX_LIMIT_NONE UINT64_MAX
#define GX_LIMIT_SHARE ((uint64_t)1 << 63)
#define GX_MILLION ((uint64_t)1000000)
#define GX_OPTION_MAX_SIZE ((uint64_t)1 << 60) /* sums and rounding cannot overflow */
#define GX_OPTION_MAX_TIME ((uint64_t)1 << 60) /* 36 years; it can be added to a clock */

enum { GX_OPTION_TEXT_SIZE = 4096, GX_OPTION_MAX_WORDS = 5 };

typedef struct gx_option_spec {
    const char *name, *fallback, *help, *takes;
    gx_option_kind kind;
    bool at_start;
    uint64_t least, most;
    const char *words[GX_OPTION_MAX_WORDS + 1];
} gx_option_spec;

extern const gx_option_spec gx_option_table[GX_OPT_COUNT];

#endif
