/* Threads for rows that take their own samples. */
#include "harness.h"

#include <pthread.h>
#include <stdlib.h>

typedef struct member {
    pthread_t thread;
    int index;
    void (*run)(void *arg, int thread);
    void *arg;
    pthread_barrier_t *barrier;
} member;

static void *take_part(void *arg)
{
    const member *self = arg;
    BENCH_OK(gpuctx_set_device(0));
    bench_context();
    pthread_barrier_wait(self->barrier);
    self->run(self->arg, self->index);
    pthread_barrier_wait(self->barrier);
    return NULL;
}

void bench_on_threads(int count, void (*run)(void *arg, int thread), void *arg)
{
    member *all = bench_calloc((size_t)count, sizeof(*all));
    pthread_barrier_t barrier;
    BENCH_REQUIRE(pthread_barrier_init(&barrier, NULL, (unsigned)count) == 0);
    for (int i = 0; i < count; i++) {
        all[i] = (member){.index = i, .run = run, .arg = arg, .barrier = &barrier};
        BENCH_REQUIRE(pthread_create(&all[i].thread, NULL, take_part, &all[i]) == 0);
    }
    for (int i = 0; i < count; i++)
        pthread_join(all[i].thread, NULL);
    pthread_barrier_destroy(&barrier);
    free(all);
}
