/* What the programs print alike. */
#ifndef TOOLS_OUTPUT_H
#define TOOLS_OUTPUT_H

#include "base/text.h"

/* Writes a line to stderr, after the program's name. Returns false. */
bool output_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Answers `word` if it asks for help or the version. */
bool output_about(const char *word, const char *help);

/* Writes the text to a file, or to stdout if `path` is NULL, and frees it. */
bool output_write(gx_text *text, const char *path);

#endif
