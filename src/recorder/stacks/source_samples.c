/* Stacks from perf events (Linux 3.7): at each tick of a clock or another counter, and at each
 * switch off a CPU.
 *
 * A stack at every switch would slow a program that makes very many. So those are taken within an
 * allowance, and while that is used up the sampler checks waiting threads from outside. */
#include "recorder/stacks/perf_stack.h"
#include "recorder/stacks/stack_source.h"

#include <errno.h>
#include <string.h>

#define PAUSE_LEAST_NS (500 * NS_PER_MS)
#define PAUSE_MOST_NS (4 * NS_PER_S)

enum {
    DEFAULT_STACK_BYTES = 32 * 1024,
    SAMPLE_RING_BYTES = 16 << 20,
    SWITCH_RING_BYTES = 4 << 20,
    /* Rates for a computer, and for a small board. Primes keep out of step with programs. */
    FAST_HZ = 997,
    FAST_SWITCHES_PER_S = 2000,
    SLOW_SWITCHES_PER_S = 40,
    /* So many more may come at once. The recorder's own start preempts a program dozens of times.
     */
    FAST_BURST = 200,
    SLOW_BURST = 60,
    PAGE_FAULT_PERIOD = 7,
};

struct samples {
    struct stack_source source;
    struct recorder *recorder;
    struct stack_finder finder;
    enum sample_counter counter;
    uint64_t period; /* 0 if each sample has its own */
    struct perf_set ticks, switches;
    uint64_t drained_ns;

    bool wants_waits;
    uint64_t switch_cost_ns; /* the time in which the allowance grows by one */
    uint64_t paid_until_ns;  /* it is used up when this is in the future */
    uint64_t burst_ns;       /* by more than this */
    uint64_t resume_ns;      /* 0 unless the switches are paused */
    uint64_t resumed_ns, pause_ns;
};

extern const struct source source_samples;

/* The reader is woken while there is still room for most of a ring's worth. */
static struct perf_event_attr with_stack(const struct perf_set *set, uint32_t type, uint64_t config)
{
    struct perf_event_attr attr = perf_attr(type, config, PERF_SAMPLE_TID | PERF_SAMPLE_CALLCHAIN);
    size_t asked_kb = set->recorder->settings->sampling.stack_kb;
    perf_stack_ask(&attr, asked_kb ? asked_kb * 1024 : DEFAULT_STACK_BYTES);
    attr.exclude_callchain_user = 1;
    attr.exclude_hv = 1;
    attr.exclude_idle = type == PERF_TYPE_SOFTWARE;
    attr.watermark = 1;
    attr.wakeup_watermark = (uint32_t)(geteuid() == 0 ? set->ring_bytes / 8 : 128 * 1024);
    return attr;
}

static struct perf_event_attr tick_event(struct samples *samples)
{
    static const struct {
        uint32_t type, config;
    } events[COUNTER_COUNT] = {
        {PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK},
        {PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS},
        {PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS_MAJ},
        {PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES},
        {PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS},
        {PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_MISSES},
        {PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_MISSES},
    };
    struct perf_event_attr attr =
        with_stack(&samples->ticks, events[samples->counter].type, events[samples->counter].config);
    unsigned hz = samples->recorder->settings->sampling.hz;
    if (!hz)
        hz = sampling_on_small_board() ? SMALL_BOARD_HZ : FAST_HZ;
    if (samples->counter == COUNTER_TIME) {
        attr.sample_period = NS_PER_S / hz;
    } else if (events[samples->counter].type == PERF_TYPE_HARDWARE) {
        attr.freq = 1;
        attr.sample_freq = hz;
        attr.sample_type |= PERF_SAMPLE_PERIOD;
    } else {
        /* Faults come in bursts, which the kernel's adjusting to a rate would misplace. */
        attr.sample_period = samples->counter == COUNTER_PAGE_FAULTS ? PAGE_FAULT_PERIOD : 1;
    }
    samples->period = attr.freq ? 0 : attr.sample_period;
    return attr;
}

static bool open_ticks(struct samples *samples, struct error *error)
{
    struct perf_event_attr attr = tick_event(samples);
    if (sampling_add_event(&samples->ticks, &attr))
        return true;
    perf_set_close(&samples->ticks);
    attr.exclude_kernel = attr.exclude_callchain_kernel = 1;
    if ((errno == EACCES || errno == EPERM) && sampling_add_event(&samples->ticks, &attr)) {
        recorder_fact(samples->recorder, "samples_kernel=0");
        return true;
    }
    if (attr.type == PERF_TYPE_HARDWARE && (errno == ENOENT || errno == EOPNOTSUPP))
        return error_set(error, "this CPU, or virtual machine, has no counter of %s",
                         samples->recorder->settings->sampling.counter_name);
    if (errno == EINVAL || errno == E2BIG)
        return error_set(error, "the kernel's perf events cannot copy stacks");
    return perf_explain_refusal(error);
}

