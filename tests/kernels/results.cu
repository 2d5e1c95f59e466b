/* Results and errors from real kernels. */
#include "kernels.cuh"

#include <string>
#include <utility>
#include <vector>

template <size_t SIZE> struct some_bytes {
    unsigned char bytes[SIZE];
};

static __global__ void do_nothing()
{
}

static __global__ void fault()
{
    __trap();
}

static __global__ void raise_and_publish(gpuctx_error_slot *slot, int code, const char *message,
                                         gpuctx_result result)
{
    gpuctx_kernel_raise(slot, code, message);
    if (result.slot)
        gpuctx_kernel_publish(result, 1U);
}

/* Each message can be told from its code. */
static __global__ void raise_everywhere(gpuctx_error_slot *slot)
{
    const int letter = static_cast<int>((blockIdx.x + threadIdx.x) % 26);
    char message[41] = {};

    memset(message, 'A' + letter, sizeof message - 1);
    gpuctx_kernel_raise(slot, 100 + letter, message);
}

static gpuctx_error_slot *errors_of(gpuctx *ctx)
{
    gpuctx_error_slot *slot = nullptr;

    REQUIRE_OK(gpuctx_errors(ctx, &slot));
    return slot;
}

static char *upload_text(gpuctx *ctx, const std::string &text)
{
    void *device = test_malloc(ctx, text.size() + 1);

    REQUIRE_OK(gpuctx_copy(ctx, device, text.c_str(), text.size() + 1));
    return static_cast<char *>(device);
}

template <size_t SIZE> static void check_size(gpuctx *ctx)
{
    for (int first : {0x00, 0x71, 0xff}) {
        const gpuctx_result result = new_result(ctx);
        some_bytes<SIZE> sent;
        unsigned char got[SIZE + 1];

        for (size_t i = 0; i < SIZE; i++)
            sent.bytes[i] = first == 0x71 ? first + i : first;
        memset(got, 0x5a, sizeof got);
        publish_value<<<1, 1, 0, test_exec(ctx)>>>(result, sent);
        CHECK_OK(gpuctx_result_wait(ctx, result, got, SIZE));
        CHECK(memcmp(got, sent.bytes, SIZE) == 0);
        CHECK_THAT(got[SIZE], ==, 0x5a);
    }
}

template <size_t... BELOW> static void check_sizes(gpuctx *ctx, std::index_sequence<BELOW...>)
{
    (check_size<BELOW + 1>(ctx), ...);
}

static void values_of_every_size_arrive(void)
{
    check_sizes(gpu_context(), std::make_index_sequence<GPUCTX_MAX_RESULT_BYTES>());
}

static void a_reused_slot_never_gives_a_torn_value(void)
{
    gpuctx *ctx = gpu_context();

    for (unsigned i = 0; i < 20000 && test_failures() == 0; i++) {
        const gpuctx_result result = new_result(ctx);
        uint4 got = {};
        publish_value<<<1, 1, 0, test_exec(ctx)>>>(result, uint4{i, i + 1, i + 2, i + 3});
        CHECK_OK(gpuctx_result_wait(ctx, result, &got, sizeof got));
        CHECK(got.x == i && got.y == i + 1 && got.z == i + 2 && got.w == i + 3);
    }
}

static void many_are_in_flight_on_both_streams(void)
{
    gpuctx *ctx = gpu_context();
    std::vector<gpuctx_result> results(5000);

    for (unsigned i = 0; i < results.size(); i++) {
        results[i] = new_result(ctx);
        publish_value<<<1, 1, 0, i % 2 ? test_special(ctx) : test_exec(ctx)>>>(results[i], 3 * i);
    }
    for (size_t i = results.size(); i-- > 0;)
        CHECK_THAT(wait_for(ctx, results[i]), ==, 3 * i);
}

static void a_poll_is_not_ready_until_the_kernel_runs(void)
{
    gpuctx *ctx = gpu_context();
    const gpuctx_result result = new_result(ctx);
    test_hold *hold = test_hold_stream(test_exec(ctx));
    unsigned value = 5;

    publish_value<<<1, 1, 0, test_exec(ctx)>>>(result, 9U);
    CHECK_STATUS(gpuctx_result_poll(ctx, result, &value, sizeof value), GPUCTX_NOT_READY);
    CHECK_THAT(value, ==, 5);
    test_release(hold);
    CHECK_CUDA(cudaStreamSynchronize(test_exec(ctx)));
    CHECK_OK(gpuctx_result_poll(ctx, result, &value, sizeof value));
    CHECK_THAT(value, ==, 9);
}

