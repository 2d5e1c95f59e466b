/* Reading an option back. */
#ifndef TEST_OPTIONS_EXPECT_H
#define TEST_OPTIONS_EXPECT_H

#include "support/support.h"

#include <string.h>

static inline gpuctx_option_info option_info(const char *name)
{
    gpuctx_option_info info = {.struct_size = sizeof info};
    REQUIRE_OK(gpuctx_get_option(name, &info));
    return info;
}

static inline void expect_option(const char *name, const char *value, gpuctx_option_source source)
{
    gpuctx_option_info info = option_info(name);
    if (strcmp(info.value, value) != 0 || info.source != source)
        FAIL("%s is \"%s\" from source %d, not \"%s\" from %d", name, info.value, info.source,
             value, source);
}

#endif
