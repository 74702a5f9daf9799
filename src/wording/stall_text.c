#include "wording/stall_text.h"

#include "analysis/locks.h"
#include "analysis/syscall_names.h"
#include "base/clock.h"
#include "text/labels.h"
#include "trace/own_code.h"

#include <inttypes.h>
#include <string.h>

const char *cause_name(enum stall_cause cause)
{
    static const char *const names[CAUSE_COUNT] = {
        "unknown",   "preempted", "lock",  "priority-inversion",
        "deadlock",  "irq",       "io",    "page-fault",
        "throttled", "overrun",   "sleep", "timeout",
        "peer",      "hang"};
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
                                                   "overrun",
                                                   "its own sleep",
                                                   "a timeout",
                                                   "waiting for another thread",
                                                   "a wait that never ended"};
    return words[cause];
}

const char *stall_culprit_name(const struct stall *stall)
{
    const struct stall_link *last = last_link(stall);
    return stall->culprit                             ? stall->culprit->name
           : last->kind == LINK_IRQ && last->irq_name ? last->irq_name
                                                      : "unknown";
}

void add_thread_name(GString *text, const struct stalls *stalls, const struct thread *thread)
{
    if (thread->flags & THREAD_RECORDER)
        g_string_append(text, "stint's own ");
    if (thread->flags & THREAD_RECORDER &&
        (!*thread->name || g_str_has_prefix(thread->name, "stint")))
        g_string_append_printf(text, "recorder [%d]", thread->tid);
    else if (!*thread->name)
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
    add_thread_name(text, stalls, thread);
    if (*priority.text)
        g_string_append_printf(text, " (%s)", priority.text);
}

static void add_place(GString *text, const struct catalog *catalog, const char *before,
                      uint32_t stack)
{
    g_autofree char *place = own_frames_text(catalog, stack);
    if (place)
        g_string_append_printf(text, "%s%s", before, place);
}

/* "mutex config_lock", "the mutex created in setup" or "a lock". */
static void add_lock(GString *text, const struct stall_link *link)
{
    const char *type = link->lock_type != LOCK_FUTEX         ? lock_type_name(link->lock_type)
                       : link->place_kind == PLACE_SEMAPHORE ? "semaphore"
                                                             : "lock";
    if (link->lock_name)
        g_string_append_printf(text, "%s%s %s", lock_has_own_name(link) ? "" : "the ", type,
                               link->lock_name);
    else if (link->lock)
        g_string_append_printf(text, "%s 0x%" PRIx64, type, link->lock);
    else
        g_string_append_printf(text, "a %s", type);
}

static bool names_own_code(const struct catalog *catalog, uint32_t stack)
{
    stack = own_part_of_stack(catalog, stack);
    return stack && frame_owner(catalog, catalog_leaf(catalog, stack)) != CODE_OF_SYSTEM;
}

/* " in ioctl, at vpif_wait_frame, called from grab (capture.c:12)" */
static void add_waiting_place(GString *text, const struct catalog *catalog,
                              const struct stall_link *link)
{
    size_t before = text->len;
    if (link->syscall != NO_SYSCALL &&
        strcmp(syscall_name((uint64_t)link->abi, (uint64_t)link->syscall), "restart_syscall") != 0)
        g_string_append_printf(text, " in %s",
                               syscall_name((uint64_t)link->abi, (uint64_t)link->syscall));
    if (link->kernel_function)
        g_string_append_printf(text, text->len > before ? ", at %s" : " in %s",
                               link->kernel_function);
    if (text->len == before || names_own_code(catalog, link->stack))
        add_place(text, catalog, text->len > before ? ", called from " : " in ", link->stack);
}

