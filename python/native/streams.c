/* Streams that are lent to frameworks. An array remembers its stream and frees on it, perhaps long
 * after the thread has gone, so such a stream is never destroyed: it passes to a later thread. */
#include "leases.h"

#include <gpuctx/gpuctx.h>
#include <pthread.h>
#include <stdlib.h>

typedef struct lent_stream {
    struct lent_stream *next;
    gpuctx_stream stream;
    int device;
} lent_stream;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static lent_stream *spares;

static void park(void *stream, void *record)
{
    lent_stream *lent = record;
    lent->stream = stream;
    pthread_mutex_lock(&lock);
    lent->next = spares;
    spares = lent;
    pthread_mutex_unlock(&lock);
}

static lent_stream *take_spare(int device)
{
    pthread_mutex_lock(&lock);
    lent_stream **link = &spares;
    while (*link && (*link)->device != device)
        link = &(*link)->next;
    lent_stream *spare = *link;
    if (spare)
        *link = spare->next;
    pthread_mutex_unlock(&lock);
    return spare;
}

static gpuctx_status adopt_spare(gpuctx *ctx, lent_stream *spare)
{
    gpuctx_status status = gpuctx_adopt_stream(ctx, GPUCTX_EXEC, spare->stream, GPUCTX_OWNED,
                                               &(gpuctx_deleter){park, spare});
    if (status != GPUCTX_OK)
        park(spare->stream, spare);
    return status;
}

static gpuctx_status keep_own(gpuctx *ctx)
{
    gpuctx_stream stream;
    gpuctx_status status = gpuctx_exec_stream(ctx, &stream);
    if (status != GPUCTX_OK)
        return status;
    lent_stream *lent = calloc(1, sizeof *lent);
    if (!lent)
        return gpuctx_set_ownership(ctx, GPUCTX_RESOURCE_EXEC_STREAM, GPUCTX_BORROWED, NULL);
    lent->device = gpuctx_device(ctx);
    status = gpuctx_set_ownership(ctx, GPUCTX_RESOURCE_EXEC_STREAM, GPUCTX_OWNED,
                                  &(gpuctx_deleter){park, lent});
    if (status != GPUCTX_OK) {
        free(lent);
        return status;
    }
    /* Frameworks see it as an external stream, and would take it to be fleeting. */
    gx_lease *lease;
    status = gx_lease_begin(stream, true, &lease);
    if (status == GPUCTX_OK)
        gx_lease_drop(lease);
    return status;
}

/* gpuctx_exec_stream, for good. A stream that C code has adopted stays that code's concern. */
GPUCTX_API gpuctx_status gx_lend_stream(gpuctx *ctx, gpuctx_stream *stream)
{
    gpuctx_resource_info info = {.struct_size = sizeof info};
    gpuctx_status status = gpuctx_get_resource_info(ctx, GPUCTX_RESOURCE_EXEC_STREAM, &info);
    if (status == GPUCTX_OK && !info.adopted) {
        lent_stream *spare = info.present ? NULL : take_spare(gpuctx_device(ctx));
        status = spare ? adopt_spare(ctx, spare) : keep_own(ctx);
    }
    return status == GPUCTX_OK ? gpuctx_exec_stream(ctx, stream) : status;
}
