/* A circular, doubly linked list whose links live inside its members. */
#ifndef GX_BASE_LIST_H
#define GX_BASE_LIST_H

#include <stdbool.h>
#include <stddef.h>

typedef struct gx_link {
    struct gx_link *next, *prev;
} gx_link;

#define GX_CONTAINER(pointer, type, member)                                                        \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* The body may remove `link`. */
#define GX_LIST_FOR_EACH(link, list)                                                               \
    for (gx_link * (link) = (list)->next, *link##_next = (link)->next; (link) != (list);           \
         (link) = link##_next, link##_next = (link)->next)

static inline void gx_list_init(gx_link *list)
{
    list->next = list->prev = list;
}

static inline bool gx_list_empty(const gx_link *list)
{
    return list->next == list;
}

static inline void gx_list_append(gx_link *list, gx_link *link)
{
    link->next = list;
    link->prev = list->prev;
    list->prev->next = link;
    list->prev = link;
}

/* Empties `from` onto the end of `to`. */
static inline void gx_list_splice(gx_link *to, gx_link *from)
{
    if (gx_list_empty(from))
        return;
    from->next->prev = to->prev;
    to->prev->next = from->next;
    from->prev->next = to;
    to->prev = from->prev;
    gx_list_init(from);
}

static inline void gx_list_remove(gx_link *link)
{
    link->prev->next = link->next;
    link->next->prev = link->prev;
    gx_list_init(link);
}

#endif
