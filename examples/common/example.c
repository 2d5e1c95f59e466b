#include "example.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* Other threads may be running, so no exit handler does. */
static __attribute__((noreturn)) void stop(int status)
{
    fflush(NULL);
    _Exit(status);
}

void die(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    stop(EXIT_FAILURE);
}

void must(gpuctx_status status)
{
    if (status == GPUCTX_OK)
        return;
    fprintf(stderr, "%s: %s\n", gpuctx_status_name(status), gpuctx_last_error());
    stop(status == GPUCTX_ERR_NO_DEVICE ? EXAMPLE_SKIPPED : EXIT_FAILURE);
}

bool example_on_host(void)
{
    const char *backend = "";

    must(gpuctx_backend(&backend));
    return strcmp(backend, "host") == 0;
}

void example_needs_gpu(void)
{
    int devices = 0;

    if (example_on_host()) {
        puts("Skipped: this example needs a GPU, and the backend is \"host\".");
        stop(EXAMPLE_SKIPPED);
    }
    must(gpuctx_device_count(&devices));
}

void *example_calloc(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size);

    if (!memory)
        die("The host is out of memory.");
    return memory;
}

int example_argument(int argc, char **argv, int index, int fallback, int most, const char *usage)
{
    char *end = NULL;

    if (index >= argc)
        return fallback;

    const long value = strtol(argv[index], &end, 10);
    if (*end != '\0' || value < 1 || value > most)
        die("usage: %s %s\n\"%s\" is not a number from 1 to %d.", argv[0], usage, argv[index],
            most);
    return (int)value;
}

float example_random(uint64_t seed, uint64_t index)
{
    uint64_t bits = (seed << 40) + index + 1;

    for (int round = 0; round < 3; round++) {
        bits *= 0x9e3779b97f4a7c15U;
        bits ^= bits >> 29;
    }
    return (float)(bits >> 40) * 0x1p-23F - 1;
}

double example_seconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

typedef struct worker {
    pthread_t thread;
    void (*fn)(int index, void *arg);
    void *arg;
    int index;
} worker;

static void *run_worker(void *arg)
{
    const worker *self = arg;

    self->fn(self->index, self->arg);
    return NULL;
}

void example_run_threads(int count, void (*fn)(int index, void *arg), void *arg)
{
    worker *workers = example_calloc((size_t)count, sizeof *workers);

    for (int i = 0; i < count; i++) {
        workers[i] = (worker){.fn = fn, .arg = arg, .index = i};
        if (pthread_create(&workers[i].thread, NULL, run_worker, &workers[i]) != 0)
            die("Cannot start thread %d of %d.", i + 1, count);
    }
    for (int i = 0; i < count; i++)
        pthread_join(workers[i].thread, NULL);
    free(workers);
}
