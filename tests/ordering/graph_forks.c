/* In a capture, freed blocks follow forks and joins, and never overtake a use. */
#include "ordering/captures.h"

#include <string.h>

enum { LAYERS = 40, OUTPUT = GX_MIB };

static gpuctx *fork_one(gpuctx *parent)
{
    gpuctx *child = NULL;
    REQUIRE_OK(gpuctx_fork(parent, 1, &child));
    return child;
}

static void join_one(gpuctx *parent, gpuctx *child, gpuctx_join_mode mode)
{
    REQUIRE_OK(gpuctx_join(parent, 1, &child, mode));
}

static void *copy_of(gpuctx *ctx, const void *input)
{
    void *made = test_malloc(ctx, OUTPUT);
    CHECK_OK(gpuctx_copy(ctx, made, input, PORT_BYTES));
    return made;
}

static void pass_on(gpuctx *ctx, void *to, void *block)
{
    CHECK_OK(gpuctx_copy(ctx, to, block, PORT_BYTES));
    CHECK_OK(gpuctx_free(ctx, block));
}

/* Each of these passes `state` through a block in every layer. */

static void children_make_the_outputs(gpuctx *ctx, void *state)
{
    for (int layer = 0; layer < LAYERS; layer++) {
        gpuctx *child = fork_one(ctx);
        void *output = copy_of(child, state);
        join_one(ctx, child, GPUCTX_JOIN_RELEASE);
        pass_on(ctx, state, output);
    }
}

static void grandchildren_make_them(gpuctx *ctx, void *state)
{
    for (int layer = 0; layer < LAYERS; layer++) {
        gpuctx *child = fork_one(ctx);
        gpuctx *grandchild = fork_one(child);
        void *output = copy_of(grandchild, state);
        join_one(child, grandchild, GPUCTX_JOIN_RELEASE);
        join_one(ctx, child, GPUCTX_JOIN_RELEASE);
        pass_on(ctx, state, output);
    }
}

static void a_lasting_child_makes_them(gpuctx *ctx, void *state)
{
    gpuctx *child = fork_one(ctx);
    for (int layer = 0; layer < LAYERS; layer++) {
        void *output = copy_of(child, state);
        join_one(ctx, child, GPUCTX_JOIN_KEEP);
        pass_on(ctx, state, output);
        join_one(ctx, child, GPUCTX_JOIN_REFORK);
    }
    join_one(ctx, child, GPUCTX_JOIN_RELEASE);
}

static void children_free_the_inputs(gpuctx *ctx, void *state)
{
    for (int layer = 0; layer < LAYERS; layer++) {
        void *input = copy_of(ctx, state);
        gpuctx *child = fork_one(ctx);
        pass_on(child, state, input);
        join_one(ctx, child, GPUCTX_JOIN_RELEASE);
    }
}

static void siblings_take_turns(gpuctx *ctx, void *state)
{
    void *last = copy_of(ctx, state);
    for (int layer = 0; layer < LAYERS; layer++) {
        gpuctx *children[2];
        REQUIRE_OK(gpuctx_fork(ctx, 2, children));
        void *next = copy_of(children[layer % 2], last);
        CHECK_OK(gpuctx_free(children[layer % 2], last));
        last = next;
        REQUIRE_OK(gpuctx_join(ctx, 2, children, GPUCTX_JOIN_RELEASE));
    }
    pass_on(ctx, state, last);
}

/* As gpuctxx::array::data does, wherever a block is used. */
static void every_user_tells_the_block(gpuctx *ctx, void *state)
{
    for (int layer = 0; layer < LAYERS; layer++) {
        void *input = copy_of(ctx, state);
        gpuctx *child = fork_one(ctx);
        CHECK_OK(gpuctx_record_user(child, input));
        void *output = copy_of(child, input);
        CHECK_OK(gpuctx_record_user(child, output));
        join_one(ctx, child, GPUCTX_JOIN_RELEASE);
        CHECK_OK(gpuctx_free(ctx, input));
        CHECK_OK(gpuctx_record_user(ctx, output));
        pass_on(ctx, state, output);
    }
}

static void check_layers(capture *graph, bool shares)
{
    void (*const networks[])(gpuctx *, void *) = {
        children_make_the_outputs, grandchildren_make_them, a_lasting_child_makes_them,
        children_free_the_inputs,  siblings_take_turns,     every_user_tells_the_block};
    gpuctx *ctx = test_current();
    ports *io = ports_create(ctx);
    void *state = test_malloc(ctx, PORT_BYTES);
    for (size_t i = 0; i < TEST_COUNT(networks); i++) {
        if (shares)
            REQUIRE_OK(gpuctx_graph_begin_sharing(ctx, NULL));
        else
            capture_begin(graph, ctx);
        CHECK_OK(gpuctx_copy(ctx, state, io->in, PORT_BYTES));
        networks[i](ctx, state);
        CHECK_OK(gpuctx_copy(ctx, io->out, state, PORT_BYTES));
        capture_end(graph, ctx);
        CHECK_THAT(test_stats(0).live_bytes, <=, 2 * OUTPUT + PORT_BYTES);
        CHECK(replay_relays(graph, ctx, io) && replay_relays(graph, ctx, io));
        capture_destroy(graph);
        CHECK(live_bytes_return_to(0, PORT_BYTES));
    }
}

