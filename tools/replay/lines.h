/* Splits a file into lines of words, however an editor saved it, in constant memory. */
#ifndef REPLAY_LINES_H
#define REPLAY_LINES_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

enum { LINE_MOST_WORDS = 8, LINE_WORD_SIZE = 320 };

typedef struct line_source {
    FILE *file;
    enum { ENCODING_UNKNOWN, ENCODING_BYTES, ENCODING_UTF16_LE, ENCODING_UTF16_BE } encoding;
    bool after_return;
    uint64_t bytes_read;

    /* The line just read. A word in quotes keeps them, and the spaces between them. */
    uint64_t number;
    size_t count;
    char words[LINE_MOST_WORDS][LINE_WORD_SIZE];
    bool unterminated;
    const char *fault; /* why it cannot be split, or NULL */
} line_source;

/* Reads the next line that is neither blank nor a comment. False at the end or on a read error. */
bool lines_next(line_source *source);

#endif
