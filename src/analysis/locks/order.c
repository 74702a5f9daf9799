#include "analysis/locks/order.h"

enum {
    FIRST_PRUNING_EDGES = 4096,
    SEARCH_STEPS_MOST = 20000000,
};

/* One life of one lock. */
struct node {
    struct lock_ref lock;
    uint32_t references; /* from nestings, and one while it lives */
    bool is_retired;
    uint32_t in_degree, out_degree; /* these and the rest are for the moment's pruning or search */
    struct edge *first_out, *first_in;
    uint64_t reached_in;
};

/* One lock taken under a set of others. It has an edge from each. */
struct nesting {
    uint64_t key;
    struct node *taken;
    const struct thread *thread;
    uint64_t time_ns;
    uint32_t stack;
    uint16_t edge_count;
    uint8_t type;
    struct edge {
        struct nesting *nesting;
        struct node *held;
        struct edge *next_out, *next_in;
        uint32_t held_site;
        uint8_t held_type;
        bool is_pruned; /* it can be in no cycle, though its lock still guards the others */
    } edges[];
};

struct lock_order {
    struct idmap nodes;  /* the living, by address */
    struct idmap by_key; /* the nestings */
    GPtrArray *nestings; /* in the order that they were seen */
    guint prune_at;
};

struct lock_order *lock_order_new(void)
{
    struct lock_order *order = g_new0(struct lock_order, 1);
    order->nestings = g_ptr_array_new();
    order->prune_at = FIRST_PRUNING_EDGES;
    return order;
}

static void drop_node(void *node)
{
    if (!--((struct node *)node)->references)
        g_free(node);
}

static void free_nesting(void *self)
{
    struct nesting *nesting = self;
    for (unsigned i = 0; i < nesting->edge_count; i++)
        drop_node(nesting->edges[i].held);
    drop_node(nesting->taken);
    g_free(nesting);
}

void lock_order_free(struct lock_order *order)
{
    if (!order)
        return;
    idmap_free(&order->by_key, free_nesting);
    idmap_free(&order->nodes, drop_node);
    g_ptr_array_unref(order->nestings);
    g_free(order);
}

void lock_order_retire(struct lock_order *order, uint64_t address)
{
    struct node *node = idmap_remove(&order->nodes, address);
    if (node) {
        node->is_retired = true;
        drop_node(node);
    }
}

#define EACH_EDGE(order, edge)                                                          \
    for (guint at = 0; at < (order)->nestings->len; at++)                               \
        for (struct nesting *owner = (order)->nestings->pdata[at]; owner; owner = NULL) \
            for (struct edge *edge = owner->edges; edge < owner->edges + owner->edge_count; edge++)

static void link_edges(struct lock_order *order)
{
    EACH_EDGE(order, edge)
    {
        struct node *ends[] = {edge->held, edge->nesting->taken};
        for (size_t i = 0; i < G_N_ELEMENTS(ends); i++) {
            ends[i]->in_degree = ends[i]->out_degree = 0;
            ends[i]->first_in = ends[i]->first_out = NULL;
        }
    }
    EACH_EDGE(order, edge)
    {
        struct node *taken = edge->nesting->taken;
        if (edge->is_pruned)
            continue;
        edge->next_out = edge->held->first_out;
        edge->next_in = taken->first_in;
        edge->held->first_out = taken->first_in = edge;
        edge->held->out_degree++;
        taken->in_degree++;
    }
}

static bool is_dead_end(const struct node *node, bool is_final)
{
    return (is_final || node->is_retired) && (!node->in_degree || !node->out_degree);
}

static void prune_edge(struct edge *edge, GPtrArray *dead_ends, bool is_final)
{
    struct node *taken = edge->nesting->taken;
    if (edge->is_pruned)
        return;
    edge->is_pruned = true;
    if (!--edge->held->out_degree && is_dead_end(edge->held, is_final))
        g_ptr_array_add(dead_ends, edge->held);
    if (!--taken->in_degree && is_dead_end(taken, is_final))
        g_ptr_array_add(dead_ends, taken);
}

static void drop_pruned_nestings(struct lock_order *order)
{
    guint kept = 0;
    for (guint at = 0; at < order->nestings->len; at++) {
        struct nesting *nesting = order->nestings->pdata[at];
        unsigned live = 0;
        while (live < nesting->edge_count && nesting->edges[live].is_pruned)
            live++;
        if (live < nesting->edge_count)
            order->nestings->pdata[kept++] = nesting;
        else
            free_nesting(idmap_remove(&order->by_key, nesting->key));
    }
    g_ptr_array_set_size(order->nestings, (gint)kept);
}

/* Removes the edges of locks that nothing leads into or out of, again and again. Before the end
 * only locks that are gone can be judged so, which keeps memory flat as locks come and go. */
static void prune(struct lock_order *order, bool is_final)
{
    g_autoptr(GPtrArray) dead_ends = g_ptr_array_new();
    link_edges(order);
    EACH_EDGE(order, edge)
    {
        if (is_dead_end(edge->held, is_final) || is_dead_end(edge->nesting->taken, is_final))
            prune_edge(edge, dead_ends, is_final);
        while (dead_ends->len) {
            struct node *node = g_ptr_array_remove_index_fast(dead_ends, dead_ends->len - 1);
            for (; node->first_out; node->first_out = node->first_out->next_out)
                prune_edge(node->first_out, dead_ends, is_final);
            for (; node->first_in; node->first_in = node->first_in->next_in)
                prune_edge(node->first_in, dead_ends, is_final);
        }
    }
    drop_pruned_nestings(order);
    order->prune_at = 2 * order->nestings->len + FIRST_PRUNING_EDGES;
}

