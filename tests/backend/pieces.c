/* Pieces of any size, on a device and on the host, and the machines that the host backend models.
 */
#include "common.h"

#include <string.h>
#include <unistd.h>

#define PIECE (4 * GX_PAGE_BYTES)
#define ALL_ABILITIES (GX_PIECE_RDMA | GX_PIECE_DESCRIPTOR | GX_PIECE_FABRIC)

static char *reserve(size_t bytes)
{
    if (!properties_of_first().maps_pages)
        test_skip("the device cannot map pages");
    void *range;
    DO(range_reserve(bytes, &range));
    return range;
}

static void map_new(char *address, size_t bytes, gx_place place, unsigned abilities)
{
    gx_piece piece;
    DO(piece_create(place, bytes, abilities, &piece));
    DO(piece_map(address, bytes, piece));
    DO(piece_release(piece));
}

static void unmap_and_free(char *range, size_t bytes)
{
    DO(pages_unmap(range, bytes));
    DO(range_free(range, bytes));
}

static bool cpu_can_read(const void *ptr)
{
    int ends[2];
    REQUIRE(pipe(ends) == 0);
    bool can = write(ends[1], ptr, 1) == 1;
    close(ends[0]);
    close(ends[1]);
    return can;
}

static void pieces_are_mapped_and_unmapped_whole(void)
{
    char *range = reserve(3 * PIECE);
    gpuctx_stream stream = start_with_stream();
    gx_piece piece;
    CHECK_CODE(piece_create(ON_DEVICE, PIECE + 1, 0, &piece), GX_INVALID_VALUE);
    DO(piece_create(ON_DEVICE, 2 * PIECE, 0, &piece));
    CHECK_CODE(piece_map(range, PIECE, piece), GX_NOT_SUPPORTED);
    DO(piece_map(range + PIECE, 2 * PIECE, piece));
    DO(piece_release(piece));
    map_new(range, PIECE, ON_DEVICE, 0);
    DO(pages_allow(range, 3 * PIECE, ON_DEVICE));
    CHECK(gx_driver.pages_unmap(range, 2 * PIECE) != GX_SUCCESS);
    CHECK(gx_driver.pages_unmap(range + 2 * PIECE, PIECE) != GX_SUCCESS);
    DO(fill(range, 7, 3 * PIECE, stream));
    CHECK(test_all_bytes(stream, range, 7, 3 * PIECE));
    unmap_and_free(range, 3 * PIECE);
    test_stream_destroy(stream);
}

static void host_pieces_are_pinned_and_go_without_a_wait(void)
{
    if (!properties_of_first().maps_host_pages)
        test_skip("the device cannot map pages of the host");
    char *range = reserve(PIECE);
    gpuctx_stream stream = start_with_stream();
    char *device = warm_buffer(stream, PIECE);
    map_new(range, PIECE, ON_HOST, 0);
    DO(pages_allow(range, PIECE, ON_HOST));
    DO(pages_allow(range, PIECE, ON_DEVICE));
    gx_pointer_info info;
    DO(pointer_info(range + 5, &info));
    CHECK_THAT(info.kind, ==, GX_PINNED);
    void *address = NULL;
    CHECK_CODE(pinned_device_address(range + 8, &address), GX_SUCCESS);
    CHECK(address == range + 8);
    memset(range, 9, PIECE);
    DO(copy(device, range, PIECE, stream));
    CHECK(test_all_bytes(stream, device, 9, PIECE));
    test_hold *hold = test_hold_stream(stream);
    unmap_and_free(range, PIECE);
    CHECK(test_is_held(hold));
    test_release(hold);
    test_stream_destroy(stream);
    test_buffer_destroy(device);
}

static void each_user_of_a_host_piece_needs_access(void)
{
    test_needs_host("a GPU would fault");
    char *range = reserve(3 * PIECE);
    gpuctx_stream stream = start_with_stream();
    char *for_cpu = range;
    char *for_device = range + PIECE;
    map_new(for_cpu, PIECE, ON_HOST, 0);
    map_new(for_device, PIECE, ON_HOST, 0);
    map_new(range + 2 * PIECE, PIECE, ON_DEVICE, 0);
    DO(pages_allow(for_cpu, PIECE, ON_HOST));
    DO(pages_allow(for_device, PIECE, ON_DEVICE));
    CHECK(cpu_can_read(for_cpu) && !cpu_can_read(for_device));
    CHECK(!gx_host_can_reach(0, for_cpu) && gx_host_can_reach(0, for_device));
    CHECK_CODE(fill(for_cpu, 1, 1, stream), GX_INVALID_VALUE);
    CHECK_CODE(pages_allow(range + 2 * PIECE, PIECE, ON_HOST), GX_NOT_SUPPORTED);
    unmap_and_free(range, 3 * PIECE);
    test_stream_destroy(stream);
}

static void host_pieces_survive_a_reset_and_take_no_device_memory(void)
{
    test_needs_host("a real card is never reset");
    char *range = reserve(PIECE);
    map_new(range, PIECE, ON_HOST, 0);
    DO(pages_allow(range, PIECE, ON_HOST));
    size_t free_bytes;
    size_t total_bytes;
    DO(device_memory(&free_bytes, &total_bytes));
    CHECK_THAT(free_bytes, ==, total_bytes);
    range[3] = 42;
    test_reset_device(0);
    CHECK_THAT(range[3], ==, 42);
    unmap_and_free(range, PIECE);
}

