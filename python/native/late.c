/* Leaving a free takes no lock: its holder could be waiting for the very callback that frees. */
#include "late.h"

#include "pile.h"

#include <gpuctx/gpuctx.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct late_free {
    gx_piled link;
    gx_free what;
} late_free;

static gx_pile quick, waiting;
static atomic_size_t waiting_bytes;
static atomic_ulong settled;

/* Held while frees are out of `waiting`, and over the other reclaimer. A free may run a deleter,
 * which may allocate. */
static pthread_mutex_t waiting_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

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
static void finish(gx_pile *pile)
{
    const gx_free *failed = NULL;
    gx_piled *left = NULL;
    for (gx_piled *each = gx_pile_take(pile), *next; each; each = next) {
        next = each->next;
        const gx_free *what = &((late_free *)each)->what;
        bool hopeless = failed && failed->owner == what->owner && failed->device == what->device &&
                        failed->attempt == what->attempt;
        if (!hopeless && gx_settles(what->attempt(what))) {
            waiting_bytes -= what->waiting_bytes;
            settled++;
            free(each);
        } else {
            failed = what;
            each->next = left;
            left = each;
        }
    }
    gx_pile_put(pile, left);
}

void gx_catch_up_waiting(void)
{
    if (!waiting || pthread_mutex_trylock(&waiting_lock))
        return;
    finish(&waiting);
    pthread_mutex_unlock(&waiting_lock);
}

void gx_catch_up(void)
{
    if (waiting_bytes >= GX_WORTH_A_WAIT)
        gx_catch_up_waiting();
    finish(&quick);
}

/* What another thread is settling, or has since this one last asked, counts too. */
static int reclaim_all(int device)
{
    static _Thread_local unsigned long settled_seen;
    gpuctx_adapter_reclaimer other = other_reclaimer;
    pthread_mutex_lock(&waiting_lock);
    finish(&waiting);
    if (other && other(device))
        settled++;
    pthread_mutex_unlock(&waiting_lock);
    finish(&quick);
    unsigned long before = settled_seen;
    settled_seen = settled;
    return settled_seen != before;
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
    waiting_bytes += what.waiting_bytes;
    gx_pile_put(what.waiting_bytes ? &waiting : &quick, &late->link);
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
