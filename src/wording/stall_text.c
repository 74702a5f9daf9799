#include "wording/stall_text.h"

#include "analysis/locks.h"
#include "analysis/syscall_names.h"
#include "base/clock.h"
#include "text/labels.h"
#include "trace/sites.h"

#include <inttypes.h>
#include <string.h>

const char *cause_name(enum stall_cause cause)
{
    static const char *const names[CAUSE_COUNT] = {
        "unknown", "preempted", "lock",       "priority-inversion", "deadlock",
        "irq",     "io",        "page-fault", "throttled",          "overrun"};
    return names[cause];
}

static const char *cause_words(enum stall_cause cause)
{
    static const char *const words[CAUSE_COUNT] = {"cause unknown",
                                                   "preempted",
                                                   "lock",
                                                   "priority inversion",
                                                   "deadlock",
                                                   "interrupts",
                                                   "I/O or a kernel wait",
                                                   "page faults",
                                                   "throttled",
                                                   "overrun"};
    return words[cause];
}

static const struct stall_link *last_link(const struct stall *stall)
{
    return &stall->chain[stall->links - 1];
}

const char *stall_culprit_name(const struct stall *stall)
{
    const struct stall_link *last = last_link(stall);
    return stall->culprit                             ? stall->culprit->name
           : last->kind == LINK_IRQ && last->irq_name ? last->irq_name
                                                      : "unknown";
}

static void add_name(GString *text, const struct stalls *stalls, const struct thread *thread)
{
    if (!*thread->name)
        g_string_append_printf(text, "thread %d", thread->tid);
    else if (g_hash_table_contains(stalls->shared_names, thread->name))
        g_string_append_printf(text, "%s [%d]", thread->name, thread->tid);
    else
        g_string_append(text, thread->name);
}

static void add_thread(GString *text, const struct stalls *stalls, const struct thread *thread,
                       int prio)
{
    struct label priority = priority_label(thread->policy, prio);
    add_name(text, stalls, thread);
    if (*priority.text)
        g_string_append_printf(text, " (%s)", priority.text);
}

static void add_place(GString *text, const struct catalog *catalog, const char *before,
                      const struct frame *frame)
{
    if (!frame)
        return;
    g_autofree char *place = frame_text(catalog, frame);
    g_string_append_printf(text, "%s%s", before, place);
}

static bool lock_has_own_name(const struct stall_link *link)
{
    return link->lock_name && !strchr(link->lock_name, ' ');
}

/* "mutex config_lock", "the mutex created in setup" or "a lock". */
static void add_lock(GString *text, const struct stall_link *link)
{
    const char *type = link->lock_type == LOCK_FUTEX ? "lock" : lock_type_name(link->lock_type);
    if (link->lock_name)
        g_string_append_printf(text, "%s%s %s", lock_has_own_name(link) ? "" : "the ", type,
                               link->lock_name);
    else if (link->lock)
        g_string_append_printf(text, "%s 0x%" PRIx64, type, link->lock);
    else
        g_string_append(text, "a lock");
}

static void add_lock_name(GString *text, const struct stall_link *link)
{
    g_string_append(text, lock_has_own_name(link) ? link->lock_name : "that lock");
}

/* " in ioctl, at vpif_wait_frame, called from grab (capture.c:12)" */
static void add_waiting_place(GString *text, const struct catalog *catalog,
                              const struct stall_link *link)
{
    size_t before = text->len;
    if (link->syscall != NO_SYSCALL)
        g_string_append_printf(text, " in %s",
                               syscall_name((uint64_t)link->abi, (uint64_t)link->syscall));
    if (link->kernel_function)
        g_string_append_printf(text, text->len > before ? ", at %s" : " in %s",
                               link->kernel_function);
    add_place(text, catalog, text->len > before ? ", called from " : " in ", link->place);
}

static void add_ready(GString *text, const struct stalls *stalls, const struct stall_link *link)
{
    g_string_append_printf(text,
                           "ready but not running for %s: ", duration_label(link->total_ns).text);
    if (link->other)
        add_thread(text, stalls, link->other, link->other_prio);
    if (link->kind == LINK_RT_LIMIT) {
        g_string_append_printf(text, " had used up the real-time share of CPU %d", link->cpu);
    } else if (link->kind == LINK_QUOTA) {
        g_string_append(text, "its cgroup had used up its CPU quota");
    } else if (link->kind == LINK_CPU_IDLE) {
        g_string_append_printf(text, "CPU %d was idle", link->cpu);
    } else if (link->kind == LINK_CPU_UNSEEN) {
        g_string_append(text, "the trace does not show who had the CPU");
    } else {
        g_string_append(text, link->kind == LINK_UNPREEMPTIBLE ? " kept the CPU, though less urgent"
                              : link->cause == CAUSE_IRQ       ? ", an interrupt thread, ran"
                                                               : " ran");
        add_place(text, stalls->selection->catalog, ", in ", link->other_place);
    }
}

