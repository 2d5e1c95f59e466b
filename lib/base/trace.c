/* Writes the trace format that docs/tools.md specifies. */
#include "base/trace.h"

#include "base/error.h"
#include "base/options.h"
#include "base/text.h"
#include "base/wait.h"

#include <errno.h>
#include <fcntl.h>
#include <gpuctx/context.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { BUFFER_SIZE = 64 * 1024, LONGEST_LINE = 4 * GPUCTX_MAX_LABEL + 64 };

static gx_lock lock = GX_LOCK(GX_RANK_LEAF);

/* The process that is recording, or 0. */
static _Atomic pid_t writer;

static struct {
    int fd;
    int error; /* of the first write that failed; nothing is written after it */
    size_t length;
    char *buffer;         /* whole lines only, so a killed process leaves a readable file */
    struct stat finished; /* the file as the last stop left it */
} trace;

static bool recording(void)
{
    return atomic_load_explicit(&writer, memory_order_relaxed) != 0;
}

static void flush(void)
{
    GX_NO_CANCEL();
    for (size_t done = 0; done < trace.length && !trace.error;) {
        ssize_t written = write(trace.fd, trace.buffer + done, trace.length - done);
        if (written > 0)
            done += (size_t)written;
        else if (written == 0 || errno != EINTR)
            trace.error = written == 0 ? EIO : errno;
    }
    trace.length = 0;
}

static void append(const char *line)
{
    size_t length = strlen(line);
    if (trace.length + length > BUFFER_SIZE)
        flush();
    memcpy(trace.buffer + trace.length, line, length);
    trace.length += length;
}

__attribute__((format(printf, 1, 2))) static void record(const char *format, ...)
{
    if (!recording())
        return;
    char line[LONGEST_LINE];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    gx_lock_take(&lock);
    if (recording())
        append(line);
    gx_lock_drop(&lock);
}

static gx_text expand_process_id(const char *pattern)
{
    gx_text path = {0};
    for (const char *mark; (mark = strstr(pattern, "%p")); pattern = mark + 2)
        gx_text_add(&path, "%.*s%ld", (int)(mark - pattern), pattern, (long)getpid());
    gx_text_add(&path, "%s", pattern);
    return path;
}

static gpuctx_status fail_file(const char *path)
{
    char cause[128];
    return gx_fail(GPUCTX_ERR_INVALID, "option `trace`: cannot write \"%s\": %s", path,
                   strerror_r(errno, cause, sizeof cause));
}

/* Empties the file, unless this process wrote it before a shutdown: then it goes on. */
static gpuctx_status claim_file(const char *path)
{
    struct stat file;
    struct flock whole = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    if (fstat(trace.fd, &file) != 0)
        return fail_file(path);
    if (S_ISREG(file.st_mode)) {
        if (fcntl(trace.fd, F_SETLK, &whole) != 0 && (errno == EAGAIN || errno == EACCES))
            return gx_fail(GPUCTX_ERR_STATE,
                           "option `trace`: another process is writing \"%s\"; "
                           "put %%p in the name to give each process its own file",
                           path);
        if (file.st_size > 0 && file.st_size == trace.finished.st_size &&
            file.st_ino == trace.finished.st_ino && file.st_dev == trace.finished.st_dev)
            return GPUCTX_OK;
        if (ftruncate(trace.fd, 0) != 0)
            return fail_file(path);
    }
    append("gpuctx-trace 1\n");
    flush();
    errno = trace.error;
    return trace.error ? fail_file(path) : GPUCTX_OK;
}

static gpuctx_status open_file(const char *path)
{
    trace.error = 0;
    trace.fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (trace.fd < 0)
        return fail_file(path);
    gpuctx_status status = claim_file(path);
    if (status != GPUCTX_OK)
        close(trace.fd);
    return status;
}

static void drop_buffer(void)
{
    free(trace.buffer);
    trace.buffer = NULL;
}

gpuctx_status gx_trace_start(void)
{
    const char *pattern = gx_option_text(GX_OPT_TRACE);
    if (!*pattern || recording())
        return GPUCTX_OK;
    GX_NO_CANCEL();
    gx_text path = expand_process_id(pattern);
    gx_lock_take(&lock);
    trace.buffer = malloc(BUFFER_SIZE);
    gpuctx_status status;
    if (trace.buffer && !path.failed)
        status = open_file(path.data);
    else
        status = gx_fail_host_memory();
    if (status == GPUCTX_OK)
        writer = getpid();
    else
        drop_buffer();
    gx_lock_drop(&lock);
    free(path.data);
    return status;
}

gpuctx_status gx_trace_stop(void)
{
    /* A forked child has a copy of the parent's buffer, and perhaps of its held lock. */
    pid_t self = getpid();
    if (!atomic_compare_exchange_strong(&writer, &self, 0))
        return GPUCTX_OK;
    GX_NO_CANCEL();
    gx_lock_take(&lock);
    append("end\n");
    flush();
    if (trace.error || fstat(trace.fd, &trace.finished) != 0)
        trace.finished.st_size = 0;
    if (close(trace.fd) != 0 && !trace.error)
        trace.error = errno;
    int error = trace.error;
    drop_buffer();
    gx_lock_drop(&lock);
    if (!error)
        return GPUCTX_OK;
    char cause[128];
    return gx_fail(GPUCTX_ERR_STATE, "option `trace`: the file is incomplete; a write failed: %s",
                   strerror_r(error, cause, sizeof cause));
}

void gx_trace_alloc(uint32_t context, int device, bool pinned, const void *ptr, size_t bytes,
                    size_t alignment)
{
    record("%c %" PRIuPTR " %zu %" PRIu32 " %d %zu\n", pinned ? 'p' : 'a', (uintptr_t)ptr, bytes,
           context, device < 0 ? 0 : device, alignment ? alignment : 1);
}

void gx_trace_free(uint32_t context, const void *ptr)
{
    record("f %" PRIuPTR " %" PRIu32 "\n", (uintptr_t)ptr, context);
}

void gx_trace_label(uint32_t context, const char *label)
{
    char escaped[4 * GPUCTX_MAX_LABEL + 1] = "";
    size_t length = 0;
    for (size_t i = 0; i < GPUCTX_MAX_LABEL && label[i]; i++) {
        unsigned char byte = (unsigned char)label[i];
        bool plain = byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\';
        length += (size_t)snprintf(escaped + length, sizeof escaped - length,
                                   plain ? "%c" : "\\x%02x", byte);
    }
    record("l %" PRIu32 " \"%s\"\n", context, escaped);
}

void gx_trace_context_end(uint32_t context)
{
    record("x %" PRIu32 "\n", context);
}
