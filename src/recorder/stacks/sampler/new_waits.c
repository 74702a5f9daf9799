#include "recorder/stacks/sampler/new_waits.h"

#include "recorder/stacks/sampler/futex.h"

/* A number for where the thread sleeps, or 0. One line of a program may wait for many locks. */
static uint32_t place_of(struct thread_view *view, struct proc_stat stat)
{
    struct system_call call;
    uint64_t futex = 0;
    if (thread_view_call(view, &call, &stat))
        futex = futex_waited_on(&call);
    /* Where /proc has no `syscall`, as on ARM under Linux 2.6, its `stat` has the registers. */
    else if (view->fds[VIEW_FILE_SYSCALL] >= 0 || !thread_view_stat(view, &stat) ||
             stat.state != STATE_SLEEPING)
        return 0;
    return (uint32_t)((stat.stack_pointer * 31 + stat.program_counter) * 31 + futex);
}

bool waits_somewhere_new(struct thread_view *view, const struct proc_stat *stat,
                         struct recent_waits *recent)
{
    uint32_t place = place_of(view, *stat);
    bool is_new = place != 0;
    for (unsigned i = 0; i < RECENT_WAITS; i++)
        is_new = is_new && recent->places[i] != place;
    /* A glance that finds it running counts too, or a busy thread would never forget a place. */
    recent->places[recent->next++ % RECENT_WAITS] = place;
    return is_new;
}
