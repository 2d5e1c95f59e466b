#include "order/turns.h"

#include "base/wait.h"

#include <time.h>

/* A reader that has begun may be waiting, in a way that we cannot see, for one that has not. So
 * nobody gives way for longer than this. */
enum { PATIENCE_S = 1 };

#define SECOND_NS ((uint64_t)1000000000)
#define TURN_OF(each) GX_CONTAINER(each, gx_turn, link)

static gx_link queue = {&queue, &queue};
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

static bool conflict(const gx_turn *a, const gx_turn *b)
{
    for (const gpuctx_intent *x = a->intents; x < a->intents + a->count; x++)
        for (const gpuctx_intent *y = b->intents; y < b->intents + b->count; y++)
            if (x->object == y->object && (x->access != GPUCTX_READ || y->access != GPUCTX_READ))
                return true;
    return false;
}

bool gx_turn_must_give_way(gx_turn *turn, bool (*stuck_behind_us)(const gx_turn *earlier))
{
    for (gx_link *link = queue.next; link != &queue && link != &turn->link; link = link->next) {
        if (!conflict(turn, TURN_OF(link)) || stuck_behind_us(TURN_OF(link)))
            continue;
        if (!turn->gives_way_until)
            turn->gives_way_until = gx_now_ns() + PATIENCE_S * SECOND_NS;
        return gx_now_ns() < turn->gives_way_until;
    }
    return false;
}

void gx_turn_wait(gx_turn *turn, gx_lock *lock)
{
    GX_NO_CANCEL();
    if (!turn->link.next)
        gx_list_append(&queue, &turn->link);
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += PATIENCE_S;
    (void)pthread_cond_timedwait(&changed, &lock->mutex, &until);
}

void gx_turn_leave(gx_turn *turn)
{
    if (!turn->link.next)
        return;
    gx_list_remove(&turn->link);
    gx_turns_wake();
}

void gx_turns_wake(void)
{
    pthread_cond_broadcast(&changed);
}
