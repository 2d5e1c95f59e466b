/* The guard for a burst, and typed library calls. tests/bursts/kernels.cu has the launches. */
#include "cpp/expect.hpp"

#include <memory>
#include <stdexcept>

static_assert(!std::is_copy_constructible_v<gpuctxx::burst>);

static int called;

static std::unique_ptr<uint32_t, void (*)(void *)> zeroed_word()
{
    test_stop_burst_clock();
    test_kernels_prepare();
    auto *word = static_cast<uint32_t *>(test_buffer_create(GX_PINNED, 0, sizeof(uint32_t)));
    *word = 0;
    return {word, test_buffer_destroy};
}

static void a_refusal_outlives_a_guard_that_is_not_ended()
{
    auto word = zeroed_word();
    for (const bool ends : {true, false}) {
        {
            gpuctxx::burst burst;
            gpuctxx::burst inner;
            CHECK_OK(test_op_fold(nullptr, 3, word.get(), 1));
            inner.flush();
            CHECK_OK(test_op_fold(nullptr, 3, word.get(), 1));
            test_fail_call(CALL(launch), 1, GX_INVALID_VALUE, TEST_ONCE);
            inner.end();
            if (ends)
                CHECK_THROWS(burst.end(), GPUCTX_ERR_CUDA, "fold3");
        }
        if (!ends)
            CHECK_THROWS(gpuctxx::sync(), GPUCTX_ERR_CUDA, "fold3");
        gpuctxx::sync();
        CHECK_STATUS(gpuctx_burst_end(test_current(), GPUCTX_OK), GPUCTX_ERR_STATE);
    }
}

static void each_way_to_an_ops_stream_comes_after_held_launches()
{
    auto word = zeroed_word();
    uint32_t expected = 0;
    gpuctx_stream exec = test_exec(test_current());
    gpuctxx::burst burst;
    for (int way = 0; way < 6; way++) {
        gpuctxx::op op;
        CHECK_OK(test_op_fold(nullptr, 1, word.get(), 2));
        gpuctx_stream stream = way % 3 == 0   ? op.stream()
                               : way % 3 == 1 ? op.get().stream
                                              : static_cast<const gpuctx_op &>(op).stream;
        REQUIRE(stream == exec);
        CHECK_OK(test_plain_fold(stream, 0, word.get(), 3));
        op.end(0);
        expected = test_folded(test_folded(expected, 1, 2), 0, 3);
    }
    gpuctxx::sync();
    CHECK_THAT(*word, ==, expected);
}

static void the_arguments_of_a_call_are_its_key()
{
    auto word = zeroed_word();
    uint32_t expected = 0;
    gpuctxx::burst burst;
    called = 0;
    for (uint32_t i = 0; i < 40; i++) {
        gpuctxx::op op;
        op.call(
            [](gpuctx *, gpuctx_stream stream, unsigned char kernel, uint32_t *x, uint32_t a) {
                called++;
                gpuctxx::check(test_plain_fold(stream, kernel, x, a));
            },
            static_cast<unsigned char>(i % 2), word.get(), i / 2 % 2);
        op.end(0);
        expected = test_folded(expected, i % 2, i / 2 % 2);
    }
    gpuctxx::sync();
    CHECK_THAT(*word, ==, expected);
    CHECK_THAT(called, ==, 8);
}

static void what_a_call_throws_is_passed_on()
{
    gpuctxx::burst burst;
    gpuctxx::op op;
    int caught = 0;
    for (int i = 0; i < 3; i++) {
        try {
            op.call([](gpuctx *, gpuctx_stream) { throw std::domain_error("no"); });
        } catch (const std::domain_error &) {
            caught++;
        }
    }
    CHECK_THAT(caught, ==, 3);
    CHECK_THAT(test_capture_status(op.stream()), ==, GX_CAPTURE_NONE);
}

TEST_MAIN(TEST_CASE(a_refusal_outlives_a_guard_that_is_not_ended),
          TEST_CASE(each_way_to_an_ops_stream_comes_after_held_launches),
          TEST_CASE(the_arguments_of_a_call_are_its_key),
          TEST_CASE(what_a_call_throws_is_passed_on))
