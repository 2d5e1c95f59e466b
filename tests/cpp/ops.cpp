/* The guards for ops, results and temporaries. Host functions stand in for kernels. */
#include "cpp/expect.hpp"

#include <array>

constexpr int INVALID_CONFIGURATION = 9; /* CUDA's code for a bad launch */

static_assert(!std::is_copy_constructible_v<gpuctxx::op<int>> &&
              !std::is_copy_constructible_v<gpuctxx::result<int>> &&
              !std::is_copy_constructible_v<gpuctxx::temporaries>);

static void an_op_returns_its_value()
{
    gpuctxx::op<double> op(1000, 2);
    const gpuctx_op &raw = op;
    CHECK(raw.ctx == test_current() && op.stream() == test_exec(raw.ctx));
    CHECK(op.workspace<float>() == raw.workspace && raw.workspace && raw.tickets && raw.errors);
    launch_publish(raw.ctx, raw.result, 2.5);
    CHECK(op.end(0) == 2.5);
    CHECK_THROWS(op.end(0), GPUCTX_ERR_INVALID, "gpuctx_op_end");
}

static void an_op_without_a_value_does_not_wait()
{
    gpuctx *ctx = test_create(0);
    gpuctxx::op op(4096, 0, ctx);
    CHECK(op.get().ctx == ctx && !op.get().result.slot);
    test_hold *hold = test_hold_stream(op.stream());
    op.end(0);
    CHECK(test_is_held(hold));
    CHECK_THAT(live_bytes(), ==, 0);
    test_release(hold);
    CHECK_OK(gpuctx_destroy(ctx));
}

static void a_value_can_be_read_after_the_op_is_gone()
{
    test_hold *hold = nullptr;
    gpuctxx::result<int> later = [&] {
        gpuctxx::op<int> op;
        hold = test_hold_stream(op.stream());
        launch_publish(op.get().ctx, op.get().result, 7);
        return op.end_async(0);
    }();
    CHECK(!later.poll());
    test_release(hold);
    CHECK_THAT(later.wait(), ==, 7);
    CHECK_THROWS(later.wait(), GPUCTX_ERR_INVALID, "already read");
}

static void a_failed_launch_throws_and_leaves_nothing()
{
    gpuctxx::op<int> op(4096);
    try {
        op.end(INVALID_CONFIGURATION);
        FAIL("nothing was thrown");
    } catch (const gpuctxx::error &error) {
        CHECK_THAT(error.code(), ==, INVALID_CONFIGURATION);
    }
    CHECK_THAT(live_bytes(), ==, 0);
    CHECK(!is_in_flight(op.get().ctx, op.get().result));
}

static void a_raised_error_comes_from_the_end()
{
    gpuctxx::op<int> op;
    launch_raise(op, 3, "not finite");
    launch_publish(op.get().ctx, op.get().result, 0);
    CHECK_THROWS(op.end(0), GPUCTX_ERR_KERNEL, "not finite");
}

static void an_exception_ends_the_op_and_its_token()
{
    gpuctx_op left{};
    run_interrupted([&] {
        gpuctxx::op<int> op(4096);
        left = op;
        throw interruption();
    });
    CHECK_THAT(live_bytes(), ==, 0);
    CHECK(!is_in_flight(left.ctx, left.result));
    CHECK_STATUS(gpuctx_op_end(&left, 0, nullptr, 0), GPUCTX_ERR_INVALID);
}

static void constants_reach_the_device()
{
    const long shape[] = {3, 5, 7};
    gpuctxx::op<> op;
    const long *on_device = op.constant(shape, 3);
    CHECK(on_device != shape);
    CHECK_THAT(op.fetch(on_device + 2).wait(), ==, 7);
    CHECK_THROWS(op.constant(shape, SIZE_MAX / 4), GPUCTX_ERR_INVALID, "overflow");
    op.end(0);
}

static void a_large_value_is_fetched_from_the_workspace()
{
    using large = std::array<char, 100>;
    gpuctxx::op<> op(sizeof(large));
    CHECK_OK(gpuctx_fill(op.get().ctx, op.workspace(), 4, sizeof(large)));
    gpuctxx::result<large> value = op.fetch(op.workspace<large>());
    op.end(0);
    large expected;
    expected.fill(4);
    CHECK(value.wait() == expected);
}

static void a_result_is_polled()
{
    gpuctxx::result<short> value;
    launch_publish(test_current(), value.token(), short{-2});
    gpuctxx::sync();
    CHECK(value.poll() == short{-2});
}

static void an_unread_result_is_discarded_once_its_last_owner_ends()
{
    gpuctx *ctx = test_current();
    gpuctx_result replaced{};
    gpuctx_result unread{};
    {
        gpuctxx::result<int> kept;
        replaced = kept.token();
        {
            gpuctxx::result<int> moved;
            launch_publish(ctx, moved.token(), 11);
            kept = std::move(moved);
        }
        CHECK_THAT(kept.wait(), ==, 11);
        kept = gpuctxx::result<int>();
        unread = kept.token();
    }
    CHECK(!is_in_flight(ctx, replaced));
    CHECK(!is_in_flight(ctx, unread));
}

static void a_read_result_leaves_the_last_error_alone()
{
    {
        gpuctxx::result<int> value;
        launch_publish(test_current(), value.token(), 1);
        value.wait();
        gpuctx_fail(GPUCTX_ERR_INVALID, 0, "the caller's");
    }
    CHECK_MESSAGE("the caller's");
}

static void temporaries_end_with_their_scope()
{
    gpuctxx::temporaries outer;
    CHECK(outer.push<float>(1024));
    CHECK_THAT(live_bytes(), ==, 4096);
    run_interrupted([] {
        gpuctxx::temporaries inner;
        CHECK(inner.push<double>(512) != inner.push<double>(512));
        CHECK_THAT(live_bytes(), ==, 3 * 4096);
        throw interruption();
    });
    CHECK_THAT(live_bytes(), ==, 4096);
    CHECK_THROWS(outer.push<double>(SIZE_MAX / 8 + 2), GPUCTX_ERR_INVALID, "overflow");
}

TEST_MAIN(TEST_CASE(an_op_returns_its_value), TEST_CASE(an_op_without_a_value_does_not_wait),
          TEST_CASE(a_value_can_be_read_after_the_op_is_gone),
          TEST_CASE(a_failed_launch_throws_and_leaves_nothing),
          TEST_CASE(a_raised_error_comes_from_the_end),
          TEST_CASE(an_exception_ends_the_op_and_its_token), TEST_CASE(constants_reach_the_device),
          TEST_CASE(a_large_value_is_fetched_from_the_workspace), TEST_CASE(a_result_is_polled),
          TEST_CASE(an_unread_result_is_discarded_once_its_last_owner_ends),
          TEST_CASE(a_read_result_leaves_the_last_error_alone),
          TEST_CASE(temporaries_end_with_their_scope))
