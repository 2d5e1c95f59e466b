#include "burst/chains.h"

#include "base/hash.h"
#include "base/units.h"
#include "device/guard.h"

#include <stdlib.h>

/* A new graph costs up to fifty launches. One in a thousand keeps the loss within 5% if none is
 * ever used again, and a program may start with enough of them to fill its caches. */
enum { LAUNCHES_PER_GRAPH = 1000, GRAPHS_ON_CREDIT = 64 };

typedef struct node {
    gx_native_node handle;
    gx_record *holds; /* NULL if that is not known */
    gx_id captured;
} node;

typedef struct gx_chain {
    gx_native_graph graph;
    gx_native_exec exec;
    uint64_t burst;
    size_t count;
    node nodes[];
} chain;

static unsigned count_sighting(gx_chains *chains, uint64_t key)
{
    for (size_t i = 0; i < GX_SIGHTINGS; i++)
        if (chains->sightings[i] == key)
            return ++chains->times[i];
    size_t oldest = chains->sighted++ % GX_SIGHTINGS;
    chains->sightings[oldest] = key;
    return chains->times[oldest] = 1;
}

bool gx_chains_may_add(gx_chains *chains, uint64_t key, unsigned least_times)
{
    uint64_t paid_until = gx_max(chains->paid_until, chains->launches) + LAUNCHES_PER_GRAPH;
    if (!least_times || count_sighting(chains, key) < least_times ||
        paid_until - chains->launches > (uint64_t)GRAPHS_ON_CREDIT * LAUNCHES_PER_GRAPH)
        return false;
    chains->paid_until = paid_until;
    return true;
}

void gx_graph_and_exec_destroy(gx_native_graph graph, gx_native_exec exec, bool handles_alive)
{
    if (exec && handles_alive)
        GX_INSIST(gx_bare_driver.exec_destroy(exec));
    if (graph)
        GX_INSIST(gx_bare_driver.graph_destroy(graph));
}

static void destroy(chain *gone, bool handles_alive)
{
    if (!gone)
        return;
    gx_graph_and_exec_destroy(gone->graph, gone->exec, handles_alive);
    for (size_t i = 0; i < gone->count; i++)
        free(gone->nodes[i].holds);
    free(gone);
}

static void forget(node *each)
{
    free(each->holds);
    each->holds = NULL;
}

static void remember(node *each, const gx_record *record)
{
    if (!each->holds || each->holds->bytes != record->bytes) {
        forget(each);
        each->holds = malloc(record->bytes);
    }
    if (each->holds)
        memcpy(each->holds, record, record->bytes);
}

static gx_code add_node(chain *growing, const gx_record *record)
{
    gx_arguments arguments;
    gpuctx_launch launch = gx_record_read(record, arguments);
    node *added = &growing->nodes[growing->count];
    *added =
        (node){.handle = growing->count ? added[-1].handle : NULL, .captured = record->captured.id};
    growing->count++;
    remember(added, record);
    return added->captured
               ? gx_bare_driver.graph_add_copy_of(growing->graph, &added->handle,
                                                  record->captured.graph)
               : gx_bare_driver.graph_add_launch(growing->graph, &added->handle, &launch);
}

static chain *build(const gx_records *records, uint64_t burst)
{
    chain *made = malloc(sizeof *made + records->count * sizeof(node));
    if (!made)
        return NULL;
    *made = (chain){.burst = burst};
    gx_code code = gx_bare_driver.graph_create(&made->graph);
    for (size_t i = 0; code == GX_SUCCESS && i < records->count; i++)
        code = add_node(made, records->at[i]);
    if (code == GX_SUCCESS &&
        gx_bare_driver.graph_instantiate(made->graph, &made->exec) == GX_SUCCESS)
        return made;
    destroy(made, false);
    return NULL;
}

/* The key only finds a chain. What it runs is decided here, byte by byte. */
static bool patch(chain *kept, const gx_records *records, uint64_t burst)
{
    if (kept->count != records->count)
        return false;
    bool trusted = kept->burst == burst;
    for (size_t i = 0; i < kept->count; i++) {
        const gx_record *record = records->at[i];
        node *each = &kept->nodes[i];
        if (each->captured != record->captured.id)
            return false;
        if (each->captured || (trusted && each->holds && each->holds->bytes == record->bytes &&
                               memcmp(each->holds, record, record->bytes) == 0))
            continue;
        gx_arguments arguments;
        gpuctx_launch launch = gx_record_read(record, arguments);
        if (gx_bare_driver.exec_set_launch(kept->exec, each->handle, &launch) != GX_SUCCESS) {
            forget(each);
            return false;
        }
        remember(each, record);
    }
    kept->burst = burst;
    return true;
}

static uint64_t key_of(const gx_records *records, bool with_kernels)
{
    uint64_t key = 1 + with_kernels;
    for (size_t i = 0; i < records->count; i++)
        key = gx_hash_next(key, records->at[i]->captured.id +
                                    (with_kernels ? gx_kernel_of(&records->at[i]->launch) : 1));
    return key;
}

/* The place of the chain with this key, which is made if that is allowed; or GX_CHAINS. */
static size_t find(gx_chains *chains, const gx_records *records, uint64_t key, unsigned least_times)
{
    size_t oldest = 0;
    for (size_t i = 0; i < GX_CHAINS; i++) {
        if (chains->keys[i] == key && chains->kept[i])
            return i;
        if (chains->last_used[i] < chains->last_used[oldest])
            oldest = i;
    }
    chain *made =
        gx_chains_may_add(chains, key, least_times) ? build(records, chains->burst) : NULL;
    if (!made)
        return GX_CHAINS;
    destroy(chains->kept[oldest], true);
    chains->kept[oldest] = made;
    chains->keys[oldest] = key;
    return oldest;
}

bool gx_chains_launch(gx_chains *chains, const gx_records *records, gpuctx_stream stream,
                      unsigned least_times, bool may_share)
{
    size_t place = find(chains, records, key_of(records, true), least_times);
    if (place == GX_CHAINS && may_share)
        place = find(chains, records, key_of(records, false), least_times);
    if (place == GX_CHAINS)
        return false;
    chain *kept = chains->kept[place];
    chains->last_used[place] = chains->launches;
    return patch(kept, records, chains->burst) &&
           gx_bare_driver.graph_launch(kept->exec, stream) == GX_SUCCESS;
}

void gx_chains_release(gx_chains *chains, bool handles_alive)
{
    for (size_t i = 0; i < GX_CHAINS; i++)
        destroy(chains->kept[i], handles_alive);
}

size_t gx_chains_count(const gx_chains *chains)
{
    size_t count = 0;
    for (size_t i = 0; i < GX_CHAINS; i++)
        count += chains->kept[i] != NULL;
    return count;
}
