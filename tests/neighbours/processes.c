/* Blocks that are exported to other processes, and imported from them. */
#include "context/probes.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define BYTES (5 * GX_MIB + 100)

static void *exportable(gpuctx *ctx, int byte)
{
    void *block = NULL;
    REQUIRE_OK(gpuctx_malloc_exportable(ctx, BYTES, &block));
    CHECK_OK(gpuctx_fill(ctx, block, byte, BYTES));
    CHECK_OK(gpuctx_sync(ctx));
    return block;
}

static int export_block(const void *block)
{
    int descriptor = -1;
    REQUIRE_OK(gpuctx_export(block, &descriptor));
    CHECK(fcntl(descriptor, F_GETFD) & FD_CLOEXEC);
    return descriptor;
}

static void *import_and_close(gpuctx *ctx, int descriptor)
{
    void *block = NULL;
    REQUIRE_OK(gpuctx_import(ctx, descriptor, BYTES, &block));
    CHECK(close(descriptor) == 0);
    return block;
}

/* Passes a descriptor in the direction that `sends` says. */
static int pass(int socket, bool sends, int descriptor)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof descriptor)] = {0};
    struct iovec data = {&(char){0}, 1};
    struct msghdr message = {.msg_iov = &data,
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    header->cmsg_len = CMSG_LEN(sizeof descriptor);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(header), &descriptor, sizeof descriptor);
    REQUIRE((sends ? sendmsg(socket, &message, 0) : recvmsg(socket, &message, MSG_DONTWAIT)) == 1);
    memcpy(&descriptor, CMSG_DATA(header), sizeof descriptor);
    return descriptor;
}

/* Runs `body` in another process, to its end. It finds `given` on its socket, unless that is -1.
 * Gives this end of the socket. */
static int run_other_process(void (*body)(void), int given)
{
    int ends[2];
    char number[16];
    test_outcome outcome;
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    snprintf(number, sizeof number, "%d", ends[1]);
    test_setenv("TEST_SOCKET", number);
    if (given >= 0)
        pass(ends[0], true, given);
    test_subprocess(body, &outcome);
    if (outcome.status != 0)
        FAIL("the other process gave %d: %s", outcome.status, outcome.output);
    close(ends[1]);
    return ends[0];
}

static int parents_socket(void)
{
    const char *number = getenv("TEST_SOCKET");
    REQUIRE(number);
    return (int)strtol(number, NULL, 10);
}

static void read_ones_and_write_zeros(void)
{
    gpuctx *ctx = test_current();
    void *block = import_and_close(ctx, pass(parents_socket(), false, -1));
    CHECK(test_all_bytes(test_exec(ctx), block, 1, BYTES));
    CHECK_OK(gpuctx_fill(ctx, block, 0, BYTES));
    CHECK_OK(gpuctx_free(ctx, block));
    CHECK_OK(gpuctx_shutdown());
}

static void two_processes_see_each_others_writes(void)
{
    gpuctx *ctx = test_current();
    void *block = exportable(ctx, 1);
    const int descriptor = export_block(block);
    close(run_other_process(read_ones_and_write_zeros, descriptor));
    close(descriptor);
    CHECK(test_all_bytes(test_exec(ctx), block, 0, BYTES));
    CHECK_OK(gpuctx_free(ctx, block));
}

static void export_twos_and_exit(void)
{
    pass(parents_socket(), true, export_block(exportable(test_current(), 2)));
}

static void the_memory_outlives_its_exporter(void)
{
    gpuctx *ctx = test_current();
    const int socket = run_other_process(export_twos_and_exit, -1);
    void *block = import_and_close(ctx, pass(socket, false, -1));
    close(socket);
    CHECK(test_all_bytes(test_exec(ctx), block, 2, BYTES));
    CHECK_OK(gpuctx_free(ctx, block));
}

static void a_freed_block_is_never_reused_under_its_importer(void)
{
    gpuctx *ctx = test_current();
    void *block = exportable(ctx, 3);
    void *imported = import_and_close(ctx, export_block(block));
    const size_t held = test_stats(0).held_bytes;
    CHECK_OK(gpuctx_free(ctx, block));
    CHECK_OK(gpuctx_sync(ctx));
    CHECK_THAT(test_stats(0).held_bytes, ==, held - 6 * GX_MIB);
    scribble_on_pool(ctx, BYTES);
    CHECK(test_all_bytes(test_exec(ctx), imported, 3, BYTES));
    CHECK_OK(gpuctx_free_anywhere(imported));
}

static void free_on_this_thread(void *block)
{
    CHECK_OK(gpuctx_free_anywhere(block));
}

static void it_stays_mapped_for_queued_work_and_the_limit_waits_for_it(void)
{
    test_option("debug", "off");
    test_option("device_limit", "8M");
    gpuctx *ctx = test_current();
    unsigned char *seen = pinned_block(ctx, 256);
    void *block = exportable(ctx, 4);
    CHECK_STATUS(gpuctx_malloc_exportable(ctx, BYTES, &block), GPUCTX_ERR_NO_MEMORY);
    test_hold *hold = test_hold_for(test_exec(ctx), 100);
    CHECK_OK(gpuctx_copy(ctx, seen, block, 256));
    on_new_thread(free_on_this_thread, block);
    void *next = test_malloc(ctx, BYTES);
    CHECK(!test_is_held(hold));
    CHECK_THAT(seen[255], ==, 4);
    CHECK_OK(gpuctx_free(ctx, next));
    CHECK_OK(gpuctx_free(ctx, exportable(ctx, 5)));
    CHECK_OK(gpuctx_host_free(ctx, seen));
}

