/* The one way to say "after that work, give this back". A deferral waits first with each graph that
 * it depends on, until that has ended, and then for its fences. */
#ifndef GX_HEAP_DEFERRAL_H
#define GX_HEAP_DEFERRAL_H

#include "heap/dependency.h"

#include <stdlib.h>

typedef enum gx_deferral_kind {
    GX_OF_BLOCKS,  /* they are pending in their heap until the fences pass, and then idle */
    GX_OF_CHORE,   /* a step of the library's own, run by whoever sees the fences pass */
    GX_OF_RELEASE, /* it may run the user's code, which only some callers can allow */
} gx_deferral_kind;

typedef struct gx_deferral {
    gx_link link;
    gx_dependency *after;
    const gx_dependency *delayed_by; /* while it is with a graph; those before have ended */
    unsigned awaited;                /* its fences that are in a waitlist */
    gx_deferral_kind kind;
    /* For a chore, and for a release whose context has not seen to the fences beforehand. */
    gx_device *device;
    uint64_t number; /* in the order in which those are first submitted */
    union {
        struct {
            gx_heap *heap;
            gx_block *list;
            uint64_t serial; /* in the order of becoming pending */
        } blocks;
        struct {
            bool (*run)(struct gx_deferral *self); /* ends it too; false asks for another try */
            const _Atomic size_t *most_bytes;      /* that it frees */
            gx_heap *heap;                         /* with `block`, if it is about one */
            gx_block *block;
        } chore;
        struct {
            void (*run)(void *arg); /* with no lock held, also after a reset or a fault */
            void *arg;
            size_t most_bytes;
            bool is_plain; /* it only gives blocks back to the pools */
            bool fenced;   /* behind its context's streams */
        } release;
    };
} gx_deferral;

#define GX_DEFERRAL_OF(each) GX_CONTAINER(each, gx_deferral, link)

static inline gx_deferral gx_of_blocks(gx_heap *heap, gx_block *list)
{
    return (gx_deferral){.kind = GX_OF_BLOCKS, .blocks = {heap, list, 0}};
}

static inline gx_deferral gx_of_release(void (*run)(void *arg), void *arg, size_t most_bytes,
                                        bool is_plain)
{
    return (gx_deferral){.kind = GX_OF_RELEASE, .release = {run, arg, most_bytes, is_plain, false}};
}

/* A copy of `model`, in no list, at the start of a struct of `bytes`. It gets this many empty
 * fences in front of its dependencies, to be filled where nothing may fail. */
gpuctx_status gx_deferral_create_in(size_t bytes, gx_deferral model, size_t fences,
                                    gx_deferral **deferral);

static inline gpuctx_status gx_deferral_create(gx_deferral model, gx_deferral **deferral)
{
    return gx_deferral_create_in(sizeof model, model, 0, deferral);
}

/* Ends it with nothing given back. */
static inline void gx_deferral_cancel(gx_deferral *deferral)
{
    GX_ASSERT(!deferral->awaited);
    gx_list_remove(&deferral->link);
    gx_dependencies_drop(deferral->after);
    free(deferral);
}

/* Adds the work so far on lanes that the call names. In a capture those fences stay owed. */
gpuctx_status gx_deferral_fence(gx_deferral *deferral, gx_lane *const lanes[2]);

/* Sends it on to where it waits next, or runs a release. Its blocks are retained or in transit. */
void gx_deferral_submit(gx_deferral *deferral);
void gx_deferrals_submit(gx_link *list);

/* Runs the chores that are due, closes the graphs that have ended, and submits what waited for
 * those. No lock may be held. */
typedef enum gx_reaping {
    GX_REAP_MEMORY, /* releases that are not plain wait for one of the next two */
    GX_REAP_ALL,
    GX_REAP_FOR_SHUTDOWN /* every graph has ended */
} gx_reaping;

void gx_deferrals_reap(gx_reaping how);

/* Whether any waits, on any device. Here and below, a release that waits for fences is one too. */
bool gx_chores_exist(void);

/* The number of the latest. */
uint64_t gx_chores_horizon(void);

/* The device's, up to that number: the most that they will free, how much of that waits for a stuck
 * fence, and whether any will run without one. */
typedef struct gx_chores {
    size_t bytes, stuck_bytes;
    bool any_is_coming;
} gx_chores;

gx_chores gx_chores_of(const gx_device *device, uint64_t horizon);

#endif
