/* The library as a whole: errors, options, shutdown. */
#ifndef GPUCTX_LIBRARY_H
#define GPUCTX_LIBRARY_H

#include <gpuctx/types.h>

GPUCTX_BEGIN_DECLS

/* The version of the library in use, as "0.3.0". A static string. */
GPUCTX_API const char *gpuctx_version(void);

/* The enumerator's name, as "GPUCTX_ERR_INVALID". A static string, never NULL. */
GPUCTX_API const char *gpuctx_status_name(gpuctx_status status);

/* The call (but after a fork or exit), the cause and the remedy of this thread's failure; "" if it
 * has had none. The library owns the text, which stays while the thread's later calls succeed, so
 * it can be read after cleaning up. */
GPUCTX_API const char *gpuctx_last_error(void);

/* The number behind that failure: the op's code after GPUCTX_ERR_KERNEL, CUDA's code where CUDA
 * failed, else 0. */
GPUCTX_API int gpuctx_last_code(void);

/* For op libraries: sets this thread's last error and code, as printf would, and returns `status`.
 */
GPUCTX_API gpuctx_status gpuctx_fail(gpuctx_status status, int code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Sets an option, overriding its variable. Names are those of the GPUCTX_* variables without the
 * prefix ("device_limit"), in any letter case. A NULL or empty value takes the override away.
 * Touches no GPU, except to empty the caches of a pool that holds more than its new limit.
 * An option that is read at start-up can change only before first use or after
 * gpuctx_shutdown; in between, another value is GPUCTX_ERR_STATE. */
GPUCTX_API gpuctx_status gpuctx_set_option(const char *name, const char *value);

/* Where an option's value came from. A call of gpuctx_set_option overrides the environment, and
 * that overrides the default. */
typedef enum gpuctx_option_source {
    GPUCTX_FROM_DEFAULT,
    GPUCTX_FROM_ENVIRONMENT,
    GPUCTX_FROM_CALL
} gpuctx_option_source;

/* What gpuctx_get_option gives. Set `struct_size` first. The three pointers are to static
 * strings. */
typedef struct gpuctx_option_info {
    size_t struct_size;
    const char *name;
    const char *takes; /* the values that it accepts, in words */
    const char *help;  /* what it does, in a line */
    gpuctx_option_source source;
    char value[4096];
} gpuctx_option_info;

/* The name of option number `index`, or NULL past the last. A static string. */
GPUCTX_API const char *gpuctx_option_name(size_t index);

/* An option's value and where it came from. Touches no GPU. */
GPUCTX_API gpuctx_status gpuctx_get_option(const char *name, gpuctx_option_info *info);

/* "cuda" or "host": the backend in use, or the one that first use will start. A static string.
 * Touches no GPU. */
GPUCTX_API gpuctx_status gpuctx_backend(const char **name);

/* Gives every stream, event and byte back to the driver; a later call starts afresh. Blocks.
 * The calling thread's contexts and all blocks end here. Events, graphs, buffers and tables that
 * are still alive can only be destroyed. Options stay. An unread error of those contexts is
 * reported at the end, as by gpuctx_destroy.
 * GPUCTX_ERR_STATE, with nothing changed, while another thread has a context or is inside a call,
 * a context from gpuctx_create or gpuctx_fork exists, or a blocking stream is capturing. */
GPUCTX_API gpuctx_status gpuctx_shutdown(void);

GPUCTX_END_DECLS

#endif
