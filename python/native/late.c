/* Nothing here takes a lock: its holder could be waiting for the very callback that frees. */
#include "late.h"

#include "pile.h"

#include <gpuctx/gpuctx.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct late_free {
    gx_piled link;
    gx_free what;
} late_free;

static gx_pile quick, waiting;
static _Atomic(gpuctx_adapter_reclaimer) other_reclaimer;

static void complain(const char *cause)
{
    (void)fprintf(stderr, "gpuctx: a block was not freed: %s\n", cause);
}

/* A forked child's blocks are its parent's, and a lost device takes all of its own along. */
bool gx_settles(gpuctx_status status)
{
    static atomic_flag told_of_loss = ATOMIC_FLAG_INIT;
    if (status == GPUCTX_ERR_INVALID ||
        (status == GPUCTX_ERR_DEVICE_LOST && !atomic_flag_test_and_set(&told_of_loss)))
        complain(gpuctx_last_error());
    return gx_is_final(status);
}

/* After one failure, the others of that owner would fail too. */
static bool finish(gx_pile *pile)
{
    bool any = false;
    const gx_free *failed = NULL;
    gx_piled *left = NULL;
    for (gx_piled *each = gx_pile_take(pile), *next; each; each = next) {
        next = each->next;
        const gx_free *what = &((late_free *)each)->what;
        bool hopeless = failed && failed->owner == what->owner && failed->device == what->device &&
                        failed->attempt == what->attempt;
        if (!hopeless && gx_settles(what->attempt(what))) {
            any = true;
            free(each);
        } else {
            failed = what;
            each->next = left;
            left = each;
        }
    }
    gx_pile_put(pile, left);
    return any;
}

bool gx_catch_up(bool may_wait)
{
    bool any = finish(&quick);
    return (may_wait && finish(&waiting)) || any;
}

static int reclaim_all(int device)
{
    gpuctx_adapter_reclaimer other = other_reclaimer;
    bool any = gx_catch_up(true);
    return (other && other(device)) || any;
}

void gx_also_reclaim(int (*reclaim)(int device))
{
    other_reclaimer = reclaim;
    gpuctx_adapter_set_reclaimer(reclaim_all);
}

void gx_free_later(gx_free what)
{
    late_free *late = malloc(sizeof *late);
    if (!late) {
        complain("the host is out of memory");
        return;
    }
    *late = (late_free){.what = what};
    gx_pile_put(what.waits ? &waiting : &quick, &late->link);
    gpuctx_adapter_set_reclaimer(reclaim_all);
}

bool gx_free_surely(gx_free what)
{
    if (gx_settles(what.attempt(&what)))
        return false;
    gx_free_later(what);
    return true;
}

bool gx_frees_are_late(void)
{
    return quick != NULL;
}
