/* Stints, wakeups and interrupts as the kernel events from which Perfetto makes its scheduling
 * tracks. */
#include "export/perfetto.h"
#include "format/linux_states.h"

enum {
    BATCH = 1024,
    COMMON_FLAG_HARDIRQ = 0x08,
};

struct column_set {
    size_t count;
    uint64_t last_ns;
    uint64_t steps_ns[BATCH];
    int32_t tids[BATCH], prios[BATCH];
    uint32_t names[BATCH];
};

struct perfetto_cpu {
    int number;
    uint64_t until_ns; /* the end of its last stint; 0 before the first */
    enum thread_state left_in;
    struct column_set switches, wakeups;
    int64_t states[BATCH];
    int32_t target_cpus[BATCH];
    uint32_t flags[BATCH];
    struct idmap name_indexes; /* thread index to its place in `names`, plus one */
    char *names[2 * BATCH];
};

struct scheduling {
    struct perfetto *perfetto;
    struct perfetto_cpu *cpus[CPU_LIMIT];
};

static void put_bundle(struct perfetto *perfetto, Perfetto__Bundle *bundle, int cpu)
{
    Perfetto__Packet packet = PERFETTO__PACKET__INIT;
    bundle->cpu = (uint32_t)cpu;
    packet.ftrace_events = bundle;
    perfetto_put(perfetto, &packet);
}

static void flush(struct scheduling *scheduling, struct perfetto_cpu *cpu)
{
    Perfetto__Bundle bundle = PERFETTO__BUNDLE__INIT;
    Perfetto__Sched sched = PERFETTO__SCHED__INIT;
    sched.n_switch_timestamp = sched.n_switch_prev_state = sched.n_switch_next_pid =
        sched.n_switch_next_prio = sched.n_switch_next_comm_index = cpu->switches.count;
    sched.switch_timestamp = cpu->switches.steps_ns;
    sched.switch_prev_state = cpu->states;
    sched.switch_next_pid = cpu->switches.tids;
    sched.switch_next_prio = cpu->switches.prios;
    sched.switch_next_comm_index = cpu->switches.names;
    sched.n_waking_timestamp = sched.n_waking_pid = sched.n_waking_target_cpu =
        sched.n_waking_prio = sched.n_waking_comm_index = sched.n_waking_common_flags =
            cpu->wakeups.count;
    sched.waking_timestamp = cpu->wakeups.steps_ns;
    sched.waking_pid = cpu->wakeups.tids;
    sched.waking_target_cpu = cpu->target_cpus;
    sched.waking_prio = cpu->wakeups.prios;
    sched.waking_comm_index = cpu->wakeups.names;
    sched.waking_common_flags = cpu->flags;
    sched.n_intern_table = cpu->name_indexes.count;
    sched.intern_table = cpu->names;
    bundle.compact_sched = &sched;
    put_bundle(scheduling->perfetto, &bundle, cpu->number);
    cpu->switches.count = cpu->wakeups.count = 0;
    cpu->switches.last_ns = cpu->wakeups.last_ns = 0;
    idmap_free(&cpu->name_indexes, NULL);
}

static struct perfetto_cpu *cpu_of(struct scheduling *scheduling, int number)
{
    struct perfetto_cpu **cpu = &scheduling->cpus[MAX(number, 0)];
    if (!*cpu) {
        *cpu = g_new0(struct perfetto_cpu, 1);
        (*cpu)->number = MAX(number, 0);
    }
    return *cpu;
}

/* Returns the row, for the columns that only switches or only wakeups have. */
static size_t add_row(struct scheduling *scheduling, struct perfetto_cpu *cpu,
                      struct column_set *set, uint64_t time_ns, const struct thread *thread,
                      int prio)
{
    if (set->count == BATCH)
        flush(scheduling, cpu);
    size_t name = GPOINTER_TO_SIZE(idmap_get(&cpu->name_indexes, thread->index));
    if (!name) {
        name = cpu->name_indexes.count + 1;
        cpu->names[name - 1] =
            (char *)escaped_name(&scheduling->perfetto->thread_names, thread->index, thread->name);
        idmap_put(&cpu->name_indexes, thread->index, GSIZE_TO_POINTER(name));
    }
    set->steps_ns[set->count] = time_ns - set->last_ns;
    set->tids[set->count] = perfetto_thread(scheduling->perfetto, thread);
    set->prios[set->count] = prio == PRIO_UNKNOWN ? PRIO_NORMAL : prio;
    set->names[set->count] = (uint32_t)name - 1;
    set->last_ns = time_ns;
    return set->count++;
}

