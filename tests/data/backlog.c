/* Uploads that outrun their context's streams, with default options. */
#include "tables.h"

#define BOUND (64 * GX_MIB)
#define PART (4 * GX_MIB)

typedef struct uploader {
    gpuctx *ctx;
    char *host, *device;
    gpuctx_table *table;
    gpuctx_buffer *from, *to;
    void (*upload)(struct uploader *self);
    size_t count;
    _Atomic size_t done;
} uploader;

static void start(uploader *self)
{
    self->ctx = test_create(0);
    self->host = calloc(1, PART);
    REQUIRE(self->host);
    self->device = test_malloc(self->ctx, PART);
    self->table = new_table(self->ctx, 1);
    self->from = new_buffer(self->ctx, GX_PAGEABLE, PART);
    self->to = new_buffer(self->ctx, GX_DEVICE, PART);
    self->upload(self);
    CHECK_OK(gpuctx_sync(self->ctx));
}

static void finish(uploader *self)
{
    CHECK_OK(gpuctx_table_destroy(self->ctx, self->table));
    CHECK_OK(gpuctx_buffer_release(self->ctx, self->from));
    CHECK_OK(gpuctx_buffer_release(self->ctx, self->to));
    CHECK_OK(gpuctx_free(self->ctx, self->device));
    CHECK_OK(gpuctx_destroy(self->ctx));
    free(self->host);
}

static void upload_part(uploader *self)
{
    CHECK_OK(gpuctx_copy(self->ctx, self->device, self->host, PART));
}

static void upload_on_special(uploader *self)
{
    CHECK_OK(gpuctx_copy_on(self->ctx, GPUCTX_SPECIAL, self->device, self->host, PART));
}

static void upload_a_word(uploader *self)
{
    CHECK_OK(gpuctx_copy(self->ctx, self->device, self->host, 8));
}

static void upload_batch(uploader *self)
{
    enum { ITEM = 4096 };
    gpuctx_copy_item items[PART / ITEM / 2];
    for (size_t i = 0; i < TEST_COUNT(items); i++)
        items[i] = (gpuctx_copy_item){self->device + 2 * i * ITEM, self->host + 2 * i * ITEM, ITEM};
    CHECK_OK(gpuctx_copy_batch(self->ctx, GPUCTX_EXEC, TEST_COUNT(items), items));
}

static void upload_buffer(uploader *self)
{
    CHECK_OK(gpuctx_buffer_copy(self->ctx, self->to, self->from, NULL));
}

static void upload_table(uploader *self)
{
    CHECK_OK(gpuctx_table_set(self->ctx, self->table, "array", self->host, PART, 0));
    CHECK_OK(gpuctx_table_update(self->ctx, self->table));
}

static void upload_all(void *arg)
{
    uploader *self = arg;
    for (; self->done < self->count; self->done++)
        self->upload(self);
}

/* Tries to stage twice the bound behind a held exec stream. */
static void check_is_held_back(void (*upload)(uploader *self), size_t bytes_each)
{
    uploader self = {.upload = upload, .count = 2 * BOUND / bytes_each};
    uploader bystander = {.upload = upload_part, .count = 2 * BOUND / PART};
    start(&self);
    start(&bystander);
    test_hold *hold = test_hold_stream(test_exec(self.ctx));
    uint64_t waits = test_calls(CALL(event_sync));
    pthread_t thread = test_thread_start(upload_all, &self);
    for (double since = test_now_ms();
         test_calls(CALL(event_sync)) == waits && self.done < self.count;)
        REQUIRE(test_keep_waiting(since, TEST_PATIENCE_MS));
    /* The first MiB of small blocks is not counted. */
    size_t uncounted = upload == upload_a_word ? GX_MIB / 512 + 1 : 0;
    CHECK_THAT((self.done - uncounted) * bytes_each, <=, BOUND);
    CHECK_THAT((self.done + 1) * bytes_each, >, BOUND * 3 / 4);
    CHECK_THAT(test_stats(0).pinned_held_bytes, <, BOUND * 3 / 2);
    upload_all(&bystander);
    CHECK(test_is_held(hold));
    test_release(hold);
    test_thread_join(thread);
    finish(&self);
    finish(&bystander);
}

