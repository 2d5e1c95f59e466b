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
    size_t bucket_count, count;
} gx_id_table;

void gx_id_table_add(gx_id_table *table, gx_id_link *link, uint64_t id);
void gx_id_table_remove(gx_id_table *table, gx_id_link *link);

/* The members with one id, in no set order. NULL after the last. */
gx_id_link *gx_id_table_first(gx_id_table *table, uint64_t id);
gx_id_link *gx_id_table_next(const gx_id_link *link);

#endif
