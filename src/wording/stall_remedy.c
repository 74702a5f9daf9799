/* What to do about a stall: never what the trace shows to have been done already. */
#include "wording/stall_text.h"

static void add_lock_name(GString *text, const struct stall_link *link)
{
    g_string_append(text, lock_has_own_name(link) ? link->lock_name : "that lock");
}

/* The last link that is a wait for a lock, or NULL. */
static const struct stall_link *last_lock(const struct stall *stall)
{
    for (unsigned at = stall->links; at-- > 0;)
        if (stall->chain[at].kind == LINK_LOCK || stall->chain[at].kind == LINK_HANDOVER ||
            stall->chain[at].kind == LINK_NO_HOLDER)
            return &stall->chain[at];
    return NULL;
}

static void add_inversion_remedy(GString *text, const struct stalls *stalls,
                                 const struct stall *stall)
{
    const struct stall_link *lock = last_lock(stall);
    bool real_time = stall->prio < PRIO_FIRST_NICE || thread_is_of_rtos(stall->thread);
    if (lock && real_time && thread_is_of_rtos(stall->thread)) {
        g_string_append(text, "make ");
        add_lock_name(text, lock);
        g_string_append(text, " a mutex with priority inheritance");
    } else if (lock && real_time && lock->lock_type != LOCK_READ && lock->lock_type != LOCK_WRITE &&
               lock->lock_type != LOCK_SPIN && lock->lock_type != LOCK_SEMAPHORE &&
               lock->place_kind != PLACE_SEMAPHORE && !(lock->lock_flags & LOCK_INHERITS)) {
        g_string_append(text, "give ");
        add_lock_name(text, lock);
        g_string_append(text, " PTHREAD_PRIO_INHERIT");
    } else {
        g_string_append(text, "run ");
        add_thread_name(text, stalls, last_link(stall)->thread);
        g_string_append(text, " at the priority of ");
        add_thread_name(text, stalls, stall->thread);
        if (lock) {
            g_string_append(text, " while it holds ");
            add_lock_name(text, lock);
        }
        if (lock && !real_time)
            g_string_append(text, "; a nice value is not inherited");
        else if (lock && !(lock->lock_flags & LOCK_INHERITS))
            g_string_append(text, ", or use a mutex with PTHREAD_PRIO_INHERIT");
    }
}

static void add_preemption_remedy(GString *text, const struct stalls *stalls,
                                  const struct stall *stall)
{
    const struct stall_link *last = last_link(stall);
    bool is_among_many = last->prio >= PRIO_FIRST_NICE && !thread_is_of_rtos(last->thread) &&
                         last->total_ns < stall->cause_ns[stall->cause] / 2;
    if (last->kind == LINK_UNPREEMPTIBLE) {
        g_string_append(text,
                        thread_is_of_rtos(last->thread)
                            ? "shorten the time for which it locks the scheduler"
                            : "a kernel with CONFIG_PREEMPT, unless a hypervisor took the CPU");
    } else if (last->thread->flags & THREAD_KERNEL) {
        g_string_append(text, "have ");
        add_thread_name(text, stalls, last->other);
        g_string_append(text,
                        " leave the kernel's threads some time, or keep it on a CPU of its own");
    } else if (is_among_many) {
        g_string_append(text, "too many threads wanted the CPU: run fewer at once, or make ");
        add_thread_name(text, stalls, last->thread);
        g_string_append(text, " real-time (chrt)");
    } else if (last->other->flags & THREAD_RECORDER) {
        g_string_append(text, "record less: it was stint's own thread that ran");
    } else if (last->prio == 0 && !thread_is_of_rtos(last->thread)) {
        g_string_append(text, "lower ");
        add_thread_name(text, stalls, last->other);
        g_string_append(text, " (chrt), or keep them on separate CPUs");
    } else {
        g_string_append(text, "raise ");
        add_thread_name(text, stalls, last->thread);
        g_string_append(text, " above ");
        add_thread_name(text, stalls, last->other);
        g_string_append(
            text, thread_is_of_rtos(last->thread) ? "" : " (chrt), or keep them on separate CPUs");
    }
}

static void add_lock_remedy(GString *text, const struct stalls *stalls, const struct stall *stall)
{
    const struct stall_link *lock = last_lock(stall);
    const struct stall_link *last = last_link(stall);
    if (!lock || last->kind == LINK_UNSEEN)
        return;
    if (last->kind == LINK_NO_HOLDER) {
        if (!(catalog_classes(stalls->selection->catalog) & EVENTS_LOCKS))
            g_string_append(text,
                            "record a dynamically linked program with -e +locks, to see holders");
        return;
    }
    g_string_append(text, "have ");
    add_thread_name(text, stalls, lock->other);
    g_string_append(text, " release ");
    add_lock_name(text, lock);
    g_string_append(text,
                    last->kind == LINK_RUNNING ? " before its long work" : " before it waits");
}

