/* The objects that one public operation works on, and the table of those operations. The sweeps
 * for faults, fork, exit, reset and device loss all walk this table. */
#ifndef TEST_SCENE_H
#define TEST_SCENE_H

#include "support/support.h"

#define SCENE_BYTES ((size_t)4096)
#define SCENE_LARGE_BYTES ((size_t)1280 << 10)
#define SCENE_CHILDREN 2
#define SCENE_VALUE 0x5eed5eedu

enum { BLOCK_BYTE = 0x11, PINNED_BYTE = 0x22, PAGEABLE_BYTE = 0x33, BUFFER_BYTE = 0x55 };

/* What an operation needs to find. The rest is left unmade, so that it runs as cold as it can. */
enum {
    CONTEXT = 1 << 0,
    OTHER = 1 << 1, /* a second context, with a stream and a scalar buffer */
    SCRATCH = 1 << 2,
    PUSHED = 1 << 3,
    BLOCK = 1 << 4,
    PINNED = 1 << 5,
    IDLE_MEMORY = 1 << 6,
    FOREIGN_STREAM = 1 << 7,
    FOREIGN_BUFFER = 1 << 8,
    EVENT = 1 << 9,
    RECORDED = 1 << 10, /* two timed events, both finished */
    TIMER = 1 << 11,
    CHILDREN = 1 << 12,
    ACCESSED = 1 << 13, /* OTHER has written the key */
    ACCESSING = 1 << 14,
    RESULT = 1 << 15, /* published */
    GRAPH = 1 << 16,
    CAPTURING = 1 << 17,
    BUFFER = 1 << 18,
    HOST_BUFFER = 1 << 19,
    MANAGED_BUFFER = 1 << 20, /* in `buffer` */
    TABLE = 1 << 21,
    TABLE_CHANGED = 1 << 22,
    TWO_DEVICES = 1 << 23,
    LARGE = 1 << 24, /* a device block and pageable memory, large enough to be staged */

    /* Traits of the operation itself. */
    USES_CURRENT_DEVICE = 1 << 25,
    TOUCHES_MEMORY = 1 << 26,  /* the caller vouches that the scene's addresses are valid */
    ENDS_CAPTURE = 1 << 27,    /* even if it fails */
    FREES_TO_DRIVER = 1 << 28, /* memory from outside the pool */
    PLACES_THREAD = 1 << 29,   /* the fault sweep leaves it with no current device */
    MAKES_PARTS = 1 << 30,     /* such as tickets or an error slot, which stay after a failure */
};

/* More needs, which an enumerator cannot hold. */
#define OP ((uint64_t)1 << 31)       /* open, with all that it can have */
#define SHARING ((uint64_t)1 << 32)  /* the graph and the capture are of one group */
#define KERNELS ((uint64_t)1 << 34)  /* those of support/kernels.h */
#define EXPORTED ((uint64_t)1 << 33) /* an exportable block and its descriptor */

/* A trait too: the idle stream keeps one until a trim. */
#define LEAVES_WORKSPACE ((uint64_t)1 << 35)

/* As wide as a pointer, for scene_holds. */
typedef union scene_descriptor {
    int number;
    void *wide;
} scene_descriptor;

