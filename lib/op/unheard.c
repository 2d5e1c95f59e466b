#include "op/unheard.h"

#include "op/errors.h"
#include "op/replay_errors.h"

#include <stdio.h>

typedef struct cause {
    gpuctx_status status;
    int code;
    char text[GX_MESSAGE_BYTES / 2];
} cause;

typedef struct unheard unheard;

typedef struct tie {
    gx_id_link by_home;
    unheard *error;
} tie;

struct unheard {
    gx_link link;
    cause cause;
    bool has_blocks;
    size_t tie_count;
    tie ties[];
};

#define UNHEARD_OF(each) GX_CONTAINER(each, unheard, link)

static gx_lock lock = GX_LOCK(GX_RANK_INNER_FEATURE);
static gx_link all = {&all, &all};
static gx_id_table by_home;
static _Atomic size_t count;

/* A child leaves what is in its root's slot to that. */
static bool take_raised(gpuctx *ctx, const char *fate, cause *taken)
{
    gpuctx_error_slot error;
    if (ctx->generation != ctx->device->generation ||
        !(ctx->parent ? gx_replay_errors_take : gx_context_take_raised)(ctx, GX_WRITER_GRACE_NS,
                                                                        &error))
        return false;
    *taken = (cause){.status = GPUCTX_ERR_KERNEL, .code = error.code};
    (void)snprintf(taken->text, sizeof taken->text,
                   "context %u has %s, and an op had raised error %d: %s", ctx->serial, fate,
                   error.code, error.message);
    return true;
}

static bool take_refusal(gpuctx *ctx, cause *taken)
{
    gx_refused_launch *refusal = &ctx->burst.refusal;
    if (!refusal->code)
        return false;
    *taken = (cause){.status = GPUCTX_ERR_CUDA, .code = refusal->code};
    (void)snprintf(taken->text, sizeof taken->text,
                   "context %u has ended, and %s had failed with %s (%d)", ctx->serial,
                   refusal->what, gx_driver.code_name(refusal->code), refusal->code);
    refusal->code = GX_SUCCESS;
    return true;
}

static void print(const cause *self)
{
    (void)fprintf(stderr, "libgpuctx: %s\n", self->text);
}

static void forget(unheard *error)
{
    GX_ASSERT(gx_holds(&lock));
    for (size_t i = 0; i < error->tie_count; i++)
        gx_id_table_remove(&by_home, &error->ties[i].by_home);
    gx_list_remove(&error->link);
    free(error);
    count--;
}

static void note_block(gx_block *block, uintptr_t owner, void *unused)
{
    (void)unused;
    if (!(owner & GX_INTERNAL))
        GX_ID_TABLE_FOR_EACH (each, &by_home, gx_block_home(block))
            GX_CONTAINER(each, tie, by_home)->error->has_blocks = true;
}

static void print_those_without_blocks(void)
{
    GX_LIST_FOR_EACH (link, &all) {
        unheard *each = UNHEARD_OF(link);
        if (each->has_blocks) {
            each->has_blocks = false;
            continue;
        }
        print(&each->cause);
        forget(each);
    }
}

enum { HOMES_OF_A_CONTEXT = 3 };

static void tie_to(unheard *error, gx_id home)
{
    if (!home)
        return;
    tie *added = &error->ties[error->tie_count++];
    added->error = error;
    gx_id_table_add(&by_home, &added->by_home, home);
}

/* Children have raised in its slot, and their blocks live on. NULL only counts the contexts. */
static size_t tie_to_family(unheard *error, const gpuctx *ctx)
{
    if (error)
        tie_to(error, ctx->streams.home_id);
    for (int kind = GPUCTX_EXEC; error && kind <= GPUCTX_SPECIAL; kind++)
        if (ctx->streams.lanes[kind] && !gx_share_is_adopted(&ctx->streams.shares[kind]))
            tie_to(error, ctx->streams.lanes[kind]->home.by_id.id);
    size_t members = 1;
    GX_LIST_FOR_EACH (link, &ctx->idle_children)
        members += tie_to_family(error, GX_CHILD_OF(link));
    GX_LIST_FOR_EACH (link, &ctx->children)
        members += tie_to_family(error, GX_CHILD_OF(link));
    return members;
}

static void keep(gpuctx *ctx, const cause *taken)
{
    size_t most_ties = HOMES_OF_A_CONTEXT * tie_to_family(NULL, ctx);
    unheard *made = malloc(sizeof *made + most_ties * sizeof *made->ties);
    if (!made) {
        print(taken);
        return;
    }
    *made = (unheard){.cause = *taken};
    GX_LOCKED(&lock);
    (void)tie_to_family(made, ctx);
    gx_list_append(&all, &made->link);
    count++;
    gx_blocks_visit(false, note_block, NULL);
    print_those_without_blocks();
}

void gx_unheard_keep(gpuctx *ctx)
{
    for (cause taken; take_refusal(ctx, &taken) || take_raised(ctx, "ended", &taken);)
        keep(ctx, &taken);
}

void gx_unheard_print_raised(gpuctx *ctx)
{
    for (cause taken; take_raised(ctx, "been released", &taken);)
        print(&taken);
}

gpuctx_status gx_unheard_report(const void *ptr)
{
    uintptr_t owner = 0;
    const gx_block *block = gx_unlikely(count) ? gx_map_find_live(ptr, &owner) : NULL;
    if (!block)
        return GPUCTX_OK;
    GX_LOCKED(&lock);
    gx_id_link *found = gx_id_table_first(&by_home, gx_block_home(block));
    if (!found)
        return GPUCTX_OK;
    unheard *error = GX_CONTAINER(found, tie, by_home)->error;
    gpuctx_status status =
        gx_fail_code(error->cause.status, error->cause.code,
                     "the source may be wrong, because its %s", error->cause.text);
    forget(error);
    return status;
}

void gx_unheard_print_all(void)
{
    GX_LOCKED(&lock);
    print_those_without_blocks();
}
