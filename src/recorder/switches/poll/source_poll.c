/* Switches on a kernel with no tracing at all: the `mem` and `poll` sources. This is the recorder's
 * side of the poller (poller.h): it starts that process, and passes on what it sends. */
#include "base/helper.h"
#include "linux/thread_counters.h"
#include "recorder/switches/interrupts.h"
#include "recorder/switches/poll/mem/kernel_layout.h"
#include "recorder/switches/poll/poller.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#define MOST_SHARE_PERCENT 25
#define READ_BYTES 16384
/* What the recorder and the stack sampler may add to the poller's share of a CPU. */
#define OTHERS_PERMILLE 28
/* What the sampler and the chores take at their full pace, on the loads in tests/truth. */
#define SHEDDABLE_PERMILLE 27
/* With fewer stacks than a third, `stint why` no longer finds a wait's function. */
#define MOST_THRIFT_PERCENT 300
/* So many threads of a daemon are cheap to follow, and their waits and faults explain its stalls.
 */
#define THREADS_NEVER_SHED 16
#define WEIGHING_NS (100 * NS_PER_MS)
/* Without real-time priority the poller can be kept waiting, and is then given up. */
#define PATIENCE_MS 10000

extern const struct source source_mem, source_poll;

struct polling {
    struct recorder *recorder;
    const struct source *source;
    struct poll_abilities abilities;
    struct kernel_layout layout;
    bool reads_memory;

    struct helper process;
    struct buffer input;
    uint64_t polled_ns; /* all polls up to this time have been passed on */
    struct interrupt_counts interrupts;
    uint64_t weighed_ns, used_ns; /* when the CPU time of poller and recorder was read, and that */
    unsigned used_permille;       /* of late */
};

/* What the poller may take of a CPU. The recorder and the stack sampler add to it. Each share is
 * where, on the loads in tests/truth, more polls stop buying much accuracy. */
static unsigned default_share_permille(const struct polling *polling)
{
    if (polling->abilities.coarse_accounting)
        return 85;
    if (polling->reads_memory)
        return 32;
    return abilities_time_threads(&polling->abilities) ? 46 : 78;
}

static void close_polling(void *self)
{
    struct polling *polling = self;
    helper_dismiss(&polling->process);
    if (polling->recorder->exchange)
        munmap((void *)polling->recorder->exchange, sizeof(struct poll_exchange));
    if (polling->reads_memory)
        close(polling->layout.memory.fd);
    buffer_free(&polling->input);
    interrupt_counts_free(&polling->interrupts);
    free(polling);
}

static bool check_settings(const struct poll_settings *settings, struct error *error)
{
    if (settings->share_percent > MOST_SHARE_PERCENT)
        return error_set(error, "--poll-cpu can be at most %d", MOST_SHARE_PERCENT);
    return settings->shortest_period_ns <= NS_PER_S / 10 ||
           error_set(error, "--poll-period can be at most 100ms");
}

/* Where `mem` was not asked for by name, `poll` is tried next anyway. */
static bool find_memory(struct polling *polling, struct error *error)
{
    struct recorder *recorder = polling->recorder;
    bool is_named = strcmp(recorder->settings->source, source_mem.name) == 0;
    polling->reads_memory = kernel_layout_find(&polling->layout, error);
    if (is_named && !polling->reads_memory)
        recorder_notice(recorder, "polling /proc, and not the kernel's memory: %s", error->text);
    if (!is_named && polling->reads_memory)
        recorder_notice(recorder, "reading the scheduler's counters from /dev/mem, read-only; "
                                  "--source poll does without");
    return is_named || polling->reads_memory;
}

