#include "analysis/stalls/traced_calls.h"

#include "analysis/slices.h"

/* The time that one function's calls share with a link. */
struct share {
    const char *name;
    uint64_t overlap_ns;
    unsigned rank; /* inner calls end first */
};

struct sought {
    struct stall_link *link;
    const struct thread *thread; /* NULL for an interrupt, which can come on top of any */
    struct idmap shares;         /* by the name's id */
};

struct search {
    GArray *links; /* struct sought, by their ends */
    uint64_t longest_ns;
};

static uint64_t extent_ns(const struct stall_link *link)
{
    return link->end_ns - link->begin_ns;
}

static int earlier_end_first(const void *one, const void *other)
{
    const uint64_t a = ((const struct sought *)one)->link->end_ns;
    const uint64_t b = ((const struct sought *)other)->link->end_ns;
    return (a > b) - (a < b);
}

static void add_share(struct sought *sought, const struct slice *call)
{
    const struct stall_link *link = sought->link;
    /* A handler begins before the thread that it keeps waiting is woken, but not long before. */
    const bool is_handler = call->is_of_kernel && call->end_ns <= link->end_ns &&
                            call->begin_ns + extent_ns(link) >= link->begin_ns;
    if (call->begin_ns >= link->end_ns ||
        (sought->thread ? sought->thread != call->thread : !is_handler))
        return;
    struct share *share = idmap_get(&sought->shares, call->name_id);
    if (!share) {
        share = g_memdup2(&(struct share){call->name, 0, (unsigned)sought->shares.count},
                          sizeof *share);
        idmap_put(&sought->shares, call->name_id, share);
    }
    share->overlap_ns += MIN(call->end_ns, link->end_ns) - MAX(call->begin_ns, link->begin_ns);
}

static void take_slice(void *self, const struct slice *slice)
{
    const struct search *search = self;
    struct sought *all = (struct sought *)search->links->data;
    guint first = 0;
    if (slice->type != SLICE_CALL)
        return;
    for (guint last = search->links->len; first < last;) {
        const guint middle = (first + last) / 2;
        if (all[middle].link->end_ns <= slice->begin_ns)
            first = middle + 1;
        else
            last = middle;
    }
    for (;
         first < search->links->len && all[first].link->end_ns < slice->end_ns + search->longest_ns;
         first++)
        add_share(&all[first], slice);
}

/* The innermost that has over half of the link's time. A link can be in pieces, so a thread's call
 * must have that even if it also fills all the time between them. */
static const char *innermost_name(const struct sought *sought)
{
    const struct stall_link *link = sought->link;
    const uint64_t between_ns = extent_ns(link) - MIN(link->total_ns, extent_ns(link));
    const uint64_t least_ns = link->total_ns / 2 + (sought->thread ? between_ns : 0);
    const struct share *share, *best = NULL;
    IDMAP_EACH (&sought->shares, share)
        if (share->overlap_ns > least_ns &&
            (!best || share->overlap_ns < best->overlap_ns ||
             (share->overlap_ns == best->overlap_ns && share->rank < best->rank)))
            best = share;
    return best ? best->name : NULL;
}

static void add_links(struct search *search, struct stall *stall)
{
    for (struct stall_link *link = stall->chain; link < stall->chain + stall->links; link++) {
        const bool other_ran = link->kind == LINK_PREEMPTED || link->kind == LINK_UNPREEMPTIBLE;
        const struct sought sought = {link, link->kind == LINK_IRQ ? NULL
                                            : other_ran            ? link->other
                                                                   : link->thread};
        if (sought.thread || link->kind == LINK_IRQ)
            g_array_append_val(search->links, sought);
        search->longest_ns = MAX(search->longest_ns, extent_ns(link));
    }
}

void stalls_name_traced_calls(struct stalls *stalls, const struct selection *everyone)
{
    struct pass pass;
    if (!(catalog_classes(everyone->catalog) & EVENTS_CALLS) || !stalls->list->len)
        return;
    g_autoptr(GArray) links = g_array_new(false, false, sizeof(struct sought));
    struct search search = {links};
    for (guint i = 0; i < stalls->list->len; i++)
        add_links(&search, stalls->list->pdata[i]);
    g_array_sort(links, earlier_end_first);
    pass_init(&pass, everyone);
    pass.purpose = "finding the calls in stalls";
    struct slices *slices = slices_new(&pass, (struct slice_observer){&search, NULL, take_slice});
    pass_run(&pass);
    for (guint i = 0; i < links->len; i++) {
        struct sought *sought = &g_array_index(links, struct sought, i);
        const char *name = innermost_name(sought);
        sought->link->traced_call = name ? g_string_chunk_insert_const(stalls->names, name) : NULL;
        idmap_free(&sought->shares, g_free);
    }
    slices_free(slices);
    pass_free(&pass);
}