static void a_graph_keeps_it(void)
{
    gpuctx *ctx = test_current();
    gpuctx_graph *graph = NULL;
    void *block = exportable(ctx, 1);
    void *imported = import_and_close(ctx, export_block(block));
    REQUIRE_OK(gpuctx_graph_begin(ctx));
    CHECK_STATUS(gpuctx_malloc_exportable(ctx, 1, &block), GPUCTX_ERR_STATE);
    CHECK_OK(gpuctx_fill(ctx, block, 6, BYTES));
    CHECK_OK(gpuctx_free(ctx, block));
    REQUIRE_OK(gpuctx_graph_end(ctx, &graph));
    CHECK_OK(gpuctx_sync(ctx));
    CHECK_OK(gpuctx_graph_launch(ctx, graph));
    CHECK(test_all_bytes(test_exec(ctx), imported, 6, BYTES));
    CHECK_OK(gpuctx_graph_destroy(graph));
    CHECK_OK(gpuctx_free(ctx, imported));
    CHECK(live_bytes_return_to(0, 0));
}

static void a_large_block_is_one_piece(void)
{
    gpuctx *ctx = test_current();
    void *block = NULL;
    REQUIRE_OK(gpuctx_malloc_exportable(ctx, GX_GIB + 1, &block));
    CHECK_THAT(test_calls(CALL(piece_map)), ==, 1);
    CHECK_THAT((uintptr_t)block % GX_PAGE_BYTES, ==, 0);
    CHECK_OK(gpuctx_free(ctx, block));
}

static void wrong_imports_name_their_cause(void)
{
    gpuctx *ctx = test_current();
    void *block = exportable(ctx, 1);
    void *imported = NULL;
    const int descriptor = export_block(block);
    const int unrelated = open("/dev/null", O_RDWR | O_CLOEXEC);
    const size_t held = test_stats(0).held_bytes;
    for (size_t wrong = GX_MIB; wrong < 4 * BYTES; wrong += 2 * BYTES) {
        CHECK_STATUS(gpuctx_import(ctx, descriptor, wrong, &imported), GPUCTX_ERR_INVALID);
        CHECK_MESSAGE("`bytes`");
    }
    CHECK_STATUS(gpuctx_import(ctx, unrelated, BYTES, &imported), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("`descriptor`");
    CHECK(!imported && test_stats(0).held_bytes == held);
    close(unrelated);
    close(descriptor);
    CHECK_OK(gpuctx_free(ctx, block));
}

static void it_is_imported_on_its_own_device(void)
{
    test_needs_devices(2);
    gpuctx *second = test_create(1);
    void *block = exportable(second, 7);
    const int descriptor = export_block(block);
    CHECK_STATUS(gpuctx_import(test_current(), descriptor, BYTES, &block), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("the memory is on device 1");
    CHECK_OK(gpuctx_free(second, import_and_close(second, descriptor)));
    CHECK_OK(gpuctx_free(second, block));
    CHECK_OK(gpuctx_destroy(second));
}

static void a_device_that_cannot_export_says_so(void)
{
    test_needs_host("it changes what the device can do");
    gx_host_refuse_abilities(GX_PIECE_DESCRIPTOR);
    CHECK_STATUS(gpuctx_malloc_exportable(test_current(), 1, &(void *){NULL}), GPUCTX_ERR_STATE);
    CHECK_MESSAGE("cannot share memory");
    CHECK_THAT(test_stats(0).held_bytes, ==, 0);
}

static void a_hopeless_request_does_not_wait_for_a_freed_export(void)
{
    test_option("debug", "off");
    test_option("device_limit", "16M");
    gpuctx *ctx = test_current();
    gpuctx *other = test_create(0);
    void *exported = NULL;
    test_malloc(ctx, 12 * GX_MIB);
    REQUIRE_OK(gpuctx_malloc_exportable(other, 1, &exported));
    test_hold *hold = test_hold_stream(test_exec(other));
    CHECK_OK(gpuctx_free(other, exported));
    CHECK_STATUS(gpuctx_malloc(ctx, 12 * GX_MIB, &(void *){NULL}), GPUCTX_ERR_NO_MEMORY);
    CHECK(test_is_held(hold));
    test_release(hold);
    CHECK_OK(gpuctx_destroy(other));
}

static const char *const settings[] = {"debug=off", "debug=on", "backing=slabs", NULL};

TEST_MAIN_FOR_EACH(settings, TEST_CASE(two_processes_see_each_others_writes),
                   TEST_CASE(the_memory_outlives_its_exporter),
                   TEST_CASE(a_freed_block_is_never_reused_under_its_importer),
                   TEST_CASE(it_stays_mapped_for_queued_work_and_the_limit_waits_for_it),
                   TEST_CASE(a_graph_keeps_it), TEST_CASE(a_large_block_is_one_piece),
                   TEST_CASE(wrong_imports_name_their_cause),
                   TEST_CASE(it_is_imported_on_its_own_device),
                   TEST_CASE(a_device_that_cannot_export_says_so),
                   TEST_CASE(a_hopeless_request_does_not_wait_for_a_freed_export))
