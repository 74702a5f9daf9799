/* Why a thread that wanted a CPU did not have one. */
#include "analysis/stalls/tree.h"
#include "base/clock.h"

/* The kernel's default, for a trace that does not say. */
#define RT_RUNTIME_NS (950 * NS_PER_MS)
/* Less than this is just the time that a switch or a migration takes. */
#define SUSPICIOUS_NS (300 * NS_PER_US)
#define IDLE_MEANS_QUOTA_NS (2 * NS_PER_MS)
#define SLIVER_NS (50 * NS_PER_US)

static inline const struct thread *runner_of(const struct cause_tree *tree,
                                             const struct phase *stint)
{
    return catalog_thread(tree->survey->catalog, stint->other);
}

/* Less is more urgent. */
static inline int rank_of(const struct thread *thread, int prio)
{
    enum {
        BELOW_ALL_NICE = 140
    };
    if (thread->index == THREAD_INDEX_IDLE)
        return INT_MAX;
    prio = prio == PRIO_UNKNOWN ? thread->prio : prio;
    return thread->policy == POLICY_IDLE && prio >= PRIO_FIRST_NICE ? BELOW_ALL_NICE : prio;
}

static inline bool is_linux_real_time(const struct thread *thread, int prio)
{
    return rank_of(thread, prio) < PRIO_FIRST_NICE && !thread_is_of_rtos(thread);
}

/* How a CPU was used during a phase, by classes of thread. */
struct cpu_use {
    uint64_t idle_ns, ordinary_ns;
    uint64_t first_lower_ns; /* when it was first not used by a real-time thread */
    bool first_lower_is_seen;
};

static struct cpu_use cpu_use_in(const struct cause_tree *tree, int cpu, const struct phase *phase)
{
    struct cpu_use use = {.first_lower_ns = NEVER_NS};
    struct phase_walk walk = walk_cpu(tree->history, cpu, phase->begin_ns, phase->end_ns);
    for (struct phase stint; walk_next(&walk, &stint);) {
        if (is_linux_real_time(runner_of(tree, &stint), stint.prio))
            continue;
        *(stint.other == THREAD_INDEX_IDLE ? &use.idle_ns : &use.ordinary_ns) += phase_ns(&stint);
        if (phase_ns(&stint) > SLIVER_NS && use.first_lower_ns == NEVER_NS) {
            use.first_lower_ns = stint.begin_ns;
            use.first_lower_is_seen = stint.other != THREAD_INDEX_UNKNOWN;
        }
    }
    return use;
}

static uint64_t limit_ns(const struct cause_tree *tree, const char *fact, uint64_t default_ns)
{
    uint64_t limit_us = catalog_fact_number(tree->survey->catalog, fact);
    return limit_us ? limit_us * NS_PER_US : default_ns;
}

/* The thread that used most of the real-time share, if real-time threads were barred from the CPU
 * when a lower one got it. They were if the last of them had to leave it to an ordinary thread or
 * to idle, or, where that was not seen, if together they had just used their share. */
static const struct thread *rt_limit_user(struct cause_tree *tree, int cpu,
                                          const struct cpu_use *use)
{
    if (cpu < 0)
        return NULL;
    uint64_t time_ns = use->first_lower_ns;
    uint64_t period_ns = limit_ns(tree, "rt_period_us", RT_PERIOD_NS);
    uint64_t runtime_ns = limit_ns(tree, "rt_runtime_us", RT_RUNTIME_NS);
    struct phase_walk walk =
        walk_real_time(tree->history, cpu, time_ns - MIN(period_ns, time_ns), time_ns);
    struct idmap used_us = {0};
    const struct thread *heaviest = NULL;
    uint64_t heaviest_us = 0;
    uint64_t all_ns = 0;
    bool forced_off = false;
    for (struct phase stint; walk_next(&walk, &stint);) {
        const struct thread *runner = runner_of(tree, &stint);
        if (!is_linux_real_time(runner, stint.prio) || g_str_has_prefix(runner->name, "migration/"))
            continue;
        uint64_t sum_us =
            GPOINTER_TO_SIZE(idmap_get(&used_us, runner->index)) + phase_ns(&stint) / NS_PER_US + 1;
        idmap_put(&used_us, runner->index, GSIZE_TO_POINTER(sum_us));
        heaviest = sum_us > heaviest_us ? runner : heaviest;
        heaviest_us = MAX(heaviest_us, sum_us);
        all_ns += phase_ns(&stint);
        tree->steps++;
        forced_off = stint.flags & PHASE_LEFT_READY;
    }
    idmap_free(&used_us, NULL);
    return (forced_off && tree->survey->exact && use->first_lower_is_seen) ||
                   all_ns >= runtime_ns / 10 * 9
               ? heaviest
               : NULL;
}

