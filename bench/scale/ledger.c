#include "ledger.h"
#include "harness/harness.h"

#include <pthread.h>
#include <stdlib.h>

struct ledger {
    pthread_mutex_t lock;
    size_t budget;
    size_t live_bytes;  /* debited and not yet credited */
    size_t ended_bytes; /* the part of those that is on its way to be freed */
    double clock;
    uint64_t entries;
    tenant *heap; /* binary, with the first to die at the root */
    size_t count, room;
    int threads;
    tenant *ended[]; /* a list for each thread */
};

ledger *ledger_create(size_t budget, int threads)
{
    ledger *self = bench_calloc(1, sizeof(*self) + (size_t)threads * sizeof(tenant *));
    BENCH_REQUIRE(pthread_mutex_init(&self->lock, NULL) == 0);
    self->budget = budget;
    self->threads = threads;
    return self;
}

static bool dies_before(const tenant *one, const tenant *other)
{
    return one->death != other->death ? one->death < other->death : one->serial < other->serial;
}

static void push(ledger *self, tenant one)
{
    if (self->count == self->room) {
        self->room = 2 * self->room + 1024;
        self->heap = realloc(self->heap, self->room * sizeof(tenant));
        BENCH_REQUIRE(self->heap);
    }
    size_t at = self->count++;
    for (; at > 0 && dies_before(&one, &self->heap[(at - 1) / 2]); at = (at - 1) / 2)
        self->heap[at] = self->heap[(at - 1) / 2];
    self->heap[at] = one;
}

static tenant pop(ledger *self)
{
    tenant first = self->heap[0];
    tenant last = self->heap[--self->count];
    size_t at = 0;
    for (size_t child = 1; child < self->count; at = child, child = 2 * at + 1) {
        child += child + 1 < self->count && dies_before(&self->heap[child + 1], &self->heap[child]);
        if (dies_before(&last, &self->heap[child]))
            break;
        self->heap[at] = self->heap[child];
    }
    self->heap[at] = last;
    return first;
}

static void end_first(ledger *self, int thread)
{
    tenant *one = malloc(sizeof(*one));
    BENCH_REQUIRE(one);
    *one = pop(self);
    tenant **list = &self->ended[one->freer == WHOEVER_ENDS_IT ? thread : one->freer];
    one->next = *list;
    *list = one;
    self->clock = one->death;
    self->ended_bytes += one->block.bytes;
}

tenant *ledger_make_room(ledger *self, size_t bytes, int thread)
{
    pthread_mutex_lock(&self->lock);
    while (self->count && self->live_bytes - self->ended_bytes + bytes > self->budget)
        end_first(self, thread);
    tenant *list = self->ended[thread];
    self->ended[thread] = NULL;
    pthread_mutex_unlock(&self->lock);
    return list;
}

bool ledger_admit(ledger *self, size_t freed_bytes, size_t bytes)
{
    pthread_mutex_lock(&self->lock);
    self->live_bytes -= freed_bytes;
    self->ended_bytes -= freed_bytes;
    bool fits = self->live_bytes + bytes <= self->budget;
    if (fits)
        self->live_bytes += bytes;
    pthread_mutex_unlock(&self->lock);
    return fits;
}

void ledger_cancel(ledger *self, size_t bytes)
{
    pthread_mutex_lock(&self->lock);
    self->live_bytes -= bytes;
    pthread_mutex_unlock(&self->lock);
}

void ledger_enter(ledger *self, bench_block block, double lifetime, int freer)
{
    pthread_mutex_lock(&self->lock);
    push(self, (tenant){block, freer, self->clock + lifetime, self->entries++, NULL});
    pthread_mutex_unlock(&self->lock);
}

tenant *ledger_destroy(ledger *self)
{
    tenant *left = NULL;
    while (self->count)
        end_first(self, 0);
    for (int thread = 0; thread < self->threads; thread++) {
        for (tenant *one; (one = self->ended[thread]); left = one) {
            self->ended[thread] = one->next;
            one->next = left;
        }
    }
    pthread_mutex_destroy(&self->lock);
    free(self->heap);
    free(self);
    return left;
}
