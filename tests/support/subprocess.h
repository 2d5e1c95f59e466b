/* Running code in a fresh process, for what concerns exit, signals, output or first use.
 * TEST_ISOLATED in runner.h is simpler where the case only needs a process to itself. */
#ifndef TEST_SUBPROCESS_H
#define TEST_SUBPROCESS_H

typedef struct test_outcome {
    int status;         /* the exit status, or 128 plus the signal */
    char output[16384]; /* the start of stdout and stderr together */
} test_outcome;

/* Starts this program again to run only `body`, and waits for it. The child inherits the
 * environment (see test_setenv) but no memory and no options. If `body` returns, the child returns
 * from main with no shutdown: 0, 1 after a failed check, or 77 after a skip. */
void test_subprocess(void (*body)(void), test_outcome *outcome);

/* Skips the case if TEST_EMULATOR names the program that runs this one, as qemu-aarch64 does. */
void test_needs_no_emulator(const char *why);

#endif
