#include "leases.h"

#include "blocks.h"
#include "late.h"
#include "pile.h"

#include <gpuctx/gpuctx.h>
#include <pthread.h>
#include <stdlib.h>

typedef enum lease_term { LASTING, REVOKED, FLEETING } lease_term;

typedef struct parked_block {
    gx_piled link;
    gx_lease *lease;
    void *ptr;
    int device;
    unsigned long spell; /* that it was parked in, or 0 */
} parked_block;

struct gx_lease {
    gx_lease *next; /* under `registry_lock` */
    gpuctx_stream stream;
    uint64_t id;              /* of a fleeting stream, if it was known */
    atomic_size_t references; /* of its holders, of its blocks, and one while it is lasting */
    gx_pile parked;

    /* Frees share it, and keep a revocation out. So one in a callback waits for no other. */
    pthread_rwlock_t lock;
    _Atomic lease_term term;
};

enum { BUCKETS = 509 };

static pthread_mutex_t registry_lock = PTHREAD_MUTEX_INITIALIZER;
static gx_lease *buckets[BUCKETS];

static atomic_size_t parked_count;
static atomic_int last_parked_on, captures;
static atomic_ulong last_spell; /* a spell lasts while there is any capture */

static gx_lease **bucket_of(gpuctx_stream stream)
{
    return &buckets[(uintptr_t)stream % BUCKETS];
}

/* The registry's lock is held, here and in the next two. One that has lost its last reference is on
 * its way out. */
static bool try_share(gx_lease *lease)
{
    size_t count = lease->references;
    while (count && !atomic_compare_exchange_weak(&lease->references, &count, count + 1))
        continue;
    return count != 0;
}

static gx_lease *find(gpuctx_stream stream, lease_term term, uint64_t id)
{
    gx_lease *each = *bucket_of(stream);
    while (each &&
           !(each->stream == stream && each->term == term && each->id == id && try_share(each)))
        each = each->next;
    return each;
}

static gpuctx_status add(gpuctx_stream stream, lease_term term, uint64_t id, gx_lease **lease)
{
    gx_lease *made = malloc(sizeof *made);
    if (!made)
        return GPUCTX_ERR_NO_MEMORY;
    gpuctx_status status = term == LASTING ? gpuctx_stream_declare(stream) : GPUCTX_OK;
    if (status != GPUCTX_OK) {
        free(made);
        return status;
    }
    *made = (gx_lease){.next = *bucket_of(stream),
                       .stream = stream,
                       .id = id,
                       .references = term == LASTING ? 2 : 1,
                       .lock = PTHREAD_RWLOCK_INITIALIZER,
                       .term = term};
    *lease = *bucket_of(stream) = made;
    return GPUCTX_OK;
}

/* A program that keeps making and destroying streams leaves parked blocks on each. */
static void reclaim_if_piled_up(void)
{
    static atomic_size_t least_live = SIZE_MAX;
    int device = last_parked_on;
    gpuctx_stats stats = {.struct_size = sizeof stats};
    if (!parked_count || gpuctx_get_stats(device, &stats) != GPUCTX_OK)
        return;
    if (stats.live_bytes < least_live) {
        least_live = stats.live_bytes;
    } else if (stats.live_bytes - least_live >= GX_WORTH_A_WAIT) {
        least_live = SIZE_MAX;
        (void)gpuctx_trim(device, SIZE_MAX);
    }
}

gpuctx_status gx_lease_begin(gpuctx_stream stream, bool lasting, gx_lease **lease)
{
    uint64_t id = 0;
    gpuctx_status status = lasting ? GPUCTX_OK : gpuctx_adapter_stream_id(stream, &id);
    if (status != GPUCTX_OK)
        return status;
    bool is_default = gx_is_default_stream(stream);
    lasting |= is_default && !id;
    pthread_mutex_lock(&registry_lock);
    *lease = is_default && id ? NULL : find(stream, LASTING, 0);
    if (!*lease && !lasting)
        *lease = find(stream, FLEETING, id);
    bool is_new = !*lease;
    if (is_new)
        status = add(stream, lasting ? LASTING : FLEETING, id, lease);
    pthread_mutex_unlock(&registry_lock);
    if (is_new && id)
        reclaim_if_piled_up();
    return status;
}

void gx_lease_drop(gx_lease *lease)
{
    if (--lease->references)
        return;
    pthread_mutex_lock(&registry_lock);
    gx_lease **link = bucket_of(lease->stream);
    while (*link != lease)
        link = &(*link)->next;
    *link = lease->next;
    pthread_mutex_unlock(&registry_lock);
    free(lease);
}

uint64_t gx_lease_id(const gx_lease *lease)
{
    return lease->id;
}

gpuctx_status gx_lease_revoke(gpuctx_stream stream)
{
    pthread_mutex_lock(&registry_lock);
    gx_lease *lease = gx_is_default_stream(stream) ? NULL : find(stream, LASTING, 0);
    pthread_mutex_unlock(&registry_lock);
    if (!lease)
        return GPUCTX_OK;
    pthread_rwlock_wrlock(&lease->lock);
    /* Any other failure means that the library has forgotten the stream already. */
    bool capturing = gpuctx_stream_retract(stream) == GPUCTX_ERR_STATE;
    if (!capturing) {
        lease->term = REVOKED;
        lease->references--;
    }
    pthread_rwlock_unlock(&lease->lock);
    gx_lease_drop(lease);
    return capturing ? GPUCTX_ERR_STATE : GPUCTX_OK;
}

static void forget(parked_block *block)
{
    parked_count--;
    gx_lease_drop(block->lease);
    free(block);
}

/* The caller has a reference. Gives a parked block that suits the request, or NULL, and frees the
 * others. A capture refuses blocks that are older than it, and they stay. */
