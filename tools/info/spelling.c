/* The library ignores a variable that it does not know, so this is where a slip shows. */
#include "survey.h"

#include "base/units.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum { NAME_SIZE = 96 };

/* Insertions, deletions and replacements, whatever the letter case. */
static size_t distance(const char *typed, const char *known)
{
    size_t row[NAME_SIZE], length = strlen(known);
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (; *typed; typed++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t replaced = diagonal + (toupper((unsigned char)*typed) != known[j - 1]);
            diagonal = row[j];
            row[j] = gx_min(replaced, gx_min(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

static size_t find_nearest(const char *typed, char nearest[NAME_SIZE])
{
    size_t least = SIZE_MAX;
    for (size_t index = 0; gpuctx_option_name(index); index++) {
        char known[NAME_SIZE];
        (void)snprintf(known, sizeof known, "GPUCTX_%s", gpuctx_option_name(index));
        for (char *at = known; *at; at++)
            *at = (char)toupper(*at);
        size_t edits = distance(typed, known);
        if (edits < least) {
            least = edits;
            memcpy(nearest, known, NAME_SIZE);
        }
    }
    return least;
}

static void check_variable(const char *entry, gx_text *problems)
{
    char typed[NAME_SIZE] = "", nearest[NAME_SIZE] = "";
    for (size_t i = 0; i < NAME_SIZE - 1 && entry[i] && entry[i] != '='; i++)
        typed[i] = isprint((unsigned char)entry[i]) ? entry[i] : '?';
    size_t edits = find_nearest(typed, nearest);
    bool prefixed = strncasecmp(typed, "GPUCTX_", strlen("GPUCTX_")) == 0;
    if (strcmp(typed, nearest) == 0 || (!prefixed && edits > 2))
        return;
    gx_text_add(problems, "%s names no option, and is ignored", typed);
    if (edits <= 3)
        gx_text_add(problems, "; did you mean %s?", nearest);
    gx_text_add(problems, "\n");
}

void survey_check_spelling(gx_text *problems)
{
    for (char **entry = environ; *entry; entry++)
        check_variable(*entry, problems);
}
