#include "support/internal.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SIGNAL_BASE = 128, ARGUMENT_COUNT = 4 };

/* A function's address differs in the child, but not its distance from another function. */
static uintptr_t anchor(void)
{
    return (uintptr_t)test_main;
}

static char *named_emulator(void)
{
    char *program = getenv("TEST_EMULATOR");
    return program && program[0] ? program : NULL;
}

void test_needs_no_emulator(const char *why)
{
    if (named_emulator())
        test_skip("not under an emulator: %s", why);
}

/* Without binfmt_misc, the kernel cannot start an emulated program by itself. */
static int start_self(pid_t *process, const posix_spawn_file_actions_t *actions,
                      const test_child *child)
{
    char distance[32];
    snprintf(distance, sizeof distance, "%" PRIuPTR, (uintptr_t)child->body - anchor());
    char *kind = child->isolated ? "--isolated" : "--child";
    char *setting = child->setting ? (char *)child->setting : "";
    char *emulator = named_emulator();
    if (!emulator) {
        char *argv[] = {program_invocation_name, kind, distance, setting, NULL};
        return posix_spawn(process, "/proc/self/exe", actions, NULL, argv, environ);
    }
    char self[PATH_MAX] = "";
    if (readlink("/proc/self/exe", self, sizeof self - 1) < 0)
        return errno;
    char *argv[] = {emulator, self, kind, distance, setting, NULL};
    return posix_spawnp(process, emulator, actions, NULL, argv, environ);
}

int test_spawn(const test_child *child, int file)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    if (file >= 0) {
        posix_spawn_file_actions_adddup2(&actions, file, STDOUT_FILENO);
        posix_spawn_file_actions_adddup2(&actions, file, STDERR_FILENO);
    }
    fflush(stdout);
    pid_t process = 0;
    int error = start_self(&process, &actions, child);
    posix_spawn_file_actions_destroy(&actions);
    int status = 0;
    while (!error && waitpid(process, &status, 0) < 0)
        error = errno == EINTR ? 0 : errno;
    if (error) {
        printf("  cannot run a subprocess: %s\n", strerror(error));
        return TEST_FAILED;
    }
    return WIFSIGNALED(status) ? SIGNAL_BASE + WTERMSIG(status) : WEXITSTATUS(status);
}

bool test_was_spawned(int argc, char **argv, test_child *child)
{
    if (argc != ARGUMENT_COUNT)
        return false;
    child->isolated = strcmp(argv[1], "--isolated") == 0;
    if (!child->isolated && strcmp(argv[1], "--child") != 0)
        return false;
    child->body = (void (*)(void))(anchor() + strtoumax(argv[2], NULL, 10));
    child->setting = argv[3][0] ? argv[3] : NULL;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    return true;
}

void test_subprocess(void (*body)(void), test_outcome *outcome)
{
    int file = memfd_create("output", MFD_CLOEXEC);
    REQUIRE(file >= 0);
    outcome->status = test_spawn(&(test_child){.body = body, .isolated = true}, file);
    ssize_t length = pread(file, outcome->output, sizeof outcome->output - 1, 0);
    outcome->output[length > 0 ? length : 0] = '\0';
    close(file);
}
