/* Samples stacks by stopping the target at random moments. */
#include "base/clock.h"
#include "resolve/raw_stacks.h"
#include "stub/image.h"
#include "stub/process.h"
#include "stub/rtos.h"
#include "stub/walk.h"

#include <inttypes.h>
#include <string.h>

enum {
    /* A machine is halted for a fraction of the time that gdbserver takes to stop a thread. */
    PROCESS_HZ = 1000,
    MACHINE_HZ = 2500,
    WEIGHT_SPREAD = 16, /* samples */
    MADE_UP_IDS = 2,    /* OpenOCD's "Current Execution" is 1, and pyOCD's "Handler mode" 2 */
};

#define FLUSH_PERIOD_NS (200 * NS_PER_MS)
#define LISTING_PERIOD_NS (100 * NS_PER_MS)
#define MAP_PERIOD_NS NS_PER_S
#define LONGEST_PAUSE_NS (100 * NS_PER_MS)
/* A machine may start in a boot ROM, but should be in its own code by then. */
#define BOOTING_NS (10 * NS_PER_S)
/* The target runs so many times as long as it is halted, whatever -F asks. */
#define LEAST_RUN_PER_HALT 1.5

/* What a CPU has been found doing at an address. */
enum place {
    PLACE_RUNNING = 1,
    PLACE_HALTED,
};

struct stub_sampler {
    struct stub_session *session;
    struct target target;
    struct address_space *space;
    struct raw_stacks stacks;
    struct stub_stack walk;
    GArray *threads; /* struct stub_thread */
    uint64_t begin_ns, listed_ns, mapped_ns, flushed_ns;
    uint64_t weight_ns; /* of this round's samples */
    bool failed;
    struct error *error;

    bool has_process;
    struct stub_process process;

    /* For a machine. */
    struct rtos rtos;
    bool threads_are_cpus;
    bool tells_halted; /* its description of a CPU says whether that waits for an interrupt */
    bool has_skipped_core;
    GHashTable *tids;     /* by the task's address or the stub's id, and its name */
    struct idmap named;   /* the tid of each of the stub's threads */
    struct idmap checked; /* the sections that were compared, by address */
    struct idmap places;  /* enum place, by PC */
    uint64_t last_pc;
};

static void put_record(void *stream, const struct event *record)
{
    raw_stream_put(stream, record);
}

static void put_plain(struct stub_sampler *self, enum kind kind, const char *text)
{
    struct event record = event_make(kind, clock_now_ns(), CPU_NONE, TID_UNKNOWN);
    if (text)
        event_set_text(&record, text);
    raw_stream_put(self->session->stream, &record);
}

static void put_sample(struct stub_sampler *self, int32_t tid, int cpu)
{
    struct event sample = event_make(KIND_SAMPLE, clock_now_ns(), cpu, tid);
    sample.as.sample.weight = self->weight_ns;
    raw_stacks_name(&self->stacks, self->walk.frames, self->walk.result, &sample,
                    (struct event_sink){self->session->stream, put_record});
    raw_stream_put(self->session->stream, &sample);
    self->session->samples++;
    self->session->whole_stacks += self->walk.result.end == UNWIND_COMPLETE;
}

/* An address that is reused under another name is another thread. */
static int32_t tid_of(struct stub_sampler *self, const struct rtos_task *task, enum policy policy)
{
    g_autofree char *key = g_strdup_printf("%" PRIx64 " %s", task->address, task->name);
    int32_t tid = GPOINTER_TO_INT(g_hash_table_lookup(self->tids, key));
    if (tid || task->is_idle)
        return tid;
    tid = FIRMWARE_PID + 1 + (int32_t)g_hash_table_size(self->tids);
    g_hash_table_insert(self->tids, g_steal_pointer(&key), GINT_TO_POINTER(tid));
    g_autofree char *name =
        *task->name ? g_strdup(task->name) : g_strdup_printf("task 0x%" PRIx64, task->address);
    struct event record = event_make(KIND_THREAD, clock_now_ns(), CPU_NONE, tid);
    record.as.thread.pid = FIRMWARE_PID;
    record.as.thread.policy = policy;
    record.as.thread.prio = policy == POLICY_UNKNOWN         ? PRIO_UNKNOWN
                            : policy == POLICY_RTOS_INVERTED ? -(int64_t)task->priority
                                                             : task->priority;
    record.as.thread.flags = THREAD_TRACED;
    event_set_text(&record, name);
    raw_stream_put(self->session->stream, &record);
    return tid;
}

/* OpenOCD describes a thread as "Name: NAME, State: ...", and Zephyr's as "Name: NAME, prio:...".
 */
