/* Bindings and typed attachments. */
#include "cpp/expect.hpp"

#include <thread>

using gpuctxx::attachment;
using gpuctxx::binding;
using gpuctxx::current;

static void bindings_nest()
{
    gpuctx *own = current();
    gpuctx *first = test_create(0);
    gpuctx *second = test_create(0);
    {
        const binding outer(first);
        run_interrupted([&] {
            const binding inner(second);
            CHECK(current() == second);
            throw interruption();
        });
        CHECK(current() == first);
        {
            const binding none(nullptr);
            CHECK(current() == own);
        }
        CHECK(current() == first);
    }
    CHECK(current() == own);
    CHECK_OK(gpuctx_destroy(first));
    CHECK_OK(gpuctx_destroy(second));
}

static void a_binding_from_c_comes_back()
{
    gpuctx *from_c = test_create(0);
    gpuctx *other = test_create(0);
    CHECK_OK(gpuctx_bind(from_c));
    {
        const binding bound(other);
    }
    CHECK(current() == from_c);
    CHECK_OK(gpuctx_destroy(from_c));
    CHECK_OK(gpuctx_destroy(other));
}

static void a_binding_makes_no_context()
{
    gpuctx *ctx = test_create(0);
    {
        const binding bound(ctx);
    }
    gpuctx *found = nullptr;
    CHECK_STATUS(gpuctx_find_current(&found), GPUCTX_ERR_NOT_FOUND);
    CHECK_OK(gpuctx_destroy(ctx));
}

static void the_device_comes_back_and_nothing_stays_bound()
{
    test_needs_devices(2);
    REQUIRE_OK(gpuctx_set_device(0));
    gpuctx *own = current();
    gpuctx *elsewhere = test_create(1);
    {
        const binding bound(elsewhere);
        CHECK_THAT(test_current_device(), ==, 1);
    }
    CHECK(test_current_device() == 0 && current() == own);
    CHECK_OK(gpuctx_set_device(1));
    CHECK_OK(gpuctx_destroy(elsewhere));
}

static void a_refused_binding_changes_nothing()
{
    gpuctx *anothers = current();
    gpuctx *ctx = test_create(0);
    std::thread([&] {
        const binding bound(ctx);
        CHECK_THROWS(binding{anothers}, GPUCTX_ERR_STATE, "another thread");
        CHECK(current() == ctx);
    }).join();
    CHECK_OK(gpuctx_destroy(ctx));
}

template <int Kind> struct handle {
    static inline int alive = 0;
    gpuctx_stream stream;

    explicit handle(gpuctx_stream given) : stream(given)
    {
        alive++;
    }
    handle(const handle &) = delete;
    ~handle()
    {
        alive--;
    }
};

static void an_attachment_is_one_for_each_type_and_stream()
{
    gpuctx *other = test_create(0);
    handle<0> &first = attachment<handle<0>>();
    CHECK(first.stream == gpuctxx::exec_stream());
    CHECK(&attachment<handle<0>>() == &first);
    CHECK(attachment<handle<0>>(other).stream == test_exec(other));
    CHECK(attachment<handle<1>>().stream == first.stream);
    CHECK(handle<0>::alive == 2 && handle<1>::alive == 1);

    CHECK_OK(gpuctx_destroy(other));
    CHECK_OK(gpuctx_shutdown());
    CHECK(handle<0>::alive == 0 && handle<1>::alive == 0);
}

template <typename Failure> struct fails_once {
    static inline int tries = 0;

    explicit fails_once(gpuctx_stream)
    {
        if (tries++ == 0)
            throw Failure();
    }
};

static void a_constructors_exception_is_passed_on()
{
    run_interrupted([] { attachment<fails_once<interruption>>(); });
    attachment<fails_once<interruption>>();
    CHECK_THAT(fails_once<interruption>::tries, ==, 2);
}

static void a_constructor_out_of_memory_gets_the_idle_memory()
{
    CHECK(gpuctxx::array<char>(64 * GX_MIB).data());
    gpuctxx::sync();
    attachment<fails_once<std::bad_alloc>>();
    CHECK_THAT(fails_once<std::bad_alloc>::tries, ==, 2);
    CHECK_THAT(test_stats(0).held_bytes, <, 64 * GX_MIB);
}

TEST_MAIN(TEST_CASE(bindings_nest), TEST_CASE(a_binding_from_c_comes_back),
          TEST_CASE(a_binding_makes_no_context),
          TEST_CASE(the_device_comes_back_and_nothing_stays_bound),
          TEST_CASE(a_refused_binding_changes_nothing),
          TEST_CASE(an_attachment_is_one_for_each_type_and_stream),
          TEST_CASE(a_constructors_exception_is_passed_on),
          TEST_CASE(a_constructor_out_of_memory_gets_the_idle_memory))
