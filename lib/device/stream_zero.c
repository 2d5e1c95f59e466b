#include "device/stream_zero.h"

#include "backend/stream_entries.h"

gx_backend gx_bare_driver;

bool gx_stream_zero_is_usable(void)
{
    int state = GX_CAPTURE_NONE;
    return gx_bare_driver.capture_status(GX_STREAM_LEGACY, &state) != GX_CAPTURE_IMPLICIT;
}

typedef struct detour {
    gx_driver_context previous;
    bool taken;
} detour;

static gx_code enter(gpuctx_stream *stream, detour *way)
{
    gx_driver_context green = gx_green_context_of(*stream);
    if (!green)
        return gx_stream_zero_is_usable() ? GX_SUCCESS : GX_CAPTURE_IMPLICIT;
    *stream = GX_STREAM_LEGACY;
    gx_code code = gx_bare_driver.context_get_current(&way->previous);
    if (code != GX_SUCCESS || way->previous == green)
        return code;
    code = gx_bare_driver.context_set_current(green);
    way->taken = code == GX_SUCCESS;
    return code;
}

static void leave(const detour *way)
{
    if (way->taken)
        (void)gx_bare_driver.context_set_current(way->previous);
}

/* clang-format off */
#define ENTRIES(X)                                                                                 \
    GX_STREAM_WORK_ENTRIES(X)                                                                      \
    X(stream_id, (gpuctx_stream stream, gx_id *a), (stream, a))                                    \
    X(stream_green_context, (gpuctx_stream stream, gx_driver_context *a), (stream, a))
/* clang-format on */

#define DEFINE(name, parameters, arguments)                                                        \
    static gx_code name parameters                                                                 \
    {                                                                                              \
        detour way __attribute__((cleanup(leave))) = {0};                                          \
        gx_code code = gx_is_stream_zero(stream) ? enter(&stream, &way) : GX_SUCCESS;              \
        return code == GX_SUCCESS ? gx_bare_driver.name arguments : code;                          \
    }

ENTRIES(DEFINE)

#define INSTALL(name, ...) gx_driver.name = name;

void gx_stream_zero_install(void)
{
    gx_bare_driver = gx_driver;
    ENTRIES(INSTALL)
}