static void a_wait_does_not_wait_for_later_work(void)
{
    gpuctx *ctx = gpu_context();
    const gpuctx_result result = new_result(ctx);

    publish_value<<<1, 1, 0, test_exec(ctx)>>>(result, 4U);
    test_hold *hold = test_hold_stream(test_exec(ctx));
    CHECK_THAT(wait_for(ctx, result), ==, 4);
    CHECK(test_is_held(hold));
}

static void a_late_value_for_a_discarded_token_harms_no_other(void)
{
    gpuctx *ctx = gpu_context();
    gpuctx_stream special = test_special(ctx);
    const gpuctx_result discarded = new_result(ctx);
    test_hold *hold = test_hold_stream(test_exec(ctx));

    publish_value<<<1, 1, 0, test_exec(ctx)>>>(discarded, 1U);
    CHECK_OK(gpuctx_result_discard(ctx, discarded));
    const gpuctx_result next = new_result(ctx);
    publish_value<<<1, 1, 0, special>>>(next, 2U);
    CHECK_CUDA(cudaStreamSynchronize(special));
    test_release(hold);
    CHECK_CUDA(cudaStreamSynchronize(test_exec(ctx)));
    CHECK_THAT(wait_for(ctx, next), ==, 2);
}

static void a_kernel_that_never_publishes_is_an_error(void)
{
    gpuctx *ctx = gpu_context();
    const gpuctx_result result = new_result(ctx);
    unsigned value = 5;

    do_nothing<<<1, 1, 0, test_exec(ctx)>>>();
    CHECK_STATUS(gpuctx_result_wait(ctx, result, &value, sizeof value), GPUCTX_ERR_KERNEL);
    CHECK_MESSAGE("publish");
    CHECK_THAT(value, ==, 5);
    CHECK_OK(gpuctx_sync(ctx));
}

static void a_kernel_that_faults_ends_the_wait(void)
{
    gpuctx *ctx = gpu_context();
    const gpuctx_result result = new_result(ctx);
    unsigned value = 0;

    fault<<<1, 1, 0, test_exec(ctx)>>>();
    CHECK_STATUS(gpuctx_result_wait(ctx, result, &value, sizeof value), GPUCTX_ERR_DEVICE_LOST);
    CHECK_THAT(gpuctx_last_code(), !=, 0);
}

static void the_wait_reports_what_its_kernel_raised(void)
{
    gpuctx *ctx = gpu_context();
    char *message = upload_text(ctx, "index out of range");

    for (int code = 1; code <= 1000 && test_failures() == 0; code++) {
        const gpuctx_result result = new_result(ctx);
        unsigned value = 0;
        raise_and_publish<<<1, 1, 0, test_exec(ctx)>>>(errors_of(ctx), code, message, result);
        CHECK_STATUS(gpuctx_result_wait(ctx, result, &value, sizeof value), GPUCTX_ERR_KERNEL);
        CHECK_MESSAGE("index out of range");
        CHECK_THAT(gpuctx_last_code(), ==, code);
    }
    CHECK_OK(gpuctx_sync(ctx));
    CHECK_OK(gpuctx_free(ctx, message));
}

static void the_first_error_stays(void)
{
    gpuctx *ctx = gpu_context();

    raise_and_publish<<<1, 1, 0, test_exec(ctx)>>>(errors_of(ctx), -3, nullptr, {});
    raise_everywhere<<<BLOCKS, THREADS, 0, test_exec(ctx)>>>(errors_of(ctx));
    CHECK_STATUS(gpuctx_sync(ctx), GPUCTX_ERR_KERNEL);
    CHECK_THAT(gpuctx_last_code(), ==, -3);
    CHECK_OK(gpuctx_sync(ctx));
}

static void racing_threads_leave_one_whole_error(void)
{
    gpuctx *ctx = gpu_context();

    for (int round = 0; round < 20; round++) {
        raise_everywhere<<<BLOCKS, THREADS, 0, test_exec(ctx)>>>(errors_of(ctx));
        CHECK_STATUS(gpuctx_sync(ctx), GPUCTX_ERR_KERNEL);
        CHECK_MESSAGE(std::string(40, 'A' + gpuctx_last_code() - 100).c_str());
    }
}

