/* These suites call the table itself, and check the same contract on both backends. */
#ifndef TEST_BACKEND_COMMON_H
#define TEST_BACKEND_COMMON_H

#include "support/support.h"

#define CHECK_CODE(call, code) CHECK_THAT(gx_driver.call, ==, code)
#define DO(call) REQUIRE(CHECK_CODE(call, GX_SUCCESS))

/* Long enough for work that is wrongly free to run to finish. */
#define SETTLE_MS 30

#define ON_DEVICE ((gx_place){.device = 0})
#define ON_HOST ((gx_place){.device = 0, .on_host = true})

static inline gpuctx_stream start_with_stream(void)
{
    test_use_device(0);
    return test_stream_create(0);
}

static inline gx_device_properties properties_of_first(void)
{
    gx_device_properties properties;
    test_use_device(0);
    DO(device_properties(0, &properties));
    return properties;
}

static inline gpuctx_native_event new_event(bool timed)
{
    gpuctx_native_event event = NULL;
    DO(event_create(timed, &event));
    return event;
}

/* Something for a query to wait for, which needs no host callback. */
static inline void touch(gpuctx_stream stream, void *buffer)
{
    DO(fill(buffer, 1, 1, stream));
}

/* A buffer that has been filled once: a stream must not be held during the first fill. */
static inline char *warm_buffer(gpuctx_stream stream, size_t bytes)
{
    char *buffer = test_buffer_create(GX_DEVICE, 0, bytes);
    DO(fill(buffer, 0, bytes, stream));
    DO(stream_sync(stream));
    return buffer;
}

#endif