static void copies_are_held_back(void)
{
    check_is_held_back(upload_part, PART);
}

/* Their blocks come back only after the exec stream's work too. */
static void copies_on_the_special_stream_are_held_back(void)
{
    check_is_held_back(upload_on_special, PART);
}

static void tiny_copies_are_held_back(void)
{
    test_needs_host("the driver's own queue fills first");
    check_is_held_back(upload_a_word, 4 * GX_KIB);
}

static void batches_are_held_back(void)
{
    check_is_held_back(upload_batch, PART / 2);
}

static void buffers_are_held_back(void)
{
    check_is_held_back(upload_buffer, PART);
}

static void tables_are_held_back(void)
{
    check_is_held_back(upload_table, PART);
}

static void uploads_that_have_landed_hold_nothing_back(void)
{
    uploader self = {.upload = upload_part, .count = 22};
    start(&self);
    upload_all(&self);
    CHECK_OK(gpuctx_sync(self.ctx));
    test_hold *hold = test_hold_stream(test_exec(self.ctx));
    self.count += BOUND * 3 / 4 / PART;
    upload_all(&self);
    CHECK(test_is_held(hold));
    test_release(hold);
    finish(&self);
}

static void upload_words_and_wait(uploader *self, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        upload_a_word(self);
        test_stream_sync(test_exec(self->ctx));
    }
}

/* Beside busy threads, the driver takes milliseconds over either. */
static void warm_small_uploads_make_no_event_and_no_slab(void)
{
    uploader self = {.upload = upload_a_word};
    start(&self);
    upload_words_and_wait(&self, 2000);
    gpuctx_stats warm = test_stats(0);
    upload_words_and_wait(&self, 16000);
    CHECK_THAT(test_stats(0).events, <=, warm.events + 1);
    CHECK_THAT(test_stats(0).pinned_held_bytes, ==, warm.pinned_held_bytes);
    finish(&self);
}

static void upload_past_a_few_fences(void *arg)
{
    upload_words_and_wait(arg, 500);
}

/* A spare event that they shared would run out whenever more of them met than ever before. */
static void uploaders_that_fence_at_once_make_no_event(void)
{
    uploader pair[2] = {{.upload = upload_a_word}, {.upload = upload_a_word}};
    for (size_t i = 0; i < TEST_COUNT(pair); i++) {
        start(&pair[i]);
        upload_past_a_few_fences(&pair[i]);
    }
    uint64_t made = test_calls(CALL(event_create));
    test_stall_call(CALL(event_record), 1);
    pthread_t thread = test_thread_start(upload_past_a_few_fences, &pair[0]);
    CHECK(test_await_stall());
    upload_past_a_few_fences(&pair[1]);
    test_end_stall();
    test_thread_join(thread);
    CHECK_THAT(test_calls(CALL(event_create)), ==, made);
    for (size_t i = 0; i < TEST_COUNT(pair); i++)
        finish(&pair[i]);
}

static void a_capture_is_not_held_back(void)
{
    /* With the upload of `start`, the backlog is exactly full. */
    uploader self = {.upload = upload_part, .count = BOUND / PART - 1};
    start(&self);
    test_hold *hold = test_hold_stream(test_exec(self.ctx));
    upload_all(&self);
    REQUIRE_OK(gpuctx_graph_begin(self.ctx));
    self.count += BOUND / PART;
    upload_all(&self);
    CHECK_OK(gpuctx_graph_end(self.ctx, NULL));
    CHECK(test_is_held(hold));
    test_release(hold);
    finish(&self);
}

TEST_MAIN(TEST_CASE(copies_are_held_back), TEST_CASE(copies_on_the_special_stream_are_held_back),
          TEST_CASE(tiny_copies_are_held_back), TEST_CASE(batches_are_held_back),
          TEST_CASE(buffers_are_held_back), TEST_CASE(tables_are_held_back),
          TEST_CASE(uploads_that_have_landed_hold_nothing_back),
          TEST_CASE(warm_small_uploads_make_no_event_and_no_slab),
          TEST_CASE(uploaders_that_fence_at_once_make_no_event),
          TEST_CASE(a_capture_is_not_held_back))
