#include "base/id_table.h"

#include <stdlib.h>

/* A chain of this length is as quick as a table. */
enum { FEW = 4 };

static void push(gx_id_table *table, gx_id_link *link)
{
    gx_id_link **bucket = gx_id_table_bucket(table, link->id);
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
    gx_id_table grown = {.bucket_count = table->buckets ? 2 * table->bucket_count : 4 * FEW,
                         .count = table->count};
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
    gx_id_link **place = gx_id_table_bucket(table, link->id);
    while (*place != link)
        place = &(*place)->next;
    *place = link->next;
    if (--table->count == 0) {
        free(table->buckets);
        *table = (gx_id_table){0};
    }
}
