/* A list that any thread may add to, or take whole, with no lock. The newest comes first. */
#ifndef GX_NATIVE_PILE_H
#define GX_NATIVE_PILE_H

#include <stdatomic.h>
#include <stddef.h>

typedef struct gx_piled {
    struct gx_piled *next;
} gx_piled;

typedef _Atomic(gx_piled *) gx_pile;

static inline gx_piled *gx_pile_take(gx_pile *pile)
{
    return *pile ? atomic_exchange(pile, NULL) : NULL;
}

/* `list` may be empty. */
static inline void gx_pile_put(gx_pile *pile, gx_piled *list)
{
    gx_piled *others = NULL;
    if (!list || atomic_compare_exchange_strong(pile, &others, list))
        return;
    gx_piled *last = list;
    while (last->next)
        last = last->next;
    do
        last->next = others;
    while (!atomic_compare_exchange_weak(pile, &others, list));
}

#endif
