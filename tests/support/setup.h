/* What a case needs before it starts, and short forms of common calls. Each REQUIREs success. */
#ifndef TEST_SETUP_H
#define TEST_SETUP_H

#include <gpuctx/gpuctx.h>
#include <stdbool.h>

/* Does not start the library. */
bool test_on_host(void);

/* These skip the case if the need is not met. On the host backend test_needs_devices sets option
 * `host_devices`, so it comes before first use. But with GPUCTX_HOST_DEVICES set, it takes that for
 * the machine's number, as it does on GPUs. */
void test_needs_host(const char *why);
void test_needs_cuda(const char *why);
void test_needs_devices(int count);

/* Whether test_needs_devices would let the case go on. */
bool test_has_devices(int count);

void test_option(const char *name, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Sets a variable, or unsets it if `value` is NULL, until the case ends. */
void test_setenv(const char *name, const char *value);

gpuctx *test_current(void);
gpuctx *test_create(int device);
gpuctx_stream test_exec(gpuctx *ctx);
gpuctx_stream test_special(gpuctx *ctx);
void *test_malloc(gpuctx *ctx, size_t bytes);
gpuctx_stats test_stats(int device);

#endif
