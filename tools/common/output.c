#include "output.h"

#include <errno.h>
#include <gpuctx/library.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool output_error(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "%s: ", program_invocation_short_name);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    return false;
}

bool output_about(const char *word, const char *help)
{
    if (strcmp(word, "--version") == 0)
        printf("libgpuctx %s\n", gpuctx_version());
    else if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0)
        fputs(help, stdout);
    else
        return false;
    return true;
}

static bool write_all(const gx_text *text, const char *path)
{
    errno = ENOMEM;
    FILE *file = NULL;
    if (!text->failed)
        file = path ? fopen(path, "w") : stdout;
    if (!file)
        return false;
    bool written = fwrite(text->data, 1, text->length, file) == text->length;
    return (path ? fclose(file) : fflush(file)) == 0 && written;
}

bool output_write(gx_text *text, const char *path)
{
    bool written = write_all(text, path) ||
                   output_error("cannot write %s: %s", path ? path : "stdout", strerror(errno));
    free(text->data);
    return written;
}
