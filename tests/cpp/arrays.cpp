/* gpuctxx::array. */
#include "cpp/expect.hpp"

#include <numeric>
#include <thread>

using gpuctxx::array;

static_assert(std::is_nothrow_move_constructible_v<array<int>> &&
              std::is_nothrow_move_assignable_v<array<int>>);
static_assert(!std::is_copy_constructible_v<array<int>> && !std::is_convertible_v<int, array<int>>);

static void values_come_back()
{
    std::vector<int> values(1000);
    std::iota(values.begin(), values.end(), 1);
    array<int> numbers(values.size());
    CHECK_THAT(numbers.size(), ==, 1000);
    numbers.upload(values.data(), values.size());
    CHECK(numbers.download() == values);

    int first[3] = {0, 0, -1};
    numbers.download(first, 2);
    CHECK(first[0] == 1 && first[1] == 2 && first[2] == -1);
}

static void an_empty_array_holds_nothing()
{
    array<int> none(0);
    CHECK(!none.data() && none.download().empty());
    CHECK(!array<int>().data());
    CHECK_THAT(live_bytes(), ==, 0);
}

static void a_move_hands_the_block_over()
{
    array<char> first(4096);
    const char *block = first.data();
    array<char> second(std::move(first));
    /* NOLINTNEXTLINE(bugprone-use-after-move,clang-analyzer-cplusplus.Move): that is promised */
    CHECK(!first.data() && first.size() == 0);

    array<char> third(8192);
    third = std::move(second);
    CHECK(third.data() == block && third.size() == 4096);
    CHECK_THAT(live_bytes(), ==, 4096);

    array<char> &same = third;
    third = std::move(same);
    CHECK(third.data() == block);
    third = {};
    CHECK_THAT(live_bytes(), ==, 0);
}

static void bad_sizes_are_refused()
{
    CHECK_THROWS(array<double>(SIZE_MAX / 8 + 2), GPUCTX_ERR_INVALID, "overflow");
    array<int> few(3);
    int host[4] = {};
    CHECK_THROWS(few.upload(host, 4), GPUCTX_ERR_INVALID, "the array has 3");
    CHECK_THROWS(few.download(host, 4), GPUCTX_ERR_INVALID, "the array has 3");
}

static void a_full_pool_is_out_of_memory()
{
    test_option("device_limit", "64M");
    CHECK_THROWS(array<char>(128 * GX_MIB), GPUCTX_ERR_NO_MEMORY, "limit");
}

static void a_download_to_pinned_memory_waits()
{
    gpuctx *ctx = test_current();
    void *pinned = nullptr;
    REQUIRE_OK(gpuctx_host_alloc(ctx, 1, &pinned));
    char *byte = static_cast<char *>(pinned);
    *byte = 0;
    array<char> one(1);
    CHECK_OK(gpuctx_fill(ctx, one.data(), 5, 1));
    test_hold_for(test_exec(ctx), 50);
    one.download(byte, 1);
    CHECK_THAT(*byte, ==, 5);
    CHECK_OK(gpuctx_host_free(ctx, pinned));
}

static void a_download_reports_an_op_error()
{
    array<int> output(4);
    gpuctxx::op<> op;
    test_hold_for(op.stream(), 20);
    launch_raise(op, 9, "index out of range");
    op.end(0);
    CHECK_THROWS(output.download(), GPUCTX_ERR_KERNEL, "index out of range");
    CHECK_THAT(output.download().size(), ==, 4);
}

static void a_poll_throws_an_op_error_once()
{
    gpuctxx::op<> op;
    launch_raise(op, 9, "index out of range");
    op.end(0);
    test_stream_sync(op.stream());
    CHECK_THROWS(gpuctxx::errors_poll(), GPUCTX_ERR_KERNEL, "index out of range");
    gpuctxx::errors_poll();
}

static void it_outlives_its_maker_and_ends_on_a_thread_with_no_context()
{
    array<char> orphan;
    std::thread([&] { orphan = array<char>(4096); }).join();
    CHECK_THAT(live_bytes(), ==, 4096);
    std::thread([&] {
        orphan = {};
        gpuctx *ctx = nullptr;
        CHECK_STATUS(gpuctx_find_current(&ctx), GPUCTX_ERR_NOT_FOUND);
    }).join();
    CHECK_THAT(live_bytes(), ==, 0);
}

static void a_block_waits_for_its_maker_when_another_thread_ends_it()
{
    gpuctx *ctx = test_current();
    array<char> busy(GX_MIB);
    const char *block = busy.data();
    test_hold *hold = test_hold_stream(test_exec(ctx));
    CHECK_OK(gpuctx_fill(ctx, busy.data(), 1, GX_MIB));

    gpuctx *other = test_create(0);
    std::thread([&] { busy = {}; }).join();
    {
        array<char> next(GX_MIB, other);
        CHECK(next.data() != block || !test_stream_finishes(test_exec(other), 30));
        test_release(hold);
    }
    CHECK_OK(gpuctx_destroy(other));
}

