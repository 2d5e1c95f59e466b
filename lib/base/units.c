#include "base/units.h"

#include <stdio.h>

gx_size_text gx_size(size_t bytes)
{
    static const char units[][4] = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    gx_size_text size;
    if (bytes < GX_KIB) {
        (void)snprintf(size.text, sizeof size.text, "%zu B", bytes);
        return size;
    }
    size_t unit = 0;
    for (; bytes >= GX_MIB; bytes >>= 10)
        unit++;
    /* Integers only: the locale must not change the decimal point. */
    unsigned hundredths = (unsigned)((bytes * 100 + 512) / 1024);
    (void)snprintf(size.text, sizeof size.text, "%u.%02u %s", hundredths / 100, hundredths % 100,
                   units[unit]);
    return size;
}
