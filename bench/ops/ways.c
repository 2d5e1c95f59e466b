#include "ways.h"

#include "ndarray/jobs.h"

#include <stdlib.h>

#define INPUTS 4
#define EAGER_BUFFER_BYTES ((size_t)8 << 20)
#define EAGER_SCALAR_BYTES 16
#define RESULT_WORDS 4
#define POLLS_BEFORE_GIVING_UP 4000000000U

static struct {
    nd_array array;
    nd_reduction job; /* described ahead, so that floors and peers only launch */
    double sum;
} inputs[INPUTS];

static size_t cub_room;

struct summer {
    const sum_way *way;
    size_t done;
    gpuctx *ctx;
    cudaStream_t streams[2];
    void *buffers[3];
    uint64_t *mapped;
    uint32_t tag;
};

static void launch_sum(summer *self, size_t input, nd_output output)
{
    nd_reduction job = inputs[input].job;
    job.output = output;
    BENCH_OK(nd_cuda_reduce((nd_target){.stream = self->streams[0]}, &job));
}

static float copy_and_sync(summer *self, const void *device_sum, void *to_free)
{
    float sum = 0;
    BENCH_CUDA(
        cudaMemcpyAsync(&sum, device_sum, sizeof(sum), cudaMemcpyDeviceToHost, self->streams[0]));
    if (to_free)
        BENCH_CUDA(cudaFreeAsync(to_free, self->streams[0]));
    BENCH_CUDA(cudaStreamSynchronize(self->streams[0]));
    return sum;
}

static void set_up_nothing(summer *self)
{
    (void)self;
}

static float sum_ours(summer *self, size_t input)
{
    float sum = 0;
    BENCH_OK(gpuctx_current(&self->ctx));
    BENCH_OK(nd_sum(self->ctx, &inputs[input].array, &sum));
    return sum;
}

static void set_up_stream(summer *self)
{
    self->streams[0] = plain_stream();
}

static void set_up_mapped(summer *self)
{
    set_up_stream(self);
    self->mapped = plain_mapped(RESULT_WORDS * sizeof(uint64_t));
}

static float sum_polling(summer *self, size_t input)
{
    launch_sum(self, input,
               nd_to_result((gpuctx_result){.slot = self->mapped, .tag = ++self->tag}));
    for (unsigned polls = 0; polls < POLLS_BEFORE_GIVING_UP; polls++) {
        uint64_t word = *(volatile uint64_t *)self->mapped;
        if (word >> 32 == self->tag) {
            union {
                uint32_t bits;
                float value;
            } low = {.bits = (uint32_t)word};
            return low.value;
        }
    }
    bench_fail("the polled sum never came");
}

static float sum_kept_stream(summer *self, size_t input)
{
    launch_sum(self, input, nd_to_device(self->mapped));
    BENCH_CUDA(cudaStreamSynchronize(self->streams[0]));
    return *(volatile float *)self->mapped;
}

static void set_up_eager(summer *self)
{
    self->buffers[0] = plain_device(EAGER_BUFFER_BYTES);
    self->buffers[1] = plain_device(EAGER_SCALAR_BYTES);
    self->buffers[2] = plain_device(EAGER_BUFFER_BYTES);
    BENCH_CUDA(cudaStreamCreate(&self->streams[0]));
    BENCH_CUDA(cudaStreamCreate(&self->streams[1]));
}

static float sum_eager(summer *self, size_t input)
{
    launch_sum(self, input, nd_to_device(self->buffers[1]));
    return copy_and_sync(self, self->buffers[1], NULL);
}

/* One allocation holds both the result and CUB's temporary storage. */
static float sum_cub(summer *self, size_t input)
{
    const size_t result_bytes = 256;
    char *block = NULL;
    BENCH_CUDA(cudaMallocAsync((void **)&block, result_bytes + cub_room, self->streams[0]));
    cub_sum(self->streams[0], inputs[input].array.data, SMALL_COUNT, block + result_bytes, cub_room,
            (float *)block);
    return copy_and_sync(self, block, block);
}

static void set_up_cub_kept(summer *self)
{
    set_up_mapped(self);
    self->buffers[0] = plain_device(cub_room);
}

static float sum_cub_kept(summer *self, size_t input)
{
    cub_sum(self->streams[0], inputs[input].array.data, SMALL_COUNT, self->buffers[0], cub_room,
            (float *)self->mapped);
    BENCH_CUDA(cudaStreamSynchronize(self->streams[0]));
    return *(volatile float *)self->mapped;
}

const sum_way way_ours = {BENCH_OURS, set_up_nothing, sum_ours};
const sum_way way_polling = {"polling floor", set_up_mapped, sum_polling};
const sum_way way_kept_stream = {"kept-stream floor", set_up_mapped, sum_kept_stream};
const sum_way way_eager = {"eager design", set_up_eager, sum_eager};
const sum_way way_cub = {"CUB, cudaMallocAsync", set_up_stream, sum_cub};
const sum_way way_cub_kept = {"CUB, kept storage", set_up_cub_kept, sum_cub_kept};

summer *summer_open(const sum_way *way)
{
    summer *self = bench_calloc(1, sizeof(*self));
    self->way = way;
    way->set_up(self);
    return self;
}

void summer_run(void *self, size_t ops)
{
    summer *one = self;
    for (size_t i = 0; i < ops; i++) {
        size_t input = one->done++ % INPUTS;
        require_close(one->way->sum(one, input), inputs[input].sum);
    }
}

/* In the eager design's order. */
void summer_close(void *self)
{
    summer *one = self;
    for (size_t i = 0; i < BENCH_COUNT(one->buffers) && one->buffers[i]; i++)
        BENCH_CUDA(cudaFree(one->buffers[i]));
    for (size_t i = 0; i < BENCH_COUNT(one->streams) && one->streams[i]; i++) {
        BENCH_CUDA(cudaStreamSynchronize(one->streams[i]));
        BENCH_CUDA(cudaStreamDestroy(one->streams[i]));
    }
    if (one->mapped)
        BENCH_CUDA(cudaFreeHost(one->mapped));
    free(one);
}

static void keep_async_pool(void)
{
    cudaMemPool_t pool = NULL;
    uint64_t keep_all = UINT64_MAX;
    BENCH_CUDA(cudaDeviceGetDefaultMemPool(&pool, 0));
    BENCH_CUDA(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep_all));
}

void prepare_small_sums(void)
{
    for (size_t i = 0; i < INPUTS; i++) {
        inputs[i].array = nd_vector(random_floats(SMALL_COUNT, i, &inputs[i].sum), SMALL_COUNT);
        nd_output unset = nd_to_device(inputs[i].array.data); /* each launch gives its own */
        BENCH_OK(nd_describe_whole(ND_SUM, &inputs[i].array, NULL, unset, &inputs[i].job));
        nd_plan(&inputs[i].job, plain_multiprocessors());
        BENCH_REQUIRE(inputs[i].job.splits == 1);
    }
    cub_room = cub_sum_room(SMALL_COUNT);
    keep_async_pool();
    summer *loader = summer_open(&way_kept_stream);
    summer_run(loader, 1);
    summer_close(loader);
}
