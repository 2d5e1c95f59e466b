/* Finds structs by the uint64_t that is their first member. */
#ifndef REPLAY_INDEX_H
#define REPLAY_INDEX_H

#include <stddef.h>
#include <stdint.h>

/* A search tree, so that no choice of numbers makes it slow. Starts as all zero. */
typedef struct number_index {
    void *root;
} number_index;

void *index_find(const number_index *index, uint64_t key);

/* Some member, or NULL if there is none. */
void *index_any(const number_index *index);

/* A new member, zeroed but for its key; NULL if the host is out of memory. */
void *index_add(number_index *index, uint64_t key, size_t size);

/* Frees the member. */
void index_remove(number_index *index, void *member);

#endif
