#include "base/error.h"

#include <gpuctx/library.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct error_record {
    int code;
    char text[GX_MESSAGE_BYTES];
} error_record;

GX_THREAD_LOCAL const char *gx_call_name;
GX_THREAD_LOCAL gx_stream_bits gx_named_streams;
GX_THREAD_LOCAL unsigned gx_errors_muted;

/* Points into the thread's record, or to static text. Static TLS is scarce, so the record is not
 * in it. */
static GX_THREAD_LOCAL const char *message;

static pthread_key_t record_key;
static bool have_key;

static void record_free(void *record)
{
    message = NULL;
    free(record);
}

__attribute__((constructor(101))) static void key_create(void)
{
    have_key = pthread_key_create(&record_key, record_free) == 0;
}

static error_record *record_find(void)
{
    return have_key ? pthread_getspecific(record_key) : NULL;
}

static error_record *record_need(void)
{
    error_record *record = record_find();
    if (record || !have_key)
        return record;
    record = malloc(sizeof *record);
    if (record && pthread_setspecific(record_key, record) != 0) {
        free(record);
        return NULL;
    }
    return record;
}

__attribute__((format(printf, 3, 0))) static void describe(const char *call, int code,
                                                           const char *format, va_list arguments)
{
    error_record *record = record_need();
    if (!record) {
        message = "libgpuctx: a call failed, and the host is out of memory to describe it";
        return;
    }
    /* The arguments may quote the previous message. */
    char text[sizeof record->text];
    int prefix = call ? snprintf(text, sizeof text, "%s: ", call) : 0;
    (void)vsnprintf(text + prefix, sizeof text - (size_t)prefix, format, arguments);
    memcpy(record->text, text, strlen(text) + 1);
    record->code = code;
    message = record->text;
}

void gx_error_set(int code, const char *format, ...)
{
    if (gx_errors_muted)
        return;
    va_list arguments;
    va_start(arguments, format);
    describe(gx_call_name ? gx_call_name : "libgpuctx", code, format, arguments);
    va_end(arguments);
}

gpuctx_status gpuctx_fail(gpuctx_status status, int code, const char *format, ...)
{
    if (!format) {
        message = gpuctx_status_name(status);
        return status;
    }
    va_list arguments;
    va_start(arguments, format);
    describe(NULL, code, format, arguments);
    va_end(arguments);
    return status;
}

void gx_error_set_static(const char *text)
{
    message = text;
}

gpuctx_status gx_struct_out(void *out, const void *full, size_t full_size, size_t least)
{
    size_t size;
    memcpy(&size, out, sizeof size);
    if (size < least || size > ((size_t)1 << 16))
        return gx_fail(GPUCTX_ERR_INVALID, "`struct_size` is %zu; set it to the struct's sizeof",
                       size);
    size_t known = size < full_size ? size : full_size;
    memcpy((char *)out + sizeof size, (const char *)full + sizeof size, known - sizeof size);
    memset((char *)out + known, 0, size - known);
    return GPUCTX_OK;
}

const char *gpuctx_last_error(void)
{
    return message ? message : "";
}

int gpuctx_last_code(void)
{
    const error_record *record = record_find();
    return record && message == record->text ? record->code : 0;
}

const char *gpuctx_status_name(gpuctx_status status)
{
    static const char *const names[] = {"GPUCTX_OK",
                                        "GPUCTX_NOT_READY",
                                        "GPUCTX_ERR_INVALID",
                                        "GPUCTX_ERR_NO_DEVICE",
                                        "GPUCTX_ERR_NO_MEMORY",
                                        "GPUCTX_ERR_NOT_FOUND",
                                        "GPUCTX_ERR_STATE",
                                        "GPUCTX_ERR_FORKED",
                                        "GPUCTX_ERR_DEVICE_LOST",
                                        "GPUCTX_ERR_KERNEL",
                                        "GPUCTX_ERR_CUDA"};
    return (size_t)status < sizeof names / sizeof *names ? names[status] : "unknown status";
}
