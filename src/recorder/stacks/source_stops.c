/* Stacks where perf events cannot copy them: by stopping threads with ptrace; or, where that is
 * denied, from what /proc shows. Also snapshots of every thread. The sampler does the work. */
#include "base/file.h"
#include "recorder/stacks/sampler/thread_stop.h"
#include "recorder/stacks/stack_source.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#define DRAIN_PERIOD_NS (40 * NS_PER_MS)

enum {
    DEFAULT_HZ = 97,
    SNAPSHOT_HZ = 10,
};

struct stops {
    struct stack_source source;
    bool checks_waits;
};

extern const struct source source_stops;

/* Whether we may trace the process, found out without touching it: the same check guards its
 * `auxv`, and on all but the oldest kernels, with Yama's too, the opening of its `mem`. */
static bool may_trace(int32_t pid, struct error *error)
{
    char path[32];
    char text[4096];
    uint64_t tracer = 0;
    snprintf(path, sizeof path, "/proc/%d/status", pid);
    if (file_read_text(path, text, sizeof text) > 0)
        proc_find_number(text, "TracerPid:", &tracer);
    snprintf(path, sizeof path, "/proc/%d/mem", pid);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0)
        close(fd);
    else if (errno == ESRCH || errno == ENOENT) /* a kernel thread, or a main thread that ended */
        return true;
    return (fd >= 0 && !tracer) || ptrace_explain_refusal(pid, error);
}

static bool shows_program_counter(int32_t pid)
{
    struct proc_stat stat;
    return proc_read_stat(pid, pid, &stat) && stat.program_counter;
}

static bool choose_method(struct recorder *recorder, struct sampler_plan *plan, struct error *error)
{
    int32_t pid = recorder->program.pid ? recorder->program.pid : 1;
    bool asked_for_proc = strcmp(recorder->settings->sampling.method, "proc") == 0;
    if (!cpu_native_abi())
        return error_set(error, "the registers of this kind of CPU are not supported");
    plan->may_stop = sampling_method_allowed(recorder, "ptrace") && may_trace(pid, error);
    if (plan->may_stop || (asked_for_proc && plan->snapshots))
        return true;
    if (asked_for_proc)
        return shows_program_counter(pid) ||
               error_set(error, "this kernel's /proc does not show where a thread is running");
    if (!sampling_method_allowed(recorder, "proc") || !shows_program_counter(pid))
        return false;
    recorder_notice(recorder, "stacks have only their innermost function: %s", error->text);
    return true;
}

static unsigned default_hz(const struct recorder *recorder)
{
    if (recorder->settings->sampling.snapshots)
        return SNAPSHOT_HZ;
    return sampling_on_small_board() ? SMALL_BOARD_HZ : DEFAULT_HZ;
}

static void *open_stops(struct recorder *recorder, struct error *error)
{
    const struct sampling_settings *settings = &recorder->settings->sampling;
    unsigned hz = settings->hz ? settings->hz : default_hz(recorder);
    bool has_waits = recorder->claimed & EVENTS_SWITCHES && !settings->snapshots;
    struct sampler_plan plan = {
        .period_ns = NS_PER_S / hz,
        .frugal = !settings->hz,
        .checks_first = has_waits && !recorder->program.is_child,
        .snapshots = settings->snapshots,
        .stack_bytes = settings->stack_kb ? (size_t)settings->stack_kb * 1024 : STACK_COPY_MOST,
        .cpus = recorder->cpus,
    };
    /* In these cases the reason is that of the perf sampler, which is still in `error`. */
    if (!sampling_has_subject(recorder) || settings->counter != COUNTER_TIME ||
        strcmp(settings->method, "perf") == 0 || !choose_method(recorder, &plan, error))
        return NULL;
    bool may_spare = plan.snapshots && strcmp(settings->method, "auto") == 0;
    plan.may_catch = plan.may_stop && may_spare;
    /* Where return addresses are always on the stack, /proc shows enough of most waiting threads.
     */
    bool spares_waits = may_spare && CPU_STACKS_RETURN_ADDRESSES;
    plan.may_stop_for_waits = plan.may_stop && !spares_waits;

    struct stops *stops = memory_new(1, sizeof *stops);
    stops->source.sender.recorder = recorder;
    stops->checks_waits = has_waits;
    if (!sampler_launch(&stops->source.sampler, &stops->source.sender, &plan, error)) {
        stack_source_close(stops);
        return NULL;
    }
    if (plan.snapshots)
        recorder_watch(recorder, stops->source.sampler.process.socket, &source_stops);
    recorder_claim(recorder, EVENTS_STACKS);
    recorder_fact(recorder, "sampler=%s", plan.may_stop ? "ptrace" : "proc");
    if (spares_waits)
        recorder_fact(recorder, "spared_waits=1");
    return stops;
}

static uint64_t step(void *self, uint64_t now_ns)
{
    struct stops *stops = self;
    struct recorder *recorder = stops->source.sender.recorder;
    /* Not before now, when a command has been let go and is no longer a copy of the recorder. */
    if (!stops->source.sampler.begun) {
        sampler_begin(&stops->source.sampler);
        if (stops->checks_waits)
            sampler_check_waits(&stops->source.sampler, true);
    }
    stack_source_step(stops, now_ns);
    if (stops->source.sampler.finished && recorder->settings->sampling.snapshots)
        recorder->stop_ns = now_ns;
    return now_ns + DRAIN_PERIOD_NS;
}

const struct source source_stops = {
    .name = "stops",
    .provides = EVENTS_STACKS,
    .open = open_stops,
    .close = stack_source_close,
    .step = step,
    .observe = stack_source_observe,
    .snapshot = stack_source_snapshot,
    .conclude = stack_source_conclude,
};
