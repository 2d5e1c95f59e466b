/* The ops that wait to begin an access, oldest first. A later one gives way to an earlier one that
 * it conflicts with, so readers cannot starve a writer. The caller serialises every call. */
#ifndef GX_ORDER_TURNS_H
#define GX_ORDER_TURNS_H

#include "base/list.h"
#include "base/lock.h"

#include <gpuctx/order.h>
#include <pthread.h>
#include <stdbool.h>

/* All but the intents start as zero. */
typedef struct gx_turn {
    size_t count;
    const gpuctx_intent *intents;
    gx_link link;
    uint64_t gives_way_until;
} gx_turn;

/* It does not give way to one that is `stuck_behind_us`, since both would wait for good. */
bool gx_turn_must_give_way(gx_turn *turn, bool (*stuck_behind_us)(const gx_turn *earlier));

/* Joins the queue if need be, and lets go of the lock until something may have changed. */
void gx_turn_wait(gx_turn *turn, gx_lock *lock);

void gx_turn_leave(gx_turn *turn);
void gx_turns_wake(void);

#endif