static const char *what_to_record(const struct stalls *stalls, const struct stall_link *last)
{
    unsigned classes = catalog_classes(stalls->selection->catalog);
    if (last->kind == LINK_CPU_IDLE)
        return "look below the scheduler: a deep idle state, a hypervisor, or interrupts left off";
    if (last->kind == LINK_CPU_UNSEEN && !stalls->exact)
        return "record with ftrace or bpf if you can; polls cannot see into a long interrupt";
    if (last->kind == LINK_STOPPED)
        return "find what stopped it";
    if (stalls->lost_classes & EVENTS_SWITCHES)
        return "record again with fewer events, so that none are lost";
    if (!(classes & EVENTS_SWITCHES))
        return "record with -e +switches";
    if (last->kind == LINK_ASLEEP && !(classes & EVENTS_STACKS))
        return "record with -e +stacks, to see what it waited for";
    if (last->kind == LINK_ASLEEP && !(classes & EVENTS_SYSCALLS) && stalls->exact)
        return "record with -e +syscalls, to see what it waited for";
    if (!stalls->exact || !(classes & EVENTS_WAKEUPS))
        return "record as root with the best source that `stint doctor` names, to see every thread "
               "and wakeup";
    return "";
}

static void add_peer_remedy(GString *text, const struct stalls *stalls, const struct stall *stall)
{
    if (stall->chain->place_kind == PLACE_CHILD) {
        g_string_append(text, "let the child run in the background, and collect it later");
    } else if (stall->chain->place_kind == PLACE_OUTPUT) {
        g_string_append(text, "write without blocking, or from a thread that can afford to wait");
    } else if (stall->culprit != stall->thread) {
        g_string_append(text, "take that out of the way of the requests to ");
        add_thread_name(text, stalls, stall->culprit);
        g_string_append(text, ", or do not wait for its reply");
    }
}

char *stall_remedy(const struct stalls *stalls, const struct stall *stall)
{
    const struct stall_link *last = last_link(stall);
    GString *text = g_string_new(NULL);
    if (stall->cause == CAUSE_INVERSION)
        add_inversion_remedy(text, stalls, stall);
    else if (stall->cause == CAUSE_PREEMPTED || (stall->cause == CAUSE_IRQ && last->other))
        add_preemption_remedy(text, stalls, stall);
    else if (stall->cause == CAUSE_LOCK || (stall->cause == CAUSE_IO && last_lock(stall)))
        add_lock_remedy(text, stalls, stall);
    else if (stall->cause == CAUSE_DEADLOCK)
        g_string_append(text, last->kind == LINK_ABANDONED ? "release the lock on every way out"
                              : stall->links == 1
                                  ? "do not take the lock twice, or make it recursive"
                                  : "take these locks in the same order everywhere");
    else if (stall->cause == CAUSE_IRQ)
        g_string_append(text, thread_is_of_rtos(stall->thread)
                                  ? "move the handler's work into a task"
                                  : "move the interrupt to another CPU, or thread it (threadirqs)");
    else if (stall->cause == CAUSE_PEER)
        add_peer_remedy(text, stalls, stall);
    else if (stall->cause == CAUSE_OVERRUN)
        g_string_append(
            text, stall->symptom == SYMPTOM_BACKLOG
                      ? "make it faster, share its work out, or drop what it cannot keep up with"
                      : "do that work in smaller parts, or in another thread");
    else if (stall->cause == CAUSE_SLEEP)
        g_string_append(text, "come back to it in a later cycle, and do not sleep");
    else if (stall->cause == CAUSE_HANG)
        g_string_append(text, "give this wait a timeout");
    else if (stall->cause == CAUSE_IO || stall->cause == CAUSE_TIMEOUT)
        g_string_append(text, "move this call to a thread that can afford to wait");
    else if (stall->cause == CAUSE_PAGE_FAULT)
        g_string_append(text, "call mlockall() and touch the memory before it is needed");
    else if (stall->cause == CAUSE_THROTTLED)
        g_string_append(text, last->kind == LINK_QUOTA
                                  ? "raise the cgroup's cpu.max, or shorten its period"
                                  : "make that thread sleep, or raise kernel.sched_rt_runtime_us");
    else if (stall->cause == CAUSE_UNKNOWN)
        g_string_append(text, what_to_record(stalls, last));
    return g_string_free(text, text->len == 0);
}
