/* What the spy keeps: counts, the armed fault and the armed hook. */
#include "support/internal.h"

#include <inttypes.h>

enum { ENTRY_COUNT = sizeof(gx_backend) / sizeof(void *) };

typedef struct trigger {
    _Atomic int call;
    test_countdown countdown;
} trigger;

_Thread_local int test_unwatched;

static _Atomic uint64_t calls[ENTRY_COUNT];
static _Atomic int64_t live[TEST_ALL_HANDLES];
static _Atomic uint64_t dead_uses_taken, trespasses_taken;

static trigger fault;
static _Atomic gx_code fault_code;
static const char *_Atomic first_failed;

static trigger hook;
static void (*hook_fn)(void *arg);
static void *hook_arg;

static _Atomic bool stall_reached, stall_over;

static bool is_among(int call, const int *group, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (group[i] == call)
            return true;
    return false;
}

static bool is_in_group(int call, int group)
{
    static const int undoing[] = {
        CALL(stream_destroy), CALL(event_destroy),       CALL(device_free),
        CALL(pinned_free),    CALL(range_free),          CALL(piece_release),
        CALL(pages_unmap),    CALL(graph_destroy),       CALL(exec_destroy),
        CALL(capture_end),    CALL(context_set_current), CALL(capture_mode_exchange)};
    static const int allocating[] = {CALL(device_alloc), CALL(managed_alloc), CALL(pinned_alloc),
                                     CALL(piece_create)};
    static const int waiting[] = {CALL(context_sync), CALL(stream_sync), CALL(event_sync),
                                  CALL(device_free), CALL(pinned_free)};
    switch (group) {
    case ANY_CALL:
        return true;
    case ANY_FORWARD_CALL:
        return !is_among(call, undoing, TEST_COUNT(undoing));
    case ANY_ALLOCATION:
        return is_among(call, allocating, TEST_COUNT(allocating));
    case ANY_WAIT:
        return is_among(call, waiting, TEST_COUNT(waiting));
    default:
        return call == group;
    }
}

static bool fires(trigger *armed, int call)
{
    return atomic_load_explicit(&armed->countdown.armed, memory_order_acquire) &&
           is_in_group(call, armed->call) && test_countdown_fires(&armed->countdown);
}

gx_code test_spy_on_call(int call, const char *name)
{
    if (test_unwatched)
        return GX_SUCCESS;
    atomic_fetch_add_explicit(&calls[call], 1, memory_order_relaxed);
    if (fires(&hook, call))
        hook_fn(hook_arg);
    if (!fires(&fault, call))
        return GX_SUCCESS;
    const char *none = NULL;
    atomic_compare_exchange_strong(&first_failed, &none, name);
    return fault_code;
}

uint64_t test_calls(int call)
{
    uint64_t sum = 0;
    for (int entry = 0; entry < ENTRY_COUNT; entry++)
        sum += is_in_group(entry, call) ? calls[entry] : 0;
    return sum;
}

void test_fail_call(int call, uint64_t nth, gx_code code, test_repeat repeat)
{
    test_stop_failing_calls();
    fault.call = call;
    fault_code = code;
    test_countdown_arm(&fault.countdown, nth, repeat);
}

const char *test_stop_failing_calls(void)
{
    fault.countdown.armed = false;
    return atomic_exchange(&first_failed, NULL);
}

void test_before_call(int call, uint64_t nth, void (*fn)(void *arg), void *arg)
{
    hook.countdown.armed = false;
    hook.call = call;
    hook_fn = fn;
    hook_arg = arg;
    test_countdown_arm(&hook.countdown, nth, TEST_ONCE);
}

static bool becomes_true(_Atomic bool *flag, double milliseconds)
{
    double start = test_now_ms();
    while (!*flag && test_keep_waiting(start, milliseconds))
        continue;
    return *flag;
}

static void stall(void *unused)
{
    (void)unused;
    stall_reached = true;
    if (!becomes_true(&stall_over, 2 * TEST_PATIENCE_MS))
        FAIL("a stalled backend call was not let go in time");
    stall_reached = false;
}

void test_stall_call(int call, uint64_t nth)
{
    stall_over = false;
    test_before_call(call, nth, stall, NULL);
}

bool test_await_stall(void)
{
    return becomes_true(&stall_reached, TEST_PATIENCE_MS);
}

bool test_spy_is_stalling(void)
{
    return stall_reached;
}

/* Waits for the thread to leave, so that the next stall cannot catch it again. */
void test_end_stall(void)
{
    hook.countdown.armed = false;
    stall_over = true;
    double start = test_now_ms();
    while (stall_reached && test_keep_waiting(start, TEST_PATIENCE_MS))
        continue;
}

int64_t test_live(test_handle_kind kind)
{
    if (kind != TEST_ALL_HANDLES)
        return live[kind];
    int64_t sum = 0;
    for (size_t i = 0; i < TEST_ALL_HANDLES; i++)
        sum += live[i];
    return sum;
}

void test_adjust_live(test_handle_kind kind, int64_t change)
{
    atomic_fetch_add_explicit(&live[kind], change, memory_order_relaxed);
}

uint64_t test_take_trespasses(void)
{
    uint64_t total = gx_host_trespasses();
    return total - atomic_exchange(&trespasses_taken, total);
}

uint64_t test_take_dead_uses(void)
{
    uint64_t total = gx_host_dead_uses();
    return total - atomic_exchange(&dead_uses_taken, total);
}

void test_spy_check_leaks(void)
{
    static const char *const names[TEST_ALL_HANDLES] = {
        "streams", "events",       "device buffers", "pinned buffers",   "ranges",
        "pieces",  "mapped pages", "graphs",         "graph executables"};
    for (size_t i = 0; i < TEST_ALL_HANDLES; i++)
        if (live[i] != 0)
            FAIL("%" PRId64 " %s are left after shutdown", (int64_t)live[i], names[i]);
}

void test_spy_disarm(void)
{
    test_stop_failing_calls();
    test_end_stall();
}

void test_spy_reset(void)
{
    if (test_backend_works()) {
        int mode = GX_MODE_GLOBAL;
        gx_driver.context_set_current(NULL);
        gx_driver.capture_mode_exchange(&mode);
    }
    for (size_t i = 0; i < ENTRY_COUNT; i++)
        calls[i] = 0;
    for (size_t i = 0; i < TEST_ALL_HANDLES; i++)
        live[i] = 0;
    dead_uses_taken = gx_host_dead_uses();
    trespasses_taken = gx_host_trespasses();
}