/* Every byte that holds nothing is poisoned, so that any output of a failed call shows. */
typedef struct scene {
    int device;
    uint64_t needs;
    gpuctx *ctx, *other, *created;
    gpuctx *children[SCENE_CHILDREN];
    void *block, *pinned, *new_block, *new_pinned, *foreign_buffer;
    void *large_block, *large_host;
    gpuctx_stream foreign_stream;
    gpuctx_event *event, *later_event;
    gpuctx_timer *timer;
    gpuctx_graph *graph;
    gpuctx_buffer *buffer, *host_buffer, *new_buffer;
    gpuctx_table *table;
    void *detached, *exported;
    scene_descriptor descriptor, new_descriptor;
    gpuctx_op op;
    gpuctx_result result;
    gpuctx_mark mark;
    char *text;
    bool accessing;
    int block_byte;           /* what `block` must be full of */
    const char *table_arrays; /* the one-letter names that `table` must hold */
    gpuctx_buffer_info buffer_info;
    gpuctx_table_info table_info;
    gpuctx_transfer_stats transfer_stats;
    unsigned char pageable[SCENE_BYTES];
    gpuctx_stats stats;
    gpuctx_device_info device_info;
    gpuctx_resource_info resource_info;
    gpuctx_option_info option_info;
    union {
        void *ptr;
        const void *constant;
        const char *text;
        gpuctx *ctx;
        gpuctx_stream stream;
        gpuctx_native_event native;
        gpuctx_error_slot *errors;
        unsigned *tickets;
        gpuctx_descriptor descriptor;
        gpuctx_table_args args;
        double milliseconds;
        size_t bytes;
        uint32_t value;
        int number;
    } out;
} scene;

typedef struct operation {
    const char *name;
    uint64_t needs;
    gpuctx_status (*run)(scene *s);
} operation;

/* Each list ends with a NULL name. */
extern const operation context_operations[], memory_operations[], ordering_operations[],
    data_operations[], op_operations[], burst_operations[];

/* Calls `visit` for each operation, or for those that the shell pattern in TEST_OPERATION matches,
 * and names the operation after a failed check. Those for two devices run on the host backend. */
void for_each_operation(void (*visit)(const operation *op));

/* On the host backend: three devices, small so that they start quickly. Does not start it. */
void scene_set_options(void);

/* With `needs` 0 this does not start the library. */
void scene_open(scene *s, int device, uint64_t needs);

/* Begins the capture that the scene needs, again if an operation has ended it. */
void scene_begin_capture(scene *s);

/* Checks that memory holds what the operations so far should have left there. */
void scene_verify(scene *s);

/* Ends all that the scene holds. After a reset or a fault, `broken` accepts the errors that follow
 * from it, but contexts must still end. */
void scene_close(scene *s, bool broken);

/* Waits for graphs that are gone to return their memory, which the driver tells of a little later.
 */
void check_no_block_is_live(int device);

/* Checks that no dead handle was used and no live one is left, apart from kinds with their bit in
 * `may_lose`. Then forgets any that are, so that they do not fail the next round too. */
void check_no_handle_is_left(unsigned may_lose);

/* The buffers' and tables' share of the three calls above. */
void scene_open_data(scene *s);
void scene_verify_data(scene *s);
void scene_close_data(scene *s, bool broken);

/* Gives the table an array that is full of the letter that names it. */
gpuctx_status scene_set_array(scene *s, char letter, size_t bytes);

/* Ends an object of the scene, if it is there, in a function that has `broken`. */
#define SCENE_END(field, call)                                                                     \
    do {                                                                                           \
        if (scene_holds(&(field)) && (call) != GPUCTX_OK && !broken)                               \
            FAIL("%s: %s", #call, gpuctx_last_error());                                            \
    } while (0)

/* Whether the pointer at `field` holds an object. */
bool scene_holds(const void *field);

/* For a call that ends the object at `field`: passes its status on, and forgets the object if it is
 * GPUCTX_OK. */
gpuctx_status scene_ended(gpuctx_status status, void *field);

/* For a call that fills the block with `byte`: passes its status on. */
gpuctx_status block_becomes(scene *s, int byte, gpuctx_status status);

/* An operation list is a macro that takes X(name, needs, expression). */
#define OPERATION_FUNCTION(name, needs, expression)                                                \
    static gpuctx_status run_##name(scene *s)                                                      \
    {                                                                                              \
        (void)s;                                                                                   \
        return (expression);                                                                       \
    }
#define OPERATION_ENTRY(name, needs, expression) {#name, (needs), run_##name},
#define DEFINE_OPERATIONS(table, LIST)                                                             \
    LIST(OPERATION_FUNCTION)                                                                       \
    const operation table[] = {LIST(OPERATION_ENTRY){NULL, 0, NULL}}

#endif
