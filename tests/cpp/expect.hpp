/* What the C++ tests share. They use no REQUIRE once a guard exists, since it skips destructors. */
#ifndef TEST_EXPECT_HPP
#define TEST_EXPECT_HPP

#include "support/support.h"

#include <gpuctx/gpuctx.hpp>

#include <cstring>

/* The expression throws our exception, with this status and with `part` in its message. */
#define CHECK_THROWS(expression, status, part)                                                     \
    check_throws(TEST_HERE, #expression, status, part, [&] { (void)(expression); })

template <typename Body>
void check_throws(const char *file, int line, const char *text, gpuctx_status status,
                  const char *part, Body body)
{
    try {
        body();
        test_fail(file, line, "%s threw nothing", text);
    } catch (const gpuctxx::error &error) {
        if (error.status() != status || !std::strstr(error.what(), part))
            test_fail(file, line, "%s threw %s, \"%s\"; expected %s, \"%s\"", text,
                      gpuctx_status_name(error.status()), error.what(), gpuctx_status_name(status),
                      part);
    }
}

/* Runs a body that ends by throwing this, so that its guards are unwound. */
struct interruption {
};

template <typename Body> void run_interrupted(Body body)
{
    try {
        body();
        FAIL("the body was not interrupted");
    } catch (const interruption &) {
    }
}

inline size_t live_bytes()
{
    return test_stats(0).live_bytes;
}

/* Queues a copy of `work` as a host function, which stands in for a kernel. */
template <typename Work> void launch(gpuctx *ctx, const Work &work)
{
    static_assert(std::is_trivially_copyable_v<Work>);
    gpuctxx::check(gpuctx_launch_host_copy(
        ctx, [](void *copy) { (*static_cast<Work *>(copy))(); }, &work, sizeof work));
}

template <typename T> void launch_publish(gpuctx *ctx, gpuctx_result token, T value)
{
    launch(ctx, [=] { CHECK_OK(gpuctx_publish(token, &value, sizeof value)); });
}

inline void launch_raise(const gpuctx_op &op, int code, const char *message)
{
    launch(op.ctx, [=] { CHECK_OK(gpuctx_raise(op.errors, code, message)); });
}

inline bool is_in_flight(gpuctx *ctx, gpuctx_result token)
{
    return gpuctx_result_discard(ctx, token) == GPUCTX_OK;
}

#endif
