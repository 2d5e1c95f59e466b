/* Every method of the three classes, on either backend. */
#include "support/support.h"

#include "affinity_manager.hpp"
#include "launch_context.hpp"
#include "test_report.hpp"

#include <gpuctx/gpuctx.hpp>

#include <algorithm>
#include <cstring>

using sd::AffinityManager;
using sd::ContextBuffers;
using sd::LaunchContext;

template <typename Call> static bool throws(const char *part, Call call)
{
    try {
        call();
    } catch (const std::runtime_error &error) {
        return std::strstr(error.what(), part) != nullptr;
    }
    return false;
}

static gpuctx_stream stream_at(void *pointer)
{
    return *static_cast<gpuctx_stream *>(pointer);
}

static size_t live_bytes()
{
    return test_stats(0).live_bytes;
}

/* On the host backend the host can write any memory, so this also asks whether it is pinned. */
static void check_host_writes_scalar(ContextBuffers &buffers)
{
    auto *scalar = static_cast<double *>(buffers.scalarBuffer());
    void *for_kernels = nullptr;
    double seen[2] = {};

    if (!CHECK_OK(gpuctx_host_device_address(buffers.context(), scalar, &for_kernels)))
        return;
    CHECK(for_kernels == scalar);
    scalar[0] = 1.5;
    scalar[1] = -2;
    CHECK_OK(gpuctx_copy(buffers.context(), seen, scalar, sizeof seen));
    CHECK(seen[0] == 1.5 && seen[1] == -2);
}

struct CallersBuffers {
    void *reduction = test_malloc(test_current(), ContextBuffers::REDUCTION_BYTES);
    void *scalar = test_malloc(test_current(), ContextBuffers::SCALAR_BYTES);
    void *allocation = test_malloc(test_current(), ContextBuffers::ALLOCATION_BYTES);

    bool are_in(ContextBuffers &buffers) const
    {
        return buffers.reductionBuffer() == reduction && buffers.scalarBuffer() == scalar &&
               buffers.allocationBuffer() == allocation;
    }

    void check_still_the_callers() const
    {
        for (void *buffer : {reduction, scalar, allocation})
            CHECK_OK(gpuctx_free(test_current(), buffer));
    }
};

static void resources_are_made_on_first_use_and_released()
{
    ContextBuffers buffers;
    unsigned ticket = 1;

    CHECK(!buffers.isInitialized());
    CHECK(buffers.context() != test_current());
    CHECK(stream_at(buffers.execStream()) == test_exec(buffers.context()));
    CHECK(stream_at(buffers.specialStream()) == test_special(buffers.context()));
    CHECK(buffers.isInitialized());

    auto *reduction = static_cast<char *>(buffers.reductionBuffer());
    CHECK_OK(gpuctx_copy(buffers.context(), &ticket, reduction + GPUCTX_REDUCTION_TICKET_OFFSET,
                         sizeof ticket));
    CHECK_THAT(ticket, ==, 0);
    CHECK(buffers.allocationBuffer() != reduction);
    CHECK_THAT(live_bytes(), ==,
               ContextBuffers::REDUCTION_BYTES + ContextBuffers::ALLOCATION_BYTES);

    buffers.release();
    CHECK(!buffers.isInitialized());
    CHECK_THAT(live_bytes(), ==, 0);
}

static void the_host_writes_the_scalar_also_after_a_release()
{
    ContextBuffers created;

    for (ContextBuffers *buffers : {&created, &ContextBuffers::ofThisThread()}) {
        check_host_writes_scalar(*buffers);
        const void *scalar = buffers->scalarBuffer();
        CHECK(buffers->scalarBuffer() == scalar);
        buffers->release();
        check_host_writes_scalar(*buffers);
    }
}

static void a_scalar_that_c_code_made_is_replaced_by_a_pinned_one()
{
    void *on_device = nullptr;

    CHECK_OK(gpuctx_scratch(test_current(), GPUCTX_SCALAR, 0, &on_device));
    check_host_writes_scalar(ContextBuffers::ofThisThread());
}

