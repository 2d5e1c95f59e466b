/* This thread's last error. A failure is described once, where it is first understood. */
#ifndef GX_BASE_ERROR_H
#define GX_BASE_ERROR_H

#include "base/lock.h"
#include "base/named_streams.h"

#include <gpuctx/types.h>

enum { GX_MESSAGE_BYTES = 764 };

/* The outermost public call that this thread is in. Messages start with it. */
extern GX_THREAD_LOCAL const char *gx_call_name;

void gx_error_set(int code, const char *format, ...) __attribute__((format(printf, 2, 3), cold));

/* Sets a message that lives for ever, without allocating or locking. */
void gx_error_set_static(const char *text);

/* Record the cause and the remedy, and evaluate to `status`. */
#define gx_fail(status, ...) (gx_error_set(0, __VA_ARGS__), (gpuctx_status)(status))
#define gx_fail_code(status, code, ...) (gx_error_set((code), __VA_ARGS__), (gpuctx_status)(status))
#define gx_fail_host_memory() gx_fail(GPUCTX_ERR_NO_MEMORY, "the host is out of memory")

/* Returns from the caller unless the expression is GPUCTX_OK. */
#define GX_TRY(expression)                                                                         \
    do {                                                                                           \
        gpuctx_status gx_try_status = (expression);                                                \
        if (gx_try_status != GPUCTX_OK)                                                            \
            return gx_try_status;                                                                  \
    } while (0)

/* Returns GPUCTX_ERR_INVALID from the caller if the argument is NULL. */
#define GX_REQUIRE(argument)                                                                       \
    do {                                                                                           \
        if (!(argument))                                                                           \
            return gx_fail(GPUCTX_ERR_INVALID, "`%s` is NULL", #argument);                         \
    } while (0)

static inline const char *gx_name_enter(const char *name)
{
    const char *outer = gx_call_name;
    if (!outer)
        gx_call_name = name;
    if (!outer && GX_ASSERTING)
        gx_named_streams.named = 0;
    return outer;
}

static inline void gx_name_leave(const char *const *outer)
{
    gx_call_name = *outer;
}

/* Until the enclosing block ends, messages start with `name`, unless an outer call has a name. */
#define GX_NAME_CALL(name)                                                                         \
    const char *GX_UNIQUE(gx_outer_name, __COUNTER__)                                              \
        __attribute__((cleanup(gx_name_leave), unused)) = gx_name_enter(name)

/* Above 0, failures leave the thread's message as it is. */
extern GX_THREAD_LOCAL unsigned gx_errors_muted;

static inline void gx_errors_unmute(const unsigned *outer)
{
    gx_errors_muted = *outer;
}

/* For clean-up that follows a failure, or whose own failures are handled: until the enclosing block
 * ends, the message that the caller will read is kept. */
#define GX_KEEP_ERROR()                                                                            \
    unsigned gx_outer_muted __attribute__((cleanup(gx_errors_unmute), unused)) = gx_errors_muted++

/* Copies `full`, a struct that starts with its size, into the caller's older or newer version of
 * it. Refuses a `struct_size` below `least`, the size in the first release. */
gpuctx_status gx_struct_out(void *out, const void *full, size_t full_size, size_t least);

#define GX_SIZE_THROUGH(type, member) (offsetof(type, member) + sizeof(((type *)0)->member))

#endif
