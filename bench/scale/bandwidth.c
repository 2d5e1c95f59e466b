/* Group `bandwidth`: whether a large block is as fast to use as one from cudaMallocAsync, since
 * small pieces cost address translations. One op is a memset of a block, or a copy between two, and
 * a sync. GB/s counts the size of one block. */
#include "groups.h"
#include "memory/field.h"
#include "ops/plain.h"

#include <stdlib.h>

#define BYTES (16 * GIB)
#define MARK 0x5a

typedef struct block_pair {
    const entrant *one;
    bench_lane lane;
    bench_block source, target;
} block_pair;

static void *enter(void *arg, int thread)
{
    (void)thread;
    block_pair *self = bench_calloc(1, sizeof(*self));
    self->one = arg;
    self->lane = entrant_lane(self->one);
    self->source.bytes = self->target.bytes = BYTES;
    self->one->allocator->allocate(&self->lane, &self->source);
    self->one->allocator->allocate(&self->lane, &self->target);
    BENCH_CUDA(cudaMemsetAsync(self->source.ptr, MARK, BYTES, self->lane.stream));
    return self;
}

static void set(void *state, size_t ops)
{
    block_pair *self = state;
    for (size_t i = 0; i < ops; i++)
        BENCH_CUDA(cudaMemsetAsync(self->target.ptr, MARK, BYTES, self->lane.stream));
    BENCH_CUDA(cudaStreamSynchronize(self->lane.stream));
}

static void copy(void *state, size_t ops)
{
    block_pair *self = state;
    for (size_t i = 0; i < ops; i++)
        BENCH_CUDA(cudaMemcpyAsync(self->target.ptr, self->source.ptr, BYTES,
                                   cudaMemcpyDeviceToDevice, self->lane.stream));
    BENCH_CUDA(cudaStreamSynchronize(self->lane.stream));
}

static void check_and_clear_last_byte(void *state)
{
    block_pair *self = state;
    char *last = (char *)self->target.ptr + BYTES - 1;
    char found = 0;
    BENCH_CUDA(cudaMemcpyAsync(&found, last, 1, cudaMemcpyDeviceToHost, self->lane.stream));
    BENCH_CUDA(cudaMemsetAsync(last, 0, 1, self->lane.stream));
    BENCH_CUDA(cudaStreamSynchronize(self->lane.stream));
    BENCH_REQUIRE(found == MARK);
}

static void leave(void *state)
{
    block_pair *self = state;
    self->one->allocator->release(&self->lane, &self->source);
    self->one->allocator->release(&self->lane, &self->target);
    free(self);
}

static void measure(const char *title, void (*run)(void *state, size_t ops))
{
    field all = field_with_cuda_pool(our_allocator(BENCH_DEVICE));
    if (all.count * 2 * BYTES + GIB > plain_free_bytes()) {
        bench_skip(title, "the card is too small for two blocks of each side");
        return;
    }
    bench_plan plan = {.work = title, .max_ops = 1};
    bench_side side = {
        .enter = enter, .run = run, .settle = check_and_clear_last_byte, .leave = leave};
    bench_figure figures[2] = {0};
    field_compare(&all, 2 * BYTES, &plan, side, figures);
    bench_row row = {.ours = figures[0],
                     .peer = figures[1],
                     .goal = BENCH_WITHIN,
                     .target = 1.05,
                     .bytes = (double)BYTES};
    bench_report(&row, "%s", title);
}

void bandwidth_rows(void)
{
    measure("Warm memset of a 16 GiB block", set);
    measure("Warm copy of a 16 GiB block", copy);
}