char *link_text(const struct stalls *stalls, const struct stall_link *link)
{
    const struct catalog *catalog = stalls->selection->catalog;
    const struct label length = duration_label(link->total_ns);
    GString *text = g_string_new(NULL);
    switch (link->kind) {
    case LINK_LOCK:
    case LINK_CIRCLE:
    case LINK_NO_HOLDER:
        g_string_printf(text, "waited %s for ", length.text);
        add_lock(text, link);
        add_place(text, catalog, link->lock_name && !lock_has_own_name(link) ? ", in " : " in ",
                  link->place);
        if (link->kind == LINK_NO_HOLDER)
            g_string_append(text, "; its holder is not known");
        break;
    case LINK_WAKER:
    case LINK_ASLEEP:
        g_string_printf(text, link->kind == LINK_WAKER ? "waited %s" : "slept %s", length.text);
        add_waiting_place(text, catalog, link);
        break;
    case LINK_KERNEL:
        g_string_printf(text, "waited %s %s", length.text,
                        link->cause == CAUSE_PAGE_FAULT ? "for pages to be read"
                        : link->iowait                  ? "for I/O"
                                                        : "inside the kernel");
        add_waiting_place(text, catalog, link);
        if (link->irq_name)
            g_string_append_printf(text, ", until interrupt %s", link->irq_name);
        break;
    case LINK_IRQ:
        g_string_printf(text, "lost the CPU for %s to interrupt %s", length.text,
                        link->irq_name ? link->irq_name : "handlers");
        break;
    case LINK_RUNNING:
    case LINK_FAULTING:
        g_string_printf(text, link->kind == LINK_RUNNING ? "ran for %s" : "spent %s in page faults",
                        length.text);
        add_place(text, catalog, ", in ", link->place);
        break;
    case LINK_ABANDONED:
        g_string_printf(text, "ended without releasing it");
        break;
    case LINK_STOPPED:
        g_string_printf(text, "was stopped for %s by a signal or a debugger", length.text);
        break;
    case LINK_UNSEEN:
        g_string_printf(text, "the trace does not show what it did for %s", length.text);
        add_place(text, catalog, "; it was sampled in ", link->place);
        break;
    default:
        add_ready(text, stalls, link);
    }
    return g_string_free(text, false);
}

char *link_lead_text(const struct stalls *stalls, const struct stall_link *link)
{
    if (link->kind != LINK_LOCK && link->kind != LINK_CIRCLE && link->kind != LINK_WAKER)
        return NULL;
    GString *text = g_string_new(link->kind != LINK_WAKER ? "held by "
                                 : link->inferred         ? "probably for "
                                                          : "for ");
    add_thread(text, stalls, link->other,
               link->kind == LINK_CIRCLE ? link->other->prio : link->other_prio);
    add_place(text, stalls->selection->catalog, ", taken in ", link->other_place);
    if (link->kind == LINK_WAKER)
        g_string_append(text, ", which woke it");
    if (link->kind == LINK_CIRCLE)
        g_string_append(text, link->other == link->thread ? ", itself" : ": a circle");
    return g_string_free(text, false);
}

char *stall_headline(const struct stalls *stalls, const struct stall *stall,
                     const struct stall_group *group)
{
    uint64_t at_ms =
        (stall->begin_ns - MIN(stalls->selection->trace->begin_ns, stall->begin_ns)) / NS_PER_MS;
    GString *text = g_string_new(NULL);
    add_thread(text, stalls, stall->thread, stall->prio);
    if (group && group->threads > 1)
        g_string_append_printf(text, " and %u more of that name", group->threads - 1);
    if (group && group->count > 1)
        g_string_append_printf(text, " stalled %" PRIu64 " times; worst ", group->count);
    else
        g_string_append(text, " stalled for ");
    g_string_append_printf(text, "%s%s", stall->unfinished ? "at least " : "",
                           duration_label(stall_duration_ns(stall)).text);
    if (stall->uncertainty_ns * 50 > stall_duration_ns(stall))
        g_string_append_printf(text, " ± %s", duration_label(stall->uncertainty_ns).text);
    g_string_append_printf(text, " at %" PRIu64 ".%03" PRIu64 " s: %s", at_ms / 1000, at_ms % 1000,
                           cause_words(stall->cause));
    if (!stall->cause_is_sure && stall->cause != CAUSE_UNKNOWN)
        g_string_append(text, " (not certain)");
    return g_string_free(text, false);
}

char *stall_symptom_text(const struct stall *stall)
{
    const struct label expected = duration_label(stall->expected_ns);
    const struct label length = duration_label(stall_duration_ns(stall));
    switch (stall->symptom) {
    case SYMPTOM_LATE_START:
        return g_strdup_printf("a cycle began %s late", length.text);
    case SYMPTOM_LONG_CYCLE:
        return g_strdup_printf("a cycle took %s, where %s is usual", length.text, expected.text);
    case SYMPTOM_DEADLINE:
        return g_strdup_printf("\"%s\" missed its deadline of %s by %s", stall->span, expected.text,
                               duration_label(stall_duration_ns(stall) - stall->expected_ns).text);
    default:
        return NULL;
    }
}

