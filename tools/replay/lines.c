#include "lines.h"

static int next_byte(line_source *source)
{
    int byte = getc_unlocked(source->file);
    source->bytes_read += byte != EOF;
    return byte;
}

/* No record starts with these bytes, so a mark that turns out incomplete needs no putting back. */
static int skip_byte_order_mark(line_source *source)
{
    source->encoding = ENCODING_BYTES;
    int first = next_byte(source);
    if (first == 0xef && next_byte(source) == 0xbb && next_byte(source) == 0xbf)
        return ' ';
    if (first == 0xff && next_byte(source) == 0xfe)
        source->encoding = ENCODING_UTF16_LE;
    if (first == 0xfe && next_byte(source) == 0xff)
        source->encoding = ENCODING_UTF16_BE;
    return source->encoding == ENCODING_BYTES ? first : ' ';
}

static int next_unit(line_source *source)
{
    if (source->encoding == ENCODING_UNKNOWN)
        return skip_byte_order_mark(source);
    int first = next_byte(source);
    if (source->encoding == ENCODING_BYTES || first == EOF)
        return first;
    int second = next_byte(source);
    if (second == EOF)
        return EOF;
    int unit = source->encoding == ENCODING_UTF16_LE ? first | second << 8 : first << 8 | second;
    return unit < 0x80 ? unit : 0xff; /* the format is ASCII */
}

/* CR, LF and CRLF each come out as one LF. */
static int next_character(line_source *source)
{
    int character = next_unit(source);
    if (source->after_return && character == '\n')
        character = next_unit(source);
    source->after_return = character == '\r';
    return source->after_return ? '\n' : character;
}

static const char *add_character(line_source *source, size_t position, int character)
{
    if (character == '\0')
        return "it holds a NUL byte, so this is not a text file";
    if (position == 0 && source->count == LINE_MOST_WORDS)
        return "it has too many words";
    if (position == LINE_WORD_SIZE - 1)
        return "a word is too long";
    source->count += position == 0;
    char *word = source->words[source->count - 1];
    word[position] = (char)character;
    word[position + 1] = '\0';
    return NULL;
}

static void read_line(line_source *source)
{
    bool quoted = false, comment = false;
    size_t position = 0;
    source->number++;
    source->count = 0;
    source->fault = NULL;
    int character;
    while (!source->fault && (character = next_character(source)) != EOF && character != '\n') {
        comment |= character == '#' && position == 0;
        quoted ^= character == '"';
        if (comment || (!quoted && (character == ' ' || character == '\t')))
            position = 0;
        else
            source->fault = add_character(source, position++, character);
    }
    source->unterminated = character == EOF;
}

bool lines_next(line_source *source)
{
    do
        read_line(source);
    while (!source->count && !source->fault && !source->unterminated);
    return (source->count || source->fault) && !ferror(source->file);
}
