/* The command line. */
#ifndef REPLAY_ARGUMENTS_H
#define REPLAY_ARGUMENTS_H

#include <stdbool.h>

typedef struct arguments {
    const char *trace, *svg;
    bool json, quiet;
    bool done; /* it asked for help or the version, and got it */
} arguments;

/* Sets the library's options too. False, after a message, if the command line is wrong. */
bool arguments_read(char **argv, arguments *given);

#endif