/* Gives the interrupts in a stint their time, and returns how much that is. */
static uint64_t blame_irqs(struct cause_tree *tree, const struct trail *trail,
                           struct stall_link link, const struct phase *stint)
{
    if (stint->cpu < 0)
        return 0;
    const struct time_ring *irqs = &tree->history->cpus[stint->cpu].irqs;
    uint64_t total_ns = 0;
    link.kind = LINK_IRQ;
    link.cause = CAUSE_IRQ;
    link.other = NULL;
    link.inferred = false;
    for (uint32_t at = ring_seek(irqs, stint->begin_ns); at < irqs->count; at++) {
        const struct phase *irq = ring_at(irqs, at);
        if (irq->begin_ns >= stint->end_ns)
            break;
        link.begin_ns = MAX(irq->begin_ns, stint->begin_ns + total_ns);
        link.end_ns = CLAMP(irq->end_ns, link.begin_ns, stint->end_ns);
        link.irq_name = tree_irq_name(tree, irq->other);
        tree_put(tree, trail->node, &link);
        total_ns += link.end_ns - link.begin_ns;
    }
    return total_ns;
}

/* The victim could have had the CPU, had it not been waiting for a less urgent holder. */
static bool is_inversion(const struct cause_tree *tree, const struct trail *trail,
                         const struct stall_link *link)
{
    int victim = rank_of(tree->victim, tree->victim_prio);
    int runner = rank_of(link->other, link->other_prio);
    return (trail->role == ROLE_HOLDER || trail->role == ROLE_PEER) &&
           rank_of(link->thread, link->prio) > victim &&
           (runner > victim || (runner == victim && !prio_is_real_time(tree->victim, victim)));
}

static void judge_runner(const struct cause_tree *tree, const struct trail *trail,
                         struct stall_link *link)
{
    const struct thread *runner = link->other;
    bool less_urgent = prio_is_real_time(link->thread, link->prio) &&
                       rank_of(runner, link->other_prio) > link->prio;
    if (runner->index == THREAD_INDEX_IDLE || runner->index == THREAD_INDEX_UNKNOWN ||
        runner == link->thread || (less_urgent && !tree->survey->exact)) {
        link->kind = runner->index == THREAD_INDEX_IDLE ? LINK_CPU_IDLE : LINK_CPU_UNSEEN;
        link->cause = CAUSE_UNKNOWN;
        link->other = NULL;
    } else if (less_urgent) {
        /* A hypervisor that takes the CPU away looks the same. */
        link->kind = LINK_UNPREEMPTIBLE;
        link->inferred = is_linux_real_time(link->thread, link->prio);
    } else if (habits_of(tree->survey, runner)->handles_irqs) {
        link->cause = CAUSE_IRQ;
    } else if (is_inversion(tree, trail, link)) {
        link->cause = CAUSE_INVERSION;
    }
}

/* A thread that lost a CPU waits for that one; one that is woken is given its next at once. */
static int cpu_waited_for(const struct cause_tree *tree, const struct phase *phase, int next_cpu)
{
    if (phase->cpu < 0 || next_cpu < 0 || next_cpu == phase->cpu)
        return MAX(MAX(phase->cpu, next_cpu), tree->history->state->cpu_count == 1 ? 0 : CPU_NONE);
    if (!(phase->flags & PHASE_WOKEN))
        return phase->cpu;
    return cpu_use_in(tree, next_cpu, phase).idle_ns > cpu_use_in(tree, phase->cpu, phase).idle_ns
               ? phase->cpu
               : next_cpu;
}

/* An ordinary thread that is on the queue of an idle CPU can only be over its cgroup's quota. */
static bool blame_quota(struct cause_tree *tree, const struct trail *trail,
                        const struct phase *phase, struct stall_link link)
{
    bool seen = tree->survey->exact && !(phase->flags & PHASE_WOKEN) &&
                cpu_use_in(tree, link.cpu, phase).idle_ns >= IDLE_MEANS_QUOTA_NS;
    if (!seen &&
        !survey_was_over_quota(tree->survey, trail->thread, phase->begin_ns, phase->end_ns))
        return false;
    link.kind = LINK_QUOTA;
    link.cause = CAUSE_THROTTLED;
    tree_put(tree, trail->node, &link);
    return true;
}

