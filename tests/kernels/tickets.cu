/* Finding the last block: gpuctx_last_block, and a ticket inside the reduction buffer. */
#include "kernels.cuh"

#include <vector>

constexpr size_t TICKET_WORD = GPUCTX_REDUCTION_TICKET_OFFSET / sizeof(unsigned);
constexpr size_t SMALLEST_BUFFER = GPUCTX_REDUCTION_TICKET_OFFSET + sizeof(unsigned);

struct tally {
    unsigned threads_told_last, stale_words;
};

/* Every thread writes a word, and the last block reads them all. The first block's later warps lag
 * behind the thread that takes its ticket. */
static __global__ void write_then_read_all(unsigned *words, unsigned value, unsigned *ticket,
                                           tally *counts)
{
    const unsigned threads = blockDim.x * blockDim.y * blockDim.z;
    const unsigned blocks = gridDim.x * gridDim.y * gridDim.z;
    const unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    const unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;

    if (block == 0 && thread >= warpSize)
        for (const long long start = clock64(); clock64() - start < 200000;)
            continue;
    words[block * threads + thread] = value;
    if (!gpuctx_last_block(ticket))
        return;
    atomicAdd(&counts->threads_told_last, 1);
    for (unsigned i = thread; i < blocks * threads; i += threads)
        if (words[i] != value)
            atomicAdd(&counts->stale_words, 1);
}

static __global__ void count_last_of_each_row(unsigned *tickets, unsigned *lasts)
{
    if (gpuctx_last_block(&tickets[blockIdx.y], gridDim.x) && threadIdx.x == 0)
        atomicAdd(&lasts[blockIdx.y], 1);
}

/* In the style of libnd4j: the block that finds all the others counted is the last. */
static __global__ void count_blocks_in_buffer(unsigned *buffer, gpuctx_result result)
{
    if (atomicAdd(&buffer[TICKET_WORD], 1) == gridDim.x - 1)
        gpuctx_kernel_publish(result, gridDim.x);
}

static void one_block_is_last_and_sees_every_write(void)
{
    const dim3 shapes[][2] = {
        {1, 1}, {1, 256}, {BLOCKS, THREADS}, {{7, 5, 3}, {8, 4, 3}}, {WORDS, 1}};
    const unsigned rounds = 50;
    gpuctx *ctx = gpu_context();
    unsigned *words = new_words(ctx);
    tally *counts = static_cast<tally *>(test_malloc(ctx, sizeof(tally)));
    unsigned *ticket = nullptr;
    unsigned value = 0;

    REQUIRE_OK(gpuctx_tickets(ctx, 1, &ticket));
    for (const auto &[grid, block] : shapes) {
        tally got = {};
        CHECK_OK(gpuctx_fill(ctx, counts, 0, sizeof *counts));
        for (unsigned round = 0; round < rounds; round++)
            write_then_read_all<<<grid, block, 0, test_exec(ctx)>>>(words, ++value, ticket, counts);
        CHECK_OK(gpuctx_copy(ctx, &got, counts, sizeof got));
        CHECK_THAT(got.threads_told_last, ==, rounds * block.x * block.y * block.z);
        CHECK_THAT(got.stale_words, ==, 0);
    }
    CHECK_OK(gpuctx_free(ctx, counts));
    CHECK_OK(gpuctx_free(ctx, words));
}

static void each_group_of_blocks_has_its_own_ticket(void)
{
    gpuctx *ctx = gpu_context();
    unsigned *lasts = new_words(ctx);

    for (unsigned rows : {1U, 40U, 5000U, 40U}) {
        std::vector<unsigned> got(rows);
        unsigned *tickets = nullptr;
        REQUIRE_OK(gpuctx_tickets(ctx, rows, &tickets));
        CHECK_OK(gpuctx_fill(ctx, lasts, 0, BYTES));
        count_last_of_each_row<<<dim3(9, rows), 32, 0, test_exec(ctx)>>>(tickets, lasts);
        CHECK_OK(gpuctx_copy(ctx, got.data(), lasts, rows * sizeof(unsigned)));
        CHECK(got == std::vector<unsigned>(rows, 1));
        CHECK_OK(gpuctx_copy(ctx, got.data(), tickets, rows * sizeof(unsigned)));
        CHECK(got == std::vector<unsigned>(rows, 0));
    }
    CHECK_OK(gpuctx_free(ctx, lasts));
}

