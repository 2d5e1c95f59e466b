/* Blocks with known contents, and those that workers share. */
#include "stress/stress.h"

#include <string.h>

enum { MAILBOXES = 8 };

size_t pick(worker *w, size_t bound)
{
    return test_random_below(&w->random, bound);
}

bool all_bytes(const void *host, int byte, size_t bytes)
{
    const unsigned char *first = host;
    return *first == byte && memcmp(first, first + 1, bytes - 1) == 0;
}

void sleep_briefly(void *unused)
{
    (void)unused;
    test_sleep_ms(0.2);
}

static void maybe_delay(worker *w, gpuctx *ctx)
{
    if (pick(w, 4) == 0)
        CHECK_OK(gpuctx_launch_host(ctx, sleep_briefly, NULL));
}

/* gpuctx_fill is for the context's own device; a copy reaches any. */
static void write_all(worker *w, gpuctx *ctx, const block *b, int byte)
{
    maybe_delay(w, ctx);
    if (b->device != gpuctx_device(ctx)) {
        memset(w->host, byte, b->bytes);
        CHECK_OK(gpuctx_copy(ctx, b->ptr, w->host, b->bytes));
    } else {
        CHECK_OK(gpuctx_fill(ctx, b->ptr, byte, b->bytes));
    }
}

void block_fill(worker *w, gpuctx *ctx, block *b)
{
    b->byte = 1 + (int)pick(w, 200);
    write_all(w, ctx, b, b->byte);
}

bool block_create(worker *w, gpuctx *ctx, block *b)
{
    b->bytes = test_random_size(&w->random, 1, MAX_BLOCK_BYTES);
    b->device = gpuctx_device(ctx);
    size_t kind = pick(w, 8);
    if (!GOT(kind == 0   ? gpuctx_malloc_aligned(ctx, b->bytes, 16 << 10, &b->ptr)
             : kind == 1 ? gpuctx_malloc_async(test_exec(ctx), b->bytes, &b->ptr)
                         : gpuctx_malloc(ctx, b->bytes, &b->ptr)))
        return false;
    block_fill(w, ctx, b);
    return true;
}

bool block_verify(worker *w, gpuctx *ctx, const block *b)
{
    if (!GOT(gpuctx_copy(ctx, w->host, b->ptr, b->bytes)))
        return false;
    if (!all_bytes(w->host, b->byte, b->bytes))
        FAIL("the %zu bytes at %p are not all %#x: they run from %#x to %#x", b->bytes, b->ptr,
             b->byte, w->host[0], w->host[b->bytes - 1]);
    return true;
}

void block_destroy(worker *w, gpuctx *ctx, block *b)
{
    write_all(w, ctx, b, SPOILED);
    CHECK_OK(pick(w, 8) ? gpuctx_free(ctx, b->ptr) : gpuctx_free_async(test_exec(ctx), b->ptr));
    b->ptr = NULL;
}

typedef struct letter {
    block block;
    gpuctx_event *filled;
} letter;

static pthread_mutex_t mail_lock = PTHREAD_MUTEX_INITIALIZER;
static letter mailboxes[MAILBOXES];

/* Guarded by access intents alone, on the host as on the device. */
static block contested;

static void read_letter(worker *w, letter *mail)
{
    if (!mail->block.ptr)
        return;
    CHECK_OK(gpuctx_event_wait(mail->filled, test_exec(w->ctx)));
    CHECK_OK(gpuctx_event_destroy(w->ctx, mail->filled));
    block_verify(w, w->ctx, &mail->block);
    block_destroy(w, w->ctx, &mail->block);
}

bool exchange_block(worker *w)
{
    letter sent;
    if (!block_create(w, w->ctx, &sent.block))
        return false;
    REQUIRE_OK(gpuctx_event_create(w->ctx, GPUCTX_EVENT_PLAIN, &sent.filled));
    CHECK_OK(gpuctx_event_record(sent.filled, test_exec(w->ctx)));
    letter *mailbox = &mailboxes[pick(w, MAILBOXES)];
    pthread_mutex_lock(&mail_lock);
    letter received = *mailbox;
    *mailbox = sent;
    pthread_mutex_unlock(&mail_lock);
    read_letter(w, &received);
    return true;
}

bool access_shared_block(worker *w)
{
    const gpuctx_intent intent = {&contested, pick(w, 2) ? GPUCTX_READ : GPUCTX_WRITE};
    REQUIRE_OK(gpuctx_access_begin(w->ctx, 1, &intent));
    if (intent.access == GPUCTX_WRITE)
        block_fill(w, w->ctx, &contested);
    else
        block_verify(w, w->ctx, &contested);
    return CHECK_OK(gpuctx_access_end(w->ctx));
}

void shared_open(gpuctx *ctx)
{
    contested = (block){test_malloc(ctx, 4096), 4096, 1, gpuctx_device(ctx)};
    CHECK_OK(gpuctx_fill(ctx, contested.ptr, contested.byte, contested.bytes));
    CHECK_OK(gpuctx_sync(ctx));
}

void shared_close(worker *w)
{
    for (size_t i = 0; i < MAILBOXES; i++)
        read_letter(w, &mailboxes[i]);
    block_verify(w, w->ctx, &contested);
    block_destroy(w, w->ctx, &contested);
    CHECK_OK(gpuctx_access_forget(&contested));
}
