/* gpuctx-replay: would this trace fit? */
#include "../common/output.h"
#include "arguments.h"
#include "player.h"

#include <errno.h>
#include <gpuctx/gpuctx.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FITS, DOES_NOT_FIT, FAILED };
enum { PROGRESS_RECORDS = 100000 };

typedef struct progress {
    uint64_t file_bytes; /* 0 for a pipe */
    uint64_t next;       /* the record to report at */
    bool terminal, shown;
} progress;

static void progress_show(progress *bar, uint64_t records, uint64_t bytes)
{
    fprintf(stderr, "%s%" PRIu64 " records", bar->terminal ? "\r" : "", records);
    if (bar->file_bytes && bytes <= bar->file_bytes)
        fprintf(stderr, ", %" PRIu64 "%%", 100 * bytes / bar->file_bytes);
    fputs(bar->terminal ? "" : "\n", stderr);
    bar->shown = true;
    /* A log gets ever fewer lines. */
    bar->next += PROGRESS_RECORDS + (bar->terminal ? 0 : records / 4);
}

static void warn_of_doubts(const trace_reader *reader, const char *name)
{
    if (reader->doubtful_line)
        output_error("%s:%" PRIu64 ": warning: the line has no end, so it may be cut off", name,
                     reader->doubtful_line);
    if (reader->version && !reader->ended)
        output_error("%s: warning: there is no `end` line: the program was killed or still runs, "
                     "and its last records are missing",
                     name);
}

static bool play(FILE *file, progress *bar, trace_player *player)
{
    findings *found = &player->found;
    trace_reader reader = {.lines.file = file};
    gpuctx_status status = GPUCTX_OK;
    for (trace_record record; status == GPUCTX_OK && reader_next(&reader, &record);) {
        status = player_play(player, &record);
        if (found->records == bar->next)
            progress_show(bar, found->records, reader.lines.bytes_read);
    }
    player_finish(player);
    if (bar->terminal && bar->shown)
        fputs("\r\033[K", stderr);
    if (status == GPUCTX_ERR_NO_MEMORY) {
        found->failed_line = reader.lines.number;
        return true;
    }
    if (status != GPUCTX_OK || reader.error[0])
        return output_error("%s:%" PRIu64 ": %s%s", found->file, reader.lines.number,
                            reader.doubtful_line ? "the line has no end and looks cut off: " : "",
                            status == GPUCTX_OK ? reader.error : found->failure);
    if (!reader.started)
        return output_error("%s: the trace is empty", found->file);
    warn_of_doubts(&reader, found->file);
    return true;
}

static bool check_and_play(FILE *file, const arguments *given, trace_player *player)
{
    struct stat input = {0}, chart;
    (void)fstat(fileno(file), &input);
    if (given->svg && stat(given->svg, &chart) == 0 && S_ISREG(chart.st_mode) &&
        chart.st_ino == input.st_ino && chart.st_dev == input.st_dev)
        return output_error("--svg %s would overwrite the trace", given->svg);
    int devices; /* a bad variable is no fault of the trace's first line */
    if (gpuctx_device_count(&devices) != GPUCTX_OK)
        return output_error("%s", gpuctx_last_error());
    progress bar = {.file_bytes = S_ISREG(input.st_mode) ? (uint64_t)input.st_size : 0,
                    .next = given->quiet ? UINT64_MAX : PROGRESS_RECORDS,
                    .terminal = isatty(STDERR_FILENO)};
    return play(file, &bar, player);
}

static bool show(const findings *found, const arguments *given)
{
    gx_text summary = {0}, chart = {0};
    (given->json ? findings_write_json : findings_write_text)(found, &summary);
    if (!output_write(&summary, NULL))
        return false;
    if (!given->svg)
        return true;
    findings_write_svg(found, &chart);
    return output_write(&chart, given->svg);
}

int main(int argc, char **argv)
{
    arguments given = {0};
    if (argc < 1 || !arguments_read(argv, &given))
        return FAILED;
    if (given.done)
        return 0;
    bool piped = strcmp(given.trace, "-") == 0;
    FILE *file = piped ? stdin : fopen(given.trace, "rb");
    if (!file) {
        output_error("cannot read %s: %s", given.trace, strerror(errno));
        return FAILED;
    }
    static trace_player player;
    player.found.file = piped ? "stdin" : given.trace;
    bool played = check_and_play(file, &given, &player);
    fclose(file);
    if (!played || !show(&player.found, &given))
        return FAILED;
    return player.found.failed_line ? DOES_NOT_FIT : FITS;
}