static void host_pieces_can_be_unsupported(void)
{
    test_needs_host("it is one of its controls");
    gx_host_set_feature(GX_HOST_HOST_PAGE_MAPPING, false);
    gx_device_properties properties = properties_of_first();
    CHECK(properties.maps_pages && !properties.maps_host_pages);
    gx_piece piece;
    CHECK_CODE(piece_create(ON_HOST, PIECE, 0, &piece), GX_NOT_SUPPORTED);
}

static void advertised_abilities_can_be_refused(void)
{
    test_needs_host("it is one of its controls");
    gx_host_refuse_abilities(GX_PIECE_RDMA | GX_PIECE_FABRIC);
    CHECK_THAT(properties_of_first().piece_abilities, ==, ALL_ABILITIES);
    gx_piece piece;
    CHECK_CODE(piece_create(ON_DEVICE, PIECE, GX_PIECE_RDMA, &piece), GX_INVALID_VALUE);
    CHECK_CODE(piece_create(ON_DEVICE, PIECE, GX_PIECE_FABRIC, &piece), GX_NOT_PERMITTED);
    char *range = reserve(PIECE);
    CHECK_THAT(gx_host_piece_at(range).bytes, ==, 0);
    map_new(range, PIECE, ON_DEVICE, GX_PIECE_DESCRIPTOR);
    gx_host_piece_info info = gx_host_piece_at(range + PIECE - 1);
    CHECK(info.start == range && info.bytes == PIECE && info.abilities == GX_PIECE_DESCRIPTOR);
    unmap_and_free(range, PIECE);
}

static void an_integrated_device_has_more_than_it_shows(void)
{
    test_needs_host("it is one of its controls");
    gx_host_set_integrated(true);
    test_use_device(0);
    size_t free_bytes;
    size_t total_bytes;
    DO(device_memory(&free_bytes, &total_bytes));
    CHECK_THAT(free_bytes, <, total_bytes / 4);
    gx_piece piece;
    DO(piece_create(ON_DEVICE, total_bytes, 0, &piece));
    DO(piece_release(piece));
}

static void address_space_can_be_limited(void)
{
    test_needs_host("it is one of its controls");
    gx_host_set_address_limit(3 * PIECE);
    char *range = reserve(2 * PIECE);
    void *more;
    CHECK_CODE(range_reserve(2 * PIECE, &more), GX_OUT_OF_MEMORY);
    DO(range_free(range, 2 * PIECE));
    DO(range_free(reserve(3 * PIECE), 3 * PIECE));
}

static void streams_and_events_can_need_room(void)
{
    test_needs_host("it is one of its controls");
    gx_host_set_handle_room(GX_MIB);
    gx_piece piece;
    DO(piece_create(ON_DEVICE, properties_of_first().total_bytes, 0, &piece));
    gpuctx_stream stream;
    gpuctx_native_event event;
    CHECK_CODE(stream_create(false, false, &stream), GX_OUT_OF_MEMORY);
    CHECK_CODE(event_create(false, &event), GX_OUT_OF_MEMORY);
    DO(piece_release(piece));
    DO(event_destroy(new_event(false)));
    test_stream_destroy(start_with_stream());
}

static void pinned_memory_is_as_large_as_the_devices(void)
{
    test_needs_host("a real machine has what it has");
    test_option("host_device_size", "1024G");
    test_needs_devices(8);
    size_t bytes = properties_of_first().host_bytes;
    CHECK_THAT(bytes, >=, 8192 * GX_GIB);
    gx_piece piece;
    void *more;
    DO(piece_create(ON_HOST, bytes, 0, &piece));
    CHECK_CODE(pinned_alloc(1, &more), GX_OUT_OF_MEMORY);
    DO(piece_release(piece));
}

/* Together they are more than a process has mappings of poison for. */
static void unmapped_pieces_give_their_mappings_back(void)
{
    test_needs_host("these are its own promises");
    enum { RANGES = 10 };
    const size_t bytes = 60 * GX_GIB;
    char *ranges[RANGES];
    for (size_t i = 0; i < RANGES; i++) {
        ranges[i] = reserve(bytes);
        map_new(ranges[i], bytes, ON_DEVICE, 0);
        DO(pages_allow(ranges[i], bytes, ON_DEVICE));
        CHECK_THAT((unsigned char)ranges[i][bytes - 1], ==, GX_HOST_POISON);
        DO(pages_unmap(ranges[i], bytes));
    }
    for (size_t i = 0; i < RANGES; i++)
        DO(range_free(ranges[i], bytes));
}

TEST_MAIN(TEST_CASE(pieces_are_mapped_and_unmapped_whole),
          TEST_CASE(host_pieces_are_pinned_and_go_without_a_wait),
          TEST_CASE(each_user_of_a_host_piece_needs_access),
          TEST_CASE(host_pieces_survive_a_reset_and_take_no_device_memory),
          TEST_CASE(host_pieces_can_be_unsupported), TEST_CASE(advertised_abilities_can_be_refused),
          TEST_CASE(an_integrated_device_has_more_than_it_shows),
          TEST_CASE(address_space_can_be_limited), TEST_CASE(streams_and_events_can_need_room),
          TEST_CASE(pinned_memory_is_as_large_as_the_devices),
          TEST_CASE(unmapped_pieces_give_their_mappings_back))
