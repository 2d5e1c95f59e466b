/* What this thread's unfinished calls rely on. The out-of-memory callback runs in the middle of
 * those calls, so a call from it may not end or replace any of that. */
#ifndef GX_BASE_IN_USE_H
#define GX_BASE_IN_USE_H

#include "base/error.h"

#include <stdbool.h>

/* On the stack of the call that relies on `object`. */
typedef struct gx_in_use {
    const void *object;
    bool is_context;
    const struct gx_in_use *outer;
} gx_in_use;

/* The calls that the callback has interrupted. */
typedef struct gx_interruption {
    const gx_in_use *innermost;
    const char *call_name;
} gx_interruption;

extern GX_THREAD_LOCAL const gx_in_use *gx_innermost_in_use;

/* NULL unless this thread is in the callback. */
extern GX_THREAD_LOCAL const gx_interruption *gx_interrupted;

static inline void gx_in_use_begin(const gx_in_use *mark)
{
#ifdef __clang_analyzer__ /* which ignores clean-up functions, and would see the mark escape */
    (void)mark;
#else
    gx_innermost_in_use = mark;
#endif
}

static inline void gx_in_use_end(const gx_in_use *mark)
{
    gx_innermost_in_use = mark->outer;
}

#define GX_IN_USE_AS(mark, object, is_context)                                                     \
    const gx_in_use mark                                                                           \
        __attribute__((cleanup(gx_in_use_end))) = {(object), (is_context), gx_innermost_in_use};   \
    gx_in_use_begin(&(mark))

/* The rest of the enclosing block may allocate device memory, and relies on `object` afterwards. */
#define GX_IN_USE(object) GX_IN_USE_AS(GX_UNIQUE(gx_mark, __COUNTER__), object, false)

#define GX_FOR_EACH_INTERRUPTED(mark)                                                              \
    for (const gx_in_use *(mark) = gx_interrupted ? gx_interrupted->innermost : NULL; (mark);      \
         (mark) = (mark)->outer)

/* GPUCTX_ERR_STATE, saying that the interrupted call is using `what` ("the buffer"). */
gpuctx_status gx_fail_in_use(const char *what) __attribute__((cold));

/* Begins whatever ends or replaces `object`. */
static inline gpuctx_status gx_refuse_in_use(const void *object, const char *what)
{
    GX_FOR_EACH_INTERRUPTED (mark)
        if (object && mark->object == object)
            return gx_fail_in_use(what);
    return GPUCTX_OK;
}

#endif
