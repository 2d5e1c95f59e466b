/* Option values as people type them. Nothing here depends on the locale, or allocates. */
#ifndef GX_BASE_OPTION_PARSE_H
#define GX_BASE_OPTION_PARSE_H

#include "base/option_table.h"

/* Whether `text` is NULL, empty or only spaces. */
bool gx_option_blank(const char *text);

/* Whether `text` is the lower-case `word`, but for letter case, - against _, and outer spaces. */
bool gx_option_spells(const char *text, const char *word);

/* False, with `value` unwritten, if the option does not take `text`. A path's value is 0. */
bool gx_option_parse(const gx_option_spec *spec, const char *text, uint64_t *value);

#endif
