#include "analysis/stalls/background.h"

#include <unistd.h>

struct background_stalls {
    const struct selection *selection;
    struct selection twin; /* of the same file opened again, since a pass changes its trace */
    GThread *thread;
    struct stalls *stalls;
};

static gpointer find(gpointer self)
{
    struct background_stalls *background = self;
    struct error error;
    struct trace *trace = trace_open_fd(dup(background->selection->trace->fd), &error);
    background->twin.trace = trace;
    /* A trace that is still being recorded may have more stacks than the selection knows. */
    if (!trace || trace->file_bytes != background->selection->trace->file_bytes)
        return NULL;
    background->twin.catalog = trace->catalog;
    return stalls_find(&background->twin, 0, true);
}

struct background_stalls *background_stalls_begin(const struct selection *selection)
{
    struct background_stalls *background = g_new(struct background_stalls, 1);
    *background = (struct background_stalls){selection, *selection};
    background->twin.trace = NULL;
    background->twin.progress = NULL;
    background->thread = g_thread_try_new("stint-stalls", find, background, NULL);
    return background;
}

const struct stalls *background_stalls_result(struct background_stalls *background)
{
    if (background->thread)
        background->stalls = g_thread_join(g_steal_pointer(&background->thread));
    if (!background->stalls)
        background->stalls = stalls_find(background->selection, 0, true);
    return background->stalls;
}

void background_stalls_free(struct background_stalls *background)
{
    stalls_free(background->thread ? g_thread_join(background->thread) : background->stalls);
    trace_close(background->twin.trace);
    g_free(background);
}