static void add_switch(struct scheduling *scheduling, struct perfetto_cpu *cpu, uint64_t time_ns,
                       const struct thread *next, int prio)
{
    size_t row = add_row(scheduling, cpu, &cpu->switches, time_ns, next, prio);
    cpu->states[row] = switch_bits_of_state(cpu->left_in);
    cpu->left_in = STATE_READY;
}

static const struct thread *fixed_thread(const struct scheduling *scheduling, uint32_t index)
{
    return catalog_thread(scheduling->perfetto->job->catalog, index);
}

static void put_stint(void *self, const struct interval *stint)
{
    if (stint->state != STATE_RUNNING)
        return;
    struct perfetto_cpu *cpu = cpu_of(self, stint->cpu);
    /* Perfetto starts no slice at a CPU's first switch, and has no gaps between slices. */
    if (!cpu->until_ns)
        add_switch(self, cpu, stint->begin_ns, fixed_thread(self, THREAD_INDEX_IDLE), PRIO_NORMAL);
    else if (cpu->until_ns < stint->begin_ns)
        add_switch(self, cpu, cpu->until_ns, fixed_thread(self, THREAD_INDEX_UNKNOWN), PRIO_NORMAL);
    add_switch(self, cpu, stint->begin_ns, stint->thread, stint->prio);
    cpu->until_ns = stint->end_ns;
    cpu->left_in = stint->next_state;
}

static void put_wakeup(void *self, const struct event *event, const struct thread *waker,
                       bool selected)
{
    struct pass *pass = ((struct scheduling *)self)->perfetto->job->pass;
    const struct thread *woken = state_thread(&pass->state, event->as.wakeup.woken_tid);
    const struct interval *open = &state_of(&pass->state, woken)->open;
    (void)waker;
    (void)selected;
    if (event->time_ns < pass->selection->begin_ns || !selection_has_thread(pass->selection, woken))
        return;
    struct perfetto_cpu *cpu = cpu_of(self, event->cpu);
    size_t row =
        add_row(self, cpu, &cpu->wakeups, event->time_ns, woken, (int)event->as.wakeup.prio);
    cpu->target_cpus[row] = MAX(open->cpu, 0);
    cpu->flags[row] = open->woken_from_irq ? COMMON_FLAG_HARDIRQ : 0;
}

static void put_irq(void *self, const struct irq_span *span)
{
    struct perfetto *perfetto = ((struct scheduling *)self)->perfetto;
    Perfetto__Bundle bundle = PERFETTO__BUNDLE__INIT;
    Perfetto__KernelEvent begin = PERFETTO__KERNEL_EVENT__INIT;
    Perfetto__KernelEvent end = PERFETTO__KERNEL_EVENT__INIT;
    Perfetto__SoftIrq soft = PERFETTO__SOFT_IRQ__INIT;
    Perfetto__IrqEntry entry = PERFETTO__IRQ_ENTRY__INIT;
    Perfetto__IrqExit leaving = PERFETTO__IRQ_EXIT__INIT;
    g_autofree char *name = NULL;
    if (span->irq & IRQ_SOFT) {
        soft.vec = span->irq % IRQ_SOFT;
        begin.softirq_entry = end.softirq_exit = &soft;
    } else {
        entry.irq = leaving.irq = (int32_t)span->irq;
        entry.name = name = escape_utf8(state_irq_name(&perfetto->job->pass->state, span->irq));
        leaving.ret = 1; /* handled */
        begin.irq_handler_entry = &entry;
        end.irq_handler_exit = &leaving;
    }
    begin.timestamp = span->begin_ns;
    end.timestamp = span->end_ns;
    bundle.n_event = 2;
    bundle.event = (Perfetto__KernelEvent *[]){&begin, &end};
    put_bundle(perfetto, &bundle, span->cpu);
}

static void finish(void *self)
{
    struct scheduling *scheduling = self;
    for (int number = 0; number < CPU_LIMIT; number++) {
        struct perfetto_cpu *cpu = scheduling->cpus[number];
        if (cpu && cpu->until_ns)
            add_switch(self, cpu, cpu->until_ns, fixed_thread(self, THREAD_INDEX_IDLE),
                       PRIO_NORMAL);
        if (cpu)
            flush(scheduling, cpu);
        g_free(cpu);
    }
    g_free(scheduling);
}

void perfetto_add_scheduling(struct perfetto *perfetto)
{
    static const uint8_t kinds[] = {KIND_WAKEUP, 0};
    struct scheduling *scheduling = g_new0(struct scheduling, 1);
    scheduling->perfetto = perfetto;
    pass_add(perfetto->job->pass,
             (struct visitor){scheduling, kinds, put_wakeup, put_stint, put_irq, finish});
}