GRAPH_CASE(many_layers_need_the_memory_of_two)
{
    check_layers(graph, false);
}

static void so_do_those_of_a_group(void)
{
    check_layers(&(capture){0}, true);
}

/* A model of a capture: what each branch comes after, as a count of steps for every branch. */

enum { BRANCHES = 6, BLOCKS = 400, STEPS = 400, SMALLEST = 512 };

typedef struct after {
    unsigned steps[BRANCHES];
} after;

typedef struct model_block {
    char *ptr;
    size_t bytes;
    bool live;
    bool users[BRANCHES]; /* its maker and those that have told it, until they are released */
    after uses;
} model_block;

/* A place stands for one stream only while its context lasts. Its count goes on, since a child is
 * released only by a join. */
typedef struct model {
    test_random random;
    struct {
        gpuctx *ctx;
        int parent;
        after seen;
    } branches[BRANCHES];
    model_block blocks[BLOCKS];
    size_t block_count, reuses;
    unsigned clock;
} model;

static void merge(after *into, const after *other)
{
    for (int i = 0; i < BRANCHES; i++)
        into->steps[i] = (unsigned)gx_max(into->steps[i], other->steps[i]);
}

static bool covers(const after *later, const after *earlier)
{
    after both = *later;
    merge(&both, earlier);
    return memcmp(&both, later, sizeof both) == 0;
}

static size_t pick(model *m, size_t count)
{
    return test_random_below(&m->random, count);
}

static void use(model *m, int at, model_block *block)
{
    m->branches[at].seen.steps[at] = ++m->clock;
    merge(&block->uses, &m->branches[at].seen);
}

static void allocate(model *m, int at)
{
    model_block made = {.bytes = SMALLEST << pick(m, 3), .live = true};
    made.users[at] = true;
    made.ptr = test_malloc(m->branches[at].ctx, made.bytes);
    for (const model_block *old = m->blocks; old < m->blocks + m->block_count; old++) {
        if (!ranges_overlap(old->ptr, old->bytes, made.ptr, made.bytes))
            continue;
        REQUIRE(!old->live && covers(&m->branches[at].seen, &old->uses));
        m->reuses++;
    }
    m->blocks[m->block_count++] = made;
}

/* Kernels of its users, and of the branch that frees it, may have used it up to now. */
static void free_block(model *m, int at, model_block *block)
{
    use(m, at, block);
    for (int user = 0; user < BRANCHES; user++)
        if (block->users[user])
            use(m, user, block);
    block->live = false;
    CHECK_OK(gpuctx_free(m->branches[at].ctx, block->ptr));
}

static void follow_parent(model *m, int child)
{
    merge(&m->branches[child].seen, &m->branches[m->branches[child].parent].seen);
}

static void join_branch(model *m, int child, gpuctx_join_mode mode)
{
    for (int other = 1; mode == GPUCTX_JOIN_RELEASE && other < BRANCHES; other++)
        if (m->branches[other].ctx && m->branches[other].parent == child)
            join_branch(m, other, mode);
    int parent = m->branches[child].parent;
    for (size_t i = 0; mode == GPUCTX_JOIN_RELEASE && i < m->block_count; i++)
        if (m->blocks[i].live && m->blocks[i].users[child]) {
            use(m, child, &m->blocks[i]);
            m->blocks[i].users[child] = false;
        }
    join_one(m->branches[parent].ctx, m->branches[child].ctx, mode);
    merge(&m->branches[parent].seen, &m->branches[child].seen);
    if (mode == GPUCTX_JOIN_REFORK)
        follow_parent(m, child);
    if (mode == GPUCTX_JOIN_RELEASE)
        m->branches[child].ctx = NULL;
}

