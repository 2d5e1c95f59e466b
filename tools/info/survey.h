/* What gpuctx-info finds, and the ways to show it. */
#ifndef INFO_SURVEY_H
#define INFO_SURVEY_H

#include "base/text.h"

#include <gpuctx/gpuctx.h>

enum { MOST_OPTIONS = 64, MOST_DEVICES = 64 };

typedef struct survey {
    const char *backend; /* NULL if its variable is bad */
    size_t option_count, device_count;
    gpuctx_option_info options[MOST_OPTIONS]; /* without `takes` where the variable is bad */
    gpuctx_device_info devices[MOST_DEVICES];
    gx_text problems; /* a line each */
} survey;

void survey_take(survey *found);

/* Adds a line for each variable that looks meant for the library but names no option. */
void survey_check_spelling(gx_text *problems);

void survey_write_text(const survey *found, gx_text *out);
void survey_write_json(const survey *found, gx_text *out);

#endif
