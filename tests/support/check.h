/* Checks, safe on any thread and in host functions. Each evaluates its arguments once, gives
 * whether it held, and lets the case go on. */
#ifndef TEST_CHECK_H
#define TEST_CHECK_H

#include <gpuctx/types.h>
#include <stdbool.h>

#define TEST_HERE __FILE__, __LINE__

#define CHECK(condition) test_check(TEST_HERE, #condition, !!(condition))

/* Compares two integers or pointers as signed 64-bit numbers, and prints both if it fails:
 * CHECK_THAT(stats.held_bytes, <=, limit). */
#define CHECK_THAT(left, relation, right)                                                          \
    test_check_that(TEST_HERE, #left " " #relation " " #right, (int64_t)(left), #relation,         \
                    (int64_t)(right))

/* Prints gpuctx_last_error() if the status is another. */
#define CHECK_STATUS(call, expected) test_check_status(TEST_HERE, #call, (call), (expected))
#define CHECK_OK(call) test_check_status(TEST_HERE, #call, (call), GPUCTX_OK)

/* This thread's gpuctx_last_error() contains `part`. */
#define CHECK_MESSAGE(part) test_check_message(TEST_HERE, (part))

#define FAIL(...) test_fail(TEST_HERE, __VA_ARGS__)

/* Wraps a check that the rest depends on: REQUIRE(CHECK_OK(...)), or a plain condition. A failure
 * ends the case, or the thread if it is not the case's own. Not for host functions. */
#define REQUIRE(check) ((check) ? (void)0 : test_abandon(TEST_HERE, #check))
#define REQUIRE_OK(call) REQUIRE(CHECK_OK(call))

/* Checks that have failed in this case so far. */
unsigned test_failures(void);

bool test_check(const char *file, int line, const char *text, bool holds);
bool test_check_that(const char *file, int line, const char *text, int64_t left,
                     const char *relation, int64_t right);
bool test_check_status(const char *file, int line, const char *text, gpuctx_status status,
                       gpuctx_status expected);
bool test_check_message(const char *file, int line, const char *part);
void test_fail(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void test_abandon(const char *file, int line, const char *text) __attribute__((noreturn));

#endif
