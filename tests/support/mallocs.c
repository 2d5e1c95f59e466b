#include "support/internal.h"

#include <errno.h>
#include <sys/mman.h>

void *__real_malloc(size_t size);
void *__real_realloc(void *ptr, size_t size);
void *__real_aligned_alloc(size_t alignment, size_t size);
void *__real_mmap(void *address, size_t bytes, int protection, int flags, int file, off_t offset);

static _Atomic uint64_t asked;
static _Atomic int64_t live;
static _Atomic bool has_failed, backend_spared;
static test_countdown failure;

/* A backend worker allocates at no fixed point of a test, so it has no place in the count. */
static bool is_watched(void)
{
    return !test_unwatched && !gx_host_is_worker() &&
           !(test_in_backend && atomic_load_explicit(&backend_spared, memory_order_relaxed));
}

static bool must_fail(void)
{
    if (!is_watched())
        return false;
    atomic_fetch_add_explicit(&asked, 1, memory_order_relaxed);
    if (!test_countdown_fires(&failure))
        return false;
    has_failed = true;
    errno = ENOMEM;
    return true;
}

static void *counted(void *ptr)
{
    atomic_fetch_add_explicit(&live, ptr != NULL, memory_order_relaxed);
    return ptr;
}

void *__wrap_malloc(size_t size)
{
    return must_fail() ? NULL : counted(__real_malloc(size));
}

void *__wrap_calloc(size_t count, size_t size)
{
    return must_fail() ? NULL : counted(__real_calloc(count, size));
}

void *__wrap_aligned_alloc(size_t alignment, size_t size)
{
    return must_fail() ? NULL : counted(__real_aligned_alloc(alignment, size));
}

void *__wrap_realloc(void *ptr, size_t size)
{
    if (must_fail())
        return NULL;
    return ptr ? __real_realloc(ptr, size) : counted(__real_realloc(NULL, size));
}

void __wrap_free(void *ptr)
{
    atomic_fetch_sub_explicit(&live, ptr != NULL, memory_order_relaxed);
    __real_free(ptr);
}

void *__wrap_mmap(void *address, size_t bytes, int protection, int flags, int file, off_t offset)
{
    return must_fail() ? MAP_FAILED : __real_mmap(address, bytes, protection, flags, file, offset);
}

uint64_t test_mallocs(void)
{
    return asked;
}

int64_t test_live_mallocs(void)
{
    return live;
}

void test_fail_malloc(uint64_t nth, test_repeat repeat)
{
    has_failed = false;
    test_countdown_arm(&failure, nth, repeat);
}

void test_spare_backend_mallocs(void)
{
    backend_spared = true;
}

bool test_stop_failing_mallocs(void)
{
    failure.armed = false;
    return atomic_exchange(&has_failed, false);
}

void test_mallocs_reset(void)
{
    test_stop_failing_mallocs();
    backend_spared = false;
    asked = 0;
}