/* Some warps raise in two slots, and the one thread that publishes is seldom the one that writes.
 */
static __global__ void all_raise_and_one_publishes(gpuctx_error_slot *even, gpuctx_error_slot *odd,
                                                   gpuctx_result result)
{
    gpuctx_kernel_raise(threadIdx.x % 2 ? odd : even, 1 + static_cast<int>(threadIdx.x % 2), "bad");
    if (blockIdx.x == gridDim.x / 2 && threadIdx.x == 6)
        gpuctx_kernel_publish(result, 1U);
}

static void an_error_that_all_raise_comes_before_the_result(void)
{
    gpuctx *ctx = gpu_context();
    gpuctx *other = test_create(0);

    for (int round = 0; round < 200 && test_failures() == 0; round++) {
        const gpuctx_result result = new_result(ctx);
        unsigned value = 0;
        all_raise_and_one_publishes<<<BLOCKS, THREADS, 0, test_exec(ctx)>>>(
            errors_of(ctx), errors_of(other), result);
        CHECK_STATUS(gpuctx_result_wait(ctx, result, &value, sizeof value), GPUCTX_ERR_KERNEL);
        CHECK_THAT(gpuctx_last_code(), ==, 1);
        (void)gpuctx_sync(ctx); /* threads that came later may have raised it again */
        CHECK_STATUS(gpuctx_sync(other), GPUCTX_ERR_KERNEL);
        CHECK_THAT(gpuctx_last_code(), ==, 2);
    }
    CHECK_OK(gpuctx_destroy(other));
}

static __global__ void raise_twice(gpuctx_error_slot *slot, gpuctx_result result)
{
    gpuctx_kernel_raise(slot, 1, "first");
    gpuctx_kernel_publish(result, 1U);
    const long long patience = 4000000000;
    const long long pause = 1000000;
    const volatile gpuctx_error_slot *visible = slot;
    for (const long long start = clock64(); visible->state && clock64() - start < patience;) {
    }
    for (const long long start = clock64(); clock64() - start < pause;) {
    }
    gpuctx_kernel_raise(slot, 2, "second");
}

static void a_running_kernel_may_raise_again(void)
{
    gpuctx *ctx = gpu_context();
    const gpuctx_result result = new_result(ctx);
    unsigned value = 0;

    raise_twice<<<1, 1, 0, test_exec(ctx)>>>(errors_of(ctx), result);
    CHECK_STATUS(gpuctx_result_wait(ctx, result, &value, sizeof value), GPUCTX_ERR_KERNEL);
    CHECK_STATUS(gpuctx_sync(ctx), GPUCTX_ERR_KERNEL);
    CHECK_THAT(gpuctx_last_code(), ==, 2);
}

static void a_long_message_is_cut(void)
{
    gpuctx *ctx = gpu_context();
    const std::string kept(GPUCTX_MAX_ERROR_MESSAGE, 'k');
    char *message = upload_text(ctx, kept + std::string(100, '#'));

    raise_and_publish<<<1, 1, 0, test_exec(ctx)>>>(errors_of(ctx), 1, message, {});
    CHECK_STATUS(gpuctx_sync(ctx), GPUCTX_ERR_KERNEL);
    CHECK_MESSAGE(kept.c_str());
    CHECK(!strchr(gpuctx_last_error(), '#'));
    CHECK_OK(gpuctx_free(ctx, message));
}

TEST_MAIN(TEST_CASE(values_of_every_size_arrive), TEST_CASE(a_reused_slot_never_gives_a_torn_value),
          TEST_CASE(many_are_in_flight_on_both_streams),
          TEST_CASE(a_poll_is_not_ready_until_the_kernel_runs),
          TEST_CASE(a_wait_does_not_wait_for_later_work),
          TEST_CASE(a_late_value_for_a_discarded_token_harms_no_other),
          TEST_CASE(a_kernel_that_never_publishes_is_an_error),
          TEST_CASE(the_wait_reports_what_its_kernel_raised), TEST_CASE(the_first_error_stays),
          TEST_CASE(racing_threads_leave_one_whole_error),
          TEST_CASE(an_error_that_all_raise_comes_before_the_result),
          TEST_CASE(a_running_kernel_may_raise_again), TEST_CASE(a_long_message_is_cut),
          TEST_ISOLATED(a_kernel_that_faults_ends_the_wait))