/* A switch happens in the kernel, so an ordinary user may not sample it. */
static void open_switches(struct samples *samples)
{
    struct perf_event_attr attr =
        with_stack(&samples->switches, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CONTEXT_SWITCHES);
    bool is_slow = sampling_on_small_board();
    samples->switch_cost_ns = NS_PER_S / (is_slow ? SLOW_SWITCHES_PER_S : FAST_SWITCHES_PER_S);
    samples->burst_ns = samples->switch_cost_ns * (is_slow ? SLOW_BURST : FAST_BURST);
    if (!sampling_add_event(&samples->switches, &attr))
        perf_set_close(&samples->switches);
}

static void close_samples(void *self)
{
    struct samples *samples = self;
    perf_set_close(&samples->ticks);
    perf_set_close(&samples->switches);
    stack_finder_free(&samples->finder);
    stack_source_close(samples);
}

static void *open_samples(struct recorder *recorder, struct error *error)
{
    enum sample_counter counter = recorder->settings->sampling.counter;
    if (!sampling_has_subject(recorder) || !sampling_method_allowed(recorder, "perf") ||
        recorder->settings->sampling.snapshots || !cpu_native_abi()) {
        error_set(error, "only time can be sampled without perf events");
        return NULL;
    }
    struct samples *samples = memory_new(1, sizeof *samples);
    samples->recorder = samples->source.sender.recorder = recorder;
    samples->counter = counter;
    bool is_busy = recorder->settings->sampling.hz > 2 * FAST_HZ || counter != COUNTER_TIME;
    perf_set_init(&samples->ticks, recorder, &source_samples,
                  is_busy ? SAMPLE_RING_BYTES : SAMPLE_RING_BYTES / 2, EVENTS_STACKS);
    perf_set_init(&samples->switches, recorder, &source_samples, SWITCH_RING_BYTES, 0);
    if (!open_ticks(samples, error)) {
        close_samples(samples);
        return NULL;
    }
    samples->wants_waits = recorder->claimed & EVENTS_SWITCHES && counter == COUNTER_TIME;
    if (samples->wants_waits)
        open_switches(samples);
    kernel_names_prepare(&samples->source.sender.kernel_names, recorder);
    recorder_claim(recorder, EVENTS_STACKS);
    recorder_fact(recorder, "sampler=perf");
    return samples;
}

static void take_kernel_frames(struct cursor *body, struct thread_stack *stack)
{
    for (uint64_t left = perf_next_word(body); left && !body->failed; left--) {
        uint64_t address = perf_next_word(body);
        /* All but the first are return addresses, which may lie just past their function. */
        if (address && address < (uint64_t)PERF_CONTEXT_MAX &&
            stack->kernel_frames < KERNEL_FRAMES_MOST) {
            stack->kernel[stack->kernel_frames] = address - (stack->kernel_frames > 0);
            stack->kernel_frames++;
        }
    }
}

static void take_user_stack(struct samples *samples, struct cursor *body,
                            struct thread_stack *stack)
{
    perf_stack_take(body, stack);
    if (!stack->size)
        return;
    size_t in_use =
        stack_in_use(&samples->finder, stack->pid,
                     stack_sender_range(&samples->source.sender, stack->tid), stack->address);
    if (in_use == SIZE_MAX) /* the process is gone already */
        in_use = stack_below_environment(stack->bytes, stack->size, stack->abi & ABI_64_BIT);
    if (in_use < stack->size)
        stack->size = in_use;
}

static void take(struct samples *samples, struct perf_record *record, enum kind kind)
{
    struct cursor *body = &record->body;
    struct thread_stack stack;
    memset(&stack, 0, sizeof stack);
    stack.pid = (int32_t)cursor_uint(body, 4);
    stack.tid = (int32_t)cursor_uint(body, 4);
    if (record->type != PERF_RECORD_SAMPLE || stack.tid <= 0 ||
        recorder_owns(samples->recorder, stack.pid))
        return;
    struct event event = event_make(kind, record->when.time, record->cpu, stack.tid);
    event.clock = record->when.clock;
    perf_next_word(body); /* the time */
    if (kind == KIND_SAMPLE) {
        event.as.sample.weight = samples->period ? samples->period : perf_next_word(body);
        event.as.sample.counter = samples->counter;
    }
    take_kernel_frames(body, &stack);
    take_user_stack(samples, body, &stack);
    stack_sender_send(&samples->source.sender, &stack, &event);
}

