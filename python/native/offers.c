#include "offers.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <unistd.h>

/* This and an offer begin with what they are sorted by. */
typedef struct piece {
    uintptr_t start;
    uint64_t number;
    size_t offers;
    gx_exporter *exporter;
    int descriptor; /* -1 if there is none to spare */
} piece;

typedef struct offer {
    uintptr_t owner;
    uint64_t secret[2];
    size_t count;
    piece **pieces;
} offer;

/* Never held over a call of the driver, which may be waiting for a callback that withdraws. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *pieces, *offers; /* trees */
static atomic_size_t offer_count;
static uint64_t last_number;

int gx_export_piece(uintptr_t start)
{
    enum { POSIX_DESCRIPTOR = 1 };
    int (*retain)(uint64_t * handle, uintptr_t address);
    int (*export)(int *descriptor, uint64_t handle, int type, uint64_t flags);
    int (*release)(uint64_t handle);
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
    if (!driver)
        return -1;
    *(void **)&retain = dlsym(driver, "cuMemRetainAllocationHandle");
    *(void **)&export = dlsym(driver, "cuMemExportToShareableHandle");
    *(void **)&release = dlsym(driver, "cuMemRelease");
    uint64_t handle = 0;
    int descriptor = -1;
    if (retain(&handle, start))
        return -1;
    if (export(&descriptor, handle, POSIX_DESCRIPTOR, 0) == 0)
        (void)fcntl(descriptor, F_SETFD, FD_CLOEXEC);
    (void)release(handle);
    return descriptor;
}

static int by_key(const void *a, const void *b)
{
    return (*(const uintptr_t *)a > *(const uintptr_t *)b) -
           (*(const uintptr_t *)a < *(const uintptr_t *)b);
}

/* The lock is held, here and in the next three. */
static void *find(void *const *tree, uintptr_t key)
{
    void **node = tfind(&key, tree, by_key);
    return node ? *node : NULL;
}

static void *add(void **tree, uintptr_t key, size_t bytes)
{
    uintptr_t *made = calloc(1, bytes);
    if (made)
        *made = key;
    if (made && tsearch(made, tree, by_key))
        return made;
    free(made);
    return NULL;
}

static offer *offer_of(uintptr_t owner)
{
    offer *found = find(&offers, owner);
    uint64_t secret[2];
    if (found || getentropy(secret, sizeof secret) || !(found = add(&offers, owner, sizeof *found)))
        return found;
    *found = (offer){.owner = owner, .secret = {secret[0], secret[1]}};
    offer_count++;
    return found;
}

static bool has_piece(const offer *in, uint64_t number, piece **found)
{
    for (size_t i = 0; i < in->count; i++)
        if (in->pieces[i]->number == number) {
            *found = in->pieces[i];
            return true;
        }
    return false;
}

static void close_descriptor(piece *of)
{
    if (of->descriptor >= 0)
        (void)close(of->descriptor);
    of->descriptor = -1;
}

static void take_lock(void)
{
    pthread_mutex_lock(&lock);
}

static void drop_lock(void)
{
    pthread_mutex_unlock(&lock);
}

static void close_each(const void *node, VISIT visit, int depth)
{
    (void)visit;
    (void)depth;
    close_descriptor(*(piece *const *)node);
}

/* A child that kept the descriptors would keep the memory too. */
static void leave_to_parent(void)
{
    twalk(pieces, close_each);
    drop_lock();
}

__attribute__((constructor)) static void watch_forks(void)
{
    (void)pthread_atfork(take_lock, drop_lock, leave_to_parent);
}

/* An open descriptor can be handed out whatever the driver is busy with. Half of those that the
 * process may have stay its own. */
static bool can_spare(int descriptor)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_NOFILE, &limit) == 0 && (rlim_t)descriptor < limit.rlim_cur / 2;
}

/* The lock is held. The piece is NULL if it was not known and there is no descriptor. */
static piece *piece_at(uintptr_t start, gx_exporter *exporter, int *descriptor)
{
    piece *found = find(&pieces, start);
    if (found || *descriptor < 0 || !(found = add(&pieces, start, sizeof *found)))
        return found;
    *found = (piece){start, ++last_number, 0, exporter, can_spare(*descriptor) ? *descriptor : -1};
    if (found->descriptor >= 0)
        *descriptor = -1;
    return found;
}

static bool try_to_offer(uintptr_t owner, uintptr_t start, gx_exporter *exporter, int descriptor,
                         gx_ticket *ticket)
{
    take_lock();
    offer *to = offer_of(owner);
    piece **room = to ? reallocarray(to->pieces, to->count + 1, sizeof(piece *)) : NULL;
    if (room)
        to->pieces = room;
    piece *added = room ? piece_at(start, exporter, &descriptor) : NULL;
    if (added && !has_piece(to, added->number, &added)) {
        to->pieces[to->count++] = added;
        added->offers++;
    }
    if (added)
        *ticket = (gx_ticket){owner, {to->secret[0], to->secret[1]}, added->number};
    drop_lock();
    if (descriptor >= 0)
        (void)close(descriptor);
    return added != NULL;
}

bool gx_offer_piece(uintptr_t owner, uintptr_t start, gx_exporter *exporter, gx_ticket *ticket)
{
    return try_to_offer(owner, start, exporter, -1, ticket) ||
           try_to_offer(owner, start, exporter, exporter(start), ticket);
}

void gx_offer_withdraw(uintptr_t owner)
{
    if (!offer_count)
        return;
    take_lock();
    offer *found = find(&offers, owner);
    for (size_t i = 0; found && i < found->count; i++) {
        piece *each = found->pieces[i];
        if (--each->offers)
            continue;
        close_descriptor(each);
        (void)tdelete(each, &pieces, by_key);
        free(each);
    }
    if (found) {
        (void)tdelete(found, &offers, by_key);
        offer_count--;
        free(found->pieces);
        free(found);
    }
    drop_lock();
}

/* Gives a copy of the piece's record, with a descriptor of its own if it has any. */
static bool look_up(const gx_ticket *ticket, piece *copy)
{
    take_lock();
    const offer *named = find(&offers, ticket->owner);
    piece *found = NULL;
    if (named &&
        !((named->secret[0] ^ ticket->secret[0]) | (named->secret[1] ^ ticket->secret[1])) &&
        has_piece(named, ticket->piece, &found)) {
        *copy = *found;
        if (found->descriptor >= 0)
            copy->descriptor = fcntl(found->descriptor, F_DUPFD_CLOEXEC, 0);
    }
    drop_lock();
    return found != NULL;
}

int gx_offer_redeem(const gx_ticket *ticket)
{
    piece wanted;
    if (!look_up(ticket, &wanted))
        return -1;
    if (wanted.descriptor >= 0)
        return wanted.descriptor;
    int descriptor = wanted.exporter(wanted.start);
    /* Other memory may have come to that address meanwhile. */
    bool is_still_offered = look_up(ticket, &wanted);
    if (is_still_offered)
        close_descriptor(&wanted);
    else if (descriptor >= 0)
        (void)close(descriptor);
    return is_still_offered ? descriptor : -1;
}
