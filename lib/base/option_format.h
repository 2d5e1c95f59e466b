/* Option values written out. */
#ifndef GX_BASE_OPTION_FORMAT_H
#define GX_BASE_OPTION_FORMAT_H

#include "base/option_table.h"

/* Writes the one spelling of `value`, which parses back to exactly that value. Not for paths. */
void gx_option_format(const gx_option_spec *spec, uint64_t value, char text[GX_OPTION_TEXT_SIZE]);

#endif
