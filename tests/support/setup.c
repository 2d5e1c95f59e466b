#include "support/internal.h"

#include "device/runtime.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_VALUE = 4096, LONGEST_NAME = 128 };

typedef struct saved_variable {
    struct saved_variable *older;
    bool was_set;
    char name[LONGEST_NAME];
    char value[];
} saved_variable;

static saved_variable *newest_saved;

bool test_on_host(void)
{
    const char *name = "";
    REQUIRE_OK(gpuctx_backend(&name));
    return strcmp(name, "host") == 0;
}

void test_needs_host(const char *why)
{
    if (!test_on_host())
        test_skip("needs the host backend: %s", why);
}

void test_needs_cuda(const char *why)
{
    if (test_on_host())
        test_skip("needs a GPU: %s", why);
}

bool test_has_devices(int count)
{
    if (test_on_host() && !getenv("GPUCTX_HOST_DEVICES"))
        return true;
    bool was_running = gx_running_backend() != NULL;
    int present = 0;
    REQUIRE_OK(gpuctx_device_count(&present));
    /* The case may yet set an option that is read at start-up. */
    if (!was_running)
        REQUIRE_OK(gpuctx_shutdown());
    return present >= count;
}

void test_needs_devices(int count)
{
    if (test_on_host() && !getenv("GPUCTX_HOST_DEVICES"))
        test_option("host_devices", "%d", count);
    if (!test_has_devices(count))
        test_skip("needs %d devices", count);
}

void test_option(const char *name, const char *format, ...)
{
    char value[LONGEST_VALUE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(value, sizeof value, format, arguments);
    va_end(arguments);
    REQUIRE_OK(gpuctx_set_option(name, value));
}

static void put_variable(const char *name, const char *value)
{
    CHECK((value ? setenv(name, value, 1) : unsetenv(name)) == 0);
}

void test_setenv(const char *name, const char *value)
{
    const char *old = getenv(name);
    size_t bytes = old ? strlen(old) + 1 : 1;
    saved_variable *saved = __real_calloc(1, sizeof *saved + bytes);
    REQUIRE(saved);
    saved->older = newest_saved;
    saved->was_set = old != NULL;
    snprintf(saved->name, sizeof saved->name, "%s", name);
    memcpy(saved->value, old ? old : "", bytes);
    newest_saved = saved;
    put_variable(name, value);
}

void test_setup_reset(void)
{
    while (newest_saved) {
        saved_variable *saved = newest_saved;
        newest_saved = saved->older;
        put_variable(saved->name, saved->was_set ? saved->value : NULL);
        __real_free(saved);
    }
    for (size_t i = 0; gpuctx_option_name(i); i++)
        CHECK_OK(gpuctx_set_option(gpuctx_option_name(i), NULL));
}

gpuctx *test_current(void)
{
    gpuctx *ctx = NULL;
    REQUIRE_OK(gpuctx_current(&ctx));
    return ctx;
}

gpuctx *test_create(int device)
{
    gpuctx *ctx = NULL;
    REQUIRE_OK(gpuctx_create(device, &ctx));
    return ctx;
}

gpuctx_stream test_exec(gpuctx *ctx)
{
    gpuctx_stream stream = NULL;
    REQUIRE_OK(gpuctx_exec_stream(ctx, &stream));
    return stream;
}

gpuctx_stream test_special(gpuctx *ctx)
{
    gpuctx_stream stream = NULL;
    REQUIRE_OK(gpuctx_special_stream(ctx, &stream));
    return stream;
}

void *test_malloc(gpuctx *ctx, size_t bytes)
{
    void *ptr = NULL;
    REQUIRE_OK(gpuctx_malloc(ctx, bytes, &ptr));
    return ptr;
}

gpuctx_stats test_stats(int device)
{
    gpuctx_stats stats = {.struct_size = sizeof stats};
    REQUIRE_OK(gpuctx_get_stats(device, &stats));
    return stats;
}