static struct node *node_for(struct lock_order *order, struct lock_ref lock)
{
    struct node *node = idmap_get(&order->nodes, lock.address);
    if (!node) {
        node = g_new0(struct node, 1);
        node->references = 1;
        idmap_put(&order->nodes, lock.address, node);
    }
    node->lock = lock;
    return node;
}

void lock_order_add(struct lock_order *order, const struct finding_step *step, unsigned type,
                    const struct hold *holds, size_t count)
{
    struct node *taken = node_for(order, step->lock);
    uint64_t key = hash_in(type, (uintptr_t)taken);
    count = MIN(count, UINT8_MAX);
    for (size_t i = 0; i < count; i++) {
        if (holds[i].lock.address == step->lock.address)
            return; /* a recursive lock */
        key = hash_in(hash_in(key, holds[i].type), (uintptr_t)node_for(order, holds[i].lock));
    }
    if (!count || idmap_get(&order->by_key, key))
        return;
    struct nesting *nesting = g_malloc0(sizeof *nesting + count * sizeof *nesting->edges);
    *nesting = (struct nesting){key,         taken,           step->thread, step->time_ns,
                                step->stack, (uint16_t)count, (uint8_t)type};
    taken->references++;
    for (size_t i = 0; i < count; i++) {
        struct node *held = node_for(order, holds[i].lock);
        held->references++;
        nesting->edges[i] = (struct edge){nesting, held, NULL, NULL, holds[i].site, holds[i].type};
    }
    idmap_put(&order->by_key, key, nesting);
    g_ptr_array_add(order->nestings, nesting);
    if (order->nestings->len >= order->prune_at)
        prune(order, false);
}

/* The search: from each edge, breadth first, for the shortest way back. */

struct stop {
    const struct edge *edge;
    guint before; /* the stop that it follows; the first follows itself */
};

struct cycle_search {
    struct findings *findings;
    GArray *stops;
    struct idmap reported; /* the edges of findings, by their stacks */
    uint64_t number, steps;
};

static bool exclude_each_other(const struct nesting *a, const struct nesting *b)
{
    for (const struct edge *one = a->edges; one < a->edges + a->edge_count; one++)
        for (const struct edge *other = b->edges; other < b->edges + b->edge_count; other++)
            if (one->held == other->held && modes_conflict(one->held_type, other->held_type))
                return true;
    return false;
}

static bool can_follow(struct cycle_search *search, const struct edge *edge, guint last)
{
    const struct stop *stops = (const struct stop *)search->stops->data;
    if (!modes_conflict(stops[last].edge->nesting->type, edge->held_type))
        return false;
    for (guint at = last;; at = stops[at].before) {
        search->steps++;
        if (exclude_each_other(stops[at].edge->nesting, edge->nesting))
            return false;
        if (at == 0)
            return true;
    }
}

static uint64_t stacks_of(const struct edge *edge)
{
    return hash_in(hash_in(edge->nesting->stack, edge->held_site),
                   edge->nesting->stack ? 0 : (uintptr_t)edge);
}

static void report(struct cycle_search *search)
{
    g_autoptr(GArray) steps = g_array_new(false, false, sizeof(struct finding_step));
    for (guint at = search->stops->len - 1;;) {
        const struct stop *stop = &g_array_index(search->stops, struct stop, at);
        const struct nesting *nesting = stop->edge->nesting;
        struct finding_step step = {nesting->thread,        NULL,           nesting->taken->lock,
                                    stop->edge->held->lock, nesting->stack, stop->edge->held_site,
                                    nesting->time_ns};
        g_array_prepend_val(steps, step);
        idmap_put(&search->reported, stacks_of(stop->edge), search);
        if (at == 0)
            break;
        at = stop->before;
    }
    findings_add(search->findings, FINDING_LOCK_ORDER, (struct finding_step *)steps->data,
                 steps->len);
}

static void search_from(struct cycle_search *search, const struct edge *first)
{
    struct stop start = {first, 0};
    search->number++;
    g_array_set_size(search->stops, 0);
    g_array_append_val(search->stops, start);
    first->nesting->taken->reached_in = search->number;
    for (guint at = 0; at < search->stops->len && search->steps < SEARCH_STEPS_MOST; at++) {
        const struct node *node =
            g_array_index(search->stops, struct stop, at).edge->nesting->taken;
        for (const struct edge *edge = node->first_out; edge; edge = edge->next_out) {
            struct node *next = edge->nesting->taken;
            struct stop stop = {edge, at};
            bool closes = next == first->held;
            search->steps++;
            if (next->reached_in == search->number || !can_follow(search, edge, at) ||
                (closes && !modes_conflict(edge->nesting->type, first->held_type)))
                continue;
            next->reached_in = search->number;
            g_array_append_val(search->stops, stop);
            if (closes) {
                report(search);
                return;
            }
        }
    }
}

bool lock_order_search(struct lock_order *order, struct findings *findings)
{
    struct cycle_search search = {findings, g_array_new(false, false, sizeof(struct stop))};
    prune(order, true);
    link_edges(order);
    EACH_EDGE(order, edge)
    if (!edge->is_pruned && !idmap_get(&search.reported, stacks_of(edge)))
        search_from(&search, edge);
    g_array_unref(search.stops);
    idmap_free(&search.reported, NULL);
    return search.steps < SEARCH_STEPS_MOST;
}
