/* gpuctx-info: what the library would find if it started here. */
#include "../common/output.h"
#include "survey.h"

#include <stdlib.h>
#include <string.h>

enum { HEALTHY, HAS_PROBLEMS, FAILED };

static const char help[] =
    "Usage: gpuctx-info [--json]\n"
    "Prints libgpuctx's version, backend, devices and options, and what is wrong with them.\n"
    "The exit status is 0 if nothing is, 1 if something is, and 2 after an error.\n";

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        if (output_about(argv[i], help))
            return 0;
        if (strcmp(argv[i], "--json") != 0) {
            output_error("there is no option %s; see --help", argv[i]);
            return FAILED;
        }
    }
    static survey found;
    survey_take(&found);
    gx_text out = {.failed = found.problems.failed};
    (argc > 1 ? survey_write_json : survey_write_text)(&found, &out);
    free(found.problems.data);
    if (!output_write(&out, NULL))
        return FAILED;
    return found.problems.length ? HAS_PROBLEMS : HEALTHY;
}