static void copies_share_everything_and_outlive_the_original()
{
    auto original = std::make_unique<ContextBuffers>();
    ContextBuffers constructed(*original);
    ContextBuffers assigned;

    assigned.reductionBuffer();
    assigned = *original;
    for (ContextBuffers *copy : {&constructed, &assigned}) {
        CHECK(stream_at(copy->execStream()) == stream_at(original->execStream()));
        CHECK(stream_at(copy->specialStream()) == stream_at(original->specialStream()));
        CHECK(copy->reductionBuffer() == original->reductionBuffer());
        CHECK(copy->scalarBuffer() == original->scalarBuffer());
        CHECK(copy->allocationBuffer() == original->allocationBuffer());
    }
    check_host_writes_scalar(*original);
    original.reset();
    check_host_writes_scalar(constructed);
    constructed.release();
    check_host_writes_scalar(assigned);
    CHECK_THAT(live_bytes(), >, 0);
    assigned.release();
    CHECK_THAT(live_bytes(), ==, 0);
    check_host_writes_scalar(assigned);
}

static void a_move_hands_everything_over()
{
    ContextBuffers from;
    ContextBuffers to;
    const void *scalar = from.scalarBuffer();
    const void *reduction = from.reductionBuffer();
    gpuctx_stream stream = stream_at(from.execStream());

    to = std::move(from);
    CHECK(to.scalarBuffer() == scalar && to.reductionBuffer() == reduction);
    CHECK(stream_at(to.execStream()) == stream);
    check_host_writes_scalar(to);

    /* NOLINTBEGIN(bugprone-use-after-move,clang-analyzer-cplusplus.Move): it stays usable */
    CHECK(!from.isInitialized());
    check_host_writes_scalar(from);
    CHECK(from.scalarBuffer() != scalar);
    /* NOLINTEND(bugprone-use-after-move,clang-analyzer-cplusplus.Move) */
}

static void assigning_to_itself_changes_nothing()
{
    ContextBuffers buffers;
    ContextBuffers &same = buffers;
    const void *reduction = buffers.reductionBuffer();

    buffers = same;
    buffers = std::move(same);
    CHECK(buffers.isInitialized());
    CHECK(buffers.reductionBuffer() == reduction);
}

static void assignment_follows_to_another_device()
{
    test_needs_devices(2);
    ContextBuffers copied;
    ContextBuffers moved;

    AffinityManager::setCurrentDevice(1);
    ContextBuffers there;
    const void *reduction = there.reductionBuffer();
    copied = there;
    moved = std::move(there);
    for (ContextBuffers *buffers : {&copied, &moved}) {
        CHECK_THAT(buffers->deviceId(), ==, 1);
        CHECK(buffers->reductionBuffer() == reduction);
        check_host_writes_scalar(*buffers);
    }
}

static void the_constructor_borrows_or_owns()
{
    for (const bool is_owner : {false, true}) {
        const CallersBuffers mine;
        ContextBuffers buffers(mine.reduction, mine.scalar, mine.allocation, is_owner);
        CHECK(mine.are_in(buffers));
        buffers.release();
        if (!is_owner)
            mine.check_still_the_callers();
        CHECK_THAT(live_bytes(), ==, 0);
    }

    ContextBuffers given_none(nullptr, nullptr, nullptr, true);
    check_host_writes_scalar(given_none);
}

static void a_constructor_that_throws_takes_nothing()
{
    const CallersBuffers mine;

    CHECK(throws("released twice", [&] {
        const ContextBuffers buffers(mine.reduction, mine.scalar, mine.reduction, true);
    }));
    mine.check_still_the_callers();
}

static void setters_borrow_until_ownership_is_triggered()
{
    for (const bool is_owner : {false, true}) {
        const CallersBuffers mine;
        ContextBuffers buffers;
        buffers.reductionBuffer();
        buffers.setReductionBuffer(mine.reduction);
        buffers.setScalarBuffer(mine.scalar);
        buffers.setAllocationBuffer(mine.allocation);
        CHECK(mine.are_in(buffers));
        CHECK(throws("past the end", [&] { buffers.setAllocationBuffer(mine.scalar); }));
        if (is_owner)
            buffers.triggerOwnership(true);
        buffers.release();
        if (!is_owner)
            mine.check_still_the_callers();
        CHECK_THAT(live_bytes(), ==, 0);
    }
}

static void giving_up_ownership_leaves_the_buffers_to_the_caller()
{
    ContextBuffers buffers;
    void *reduction = buffers.reductionBuffer();
    void *scalar = buffers.scalarBuffer();

    buffers.triggerOwnership(false);
    buffers.release();
    CHECK_OK(gpuctx_free(test_current(), reduction));
    CHECK_OK(gpuctx_host_free(nullptr, scalar));
}