/* Leaves the ticket dirty, as a kernel that was cut short would. */
static void check_ticket_starts_at_zero(gpuctx *ctx, gpuctx_stream stream, size_t bytes)
{
    unsigned *buffer = scratch_words(ctx, GPUCTX_REDUCTION, bytes);
    const gpuctx_result result = new_result(ctx);
    unsigned ticket = 0;

    count_blocks_in_buffer<<<BLOCKS, 1, 0, stream>>>(buffer, result);
    CHECK_THAT(wait_for(ctx, result), ==, BLOCKS);
    CHECK_OK(gpuctx_sync(ctx));
    CHECK_OK(gpuctx_copy(ctx, &ticket, buffer + TICKET_WORD, sizeof ticket));
    CHECK_THAT(ticket, ==, BLOCKS);
}

static void dirty_the_pool(gpuctx *ctx, size_t bytes)
{
    void *block = test_malloc(ctx, bytes);

    CHECK_OK(gpuctx_fill(ctx, block, 0x7f, bytes));
    CHECK_OK(gpuctx_free(ctx, block));
}

static void the_buffer_ticket_is_zero_after_growth(void)
{
    gpuctx *ctx = gpu_context();

    for (size_t bytes : {size_t{4}, size_t{16} << 20, size_t{64} << 20}) {
        dirty_the_pool(ctx, bytes + SMALLEST_BUFFER);
        check_ticket_starts_at_zero(ctx, test_exec(ctx), bytes);
    }
}

static void the_buffer_ticket_is_zero_after_recycling(void)
{
    gpuctx *ctx = gpu_context();

    for (int life = 0; life < 4; life++) {
        check_ticket_starts_at_zero(ctx, test_exec(ctx), 0);
        CHECK_OK(gpuctx_release(ctx));
    }
    for (int life = 0; life < 4; life++)
        test_run_threads(
            3,
            [](size_t, void *) {
                check_ticket_starts_at_zero(test_current(), test_exec(test_current()), 0);
            },
            nullptr);
}

static void the_special_stream_waits_for_the_zeroing(void)
{
    gpuctx *ctx = gpu_context();
    gpuctx_stream special = test_special(ctx);

    load_kernel(count_blocks_in_buffer);
    CHECK_OK(gpuctx_result_discard(ctx, new_result(ctx)));
    dirty_the_pool(ctx, 1 << 20);
    CHECK_OK(gpuctx_sync(ctx));
    test_hold_for(test_exec(ctx), 100);
    check_ticket_starts_at_zero(ctx, special, 1 << 20);
}

static void work_on_an_outgrown_buffer_stays_valid(void)
{
    gpuctx *ctx = gpu_context();
    unsigned *small = scratch_words(ctx, GPUCTX_ALLOCATION, BYTES);

    queue_set(test_exec(ctx), small, 3);
    CHECK_THAT(sum_of(ctx, small), ==, 3 * WORDS);

    test_hold *hold = test_hold_stream(test_exec(ctx));
    const gpuctx_result result = queue_sum(ctx, small);
    scratch_words(ctx, GPUCTX_ALLOCATION, 32 << 20);
    test_run_threads(
        1,
        [](size_t, void *) {
            gpuctx *other = test_current();
            queue_set(test_exec(other), scratch_words(other, GPUCTX_ALLOCATION, BYTES), 8);
        },
        nullptr);
    test_release(hold);
    CHECK_THAT(wait_for(ctx, result), ==, 3 * WORDS);
}

TEST_MAIN(TEST_CASE(one_block_is_last_and_sees_every_write),
          TEST_CASE(each_group_of_blocks_has_its_own_ticket),
          TEST_CASE(the_buffer_ticket_is_zero_after_growth),
          TEST_CASE(the_buffer_ticket_is_zero_after_recycling),
          TEST_CASE(the_special_stream_waits_for_the_zeroing),
          TEST_CASE(work_on_an_outgrown_buffer_stays_valid))
