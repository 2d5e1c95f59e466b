#include "offers.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <unistd.h>

/* What a piece and an offer begin with, and are sorted by. */
typedef struct tree_key {
    uintptr_t at; /* a piece's start, or an offer's owner */
    uint64_t mark;
} tree_key;

typedef struct piece {
    tree_key key;
    uint64_t number;
    size_t offers;
    gx_exporter *exporter;
    int descriptor; /* -1 if there is none to spare */
} piece;

typedef struct offer {
    tree_key key;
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
    return memcmp(a, b, sizeof(tree_key));
}

/* The lock is held, here and in the next three. */
static void *find(void *const *tree, tree_key key)
{
    void **node = tfind(&key, tree, by_key);
    return node ? *node : NULL;
}

static void *add(void **tree, tree_key key, size_t bytes)
{
    tree_key *made = calloc(1, bytes);
    if (made)
        *made = key;
    if (made && tsearch(made, tree, by_key))
        return made;
    free(made);
    return NULL;
}

static offer *offer_of(uintptr_t owner)
{
    offer *found = find(&offers, (tree_key){.at = owner});
    uint64_t secret[2];
    if (found || getentropy(secret, sizeof secret) ||
        !(found = add(&offers, (tree_key){.at = owner}, sizeof *found)))
        return found;
    memcpy(found->secret, secret, sizeof secret);
    offer_count++;
    return found;
}

static const piece *piece_in(const offer *in, uint64_t number)
{
    for (size_t i = 0; i < in->count; i++)
        if (in->pieces[i]->number == number)
            return in->pieces[i];
    return NULL;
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

/* An open descriptor can be handed out whatever the driver is busy with. So this gives a copy to
 * keep, or -1. The program keeps half of its descriptors, and where it can all that select takes.
 */
static int spare_copy(int descriptor)
{
    struct rlimit limit = {0};
    (void)getrlimit(RLIMIT_NOFILE, &limit);
    int first = limit.rlim_cur > FD_SETSIZE ? FD_SETSIZE : 0;
    int copy = fcntl(descriptor, F_DUPFD_CLOEXEC, first);
    if (copy < 0 || 2 * (rlim_t)copy < limit.rlim_cur + (rlim_t)first)
        return copy;
    (void)close(copy);
    return -1;
}

/* The lock is held. NULL if the piece is not known and there is no descriptor. */
static piece *piece_at(tree_key key, gx_exporter *exporter, int descriptor)
{
    piece *found = find(&pieces, key);
    if (!found && descriptor >= 0 && (found = add(&pieces, key, sizeof *found)))
        *found = (piece){key, ++last_number, 0, exporter, spare_copy(descriptor)};
    return found;
}

static bool try_to_offer(uintptr_t owner, tree_key key, gx_exporter *exporter, int descriptor,
                         gx_ticket *ticket)
{
    take_lock();
    offer *to = offer_of(owner);
    piece **room = to ? reallocarray(to->pieces, to->count + 1, sizeof(piece *)) : NULL;
    if (room)
        to->pieces = room;
    piece *added = room ? piece_at(key, exporter, descriptor) : NULL;
    if (added && !piece_in(to, added->number)) {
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

bool gx_offer_piece(uintptr_t owner, uintptr_t start, uint64_t mark, gx_exporter *exporter,
                    gx_ticket *ticket)
{
    tree_key key = {start, mark};
    return try_to_offer(owner, key, exporter, -1, ticket) ||
           try_to_offer(owner, key, exporter, exporter(start), ticket);
}

void gx_offer_withdraw(uintptr_t owner)
{
    if (!offer_count)
        return;
    take_lock();
    offer *found = find(&offers, (tree_key){.at = owner});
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
    const offer *named = find(&offers, (tree_key){.at = ticket->owner});
    bool is_genuine =
        named && !((named->secret[0] ^ ticket->secret[0]) | (named->secret[1] ^ ticket->secret[1]));
    const piece *found = is_genuine ? piece_in(named, ticket->piece) : NULL;
    if (found) {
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
    int descriptor = wanted.exporter(wanted.key.at);
    /* Other memory may have come to that address meanwhile. */
    bool is_still_offered = look_up(ticket, &wanted);
    if (is_still_offered)
        close_descriptor(&wanted);
    else if (descriptor >= 0)
        (void)close(descriptor);
    return is_still_offered ? descriptor : -1;
}
