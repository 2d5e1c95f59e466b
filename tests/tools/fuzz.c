/* A brief, seeded fuzz of the trace reader. TEST_SEED picks other inputs. */
#include "support/support.h"

#include "../../tools/replay/reader.h"

#include <string.h>

enum { ROUNDS = 10000, ROOM = 4096 };

typedef struct input {
    char bytes[ROOM];
    size_t length;
} input;

typedef struct reading {
    size_t records;
    uint64_t digest;
    bool failed;
} reading;

static const char *const seeds[] = {
    "a 0 46504\na 1 11626\nf 0\na 2 0\nf 1\n",
    "gpuctx-trace 1\nl 1 \"a\\x22b\"\na 7 100 1 0 256\np 8 64 2 63 1\nf 7 2\nx 1\nend\n"};

static void check_record(const trace_record *record)
{
    CHECK(record->device < TRACE_DEVICES && record->context <= UINT32_MAX);
    CHECK(record->alignment <= 1 << 30 && __builtin_popcountll(record->alignment) == 1);
    CHECK(record->label[GPUCTX_MAX_LABEL] == '\0');
}

static reading read_all(input *text)
{
    trace_reader reader = {.lines.file = fmemopen(text->bytes, text->length, "rb")};
    REQUIRE(reader.lines.file);
    reading result = {0};
    for (trace_record record; reader_next(&reader, &record); result.records++) {
        check_record(&record);
        uint64_t fields[] = {record.kind,   record.id,        record.bytes,        record.context,
                             record.device, record.alignment, strlen(record.label)};
        for (size_t i = 0; i < TEST_COUNT(fields); i++)
            result.digest = result.digest * 1000003 + fields[i];
    }
    fclose(reader.lines.file);
    result.failed = reader.error[0] != '\0';
    CHECK(reader.lines.number > 0 && reader.lines.number <= text->length + 2);
    for (const char *at = reader.error; *at; at++)
        REQUIRE(*at >= ' ' && *at <= '~');
    return result;
}

static void insert(input *text, size_t at, const char *bytes, size_t length)
{
    if (text->length + length > ROOM)
        return;
    memmove(text->bytes + at + length, text->bytes + at, text->length - at);
    memcpy(text->bytes + at, bytes, length);
    text->length += length;
}

static input seed(size_t round)
{
    input text = {0};
    insert(&text, 0, seeds[round % 2], strlen(seeds[round % 2]));
    return text;
}

static void damage(test_random *random, input *text)
{
    static const char *const pieces[] = {"\"", "\\", "\\x",      "\\x00",    "\r",  "\n", " ", "#",
                                         "-",  "9",  "\xff\xfe", "\xef\xbb", "end", "l",  "x"};
    size_t at = test_random_below(random, text->length);
    const char *piece = pieces[test_random_below(random, TEST_COUNT(pieces))];
    switch (test_random_below(random, 4)) {
    case 0:
        text->bytes[at] = (char)test_random_next(random);
        break;
    case 1:
        text->length = at + 1;
        break;
    case 2:
        insert(text, at, piece, strlen(piece));
        break;
    default:
        for (size_t copies = test_random_size(random, 1, 400); copies > 0; copies--)
            insert(text, at, piece, strlen(piece));
    }
}

static void damaged_traces_read_soundly_or_are_refused(void)
{
    test_random random = test_random_start(0);
    size_t refused = 0;
    for (size_t round = 0; round < ROUNDS && !test_failures(); round++) {
        input text = seed(round);
        for (size_t blows = 1 + test_random_below(&random, 3); blows > 0; blows--)
            damage(&random, &text);
        refused += read_all(&text).failed;
    }
    CHECK(refused > ROUNDS / 2 && refused < ROUNDS - ROUNDS / 50);
}

static void restyle(test_random *random, input *text)
{
    static const char *const gaps[] = {"", " ", "\t", "    "};
    static const char *const ends[] = {"", "\r", " \t", "\n\n", "\r\n \r", " # \"a note"};
    for (size_t at = text->length; at-- > 0;) {
        const char *extra = "";
        if (text->bytes[at] == ' ')
            extra = gaps[test_random_below(random, TEST_COUNT(gaps))];
        if (text->bytes[at] == '\n')
            extra = ends[test_random_below(random, TEST_COUNT(ends))];
        insert(text, at, extra, strlen(extra));
    }
    if (test_random_below(random, 2))
        insert(text, 0, "\xef\xbb\xbf", 3);
}

static void spacing_and_line_ends_change_nothing(void)
{
    test_random random = test_random_start(1);
    for (size_t round = 0; round < ROUNDS / 10; round++) {
        input text = seed(round);
        reading plain = read_all(&text);
        restyle(&random, &text);
        reading styled = read_all(&text);
        REQUIRE(!plain.failed && !styled.failed && plain.records >= 5);
        REQUIRE(styled.records == plain.records && styled.digest == plain.digest);
    }
}

TEST_MAIN(TEST_CASE(damaged_traces_read_soundly_or_are_refused),
          TEST_CASE(spacing_and_line_ends_change_nothing))
