/* dlopen and dlclose of the shared library: a second copy, apart from the one linked in here. */
#include "support/support.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#define SYMBOL(library, name) ((__typeof__(&(name)))dlsym((library), #name))

static void *load(void)
{
    const char *build = getenv("top_builddir");
    char path[4096];
    snprintf(path, sizeof path, "%s/lib/.libs/libgpuctx.so", build ? build : ".");
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        FAIL("%s", dlerror());
    REQUIRE(library != NULL);
    return library;
}

static void use(void *library)
{
    gpuctx *ctx;
    void *ptr;
    REQUIRE_OK(SYMBOL(library, gpuctx_current)(&ctx));
    REQUIRE_OK(SYMBOL(library, gpuctx_scratch)(ctx, GPUCTX_ALLOCATION, 4096, &ptr));
    CHECK_OK(SYMBOL(library, gpuctx_fill)(ctx, ptr, 1, 4096));
    /* The message of a failure has a destructor of its own. */
    CHECK_STATUS(SYMBOL(library, gpuctx_sync)(NULL), GPUCTX_ERR_INVALID);
}

static gpuctx_stats stats_of(void *library)
{
    gpuctx_stats stats = {.struct_size = sizeof stats};
    REQUIRE_OK(SYMBOL(library, gpuctx_get_stats)(0, &stats));
    return stats;
}

static test_signal used, closed;

static void use_and_outlive(void *library)
{
    use(library);
    test_raise(&used);
    test_await(&closed, 1);
}

static void a_worker_exits_after_dlclose(void)
{
    void *library = load();
    CHECK_OK(SYMBOL(library, gpuctx_set_device)(0));
    pthread_t worker = test_thread_start(use_and_outlive, library);
    test_await(&used, 1);
    CHECK_THAT(stats_of(library).live_bytes, >, 0);
    CHECK(dlclose(library) == 0);
    test_raise(&closed);
    test_thread_join(worker);

    library = load();
    CHECK_THAT(stats_of(library).live_bytes, ==, 0);
    CHECK_OK(SYMBOL(library, gpuctx_shutdown)());
    CHECK(dlclose(library) == 0);
}

/* More rounds than a process has pthread keys, so that one lost in each would show. */
static void load_and_unload_2000_times(void)
{
    gpuctx_stats first = {0};
    for (int round = 0; round < 2000 && !test_failures(); round++) {
        void *library = load();
        test_thread_join(test_thread_start(use, library));
        gpuctx_stats stats = stats_of(library);
        if (round == 0)
            first = stats;
        CHECK_THAT(stats.held_bytes, <=, first.held_bytes);
        CHECK_THAT(stats.streams, <=, first.streams);
        if (round % 100 == 99)
            CHECK_OK(SYMBOL(library, gpuctx_shutdown)());
        CHECK(dlclose(library) == 0);
    }
    pthread_key_t key;
    CHECK(pthread_key_create(&key, NULL) == 0);
}

TEST_MAIN(TEST_ISOLATED(a_worker_exits_after_dlclose), TEST_ISOLATED(load_and_unload_2000_times))
