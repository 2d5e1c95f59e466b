#include "compile.h"

#include "../common/example.h"

#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>

#define MOST_OPTIONS 8

static void must_nvrtc(nvrtcResult result)
{
    if (result != NVRTC_SUCCESS)
        die("NVRTC: %s", nvrtcGetErrorString(result));
}

/* Whether there was anything to print. */
static bool print_log(nvrtcProgram program)
{
    size_t bytes = 0;

    must_nvrtc(nvrtcGetProgramLogSize(program, &bytes));
    char *log = example_calloc(bytes, 1);
    must_nvrtc(nvrtcGetProgramLog(program, log));
    const bool has_text = log[0] != '\0';
    fputs(log, stderr);
    free(log);
    return has_text;
}

static void *copy_cubin(nvrtcProgram program)
{
    size_t bytes = 0;

    must_nvrtc(nvrtcGetCUBINSize(program, &bytes));
    char *cubin = example_calloc(bytes, 1);
    must_nvrtc(nvrtcGetCUBIN(program, cubin));
    return cubin;
}

void *jit_compile(const char *source, int architecture, const char *const *includes)
{
    char target[32];
    const char *options[MOST_OPTIONS] = {target};
    int count = 1;
    nvrtcProgram program = NULL;

    snprintf(target, sizeof target, "-arch=sm_%d", architecture);
    for (; *includes; includes++) {
        if (count == MOST_OPTIONS)
            die("jit_compile: too many include paths.");
        options[count++] = *includes;
    }

    must_nvrtc(nvrtcCreateProgram(&program, source, "jit.cu", 0, NULL, NULL));
    const nvrtcResult result = nvrtcCompileProgram(program, count, options);
    void *cubin = print_log(program) || result != NVRTC_SUCCESS ? NULL : copy_cubin(program);
    must_nvrtc(nvrtcDestroyProgram(&program));
    return cubin;
}
