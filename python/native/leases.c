#include "leases.h"

#include "blocks.h"
#include "stream_id.h"

#include <gpuctx/gpuctx.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

typedef enum lease_term { LASTING, REVOKED, FLEETING } lease_term;

typedef struct parked_block {
    struct parked_block *next;
    gx_lease *lease;
    void *ptr;
    int device;
    unsigned long spell; /* that it was parked in, or 0 */
} parked_block;

struct gx_lease {
    gx_lease *next; /* under `registry_lock` */
    gpuctx_stream stream;
    gx_stream_id id;          /* of a fleeting stream, if it was known */
    atomic_size_t references; /* of its holders, of its blocks, and one while it is lasting */

    /* Changed under `lock`, which also keeps a revocation out of a free. */
    pthread_mutex_t lock;
    _Atomic lease_term term;
    _Atomic(parked_block *) parked; /* the newest first */
};

enum { BUCKETS = 509 };

static pthread_mutex_t registry_lock = PTHREAD_MUTEX_INITIALIZER; /* before a lease's own */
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

static gx_lease *find(gpuctx_stream stream, lease_term term, gx_stream_id id)
{
    gx_lease *each = *bucket_of(stream);
    while (each &&
           !(each->stream == stream && each->term == term && each->id == id && try_share(each)))
        each = each->next;
    return each;
}

static gpuctx_status add(gpuctx_stream stream, lease_term term, gx_stream_id id, gx_lease **lease)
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
                       .lock = PTHREAD_MUTEX_INITIALIZER,
                       .term = term};
    *lease = *bucket_of(stream) = made;
    return GPUCTX_OK;
}

/* A program that keeps making and destroying streams leaves parked blocks on each. They are worth a
 * wait for the device once its live memory has grown by this much. */
#define WORTH_RECLAIMING ((size_t)1 << 30)

static void reclaim_if_piled_up(void)
{
    static atomic_size_t least_live = SIZE_MAX;
    int device = last_parked_on;
    gpuctx_stats stats = {.struct_size = sizeof stats};
    if (!parked_count || gpuctx_get_stats(device, &stats) != GPUCTX_OK)
        return;
    if (stats.live_bytes < least_live) {
        least_live = stats.live_bytes;
    } else if (stats.live_bytes - least_live >= WORTH_RECLAIMING) {
        least_live = SIZE_MAX;
        (void)gpuctx_trim(device, SIZE_MAX);
    }
}

