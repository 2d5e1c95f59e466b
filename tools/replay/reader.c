#include "reader.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

typedef struct record_form {
    const char *word;
    record_kind kind;
    const char *fields[6];
} record_form;

static const record_form plain_forms[] = {
    {"a", RECORD_ALLOC, {"ID", "BYTES"}}, {"f", RECORD_FREE, {"ID"}}, {0}};

static const record_form version_1_forms[] = {
    {"a", RECORD_ALLOC, {"ID", "BYTES", "CONTEXT", "DEVICE", "ALIGNMENT"}},
    {"p", RECORD_PINNED, {"ID", "BYTES", "CONTEXT", "DEVICE", "ALIGNMENT"}},
    {"f", RECORD_FREE, {"ID", "CONTEXT"}},
    {"l", RECORD_LABEL, {"CONTEXT", "LABEL"}},
    {"x", RECORD_CONTEXT_END, {"CONTEXT"}},
    {"end", RECORD_END, {0}},
    {0}};

/* The message quotes the file, so only printable ASCII gets into it. */
__attribute__((format(printf, 2, 3))) static bool fail(trace_reader *reader, const char *format,
                                                       ...)
{
    bool cut = reader->lines.unterminated && !ferror(reader->lines.file);
    int start = snprintf(reader->error, sizeof reader->error, "%s",
                         cut ? "the line has no end and looks cut off: " : "");
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(reader->error + start, sizeof reader->error - (size_t)start, format, arguments);
    va_end(arguments);
    for (char *at = reader->error; *at; at++)
        if (*at < ' ' || *at > '~')
            *at = '?';
    return false;
}

static bool read_number(trace_reader *reader, const char *name, const char *word, uint64_t most,
                        uint64_t *number)
{
    if (word[strspn(word, "0123456789")])
        return fail(reader, "%s is `%.40s`, but must be a whole number in digits alone", name,
                    word);
    errno = 0;
    *number = strtoull(word, NULL, 10);
    if (errno || *number > most)
        return fail(reader, "%s is %.40s, but can be %" PRIu64 " at most", name, word, most);
    return true;
}

static bool read_label(trace_reader *reader, const char *word, char *label)
{
    const char *end = strchr(word + 1, '"');
    if (word[0] != '"' || !end || end[1])
        return fail(reader, "LABEL must stand in double quotes, with \\x22 for one inside it");
    for (size_t length = 0; ++word < end; length++) {
        if (length == GPUCTX_MAX_LABEL)
            return fail(reader, "LABEL is longer than %d bytes", GPUCTX_MAX_LABEL);
        label[length] = *word;
        if (*word != '\\')
            continue;
        if (word[1] != 'x' || !isxdigit((unsigned char)word[2]) ||
            !isxdigit((unsigned char)word[3]) || (word[2] == '0' && word[3] == '0'))
            return fail(reader, "a backslash in LABEL must start an escape from \\x01 to \\xff");
        label[length] = (char)strtoul((char[]){word[2], word[3], '\0'}, NULL, 16);
        word += 3;
    }
    return true;
}

static bool read_field(trace_reader *reader, const char *name, const char *word,
                       trace_record *record)
{
    switch (name[0]) {
    case 'I':
        return read_number(reader, name, word, UINT64_MAX, &record->id);
    case 'B':
        return read_number(reader, name, word, SIZE_MAX, &record->bytes);
    case 'C':
        return read_number(reader, name, word, UINT32_MAX, &record->context);
    case 'D':
        return read_number(reader, name, word, TRACE_DEVICES - 1, &record->device);
    case 'A':
        if (!read_number(reader, name, word, 1 << 30, &record->alignment))
            return false;
        return __builtin_popcountll(record->alignment) == 1 ||
               fail(reader, "%s is %.40s, but must be a power of two", name, word);
    default:
        return read_label(reader, word, record->label);
    }
}

static bool read_record(trace_reader *reader, trace_record *record)
{
    const line_source *line = &reader->lines;
    const record_form *form = reader->version ? version_1_forms : plain_forms;
    while (form->word && strcmp(form->word, line->words[0]) != 0)
        form++;
    if (!form->word)
        return fail(reader, "`%.40s` starts no record; %s", line->words[0],
                    reader->version ? "a line starts with a, p, f, l, x or end"
                                    : "without the header `gpuctx-trace 1`, a line is "
                                      "`a ID BYTES` or `f ID`");
    *record = (trace_record){.kind = form->kind, .context = 1, .alignment = 1};
    size_t at = 1;
    for (const char *const *name = form->fields; *name; name++, at++) {
        if (at == line->count)
            return fail(reader, "%s is missing from the `%s` record", *name, form->word);
        if (!read_field(reader, *name, line->words[at], record))
            return false;
    }
    if (at < line->count)
        return fail(reader, "`%.40s` follows a complete `%s` record%s", line->words[at], form->word,
                    reader->version ? "" : "; is the header `gpuctx-trace 1` missing?");
    reader->ended = form->kind == RECORD_END;
    /* The library ends every line. People often do not, so a plain file gets the benefit. */
    if (line->unterminated && !reader->ended) {
        if (reader->version)
            return fail(reader, "its last number may be incomplete; delete the line");
        reader->doubtful_line = line->number;
    }
    return true;
}

static bool read_header(trace_reader *reader)
{
    const line_source *line = &reader->lines;
    if (line->count != 2)
        return fail(reader, "the header must be `gpuctx-trace VERSION`");
    if (!read_number(reader, "VERSION", line->words[1], UINT32_MAX, &reader->version))
        return false;
    return reader->version == TRACE_VERSION ||
           fail(reader, "the trace has version %" PRIu64 ", and this program reads version %d",
                reader->version, TRACE_VERSION);
}

static bool next_line(trace_reader *reader)
{
    if (lines_next(&reader->lines))
        return !reader->lines.fault || fail(reader, "%s", reader->lines.fault);
    return ferror(reader->lines.file) && fail(reader, "cannot read it: %s", strerror(errno));
}

bool reader_next(trace_reader *reader, trace_record *record)
{
    if (reader->error[0] || !next_line(reader))
        return false;
    bool header = !reader->started && strcmp(reader->lines.words[0], "gpuctx-trace") == 0;
    reader->started = true;
    if (header && !(read_header(reader) && next_line(reader)))
        return false;
    return read_record(reader, record);
}