/* Each place has one parent for good, so that what it did before is behind its next fork. */
static void step(model *m)
{
    int at = (int)pick(m, BRANCHES);
    gpuctx *parent = m->branches[m->branches[at].parent].ctx;
    model_block *block = &m->blocks[gx_excess(m->block_count, 1 + pick(m, 8))];
    size_t action = pick(m, 9);
    if (!m->branches[at].ctx && parent) {
        m->branches[at].ctx = fork_one(parent);
        follow_parent(m, at);
    } else if (!m->branches[at].ctx) {
        return;
    } else if (action < 2) {
        allocate(m, at);
    } else if (action < 3 && block->live) {
        CHECK_OK(gpuctx_fill(m->branches[at].ctx, block->ptr, 1, 1));
        use(m, at, block);
    } else if (action < 6 && block->live) {
        free_block(m, at, block);
    } else if (action == 6 && block->live) {
        CHECK_OK(gpuctx_record_user(m->branches[at].ctx, block->ptr));
        block->users[at] = true;
    } else if (action > 6 && at) {
        join_branch(m, at, (gpuctx_join_mode)pick(m, 3));
    }
}

GRAPH_CASE(a_block_is_reused_only_after_all_its_uses)
{
    static model m;
    size_t reuses = 0;
    for (uint64_t round = 0; round < 40; round++) {
        m = (model){
            .random = test_random_start(round),
            .branches = {{test_current()}, [3] = {.parent = 1}, {.parent = 1}, {.parent = 3}}};
        capture_begin(graph, m.branches[0].ctx);
        for (int i = 0; i < STEPS; i++)
            step(&m);
        for (int child = 1; child < BRANCHES; child++)
            if (m.branches[child].ctx)
                join_branch(&m, child, GPUCTX_JOIN_RELEASE);
        for (size_t i = 0; i < m.block_count; i++)
            if (m.blocks[i].live)
                free_block(&m, 0, &m.blocks[i]);
        capture_end(graph, m.branches[0].ctx);
        capture_destroy(graph);
        reuses += m.reuses;
    }
    CHECK_THAT(reuses, >, 500);
    CHECK(live_bytes_return_to(0, 0));
}

static void a_child_that_is_moved_elsewhere_takes_nothing_of_its_parents(void)
{
    gpuctx *ctx = test_current();
    void *other = test_malloc(ctx, 1);
    REQUIRE_OK(gpuctx_graph_begin(ctx));
    void *first = test_malloc(ctx, OUTPUT);
    CHECK_OK(gpuctx_fill(ctx, first, 1, 1));
    CHECK_OK(gpuctx_free(ctx, first));
    gpuctx *child = fork_one(ctx);
    test_capture_branch(test_exec(child));
    CHECK_OK(gpuctx_fill(child, other, 1, 1));
    void *second = test_malloc(child, OUTPUT);
    CHECK(second != first);
    CHECK_OK(gpuctx_free(child, second));
    join_one(ctx, child, GPUCTX_JOIN_RELEASE);
    CHECK_OK(gpuctx_graph_end(ctx, NULL));
}

static void a_child_that_is_forked_again_tells_a_block_anew(void)
{
    gpuctx *ctx = test_current();
    for (int is_maker = 0; is_maker < 2; is_maker++) {
        REQUIRE_OK(gpuctx_graph_begin(ctx));
        gpuctx *child = fork_one(ctx);
        void *block = test_malloc(is_maker ? child : ctx, OUTPUT);
        CHECK_OK(gpuctx_record_user(child, block));
        join_one(ctx, child, GPUCTX_JOIN_RELEASE);
        REQUIRE(fork_one(ctx) == child);
        CHECK_OK(gpuctx_record_user(child, block));
        CHECK_OK(gpuctx_free(ctx, block));
        void *beside = test_malloc(ctx, OUTPUT);
        CHECK(beside != block);
        join_one(ctx, child, GPUCTX_JOIN_RELEASE);
        CHECK_OK(gpuctx_graph_end(ctx, NULL));
    }
}

static void children_need_no_more_streams_in_a_plain_capture(void)
{
    enum { CHILDREN = 20 };
    gpuctx *ctx = test_current();
    gpuctx *children[CHILDREN];
    capture graph = {.plain = true};
    capture_begin(&graph, ctx);
    REQUIRE_OK(gpuctx_fork(ctx, CHILDREN, children));
    for (size_t i = 0; i < CHILDREN; i++)
        CHECK_OK(gpuctx_free(children[i], test_malloc(children[i], 1)));
    CHECK_OK(gpuctx_join(ctx, CHILDREN, children, GPUCTX_JOIN_RELEASE));
    capture_end(&graph, ctx);
    CHECK_THAT(test_live(TEST_STREAMS), <=, CHILDREN + 4);
    capture_destroy(&graph);
}

TEST_MAIN(BOTH_CASES(many_layers_need_the_memory_of_two), TEST_CASE(so_do_those_of_a_group),
          BOTH_CASES(a_block_is_reused_only_after_all_its_uses),
          TEST_CASE(a_child_that_is_moved_elsewhere_takes_nothing_of_its_parents),
          TEST_CASE(a_child_that_is_forked_again_tells_a_block_anew),
          TEST_CASE(children_need_no_more_streams_in_a_plain_capture))