static bool share_memory(struct polling *polling, struct error *error)
{
    void *shared = mmap(NULL, sizeof(struct poll_exchange), PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        return error_set_errno(error, "cannot share memory with the process that polls");
    polling->recorder->exchange = shared;
    polling->recorder->exchange->counts_runs = polling->reads_memory;
    return true;
}

static void *open_polling(struct recorder *recorder, const struct source *source,
                          struct error *error)
{
    struct polling *polling = memory_new(1, sizeof *polling);
    polling->recorder = recorder;
    polling->source = source;
    if (!check_settings(&recorder->settings->poll, error) ||
        (source == &source_mem && !find_memory(polling, error)) ||
        !poll_abilities_measure(&polling->abilities, error) || !share_memory(polling, error)) {
        close_polling(polling);
        return NULL;
    }
    recorder_claim(recorder, EVENTS_SWITCHES | EVENTS_WAKEUPS | EVENTS_IRQS);
    recorder_fact(recorder, "poll_method=%s",
                  poll_outlook(&polling->abilities, polling->reads_memory).method);
    if (!polling->abilities.may_be_urgent)
        recorder_notice(recorder, "polling without real-time priority, so busy stretches are "
                                  "placed less exactly; root would have it");
    return polling;
}

/* Another source may have told of the thread first, since the poller's news takes a while. */
static void take_birth(struct recorder *recorder, const struct event *record, struct moment when)
{
    const struct task *task = tasks_find(recorder, record->tid);
    int32_t pid = (int32_t)record->as.thread_start.pid;
    bool is_known = task && task->pid == pid &&
                    (!task->exited || (task->checked_ns > when.time && *task->name));
    if (!is_known)
        tasks_start(recorder, record->tid, pid, (int32_t)record->as.thread_start.parent_tid, when);
}

static void take_description(struct recorder *recorder, const struct event *record,
                             struct moment when)
{
    struct task *task = tasks_get(recorder, record->tid, when);
    tasks_rename(recorder, task, (const char *)record->data, record->size, when);
    tasks_reschedule(recorder, task, (unsigned)record->as.thread.policy,
                     (int)record->as.thread.prio, when);
}

static void take_record(struct polling *polling, const struct event *record)
{
    struct recorder *recorder = polling->recorder;
    const struct moment when = {record->time_ns, RAW_CLOCK_MONOTONIC};
    if (record->kind == KIND_HORIZON)
        polling->polled_ns = record->time_ns;
    else if (record->kind == KIND_THREAD_START)
        take_birth(recorder, record, when);
    else if (record->kind == KIND_THREAD)
        take_description(recorder, record, when);
    else if (record->kind == KIND_THREAD_EXIT)
        tasks_exit(recorder, record->tid, when);
    else if (record->kind == KIND_LOSS)
        recorder_emit_loss(recorder, CPU_NONE, EVENTS_SWITCHES | EVENTS_WAKEUPS, 0, when,
                           record->as.loss.gap_ns);
    else
        recorder_emit(recorder, record);
}

/* Takes what is in the pipe, and returns false once the poller has closed it. */
static bool receive(struct polling *polling)
{
    struct buffer *input = &polling->input;
    ssize_t size;
    do {
        size = read(polling->process.socket, buffer_room(input, READ_BYTES), READ_BYTES);
        if (size < 0)
            return errno == EAGAIN;
        input->size += (size_t)size;
        size_t at = 0;
        for (struct event record; input->size - at >= sizeof record;) {
            memcpy(&record, input->bytes + at, sizeof record);
            if (input->size - at - sizeof record < record.size)
                break;
            record.data = input->bytes + at + sizeof record;
            take_record(polling, &record);
            at += sizeof record + record.size;
        }
        buffer_consume(input, at);
    } while (size == READ_BYTES);
    return size > 0;
}

static bool await_and_receive(struct polling *polling)
{
    struct pollfd readable = {polling->process.socket, POLLIN, 0};
    return poll(&readable, 1, PATIENCE_MS) > 0 && receive(polling);
}

/* Unlike the other helpers, it has nothing to finish if the recorder dies. */
static void become_poller(void *self)
{
    struct polling *polling = self;
    const struct poll_settings *settings = &polling->recorder->settings->poll;
    struct poller *poller = memory_new(1, sizeof *poller);

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != polling->recorder->own_pid)
        _exit(1);

    poller->recorder = polling->recorder;
    poller->abilities = polling->abilities;
    poller->pipe = polling->process.socket;
    poller->pace.share_is_strict = settings->share_percent;
    poller->pace.share_permille =
        settings->share_percent ? 10 * settings->share_percent : default_share_permille(polling);
    poller->pace.shortest_period_ns = (uint32_t)settings->shortest_period_ns;
    if (polling->reads_memory)
        kernel_memory_use_mappings(&polling->layout.memory);
    poller_run(poller, polling->reads_memory ? &mem_method : &proc_method, &polling->layout);
}

static bool fork_poller(struct polling *polling)
{
    const int kept[] = {polling->reads_memory ? polling->layout.memory.fd : -1, -1};
    return helper_start_writer(&polling->process, "stint-poller", kept, become_poller, polling);
}

static void give_up(struct polling *polling)
{
    struct recorder *recorder = polling->recorder;
    recorder->stream.failed = true;
    error_set(&recorder->stream.failure, "the process that polls has died, or could not start");
}