static void blame_stints(struct cause_tree *tree, const struct trail *trail,
                         const struct phase *phase, int next_cpu)
{
    struct stall_link ready = tree_link(tree, trail, phase, LINK_PREEMPTED, CAUSE_PREEMPTED);
    const struct thread *limit_user = NULL;
    ready.cpu = cpu_waited_for(tree, phase, next_cpu);
    ready.inferred = phase->doing != DOING_READY;
    if (phase_ns(phase) >= SUSPICIOUS_NS && is_linux_real_time(ready.thread, ready.prio)) {
        struct cpu_use use = cpu_use_in(tree, ready.cpu, phase);
        if (use.idle_ns + use.ordinary_ns >= SUSPICIOUS_NS && use.first_lower_ns != NEVER_NS)
            limit_user = rt_limit_user(tree, ready.cpu, &use);
    } else if (phase_ns(phase) >= IDLE_MEANS_QUOTA_NS &&
               !prio_is_real_time(ready.thread, ready.prio) &&
               blame_quota(tree, trail, phase, ready)) {
        return;
    }

    struct phase_walk walk = walk_cpu(tree->history, ready.cpu, phase->begin_ns, phase->end_ns);
    for (struct phase stint; walk_next(&walk, &stint);) {
        struct stall_link link = ready;
        link.begin_ns = stint.begin_ns;
        link.end_ns = stint.end_ns;
        link.other = runner_of(tree, &stint);
        link.other_prio = stint.prio == PRIO_UNKNOWN ? link.other->prio : stint.prio;
        if (limit_user && !is_linux_real_time(link.other, link.other_prio)) {
            link.kind = LINK_RT_LIMIT;
            link.cause = CAUSE_THROTTLED;
            link.other = limit_user;
            link.other_prio = limit_user->prio;
        } else {
            judge_runner(tree, trail, &link);
        }
        uint64_t irq_ns = blame_irqs(tree, trail, link, &stint);
        tree_give(tree, tree_child(tree, trail->node, &link), stint.begin_ns, stint.end_ns,
                  phase_ns(&stint) - irq_ns);
    }
}

void blame_ready(struct cause_tree *tree, const struct trail *trail, const struct phase *phase,
                 int next_cpu)
{
    struct phase part = *phase;
    /* The CPU that it waited for is one of these two, or the only one. */
    const int cpu = MAX(phase->cpu, MAX(next_cpu, 0));
    const int other_cpu = MIN(phase->cpu, next_cpu);
    uint64_t stints = history_stints_on(tree->history, cpu, phase->begin_ns, phase->end_ns);
    if (other_cpu != cpu)
        stints = MAX(stints,
                     history_stints_on(tree->history, other_cpu, phase->begin_ns, phase->end_ns));
    struct time_samples samples = time_samples_of(tree, phase->begin_ns, phase->end_ns, stints);
    while (time_samples_next(&samples, &part.begin_ns, &part.end_ns))
        blame_stints(tree, trail, &part, next_cpu);
}

static uint64_t irqs_taken_since_ns(const struct time_ring *irqs, const struct phase *phase)
{
    uint64_t since_ns = phase->end_ns;
    for (uint32_t at = MIN(ring_seek(irqs, phase->end_ns) + 1, irqs->count); at-- > 0;) {
        const struct phase *irq = ring_at(irqs, at);
        if (since_ns <= phase->begin_ns || irq->end_ns + SLIVER_NS < since_ns)
            break;
        since_ns = MIN(since_ns, irq->begin_ns);
    }
    return MAX(since_ns, phase->begin_ns);
}

uint64_t cpu_taken_since_ns(const struct cause_tree *tree, const struct trail *trail,
                            const struct phase *phase, int cpu)
{
    if (cpu < 0)
        return phase->end_ns;
    uint64_t since_ns = irqs_taken_since_ns(&tree->history->cpus[cpu].irqs, phase);
    /* A thread cannot delay a wakeup, so threads count only where that was not seen. */
    if (!(phase->flags & PHASE_NEVER_READY))
        return since_ns;
    int rank = MIN(rank_of(trail->thread, phase->prio), PRIO_FIRST_NICE - 1);
    uint64_t free_until_ns = phase->begin_ns;
    struct phase_walk walk = walk_cpu(tree->history, cpu, phase->begin_ns, phase->end_ns);
    for (struct phase stint; walk_next(&walk, &stint);)
        if (rank_of(runner_of(tree, &stint), stint.prio) > rank && phase_ns(&stint) > SLIVER_NS &&
            (stint.doing != DOING_UNKNOWN || tree->survey->sees_others))
            free_until_ns = stint.end_ns;
    return MIN(since_ns, free_until_ns);
}