gpuctx_status gx_lease_begin(gpuctx_stream stream, bool lasting, gx_lease **lease)
{
    lasting |= gx_is_default_stream(stream);
    gx_stream_id id = lasting ? 0 : gx_stream_id_of(stream);
    pthread_mutex_lock(&registry_lock);
    *lease = find(stream, LASTING, 0);
    if (!*lease && !lasting)
        *lease = find(stream, FLEETING, id);
    bool is_new = !*lease;
    gpuctx_status status =
        is_new ? add(stream, lasting ? LASTING : FLEETING, id, lease) : GPUCTX_OK;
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

gpuctx_status gx_lease_revoke(gpuctx_stream stream)
{
    pthread_mutex_lock(&registry_lock);
    gx_lease *lease = gx_is_default_stream(stream) ? NULL : find(stream, LASTING, 0);
    pthread_mutex_unlock(&registry_lock);
    if (!lease)
        return GPUCTX_OK;
    pthread_mutex_lock(&lease->lock);
    /* Any other failure means that the library has forgotten the stream already. */
    bool capturing = gpuctx_stream_retract(stream) == GPUCTX_ERR_STATE;
    if (!capturing) {
        lease->term = REVOKED;
        lease->references--;
    }
    pthread_mutex_unlock(&lease->lock);
    gx_lease_drop(lease);
    return capturing ? GPUCTX_ERR_STATE : GPUCTX_OK;
}

/* The caller has a reference. Gives a parked block that suits the request, or NULL, and frees the
 * others. A capture refuses blocks that are older than it, and they stay. */
static void *unpark(gx_lease *lease, int device, size_t bytes)
{
    if (!lease->parked)
        return NULL;
    void *reused = NULL;
    pthread_mutex_lock(&lease->lock);
    for (parked_block *block; (block = lease->parked);) {
        if (!reused && gpuctx_adapter_reuse(device, lease->stream, block->ptr, bytes))
            reused = block->ptr;
        else if (gpuctx_adapter_free_async(block->device, lease->stream, block->ptr) ==
                 GPUCTX_ERR_STATE)
            break;
        lease->parked = block->next;
        lease->references--;
        parked_count--;
        free(block);
    }
    pthread_mutex_unlock(&lease->lock);
    return reused;
}

gpuctx_status gx_lease_malloc(gx_lease *lease, int device, size_t bytes, void **ptr)
{
    *ptr = unpark(lease, device, bytes);
    gpuctx_status status =
        *ptr ? GPUCTX_OK : gx_framework_malloc(device, lease->stream, bytes, ptr);
    if (status == GPUCTX_OK && *ptr)
        lease->references++;
    return status;
}

void *gx_lease_take_cached(gx_lease *lease, size_t bytes, int device)
{
    void *ptr = unpark(lease, device, bytes);
    if (!ptr)
        ptr = gpuctx_adapter_take_cached(device, lease->stream, bytes);
    if (ptr)
        lease->references++;
    return ptr;
}

/* The lease's lock is held. */
static void park(parked_block *block)
{
    block->next = block->lease->parked;
    block->lease->parked = block;
}

static void take_parked(gx_lease *lease, int device, parked_block **taken)
{
    pthread_mutex_lock(&lease->lock);
    for (parked_block *next, *block = atomic_exchange(&lease->parked, NULL); block; block = next) {
        next = block->next;
        if (block->device == device) {
            block->next = *taken;
            *taken = block;
        } else {
            park(block);
        }
    }
    pthread_mutex_unlock(&lease->lock);
}

/* Nothing but a wait for the whole device covers a stream that may be gone. */
static bool free_all_parked(int device)
{
    parked_block *taken = NULL;
    pthread_mutex_lock(&registry_lock);
    for (size_t i = 0; i < BUCKETS; i++)
        for (gx_lease *lease = buckets[i]; lease; lease = lease->next)
            if (lease->parked)
                take_parked(lease, device, &taken);
    pthread_mutex_unlock(&registry_lock);

    /* The first free waits for the device on behalf of all. A capture may have begun meanwhile. */
    bool waited = taken && !captures && gpuctx_adapter_free(device, taken->ptr) == GPUCTX_OK;
    bool first = true;
    for (parked_block *next, *block = taken; block; block = next, first = false) {
        next = block->next;
        gx_lease *lease = block->lease;
        if (!waited) {
            pthread_mutex_lock(&lease->lock);
            park(block);
            pthread_mutex_unlock(&lease->lock);
            continue;
        }
        if (!first)
            (void)gpuctx_free_anywhere(block->ptr);
        parked_count--;
        free(block);
        gx_lease_drop(lease);
    }
    return waited;
}

/* What another thread is reclaiming, or has since this one last asked, counts too. */
static int reclaim_parked(int device)
{
    /* A free may run a deleter, which may allocate. */
    static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    static unsigned long reclaims;
    static _Thread_local unsigned long reclaims_seen;
    pthread_mutex_lock(&lock);
    if (parked_count && !captures && free_all_parked(device))
        reclaims++;
    bool any = reclaims_seen != reclaims;
    reclaims_seen = reclaims;
    pthread_mutex_unlock(&lock);
    return any;
}

void gx_leases_count_capture(int change)
{
    if (atomic_fetch_add(&captures, change) == 0)
        last_spell++;
}

static void keep_for_graph(gx_lease *lease, gpuctx_stream capturing)
{
    pthread_mutex_lock(&lease->lock);
    for (const parked_block *block = lease->parked; block; block = block->next)
        if (block->spell && block->spell == last_spell)
            (void)gpuctx_record_use(capturing, block->ptr, GPUCTX_USE_QUEUED);
    pthread_mutex_unlock(&lease->lock);
}

/* Any stream may have joined the capture, and none can be asked. */
void gx_leases_keep_for_graph(gpuctx_stream capturing)
{
    pthread_mutex_lock(&registry_lock);
    for (size_t i = 0; i < BUCKETS; i++)
        for (gx_lease *lease = buckets[i]; lease; lease = lease->next)
            keep_for_graph(lease, capturing);
    pthread_mutex_unlock(&registry_lock);
}

/* The lease's lock is held. A free on no stream still waits for the declared stream that allocated
 * the block, or for the fence that its retraction left. */
static void free_now(const gx_lease *lease, int device, void *ptr)
{
    if (lease->term == LASTING) {
        gpuctx_stream stream = gx_on_any_thread(lease->stream);
        if (gpuctx_adapter_free_async(device, stream, ptr) != GPUCTX_ERR_STATE)
            return;
        /* The block is older than the capture, and the graph may read it on every replay. */
        (void)gpuctx_record_use(stream, ptr, GPUCTX_USE_QUEUED);
    }
    (void)gpuctx_free_anywhere(ptr);
}

void gx_lease_free(gx_lease *lease, void *ptr, int device)
{
    pthread_mutex_lock(&lease->lock);
    bool parks = lease->term == FLEETING;
    /* Without a record the block is lost, which is better than reusing it too early. */
    parked_block *block = parks ? malloc(sizeof *block) : NULL;
    if (block) {
        *block = (parked_block){
            .lease = lease, .ptr = ptr, .device = device, .spell = captures ? last_spell : 0};
        park(block);
        last_parked_on = device;
        parked_count++;
        gpuctx_adapter_set_reclaimer(reclaim_parked);
    } else if (!parks) {
        free_now(lease, device, ptr);
    }
    pthread_mutex_unlock(&lease->lock);
    if (!block)
        gx_lease_drop(lease);
}
