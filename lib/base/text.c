#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static bool make_room(gx_text *text, size_t extra)
{
    size_t needed = text->length + extra + 1;
    if (needed <= text->capacity)
        return true;
    char *data = realloc(text->data, 2 * needed);
    if (!data)
        return false;
    text->data = data;
    text->capacity = 2 * needed;
    return true;
}

void gx_text_add(gx_text *text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (text->failed || length < 0 || !make_room(text, (size_t)length)) {
        text->failed = true;
        return;
    }
    va_start(arguments, format);
    (void)vsnprintf(text->data + text->length, (size_t)length + 1, format, arguments);
    va_end(arguments);
    text->length += (size_t)length;
}

size_t gx_utf8_length(const char *string)
{
    static const unsigned least[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)string;
    if (bytes[0] < 0x80)
        return 1;
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8)
        return 0;
    size_t length = 2U + (bytes[0] >= 0xe0) + (bytes[0] >= 0xf0);
    unsigned point = bytes[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (bytes[i] & 0x3fU);
    }
    bool surrogate = point >= 0xd800 && point <= 0xdfff;
    return point < least[length] || point > 0x10ffff || surrogate ? 0 : length;
}

void gx_text_add_json(gx_text *text, const char *string)
{
    gx_text_add(text, "\"");
    while (*string) {
        size_t length = gx_utf8_length(string);
        unsigned char first = (unsigned char)*string;
        if (length == 0)
            gx_text_add(text, "\\ufffd");
        else if (first == '"' || first == '\\')
            gx_text_add(text, "\\%c", first);
        else if (first < 0x20)
            gx_text_add(text, "\\u%04x", first);
        else
            gx_text_add(text, "%.*s", (int)length, string);
        string += length ? length : 1;
    }
    gx_text_add(text, "\"");
}
