#include "support/internal.h"

#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MOST_PRINTED = 25, LONGEST_LINE = 2048 };

static _Atomic unsigned failures;
static bool skipped;
static _Thread_local jmp_buf *case_end;

void test_fail(const char *file, int line, const char *format, ...)
{
    if (atomic_fetch_add(&failures, 1) >= MOST_PRINTED)
        return;
    char text[LONGEST_LINE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    printf("  %s:%d: %s\n", file, line, text);
}

unsigned test_failures(void)
{
    return failures;
}

bool test_check(const char *file, int line, const char *text, bool holds)
{
    if (!holds)
        test_fail(file, line, "%s is false", text);
    return holds;
}

bool test_check_that(const char *file, int line, const char *text, int64_t left,
                     const char *relation, int64_t right)
{
    bool holds;
    if (strcmp(relation, "!=") == 0)
        holds = left != right;
    else
        holds = strchr(relation, left < right ? '<' : left > right ? '>' : '=') != NULL;
    if (!holds)
        test_fail(file, line, "%s is false: %" PRId64 " against %" PRId64, text, left, right);
    return holds;
}

bool test_check_status(const char *file, int line, const char *text, gpuctx_status status,
                       gpuctx_status expected)
{
    if (status != expected)
        test_fail(file, line, "%s gave %s, not %s: %s", text, gpuctx_status_name(status),
                  gpuctx_status_name(expected),
                  status > GPUCTX_NOT_READY ? gpuctx_last_error() : "");
    return status == expected;
}

bool test_check_message(const char *file, int line, const char *part)
{
    const char *message = gpuctx_last_error();
    bool found = strstr(message, part) != NULL;
    if (!found)
        test_fail(file, line, "\"%s\" is not in the message \"%s\"", part, message);
    return found;
}

enum { RETURNED, ABANDONED, SKIPPED };

static __attribute__((noreturn)) void leave_case(int how)
{
    if (case_end)
        longjmp(*case_end, how);
    pthread_exit(NULL);
}

void test_abandon(const char *file, int line, const char *text)
{
    test_fail(file, line, "cannot go on without %s", text);
    leave_case(ABANDONED);
}

void test_skip(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    printf("  skipped: ");
    vprintf(format, arguments);
    printf("\n");
    va_end(arguments);
    skipped = true;
    leave_case(SKIPPED);
}

bool test_run_body(void (*body)(void))
{
    static jmp_buf end;
    case_end = &end;
    switch (setjmp(end)) {
    case RETURNED:
        body();
        break;
    case ABANDONED:
        case_end = NULL;
        return false;
    default:
        break;
    }
    case_end = NULL;
    return true;
}

int test_take_verdict(void)
{
    bool was_skipped = skipped;
    skipped = false;
    if (atomic_exchange(&failures, 0) > 0)
        return TEST_FAILED;
    return was_skipped ? TEST_SKIPPED : TEST_PASSED;
}
