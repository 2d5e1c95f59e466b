/* Runs a table of cases under CUnit, on the backend that GPUCTX_BACKEND names.
 *
 * Each case starts with the library shut down, no option set, no current device and no fault armed.
 * After it, holds are released, the heaps are checked and the library is shut down; the case fails
 * if that is refused or a backend handle is left. Once that has happened, later cases get a process
 * each.
 *
 * Arguments pick cases by name or shell pattern, -PATTERN leaves some out, and --list prints them.
 * The last line is
 * "N passed, N failed, N skipped", and the exit status is 0, 1, or 77 if all were skipped. */
#ifndef TEST_RUNNER_H
#define TEST_RUNNER_H

#include <stdbool.h>
#include <stddef.h>

#define TEST_COUNT(array) (sizeof(array) / sizeof((array)[0]))

typedef struct test_case {
    const char *name;
    void (*run)(void);
    bool isolated;
} test_case;

/* clang-format off */
#define TEST_CASE(function) {#function, function, false}

/* A case with a fresh process to itself. Nothing is shut down after it, so it may lose a
 * device or leave threads running; the process then exits normally, which must succeed. */
#define TEST_ISOLATED(function) {#function, function, true}
/* clang-format on */

/* `settings` is NULL, or a list that ends in NULL: each case runs once for each "option=value".
 * A `backing` there is the pinned pool's too. */
int test_main(int argc, char **argv, const test_case *cases, size_t count,
              const char *const *settings);

#define TEST_MAIN_FOR_EACH(settings, ...)                                                          \
    int main(int argc, char **argv)                                                                \
    {                                                                                              \
        static const test_case cases[] = {__VA_ARGS__};                                            \
        return test_main(argc, argv, cases, TEST_COUNT(cases), settings);                          \
    }
#define TEST_MAIN(...) TEST_MAIN_FOR_EACH(NULL, __VA_ARGS__)

/* Ends the case as skipped, unless it has failed already. Call it on the case's own thread. */
void test_skip(const char *format, ...) __attribute__((noreturn, format(printf, 1, 2)));

/* Gives the case this long from now, in place of 60 s. Then the watchdog aborts the program.
 * TEST_TIME_SCALE=N in the environment stretches this and every other time-out. */
void test_watchdog(unsigned seconds);

/* Says that the case leaves backend handles behind on purpose. */
void test_allow_leaks(void);

#endif