static void take_tick(void *self, struct perf_record *record)
{
    take(self, record, KIND_SAMPLE);
}

static void take_switch(void *self, struct perf_record *record)
{
    struct samples *samples = self;
    samples->paid_until_ns += samples->switch_cost_ns;
    take(samples, record, KIND_BLOCKED_AT);
}

/* Threads that were waiting before we came make no switch, and need a first check. /proc does not
 * show the link register, so where there is one, a check without a stop seldom finds the caller. */
static void call_sampler(struct samples *samples, bool checks_first)
{
    struct sampler_plan plan = {.checks_first = checks_first,
                                .may_stop = checks_first,
                                .may_stop_for_waits =
                                    !CPU_STACKS_RETURN_ADDRESSES &&
                                    sampling_method_allowed(samples->recorder, "ptrace"),
                                .stack_bytes = STACK_COPY_MOST,
                                .cpus = samples->recorder->cpus};
    struct error error;
    if (samples->source.sampler.process.pid)
        return;
    if (sampler_launch(&samples->source.sampler, &samples->source.sender, &plan, &error))
        sampler_begin(&samples->source.sampler);
    else
        recorder_notice(samples->recorder, "some waits have no stack: %s", error.text);
}

static void check_waits_from_outside(struct samples *samples)
{
    call_sampler(samples, false);
    sampler_check_waits(&samples->source.sampler, true);
}

static bool has_overflowed(const struct perf_set *set)
{
    bool overflowed = false;
    for (int cpu = 0; set->rings && cpu < set->recorder->cpus; cpu++)
        overflowed = overflowed || set->rings[cpu].overflowed;
    return overflowed;
}

static void drain_switches(struct samples *samples, uint64_t now_ns)
{
    uint64_t paid_before_ns = samples->paid_until_ns;
    perf_set_drain(&samples->switches, take_switch, samples);
    bool drained = samples->paid_until_ns != paid_before_ns;
    if (samples->resume_ns && now_ns >= samples->resume_ns) {
        samples->resume_ns = 0;
        samples->resumed_ns = now_ns;
        /* It is likely to be as busy as before, which a quarter of a burst will show. */
        samples->paid_until_ns = now_ns + samples->burst_ns / 4 * 3;
        perf_set_enable(&samples->switches, true);
        sampler_check_waits(&samples->source.sampler, false);
    } else if (!samples->resume_ns && (samples->paid_until_ns > now_ns + samples->burst_ns ||
                                       (drained && has_overflowed(&samples->switches)))) {
        bool again = now_ns < samples->resumed_ns + PAUSE_MOST_NS;
        perf_set_enable(&samples->switches, false);
        samples->pause_ns = again ? 2 * samples->pause_ns : PAUSE_LEAST_NS;
        if (samples->pause_ns > PAUSE_MOST_NS)
            samples->pause_ns = PAUSE_MOST_NS;
        samples->resume_ns = now_ns + samples->pause_ns;
        check_waits_from_outside(samples);
    }
    if (samples->paid_until_ns < now_ns)
        samples->paid_until_ns = now_ns;
}

static void start(void *self)
{
    struct samples *samples = self;
    samples->paid_until_ns = samples->recorder->now_ns;
    sampling_start_events(&samples->ticks);
    sampling_start_events(&samples->switches);
}

static uint64_t step(void *self, uint64_t now_ns)
{
    struct samples *samples = self;
    if (!samples->drained_ns && samples->wants_waits) {
        if (samples->recorder->settings->process)
            call_sampler(samples, true);
        if (!samples->switches.event_count)
            check_waits_from_outside(samples);
    }
    drain_switches(samples, now_ns);
    perf_set_drain(&samples->ticks, take_tick, samples);
    samples->drained_ns = now_ns;
    return stack_source_step(samples, now_ns);
}

static uint64_t settled_ns(void *self)
{
    const struct samples *samples = self;
    return kernel_names_settled_ns(&samples->source.sender.kernel_names,
                                   samples->drained_ns - SETTLING_NS);
}

static void stop(void *self)
{
    struct samples *samples = self;
    perf_set_stop(&samples->switches, take_switch, samples);
    perf_set_stop(&samples->ticks, take_tick, samples);
}

const struct source source_samples = {
    .name = "samples",
    .provides = EVENTS_STACKS,
    .open = open_samples,
    .close = close_samples,
    .start = start,
    .step = step,
    .settled_ns = settled_ns,
    .observe = stack_source_observe,
    .snapshot = stack_source_snapshot,
    .stop = stop,
    .conclude = stack_source_conclude,
};