static void it_may_end_during_a_threads_exit()
{
    pthread_key_t key;
    test_current();
    REQUIRE(pthread_key_create(&key, [](void *late) { delete static_cast<array<char> *>(late); }) ==
            0);
    std::thread([&] {
        thread_local array<char> early;
        early = array<char>(4096);
        pthread_setspecific(key, new array<char>(4096));
    }).join();
    pthread_key_delete(key);
    CHECK_THAT(live_bytes(), ==, 0);
}

/* One is destroyed after the library's exit handler, and the other before it. */
static array<char> from_before_first_use;

static void keep_arrays_until_exit()
{
    from_before_first_use = array<char>(4096);
    static const array<char> from_after_first_use(4096);
    CHECK_THAT(live_bytes(), ==, 8192);
}

static void it_may_end_during_the_process_exit()
{
    test_outcome outcome;
    test_subprocess(keep_arrays_until_exit, &outcome);
    CHECK_THAT(outcome.status, ==, 0);
    CHECK_THAT(std::strlen(outcome.output), ==, 0);
}

/* Whether a reader's late copy sees the array's value, although the maker has dropped it. */
static void check_late_reader(bool has_context, array<char> &shared)
{
    gpuctx *maker = test_current();
    void *seen = nullptr;
    REQUIRE_OK(gpuctx_host_alloc(maker, 1, &seen));
    CHECK_OK(gpuctx_fill(maker, shared.data(), 1, 1));
    gpuctxx::sync();
    test_signal queued = {};
    test_hold *hold = nullptr;
    std::thread reader([&] {
        if (has_context)
            test_exec(test_current());
        const char *address = std::as_const(shared).data();
        hold = test_hold_stream(test_exec(test_current()));
        test_copy(test_exec(test_current()), seen, address, 1);
        test_raise(&queued);
        test_await(&queued, 2);
    });
    test_await(&queued, 1);
    shared = {};
    array<char> next(4096);
    CHECK_OK(gpuctx_fill(maker, next.data(), 2, 1));
    gpuctxx::sync();
    test_release(hold);
    test_raise(&queued);
    reader.join();
    CHECK_THAT(*static_cast<char *>(seen), ==, 1);
    CHECK_OK(gpuctx_host_free(maker, seen));
}

static void a_block_waits_for_each_thread_that_has_used_it()
{
    for (bool has_context : {false, true}) {
        array<char> shared(4096);
        check_late_reader(has_context, shared);
    }
}

static void an_upload_on_another_context_is_waited_for_each_time()
{
    gpuctx *uploader = test_create(0);
    const char byte = 1;
    for (int round = 0; round < 20; round++) {
        array<char> target(4096);
        const char *block = target.data();
        target.upload(&byte, 1, uploader);
        test_hold *hold = test_hold_stream(test_exec(uploader));
        target = {};
        CHECK(array<char>(4096).data() != block);
        test_release(hold);
        CHECK_OK(gpuctx_sync(uploader));
        CHECK_OK(gpuctx_trim(0, SIZE_MAX));
    }
    CHECK_OK(gpuctx_destroy(uploader));
}

static void one_that_is_handed_on_costs_no_event_each()
{
    enum { ARRAYS = 200 };
    std::vector<array<char>> made;
    while (made.size() < ARRAYS)
        made.emplace_back(512);
    std::thread([&] {
        test_exec(test_current());
        const uint64_t before = test_calls(CALL(event_record));
        for (array<char> &each : made) {
            CHECK(each.data());
            each = {};
        }
        CHECK_THAT(test_calls(CALL(event_record)) - before, <=, ARRAYS / 10);
    }).join();
}

TEST_MAIN(TEST_CASE(values_come_back), TEST_CASE(an_empty_array_holds_nothing),
          TEST_CASE(a_move_hands_the_block_over), TEST_CASE(bad_sizes_are_refused),
          TEST_CASE(a_full_pool_is_out_of_memory), TEST_CASE(a_download_to_pinned_memory_waits),
          TEST_CASE(a_download_reports_an_op_error), TEST_CASE(a_poll_throws_an_op_error_once),
          TEST_CASE(it_outlives_its_maker_and_ends_on_a_thread_with_no_context),
          TEST_CASE(a_block_waits_for_its_maker_when_another_thread_ends_it),
          TEST_CASE(it_may_end_during_a_threads_exit),
          TEST_CASE(it_may_end_during_the_process_exit),
          TEST_CASE(a_block_waits_for_each_thread_that_has_used_it),
          TEST_CASE(an_upload_on_another_context_is_waited_for_each_time),
          TEST_CASE(one_that_is_handed_on_costs_no_event_each))
