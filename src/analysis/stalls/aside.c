#include "analysis/stalls/aside.h"

#include <unistd.h>

struct stalls_aside {
    const struct selection *selection;
    struct selection twin; /* of the same file opened again, since a pass changes its trace */
    GThread *thread;
    struct stalls *stalls;
};

static gpointer find(gpointer self)
{
    struct stalls_aside *aside = self;
    struct error error;
    struct trace *trace = trace_open_fd(dup(aside->selection->trace->fd), &error);
    aside->twin.trace = trace;
    /* A trace that is still being recorded may have more stacks than the selection knows. */
    if (!trace || trace->file_bytes != aside->selection->trace->file_bytes)
        return NULL;
    aside->twin.catalog = trace->catalog;
    return stalls_find(&aside->twin, 0);
}

struct stalls_aside *stalls_aside_begin(const struct selection *selection)
{
    struct stalls_aside *aside = g_new(struct stalls_aside, 1);
    *aside = (struct stalls_aside){selection, *selection};
    aside->twin.trace = NULL;
    aside->twin.progress = NULL;
    aside->thread = g_thread_try_new("stint-stalls", find, aside, NULL);
    return aside;
}

const struct stalls *stalls_aside_result(struct stalls_aside *aside)
{
    if (aside->thread)
        aside->stalls = g_thread_join(g_steal_pointer(&aside->thread));
    if (!aside->stalls)
        aside->stalls = stalls_find(aside->selection, 0);
    return aside->stalls;
}

void stalls_aside_free(struct stalls_aside *aside)
{
    stalls_free(aside->thread ? g_thread_join(aside->thread) : aside->stalls);
    trace_close(aside->twin.trace);
    g_free(aside);
}