static char *name_in(char *description)
{
    static const char *const endings[] = {", State: ", ", state: ", ", prio:"};
    char *name = description + (g_str_has_prefix(description, "Name: ") ? strlen("Name: ") : 0);
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        char *ending = g_strrstr(name, endings[i]);
        if (ending)
            *ending = '\0';
    }
    return name;
}

static int32_t tid_of_listed(struct stub_sampler *self, struct stub_thread thread)
{
    int32_t known = GPOINTER_TO_INT(idmap_get(&self->named, thread.id));
    if (known)
        return known - 1;
    g_autofree char *text = target_describe(&self->target, thread);
    const char *name = name_in(text);
    struct rtos_task task = {thread.id};
    g_strlcpy(task.name, *name || self->threads->len > 1 ? name : "main", sizeof task.name);
    task.is_idle = rtos_is_idle(&self->rtos, task.name);
    int32_t tid = tid_of(self, &task, POLICY_UNKNOWN);
    idmap_put(&self->named, thread.id, GINT_TO_POINTER(tid + 1));
    return tid;
}

/* Asking takes a round trip while the target stands still. A CPU halts at one or two addresses and
 * stays there, so it need not be asked about one that it has moved to and has only ever run at. */
static bool is_halted(struct stub_sampler *self, struct stub_thread thread)
{
    uint64_t pc = self->walk.frames[0].pc;
    enum place known = GPOINTER_TO_UINT(idmap_get(&self->places, pc));
    bool has_moved = pc != self->last_pc;
    self->last_pc = pc;
    if (known == PLACE_RUNNING && has_moved && self->threads->len == 1)
        return false;
    g_autofree char *text = target_describe(&self->target, thread);
    bool halted = strstr(text, "[halted") != NULL;
    if (halted || !known)
        idmap_put(&self->places, pc, GUINT_TO_POINTER(halted ? PLACE_HALTED : PLACE_RUNNING));
    return halted;
}

static int32_t tid_of_running(struct stub_sampler *self, struct stub_thread thread, int cpu)
{
    struct rtos_task task;
    /* A stub may name no thread when it stops, or one that it has made up for want of a task. */
    bool is_listed = !self->threads_are_cpus && self->threads->len > 1;
    if ((!is_listed || thread.id <= MADE_UP_IDS) &&
        rtos_running_task(&self->rtos, &self->target, (unsigned)cpu, &task) &&
        (!is_listed || task.is_idle || self->rtos.name.size))
        return tid_of(self, &task, self->rtos.priority.size ? self->rtos.policy : POLICY_UNKNOWN);
    if (!self->threads_are_cpus)
        return tid_of_listed(self, thread);
    task = (struct rtos_task){thread.id, "main",
                              .is_idle = self->tells_halted && is_halted(self, thread)};
    if (self->threads->len > 1)
        g_snprintf(task.name, sizeof task.name, "cpu %d", cpu);
    return tid_of(self, &task, POLICY_UNKNOWN);
}

/* A section is compared when it first runs, since until then it may not have been copied to RAM. */
static void check_image(struct stub_sampler *self)
{
    struct module *elf = self->session->elf;
    uint64_t start;
    uint64_t size;
    if (!image_section_at(elf, self->walk.frames[0].pc, &start, &size) ||
        idmap_get(&self->checked, start))
        return;
    idmap_put(&self->checked, start, self);
    self->failed = !image_compare(elf, start, 0, &self->target, self->error);
}

static void list_threads(struct stub_sampler *self)
{
    if (self->threads && clock_now_ns() - self->listed_ns < LISTING_PERIOD_NS)
        return;
    g_clear_pointer(&self->threads, g_array_unref);
    self->threads = target_threads(&self->target);
    self->listed_ns = clock_now_ns();
    idmap_free(&self->named, NULL);
    if (self->has_process)
        process_keep_threads(&self->process, self->threads);
}

static struct stub_thread listed(const struct stub_sampler *self, guint index)
{
    return g_array_index(self->threads, struct stub_thread, index);
}

/* OpenOCD 0.12 stops only one core of a Cortex-M, and has old registers for the others. */
static bool has_stopped(struct stub_sampler *self, struct stub_thread core)
{
    if (self->tells_halted || self->threads->len == 1 || core.id == self->target.stopped.id)
        return true;
    g_autofree char *text = target_describe(&self->target, core);
    if (!strstr(text, "state: target-not-halted") && !strstr(text, "state: undefined"))
        return true;
    if (!self->has_skipped_core)
        put_plain(self, KIND_NOTICE,
                  "the stub does not stop every core; those that run on are not sampled");
    self->has_skipped_core = true;
    return false;
}

static void sample_cpu(struct stub_sampler *self, struct stub_thread thread, int cpu)
{
    if (!stub_unwind(&self->walk, &self->target,
                     self->threads->len > 1 ? thread : (struct stub_thread){0}, self->space))
        return;
    check_image(self);
    if (!self->failed)
        put_sample(self, tid_of_running(self, thread, cpu), cpu);
}