static void start(void *self)
{
    struct polling *polling = self;
    struct recorder *recorder = polling->recorder;
    bool is_alive = fork_poller(polling);
    while (is_alive && !polling->polled_ns)
        is_alive = await_and_receive(polling);
    if (!is_alive) {
        give_up(polling);
        return;
    }
    const struct moment now = {clock_now_ns(), RAW_CLOCK_MONOTONIC};
    tasks_get(recorder, polling->process.pid, now);
    recorder_watch(recorder, polling->process.socket, polling->source);
}

static void give_order(struct polling *polling, enum poller_order order)
{
    polling->recorder->exchange->order = (int)order;
}

static bool traces_few_threads(const struct recorder *recorder)
{
    const struct task *task;
    unsigned count = 0;
    IDMAP_EACH (&recorder->tasks, task)
        if (task->flags & THREAD_TRACED && !task->exited && ++count > THREADS_NEVER_SHED)
            return false;
    return true;
}

/* Switches come first: stacks and chores get what the poller and the recorder leave of the sum. */
static void share_out_cpu(struct polling *polling, uint64_t now_ns)
{
    uint64_t used_ns;
    if (now_ns < polling->weighed_ns + WEIGHING_NS ||
        !process_run_ns(polling->process.pid, &used_ns))
        return;
    used_ns += own_run_ns();
    if (polling->weighed_ns) {
        uint64_t permille = (used_ns - polling->used_ns) * 1000 / (now_ns - polling->weighed_ns);
        polling->used_permille = (polling->used_permille + (unsigned)permille) / 2;
    } else {
        /* A program's start is its busiest time, so the first guess leaves little. */
        polling->used_permille = default_share_permille(polling) + OTHERS_PERMILLE / 2;
    }
    polling->weighed_ns = now_ns;
    polling->used_ns = used_ns;
    int left = (int)(default_share_permille(polling) + OTHERS_PERMILLE - polling->used_permille);
    int percent = 100 * SHEDDABLE_PERMILLE / (left > 1 ? left : 1);
    polling->recorder->exchange->thrift_percent =
        percent < 100 || traces_few_threads(polling->recorder)
            ? 100
            : (unsigned)(percent < MOST_THRIFT_PERCENT ? percent : MOST_THRIFT_PERCENT);
}

static uint64_t step(void *self, uint64_t now_ns)
{
    struct polling *polling = self;
    struct recorder *recorder = polling->recorder;
    if (!recorder->settings->poll.share_percent)
        share_out_cpu(polling, now_ns);
    if (!receive(polling))
        give_up(polling);
    if (recorder->claimed & EVENTS_IRQS)
        interrupts_emit_counts(recorder, &polling->interrupts, now_ns);
    give_order(polling,
               recorder->filter.shed & EVENTS_WAKEUPS ? POLLER_REPORT_LESS : POLLER_REPORT);
    return NEVER_NS;
}

/* A sleep is dated back by up to SETTLING_NS from the poll that finds it. */
static uint64_t settled_ns(void *self)
{
    return ((struct polling *)self)->polled_ns - SETTLING_NS;
}

static void snapshot(void *self, uint64_t now_ns)
{
    struct polling *polling = self;
    struct recorder *recorder = polling->recorder;
    if (now_ns == recorder->begin_ns)
        give_order(polling, POLLER_REPORT);
    if (recorder->claimed & EVENTS_IRQS) {
        interrupts_emit_names(recorder);
        interrupts_emit_counts(recorder, &polling->interrupts, now_ns);
    }
}

static void stop(void *self)
{
    struct polling *polling = self;
    struct recorder *recorder = polling->recorder;
    give_order(polling, POLLER_STOP);
    while (polling->process.pid && await_and_receive(polling))
        continue;
    polling->interrupts.due_ns = 0;
    if (recorder->claimed & EVENTS_IRQS)
        interrupts_emit_counts(recorder, &polling->interrupts, recorder->now_ns);
}

static void *open_mem(struct recorder *recorder, struct error *error)
{
    return open_polling(recorder, &source_mem, error);
}

static void *open_poll(struct recorder *recorder, struct error *error)
{
    return open_polling(recorder, &source_poll, error);
}

#define POLLING_SOURCE(NAME, OPEN)                                                  \
    {                                                                               \
        .name = (NAME), .provides = EVENTS_SWITCHES | EVENTS_WAKEUPS | EVENTS_IRQS, \
        .open = (OPEN), .close = close_polling, .start = start, .step = step,       \
        .settled_ns = settled_ns, .snapshot = snapshot, .stop = stop,               \
    }

const struct source source_mem = POLLING_SOURCE("mem", open_mem);
const struct source source_poll = POLLING_SOURCE("poll", open_poll);