static void a_raised_error_comes_from_the_next_sync()
{
    CHECK_OK(gpuctx_raise(LaunchContext::defaultContext()->errorReference(), 7, "bad shape"));
    CHECK_STATUS(gpuctx_sync(test_current()), GPUCTX_ERR_KERNEL);
    CHECK_MESSAGE("bad shape");
    CHECK_THAT(gpuctx_last_code(), ==, 7);
}

static void the_default_context_gives_the_threads_buffers()
{
    const LaunchContext *launch = LaunchContext::defaultContext();
    ContextBuffers &buffers = ContextBuffers::ofThisThread();

    CHECK(!LaunchContext::isInitialized());
    CHECK(*launch->getCudaStream() == test_exec(test_current()));
    CHECK(*launch->getCudaSpecialStream() == test_special(test_current()));
    CHECK(launch->getReductionPointer() == buffers.reductionBuffer());
    CHECK(launch->getScalarPointer() == buffers.scalarBuffer());
    CHECK(launch->getAllocationPointer() == buffers.allocationBuffer());
    CHECK(LaunchContext::isInitialized());

    test_run_threads(
        3,
        [](size_t, void *first_threads) {
            CHECK(LaunchContext::defaultContext()->getScalarPointer() != first_threads);
            LaunchContext::defaultContext()->getReductionPointer();
            check_host_writes_scalar(ContextBuffers::ofThisThread());
        },
        launch->getScalarPointer());
    LaunchContext::releaseBuffers();
    CHECK(!LaunchContext::isInitialized());
    CHECK_THAT(live_bytes(), ==, 0);
}

static void swapped_buffers_serve_until_they_are_swapped_out_or_destroyed()
{
    const LaunchContext *launch = LaunchContext::defaultContext();
    const void *own = launch->getScalarPointer();
    auto other = std::make_unique<ContextBuffers>();

    LaunchContext::swapContextBuffers(*other);
    CHECK(launch->getScalarPointer() == other->scalarBuffer());
    LaunchContext::swapContextBuffers(ContextBuffers::ofThisThread());
    CHECK(launch->getScalarPointer() == own);
    LaunchContext::swapContextBuffers(*other);
    other.reset();
    CHECK(launch->getScalarPointer() == own);
}

static void streams_that_are_set_are_borrowed()
{
    LaunchContext *launch = LaunchContext::defaultContext();
    CHECK_THAT(launch->getDeviceID(), ==, 0);
    gpuctx_stream streams[] = {test_stream_create(0), test_stream_create(0)};

    launch->setCudaStream(&streams[0]);
    launch->setCudaSpecialStream(&streams[1]);
    CHECK(*launch->getCudaStream() == streams[0]);
    CHECK(*launch->getCudaSpecialStream() == streams[1]);
    CHECK(throws("null", [&] { launch->setCudaStream(nullptr); }));
    LaunchContext::releaseBuffers();
    std::for_each(std::begin(streams), std::end(streams), test_stream_destroy);
}

static void a_handle_is_made_once()
{
    static int made;
    static const gpuctx_attachment_type type = {sizeof type,
                                                [](gpuctx *, void *, void **object) {
                                                    made++;
                                                    *object = &made;
                                                    return GPUCTX_OK;
                                                },
                                                nullptr, nullptr};

    for (int call = 0; call < 2; call++)
        CHECK(LaunchContext::defaultContext()->getHandle(type) == &made);
    CHECK_THAT(made, ==, 1);
}

/* The kernel's arguments are the total and a number. Any other order leaves another total. */
static void launch_fold(unsigned *total, unsigned number, unsigned blocks = 1)
{
    static const gpuctx_host_kernel fold = {
        "fold", [](void *const *arguments) {
            unsigned *total = *static_cast<unsigned **>(arguments[0]);
            *total = 31 * *total + *static_cast<unsigned *>(arguments[1]);
        }};
    const gpuctx_argument arguments[] = {GPUCTX_ARGUMENT(total), GPUCTX_ARGUMENT(number)};
    gpuctx_launch launch{};

    launch.host = &fold;
    std::fill_n(launch.grid, 3, 1);
    std::fill_n(launch.block, 3, 1);
    launch.grid[0] = blocks;
    launch.arguments = arguments;
    launch.argument_count = 2;
    LaunchContext::defaultContext()->launch(launch);
}

