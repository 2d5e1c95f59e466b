#include "index.h"

#include <search.h>
#include <stdlib.h>

static int compare(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/* A node of the tree starts with the pointer to its member. */
static void *member_of(void *const *node)
{
    return node ? *node : NULL;
}

void *index_find(const number_index *index, uint64_t key)
{
    return member_of(tfind(&key, &index->root, compare));
}

void *index_any(const number_index *index)
{
    return member_of(index->root);
}

void *index_add(number_index *index, uint64_t key, size_t size)
{
    uint64_t *member = calloc(1, size);
    if (!member)
        return NULL;
    *member = key;
    if (tsearch(member, &index->root, compare))
        return member;
    free(member);
    return NULL;
}

void index_remove(number_index *index, void *member)
{
    tdelete(member, &index->root, compare);
    free(member);
}