static void *unpark(gx_lease *lease, int device, size_t bytes)
{
    void *reused = NULL;
    gx_piled *rest = gx_pile_take(&lease->parked);
    while (rest) {
        parked_block *block = (parked_block *)rest;
        if (!reused && gpuctx_adapter_reuse(device, lease->stream, block->ptr, bytes))
            reused = block->ptr;
        else if (!gx_settles(gpuctx_adapter_free_async(block->device, lease->stream, block->ptr)))
            break;
        rest = rest->next;
        forget(block);
    }
    gx_pile_put(&lease->parked, rest);
    return reused;
}

gpuctx_status gx_lease_malloc(gx_lease *lease, int device, size_t bytes, void **ptr)
{
    gx_catch_up();
    *ptr = unpark(lease, device, bytes);
    gpuctx_status status =
        *ptr ? GPUCTX_OK : gpuctx_adapter_malloc_async(device, lease->stream, bytes, ptr);
    if (status == GPUCTX_OK && *ptr)
        lease->references++;
    return status;
}

void *gx_lease_take_cached(gx_lease *lease, size_t bytes, int device)
{
    if (gx_frees_are_late() || (!lease->id && gx_green_id(lease->stream)))
        return NULL;
    void *ptr = unpark(lease, device, bytes);
    if (!ptr)
        ptr = gpuctx_adapter_take_cached(device, lease->stream, bytes);
    if (ptr)
        lease->references++;
    return ptr;
}

static void park(gx_piled *block)
{
    block->next = NULL;
    gx_pile_put(&((parked_block *)block)->lease->parked, block);
}

/* Each block keeps its lease alive. */
static gx_piled *take_all_parked(void)
{
    gx_pile taken = NULL;
    pthread_mutex_lock(&registry_lock);
    for (size_t i = 0; i < BUCKETS; i++)
        for (gx_lease *lease = buckets[i]; lease; lease = lease->next)
            gx_pile_put(&taken, gx_pile_take(&lease->parked));
    pthread_mutex_unlock(&registry_lock);
    return taken;
}

static gpuctx_status free_anywhere(const gx_free *what)
{
    return gpuctx_free_anywhere(what->ptr);
}

/* Nothing but a wait for the whole device covers a stream that may be gone. The first free makes
 * that on behalf of all. */
static bool free_all_parked(int device)
{
    bool waited = false;
    bool refused = false;
    for (gx_piled *each = take_all_parked(), *next; each; each = next) {
        next = each->next;
        parked_block *block = (parked_block *)each;
        if (block->device != device || refused) {
            park(each);
        } else if (waited) {
            (void)gx_free_surely((gx_free){.attempt = free_anywhere, .ptr = block->ptr});
            forget(block);
        } else if (captures || gpuctx_adapter_free(device, block->ptr) != GPUCTX_OK) {
            refused = true; /* a capture may have begun meanwhile */
            park(each);
        } else {
            waited = true;
            forget(block);
        }
    }
    return waited;
}

/* Held while blocks are out of their leases. A free may run a deleter, which may allocate. */
static pthread_mutex_t reclaim_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

static int reclaim_parked(int device)
{
    pthread_mutex_lock(&reclaim_lock);
    bool any = parked_count && !captures && free_all_parked(device);
    pthread_mutex_unlock(&reclaim_lock);
    return any;
}

void gx_leases_count_capture(int change)
{
    if (atomic_fetch_add(&captures, change) == 0)
        last_spell++;
}

/* Any stream may have joined the capture, and none can be asked. */
void gx_leases_keep_for_graph(gpuctx_stream capturing)
{
    pthread_mutex_lock(&reclaim_lock);
    for (gx_piled *each = take_all_parked(), *next; each; each = next) {
        next = each->next;
        const parked_block *block = (parked_block *)each;
        if (block->spell && block->spell == last_spell)
            (void)gpuctx_record_use(capturing, block->ptr, GPUCTX_USE_QUEUED);
        park(each);
    }
    pthread_mutex_unlock(&reclaim_lock);
}

/* The lease's lock is held. A free on no stream still waits for the declared stream that allocated
 * the block, or for the fence that its retraction left. */
static gpuctx_status free_in_order(const gx_lease *lease, int device, void *ptr)
{
    if (lease->term == LASTING) {
        gpuctx_stream stream = gx_on_any_thread(lease->stream);
        gpuctx_status status = gpuctx_adapter_free_async(device, stream, ptr);
        if (status != GPUCTX_ERR_STATE)
            return status;
        /* The block is older than the capture, and the graph may read it on every replay. */
        if ((status = gpuctx_record_use(stream, ptr, GPUCTX_USE_QUEUED)) != GPUCTX_OK)
            return status;
    }
    return gpuctx_free_anywhere(ptr);
}

static gpuctx_status free_leased(const gx_free *what)
{
    gx_lease *lease = what->owner;
    pthread_rwlock_rdlock(&lease->lock);
    gpuctx_status status = free_in_order(lease, what->device, what->ptr);
    pthread_rwlock_unlock(&lease->lock);
    if (gx_is_final(status))
        gx_lease_drop(lease);
    return status;
}

void gx_lease_free(gx_lease *lease, void *ptr, int device)
{
    if (lease->term != FLEETING) {
        (void)gx_free_surely((gx_free){free_leased, lease, ptr, device, 0});
        return;
    }
    parked_block *block = malloc(sizeof *block);
    if (!block) {
        gx_free_after_device_later(device, ptr);
        gx_lease_drop(lease);
        return;
    }
    *block = (parked_block){
        .lease = lease, .ptr = ptr, .device = device, .spell = captures ? last_spell : 0};
    last_parked_on = device;
    parked_count++;
    park(&block->link);
    gx_also_reclaim(reclaim_parked);
}