/* Gives how many of its launches went through a graph. */
static size_t fold_and_check(unsigned steps, unsigned launches_per_step)
{
    const LaunchContext *launch = LaunchContext::defaultContext();
    const size_t before = graph_launches();
    unsigned expected = 0;
    unsigned number = 0;

    *static_cast<unsigned *>(launch->getScalarPointer()) = 0;
    for (unsigned step = 0; step < steps; step++) {
        for (unsigned i = 0; i < launches_per_step; i++) {
            launch_fold(static_cast<unsigned *>(launch->getScalarPointer()), ++number);
            expected = 31 * expected + number;
        }
        launch->synchronize();
        CHECK_THAT(*static_cast<unsigned *>(launch->getScalarPointer()), ==, expected);
    }
    return graph_launches() - before;
}

static void launches_in_a_burst_run_in_order_through_a_graph()
{
    test_needs_host("its kernel is a host function");
    test_stop_burst_clock();
    CHECK_THAT(fold_and_check(20, 5), ==, 0);

    gpuctxx::burst burst;
    CHECK_THAT(fold_and_check(20, 5), >, 50);
    burst.end();
}

static void a_refused_launch_throws_and_the_burst_goes_on()
{
    test_needs_host("its kernel is a host function");
    test_stop_burst_clock();
    gpuctxx::burst burst;

    CHECK(throws("fold", [] { launch_fold(nullptr, 0, 0); }));
    CHECK_THAT(fold_and_check(20, 5), >, 50);
    burst.end();
}

static void a_thread_keeps_its_buffers_on_each_device()
{
    test_needs_devices(2);
    const LaunchContext *launch = LaunchContext::defaultContext();
    const void *on_first = launch->getReductionPointer();

    CHECK_THAT(AffinityManager::numberOfDevices(), >=, 2);
    AffinityManager::setCurrentDevice(1);
    CHECK_THAT(AffinityManager::currentDeviceId(), ==, 1);
    CHECK_THAT(launch->getDeviceID(), ==, 1);
    CHECK(launch->getReductionPointer() != on_first);
    AffinityManager::setCurrentDevice(0);
    CHECK(launch->getReductionPointer() == on_first);
}

static void only_available_devices_are_used()
{
    test_needs_devices(3);
    AffinityManager::setAvailableDevices({1, 2});
    CHECK_THAT(AffinityManager::currentDeviceId(), ==, 1);
    AffinityManager::setCurrentDevice(2);
    CHECK(throws("devices", [] { AffinityManager::setCurrentDevice(0); }));
    CHECK(throws("devices", [] { AffinityManager::setAvailableDevices({0}); }));
}

TEST_MAIN(TEST_CASE(resources_are_made_on_first_use_and_released),
          TEST_CASE(the_host_writes_the_scalar_also_after_a_release),
          TEST_CASE(a_scalar_that_c_code_made_is_replaced_by_a_pinned_one),
          TEST_CASE(copies_share_everything_and_outlive_the_original),
          TEST_CASE(a_move_hands_everything_over), TEST_CASE(assigning_to_itself_changes_nothing),
          TEST_CASE(assignment_follows_to_another_device),
          TEST_CASE(the_constructor_borrows_or_owns),
          TEST_CASE(a_constructor_that_throws_takes_nothing),
          TEST_CASE(setters_borrow_until_ownership_is_triggered),
          TEST_CASE(giving_up_ownership_leaves_the_buffers_to_the_caller),
          TEST_CASE(a_raised_error_comes_from_the_next_sync),
          TEST_CASE(the_default_context_gives_the_threads_buffers),
          TEST_CASE(swapped_buffers_serve_until_they_are_swapped_out_or_destroyed),
          TEST_CASE(streams_that_are_set_are_borrowed), TEST_CASE(a_handle_is_made_once),
          TEST_CASE(launches_in_a_burst_run_in_order_through_a_graph),
          TEST_CASE(a_refused_launch_throws_and_the_burst_goes_on),
          TEST_CASE(a_thread_keeps_its_buffers_on_each_device),
          TEST_CASE(only_available_devices_are_used))