static void sample_machine(struct stub_sampler *self)
{
    if (!self->threads_are_cpus) {
        list_threads(self);
        sample_cpu(self, self->target.stopped, 0);
        return;
    }
    /* The one that stopped comes last, since OpenOCD interrupts whichever was last looked at. */
    for (int is_last = 0; is_last <= 1; is_last++) {
        for (guint cpu = 0; cpu < MIN(self->threads->len, CPU_LIMIT); cpu++) {
            struct stub_thread core = listed(self, cpu);
            if ((core.id == self->target.stopped.id) == is_last && has_stopped(self, core))
                sample_cpu(self, core, (int)cpu);
        }
    }
}

static bool update_map(struct stub_sampler *self)
{
    bool changed = false;
    self->failed |= !process_update_map(&self->process, &changed, self->error);
    self->mapped_ns = clock_now_ns();
    if (changed)
        raw_stacks_free(&self->stacks);
    return changed;
}

/* The thread is stopped. A stack may be cut by a library that was just loaded. */
static void sample_thread(struct stub_sampler *self, struct stub_thread thread)
{
    struct stub_stack *walk = &self->walk;
    if (!stub_unwind(walk, &self->target, thread, self->space))
        return;
    uint64_t age_ns = clock_now_ns() - self->mapped_ns;
    bool is_cut = walk->result.end != UNWIND_COMPLETE;
    bool is_starting = clock_now_ns() - self->begin_ns < LISTING_PERIOD_NS;
    if ((age_ns > MAP_PERIOD_NS || (is_cut && (is_starting || age_ns > LISTING_PERIOD_NS))) &&
        update_map(self) && !stub_unwind(walk, &self->target, thread, self->space))
        return;
    put_sample(self, (int32_t)thread.id, CPU_NONE);
}

/* Both return how long the target was halted. */
static uint64_t sample_non_stop(struct stub_sampler *self)
{
    struct target *target = &self->target;
    g_autoptr(GArray) running = g_array_new(false, false, sizeof(struct stub_thread));
    list_threads(self);
    for (guint i = 0; i < self->threads->len; i++) {
        struct stub_thread thread = listed(self, i);
        if (process_thread_runs(&self->process, (int32_t)thread.id))
            g_array_append_val(running, thread);
    }
    if (!running->len)
        return 0;
    uint64_t stop_ns = clock_now_ns();
    target_hold(target, running);
    for (guint i = 0; i < target->held->len && !target->has_ended; i++)
        sample_thread(self, g_array_index(target->held, struct stub_stop, i).thread);
    /* A thread that is let go often takes gdbserver's CPU until the next tick, so it runs long
     * before the reply comes. Of several threads, the others may be kept waiting meanwhile. */
    bool is_alone = target->held->len == 1;
    uint64_t resume_ns = clock_now_ns();
    target_resume(target);
    return (is_alone ? resume_ns : clock_now_ns()) - stop_ns;
}

static uint64_t sample_all_stop(struct stub_sampler *self)
{
    struct target *target = &self->target;
    uint64_t stop_ns = clock_now_ns();
    if (!target_stop(target))
        return 0;
    if (self->has_process) {
        /* Once all are stopped, none shows as running. */
        list_threads(self);
        for (guint i = 0; i < self->threads->len; i++) {
            process_thread_runs(&self->process, (int32_t)listed(self, i).id);
            sample_thread(self, listed(self, i));
        }
    } else {
        sample_machine(self);
    }
    target_resume(target);
    return clock_now_ns() - stop_ns;
}

static bool is_in_image(const struct stub_sampler *self)
{
    return self->has_process || self->checked.count;
}

static bool goes_on(struct stub_sampler *self)
{
    struct stub_session *session = self->session;
    uint64_t now_ns = clock_now_ns();
    session->elapsed_ns = now_ns - self->begin_ns;
    if (self->failed || self->target.packets.failed || self->target.has_ended ||
        session->stream->failed || (!is_in_image(self) && session->elapsed_ns > BOOTING_NS))
        return false;
    if (now_ns - self->flushed_ns > FLUSH_PERIOD_NS && is_in_image(self)) {
        put_plain(self, KIND_HORIZON, NULL);
        raw_stream_flush(session->stream);
        self->flushed_ns = now_ns;
    }
    return (!session->duration_ns || session->elapsed_ns < session->duration_ns) &&
           session->goes_on(session->context);
}