static void add_sleep(GString *text, const struct catalog *catalog, const struct stall_link *link)
{
    static const char *const awaited[PLACE_KIND_COUNT] = {[PLACE_INPUT] = " for input",
                                                          [PLACE_CONDITION] = " on a condition",
                                                          [PLACE_OUTPUT] = " for room to write",
                                                          [PLACE_CHILD] = " for a child to end",
                                                          [PLACE_SEMAPHORE] = " for a semaphore"};
    bool slept = link->kind == LINK_ASLEEP && link->place_kind <= PLACE_TIMER;
    bool has_own_code = names_own_code(catalog, link->stack);
    /* An old kernel has one function for both ends of a pipe, so only a stack tells which. */
    bool says_what = awaited[link->place_kind] && (has_own_code || link->place_kind != PLACE_INPUT);
    g_string_printf(text, "%s %s%s", slept ? "slept" : "waited",
                    duration_label(link->total_ns).text,
                    says_what ? awaited[link->place_kind] : "");
    /* Where the words above say what the wait was, the kernel's name for it adds nothing. */
    if (has_own_code && (slept || says_what))
        add_place(text, catalog, ", in ", link->stack);
    else
        add_waiting_place(text, catalog, link);
    if (link->kind == LINK_TIMEOUT)
        g_string_append(text,
                        link->inferred ? ", probably until it timed out" : ", until it timed out");
    if (link->kind == LINK_UNANSWERED)
        g_string_append(text, ", and nothing came");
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
        add_place(text, stalls->selection->catalog, ", in ", link->other_stack);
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
                  link->stack);
        if (link->kind == LINK_NO_HOLDER)
            g_string_append(text, "; its holder is not known");
        break;
    case LINK_WAKER:
    case LINK_ASLEEP:
    case LINK_TIMEOUT:
    case LINK_UNANSWERED:
        add_sleep(text, catalog, link);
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
        add_place(text, catalog, ", in ", link->stack);
        break;
    case LINK_HANDOVER:
        g_string_printf(text, "let go of it, but another got it first for %s", length.text);
        break;
    case LINK_ABANDONED:
        g_string_printf(text, "ended without releasing it");
        break;
    case LINK_STOPPED:
        g_string_printf(text, "was stopped for %s by a signal or a debugger", length.text);
        break;
    case LINK_UNSEEN:
        g_string_printf(text, "the trace does not show what it did for %s", length.text);
        add_place(text, catalog, "; it was sampled in ", link->stack);
        break;
    default:
        add_ready(text, stalls, link);
    }
    if (link->traced_call && !strstr(text->str, link->traced_call))
        g_string_append_printf(text, ", during %s", link->traced_call);
    return g_string_free(text, false);
}

char *link_lead_text(const struct stalls *stalls, const struct stall_link *link)
{
    if (link->kind != LINK_LOCK && link->kind != LINK_CIRCLE && link->kind != LINK_WAKER &&
        link->kind != LINK_HANDOVER)
        return NULL;
    GString *text =
        g_string_new(link->kind != LINK_WAKER ? (link->inferred ? "probably held by " : "held by ")
                     : link->inferred         ? "probably for "
                                              : "for ");
    add_thread(text, stalls, link->other,
               link->kind == LINK_CIRCLE ? link->other->prio : link->other_prio);
    add_place(text, stalls->selection->catalog, ", taken in ", link->other_stack);
    if (link->kind == LINK_WAKER)
        g_string_append(text, ", which woke it");
    if (link->kind == LINK_CIRCLE)
        g_string_append(text, link->other == link->thread ? ", itself" : ": a circle");
    return g_string_free(text, false);
}

char *stall_time_text(const struct stalls *stalls, uint64_t time_ns)
{
    uint64_t at_ms = (time_ns - MIN(stalls->selection->trace->begin_ns, time_ns)) / NS_PER_MS;
    return g_strdup_printf("at %" PRIu64 ".%03" PRIu64 " s", at_ms / 1000, at_ms % 1000);
}

static void add_time(GString *text, const struct stalls *stalls, uint64_t time_ns)
{
    g_autofree char *when = stall_time_text(stalls, time_ns);
    g_string_append_printf(text, " %s", when);
}

