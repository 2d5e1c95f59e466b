/* A hash table by number, whose links live inside its members. Several may have one id. Nothing
 * can fail: without memory to grow, it only gets slower. It starts as all zero, owns no memory
 * while it is empty, and has no lock. */
#ifndef GX_BASE_ID_TABLE_H
#define GX_BASE_ID_TABLE_H

#include <stddef.h>
#include <stdint.h>

typedef struct gx_id_link {
    struct gx_id_link *next;
    uint64_t id;
} gx_id_link;

typedef struct gx_id_table {
    gx_id_link **buckets; /* NULL while `only_bucket` serves */
    gx_id_link *only_bucket;
    size_t bucket_count; /* a power of two */
    size_t count;
} gx_id_table;

void gx_id_table_add(gx_id_table *table, gx_id_link *link, uint64_t id);
void gx_id_table_remove(gx_id_table *table, gx_id_link *link);

static inline gx_id_link **gx_id_table_bucket(gx_id_table *table, uint64_t id)
{
    if (!table->buckets)
        return &table->only_bucket;
    /* Ids often rise in equal steps, which the multiplication spreads. */
    return &table->buckets[id * 0x9e3779b97f4a7c15U >> 32 & (table->bucket_count - 1)];
}

static inline gx_id_link *gx_id_chain_find(gx_id_link *chain, uint64_t id)
{
    while (chain && chain->id != id)
        chain = chain->next;
    return chain;
}

/* The members with one id. The last added comes first, unless that made the table grow. */
static inline gx_id_link *gx_id_table_first(gx_id_table *table, uint64_t id)
{
    return gx_id_chain_find(*gx_id_table_bucket(table, id), id);
}

/* The body may not change the table, unless it then leaves the loop. */
#define GX_ID_TABLE_FOR_EACH(link, table, wanted)                                                  \
    for (gx_id_link * (link) = gx_id_table_first((table), (wanted)); (link);                       \
         (link) = gx_id_chain_find((link)->next, (link)->id))

#endif
