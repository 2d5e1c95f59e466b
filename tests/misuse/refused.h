#ifndef TEST_REFUSED_H
#define TEST_REFUSED_H

#include "faults/scene.h"

/* The call, written out as gpuctx_name(...), is GPUCTX_ERR_INVALID with a message that starts with
 * its name and goes on to a cause, and `s`, which holds all outputs, is unchanged. */
#define REFUSED(call) (remember_scene(), check_refused(TEST_HERE, #call, (call)))

/* No enumeration has these values. */
#define TOO_HIGH 99
#define NEGATIVE (-1)

extern scene s;

void remember_scene(void);
void check_refused(const char *file, int line, const char *text, gpuctx_status status);

/* Checks that the refusals did no harm, and closes `s`. */
void finish_scene(void);

#endif