static const char *stall_cause_words(const struct stall *stall)
{
    if (stall->symptom == SYMPTOM_BACKLOG && stall->cause == CAUSE_OVERRUN)
        return "too slow for its input";
    if (stall->cause == CAUSE_PEER && stall->chain->place_kind == PLACE_CHILD)
        return "waiting for a child";
    if (stall->cause == CAUSE_PEER && stall->chain->place_kind == PLACE_OUTPUT)
        return "a full pipe or socket";
    if (stall->cause == CAUSE_PEER && stall->culprit->pid != stall->thread->pid)
        return "waiting for another process";
    if (stall->cause == CAUSE_SLEEP && stall->culprit != stall->thread)
        return "another thread's sleep";
    return cause_words(stall->cause);
}

char *stall_headline(const struct stalls *stalls, const struct stall *stall,
                     const struct stall_group *group)
{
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
    add_time(text, stalls, stall->begin_ns);
    g_string_append_printf(text, ": %s", stall_cause_words(stall));
    if (!stall->cause_is_sure && stall->cause != CAUSE_UNKNOWN)
        g_string_append(text, " (not certain)");
    return g_string_free(text, false);
}

static char *backlog_text(const struct stalls *stalls, const struct stall *stall)
{
    GString *text =
        g_string_new("its backlog may be growing: it never got back to waiting for work, while ");
    add_thread_name(text, stalls, stall->feeder);
    g_string_append_printf(text, ", which woke it, went through %" PRIu64 " more cycles",
                           stall->feeder_cycles);
    return g_string_free(text, false);
}

char *stall_symptom_text(const struct stalls *stalls, const struct stall *stall)
{
    const struct label expected = duration_label(stall->expected_ns);
    const struct label length = duration_label(stall_duration_ns(stall));
    switch (stall->symptom) {
    case SYMPTOM_LATE_START:
        return g_strdup_printf("a cycle began %s late", length.text);
    case SYMPTOM_LONG_CYCLE:
        return g_strdup_printf("a cycle took %s, where %s is usual", length.text, expected.text);
    case SYMPTOM_LONG_JOB:
        return g_strdup_printf("a piece of work took %s, where %s is usual", length.text,
                               expected.text);
    case SYMPTOM_BACKLOG:
        return backlog_text(stalls, stall);
    case SYMPTOM_DEADLINE:
        return g_strdup_printf("\"%s\" missed its deadline of %s by %s", stall->span, expected.text,
                               duration_label(stall_duration_ns(stall) - stall->expected_ns).text);
    default:
        return stall->catch_up_ns ? g_strdup_printf("it then took %s to catch up",
                                                    duration_label(stall->catch_up_ns).text)
                                  : NULL;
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
        if (stall->cause_ns[cause] > stall_duration_ns(stall) / SHOWN_FROM_ONE_IN ||
            cause == stall->cause)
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

char *doubt_text(const struct stalls *stalls)
{
    const struct doubt *doubt = &stalls->doubt;
    const struct label length = duration_label(doubt->end_ns - doubt->begin_ns);
    if (!doubt->kind)
        return NULL;
    if (!doubt->thread)
        return g_strdup_printf("its switches are timed only to within about %s",
                               duration_label(stalls->blur_ns).text);
    GString *text = g_string_new(NULL);
    add_thread_name(text, stalls, doubt->thread);
    if (doubt->kind == DOUBT_NEVER_IDLED) {
        g_string_append(
            text, " never waited for work, so it may be behind with it; --thread leaves it out");
        return g_string_free(text, false);
    }
    g_string_append_printf(text,
                           doubt->kind == DOUBT_BLURRED   ? " may have been held up for %s"
                           : doubt->kind == DOUBT_SILENCE ? " began a cycle %s late"
                                                          : " was off the CPU for %s",
                           length.text);
    add_time(text, stalls, doubt->begin_ns);
    g_string_append(text, doubt->kind == DOUBT_BLURRED ? ", which polls could not time well enough"
                          : doubt->kind == DOUBT_SILENCE
                              ? ", and nothing shows whether it had work to do"
                              : ", and only a recording as root would show whether it wanted one");
    return g_string_free(text, false);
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
    if (!(classes & (EVENTS_WAITS | EVENTS_LOCKS | EVENTS_STACKS)))
        g_strv_builder_add(lines, "no lock events and no stacks, so a wait for a lock may pass for "
                                  "idling; record a command or -p with the default events");
    return g_strv_builder_end(lines);
}
