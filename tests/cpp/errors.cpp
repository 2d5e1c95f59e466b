/* Statuses as exceptions. */
#include "cpp/expect.hpp"

#include <string>

template <typename Handler> static bool is_caught_as(gpuctx_status status)
{
    try {
        gpuctxx::check(gpuctx_fail(status, 0, "the cause"));
    } catch (const Handler &caught) {
        return std::string(caught.what()) == "the cause";
    } catch (...) {
    }
    return false;
}

static void out_of_memory_is_a_bad_alloc()
{
    CHECK(is_caught_as<std::bad_alloc>(GPUCTX_ERR_NO_MEMORY));
    CHECK(!is_caught_as<std::runtime_error>(GPUCTX_ERR_NO_MEMORY));
    CHECK(is_caught_as<std::runtime_error>(GPUCTX_ERR_STATE));
    CHECK(!is_caught_as<std::bad_alloc>(GPUCTX_ERR_STATE));
}

static void one_handler_catches_every_status()
{
    for (int status = GPUCTX_ERR_INVALID; status <= GPUCTX_ERR_CUDA; status++) {
        CHECK(is_caught_as<gpuctxx::error>(static_cast<gpuctx_status>(status)));
        CHECK(is_caught_as<std::exception>(static_cast<gpuctx_status>(status)));
    }
}

static void an_exception_keeps_its_cause_after_later_failures()
{
    for (gpuctx_status status : {GPUCTX_ERR_NO_MEMORY, GPUCTX_ERR_KERNEL}) {
        try {
            gpuctxx::check(gpuctx_fail(status, 42, "first"));
            FAIL("nothing was thrown");
        } catch (const gpuctxx::error &error) {
            gpuctx_fail(GPUCTX_ERR_INVALID, 7, "second");
            CHECK_THAT(error.status(), ==, status);
            CHECK_THAT(error.code(), ==, 42);
            CHECK(std::string(error.what()) == "first");
        }
    }
}

static void not_ready_does_not_quote_an_older_failure()
{
    gpuctx_fail(GPUCTX_ERR_INVALID, 0, "older");
    CHECK_THROWS(gpuctxx::check(GPUCTX_NOT_READY), GPUCTX_NOT_READY, "still running");
}

TEST_MAIN(TEST_CASE(out_of_memory_is_a_bad_alloc), TEST_CASE(one_handler_catches_every_status),
          TEST_CASE(an_exception_keeps_its_cause_after_later_failures),
          TEST_CASE(not_ready_does_not_quote_an_older_failure))
