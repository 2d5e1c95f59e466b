#include "base/id_table.h"

#include <stdlib.h>

/* A chain of this length is as quick as a table. */
enum { FEW = 16 };

static gx_id_link **bucket_of(gx_id_table *table, uint64_t id)
{
    if (!table->buckets)
        return &table->only_bucket;
    /* Ids often rise in equal steps, which the multiplication spreads. */
    return &table->buckets[(id * 0x9e3779b97f4a7c15U >> 32) % table->bucket_count];
}

static void push(gx_id_table *table, gx_id_link *link)
{
    gx_id_link **bucket = bucket_of(table, link->id);
    link->next = *bucket;
    *bucket = link;
}

static void push_chain(gx_id_table *table, gx_id_link *chain)
{
    for (gx_id_link *next; chain; chain = next) {
        next = chain->next;
        push(table, chain);
    }
}

static void grow(gx_id_table *table)
{
    gx_id_table grown = {.bucket_count = 2 * table->count, .count = table->count};
    grown.buckets = calloc(grown.bucket_count, sizeof(gx_id_link *));
    if (!grown.buckets)
        return;
    push_chain(&grown, table->only_bucket);
    for (size_t i = 0; i < table->bucket_count; i++)
        push_chain(&grown, table->buckets[i]);
    free(table->buckets);
    *table = grown;
}

void gx_id_table_add(gx_id_table *table, gx_id_link *link, uint64_t id)
{
    link->id = id;
    push(table, link);
    if (++table->count > FEW && table->count > table->bucket_count)
        grow(table);
}

void gx_id_table_remove(gx_id_table *table, gx_id_link *link)
{
    gx_id_link **place = bucket_of(table, link->id);
    while (*place != link)
        place = &(*place)->next;
    *place = link->next;
    if (--table->count == 0) {
        free(table->buckets);
        *table = (gx_id_table){0};
    }
}

static gx_id_link *first_in_chain(gx_id_link *chain, uint64_t id)
{
    while (chain && chain->id != id)
        chain = chain->next;
    return chain;
}

gx_id_link *gx_id_table_first(gx_id_table *table, uint64_t id)
{
    return first_in_chain(*bucket_of(table, id), id);
}

gx_id_link *gx_id_table_next(const gx_id_link *link)
{
    return first_in_chain(link->next, link->id);
}