static void sample_until_told(struct stub_sampler *self)
{
    struct stub_session *session = self->session;
    double period_ns = (double)NS_PER_S / (session->hz         ? session->hz
                                           : self->has_process ? PROCESS_HZ
                                                               : MACHINE_HZ);
    double usual_halt_ns = 0;
    double usual_delay_ns = 0; /* in waking up */
    uint64_t rounds = 0;
    uint64_t unpaid_ns = 0;
    uint64_t round_ns = self->begin_ns = self->flushed_ns = clock_now_ns();
    target_resume(&self->target);
    for (uint64_t halted_ns = 0; goes_on(self);) {
        double run_ns = MAX(period_ns - usual_halt_ns - MIN(usual_delay_ns, period_ns / 4),
                            usual_halt_ns * LEAST_RUN_PER_HALT);
        uint64_t due_ns = clock_now_ns() + (uint64_t)(run_ns * g_random_double_range(0.5, 1.5));
        do
            target_run_until(&self->target, MIN(due_ns, clock_now_ns() + LONGEST_PAUSE_NS));
        while (clock_now_ns() < due_ns && goes_on(self));
        uint64_t now_ns = clock_now_ns();
        if (now_ns < due_ns)
            break;
        /* Time is paid out slowly, so that a pause on the host does not make one sample heavy. */
        unpaid_ns += now_ns - MIN(round_ns + halted_ns, now_ns);
        rounds++;
        self->weight_ns = unpaid_ns / MIN(rounds / 8 + 1, WEIGHT_SPREAD);
        unpaid_ns -= self->weight_ns;
        round_ns = now_ns;
        halted_ns = self->target.is_non_stop ? sample_non_stop(self) : sample_all_stop(self);
        session->halted_ns += halted_ns;
        usual_halt_ns += ((double)halted_ns - usual_halt_ns) / 16;
        usual_delay_ns += ((double)(now_ns - due_ns) - usual_delay_ns) / 16;
    }
}

static void look_around(struct stub_sampler *self)
{
    struct stub_session *session = self->session;
    struct target *target = &self->target;
    self->has_process = target->is_process && process_open(&self->process, session, target);
    if (!target->is_process)
        target_offer_symbols(target, session->elf);
    list_threads(self);
    put_plain(self, KIND_INFO, "source=gdb");
    put_plain(self, KIND_INFO, "events=stacks");
    put_plain(self, KIND_BEGIN, NULL);
    if (self->has_process) {
        self->space = self->process.space;
        update_map(self);
        return;
    }
    if (target->is_non_stop)
        packets_fail(&target->packets, "gives no access to /proc, where the program's map is");
    target->is_non_stop = false;
    self->space = space_new();
    space_map_linked(self->space, session->elf, 0);
    /* QEMU's threads are its CPUs, and so are OpenOCD's with `-rtos hwthread`. */
    g_autofree char *text =
        self->threads->len ? target_describe(target, listed(self, 0)) : g_strdup("");
    self->tells_halted = strstr(text, "[running]") || strstr(text, "[halted ]");
    self->threads_are_cpus = self->tells_halted || strstr(text, ", state: ");
    for (guint i = 0; !self->threads_are_cpus && self->threads->len > 1 && i < self->threads->len;
         i++)
        tid_of_listed(self, listed(self, i));
}

static bool conclude(struct stub_sampler *self)
{
    struct stub_session *session = self->session;
    struct packets *packets = &self->target.packets;
    session->program_ended = self->target.has_ended;
    /* gdbserver hangs up as soon as it has said that the program is over. */
    if (packets->failed && !session->program_ended && !self->failed)
        self->failed = !error_set(self->error, "%s", packets->error.text);
    if (!self->failed && session->samples && !is_in_image(self))
        return image_mismatch(session->elf, self->error, "no sample fell in its code");
    if (self->failed && (!session->samples || !is_in_image(self)))
        return false;
    g_autofree char *halted = g_strdup_printf("halted_ns=%" PRIu64, session->halted_ns);
    put_plain(self, KIND_INFO, halted);
    if (!self->failed)
        put_plain(self, KIND_END, NULL);
    raw_stream_flush(session->stream);
    return !self->failed;
}

bool stub_sample(struct stub_session *session, struct error *error)
{
    g_autofree struct stub_sampler *self = g_new0(struct stub_sampler, 1);
    self->session = session;
    self->error = error;
    /* Searching the debug data takes a while, and the target is halted from its first packet on. */
    rtos_find(&self->rtos, session->elf);
    if (!target_open(&self->target, session->link, session->elf, error)) {
        target_close(&self->target);
        return false;
    }
    self->tids = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    look_around(self);
    sample_until_told(self);
    bool is_good = conclude(self);
    target_close(&self->target);

    if (self->has_process)
        process_close(&self->process);
    else
        space_free(self->space);
    raw_stacks_free(&self->stacks);
    g_array_unref(self->threads);
    g_hash_table_unref(self->tids);
    idmap_free(&self->named, NULL);
    idmap_free(&self->checked, NULL);
    idmap_free(&self->places, NULL);
    return is_good;
}