char *stall_split_text(const struct stall *stall)
{
    enum {
        SHOWN_FROM_ONE_IN = 10
    };
    GString *text = g_string_new(NULL);
    unsigned shown = 0;
    for (enum stall_cause cause = 0; cause < CAUSE_COUNT; cause++)
        if (stall->cause_ns[cause] > stall_duration_ns(stall) / SHOWN_FROM_ONE_IN)
            g_string_append_printf(text, "%s%s %s", shown++ ? ", " : "",
                                   cause == CAUSE_OVERRUN ? "own work" : cause_words(cause),
                                   duration_label(stall->cause_ns[cause]).text);
    bool shared = last_link(stall)->total_ns < stall->cause_ns[stall->cause] / 4 * 3;
    if (shown == 1 && shared)
        g_string_append(text, ", of which the above is the largest part");
    if (stall->is_estimated)
        g_string_append(text, " (from samples of this long stall)");
    return g_string_free(text, shown + shared < 2);
}

/* Remedies. */

/* The last link that is a wait for a lock, or NULL. */
static const struct stall_link *last_lock(const struct stall *stall)
{
    for (unsigned at = stall->links; at-- > 0;)
        if (stall->chain[at].kind == LINK_LOCK || stall->chain[at].kind == LINK_NO_HOLDER)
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
               lock->lock_type != LOCK_SPIN && !(lock->lock_flags & LOCK_INHERITS)) {
        g_string_append(text, "give ");
        add_lock_name(text, lock);
        g_string_append(text, " PTHREAD_PRIO_INHERIT");
    } else {
        g_string_append(text, "run ");
        add_name(text, stalls, last_link(stall)->thread);
        g_string_append(text, " at the priority of ");
        add_name(text, stalls, stall->thread);
        if (lock) {
            g_string_append(text, " while it holds ");
            add_lock_name(text, lock);
        }
        g_string_append(text, real_time ? ", or use a mutex with PTHREAD_PRIO_INHERIT"
                                        : "; a nice value is not inherited");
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
    } else if (is_among_many) {
        g_string_append(text, "too many threads wanted the CPU: run fewer at once, or make ");
        add_name(text, stalls, last->thread);
        g_string_append(text, " real-time (chrt)");
    } else if (last->other->flags & THREAD_RECORDER) {
        g_string_append(text, "record less: it was stint's own thread that ran");
    } else {
        g_string_append(text, "raise ");
        add_name(text, stalls, last->thread);
        g_string_append(text, " above ");
        add_name(text, stalls, last->other);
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
        g_string_append(text, "record a dynamically linked program with -e +locks, to see holders");
        return;
    }
    g_string_append(text, "have ");
    add_name(text, stalls, lock->other);
    g_string_append(text, " release ");
    add_lock_name(text, lock);
    g_string_append(text,
                    last->kind == LINK_RUNNING ? " before its long work" : " before it waits");
}

static const char *what_to_record(const struct stalls *stalls, const struct stall_link *last)
{
    const struct catalog *catalog = stalls->selection->catalog;
    if (last->kind == LINK_CPU_IDLE)
        return "look below the scheduler: a deep idle state, a hypervisor, or interrupts left off";
    if (last->kind == LINK_CPU_UNSEEN && !stalls->exact)
        return "record with ftrace or bpf if you can; polls cannot see into a long interrupt";
    if (last->kind == LINK_STOPPED)
        return "find what stopped it";
    if (stalls->lost_classes & EVENTS_SWITCHES)
        return "record again with fewer events, so that none are lost";
    if (last->kind == LINK_ASLEEP && !(catalog_classes(catalog) & EVENTS_WAITS))
        return "record it as a command, dynamically linked, to see which lock and whose";
    if (last->kind == LINK_ASLEEP)
        return "record with -e +waits,+stacks,+syscalls, to see what it waited for";
    if (!(catalog_classes(catalog) & EVENTS_SWITCHES))
        return "record with -e +switches";
    return "record as root with the best source that `stint doctor` names, to see every thread";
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
    else if (stall->cause == CAUSE_IO)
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

char **stalls_lacking(const struct stalls *stalls)
{
    unsigned classes = catalog_classes(stalls->selection->catalog);
    g_autoptr(GStrvBuilder) lines = g_strv_builder_new();
    if (!(classes & EVENTS_SWITCHES))
        g_strv_builder_add(lines, "no switches, so only waits for locks and deadlines are judged; "
                                  "record with -e +switches");
    else if (!(classes & EVENTS_WAKEUPS))
        g_strv_builder_add(lines, "no wakeups, so a wait for the CPU after a sleep shows only as a "
                                  "late cycle; see `stint doctor`");
    if (!(classes & (EVENTS_WAITS | EVENTS_LOCKS)))
        g_strv_builder_add(lines, "no lock events, so locks are not named, and a wait for one may "
                                  "pass for idling; record a command with -e +waits");
    return g_strv_builder_end(lines);
}
