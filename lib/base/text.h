/* A string that grows. After the host runs out of memory, `failed` is set and appends do nothing.
 */
#ifndef GX_BASE_TEXT_H
#define GX_BASE_TEXT_H

#include <stdbool.h>
#include <stddef.h>

/* Starts as all zero. The owner frees `data`. */
typedef struct gx_text {
    char *data;
    size_t length, capacity;
    bool failed;
} gx_text;

void gx_text_add(gx_text *text, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Appends a quoted JSON string. Bytes that are not UTF-8 become U+FFFD. */
void gx_text_add_json(gx_text *text, const char *string);

/* The length of the UTF-8 sequence that starts the string, or 0 if it is not valid. */
size_t gx_utf8_length(const char *string);

#endif
