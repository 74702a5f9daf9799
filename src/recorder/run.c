/* The recorder's loop. */
#include "base/clock.h"
#include "linux/thread_counters.h"
#include "recorder/detach.h"
#include "recorder/fate.h"
#include "recorder/recorder.h"

#include <string.h>

#define FLUSH_PERIOD_NS (200 * NS_PER_MS)
/* The host holds all that came since the last flush, so a busy program brings the next forward. */
#define FLUSH_PERIOD_BYTES (2U << 20)
#define SNAPSHOT_PERIOD_NS (10 * NS_PER_S)
/* How long a command that was told to end, by us or by the terminal, is waited for. */
#define ENDING_NS (2 * NS_PER_S)

static volatile sig_atomic_t terminal_asked, child_changed;
static volatile sig_atomic_t stop_asked; /* by this signal */

static void on_signal(int number, siginfo_t *info, void *context)
{
    (void)context;
    if (number == SIGCHLD) {
        child_changed = 1;
    } else if (number != SIGPIPE && number != SIGXFSZ) {
        stop_asked = number;
        /* A link's relay passes Ctrl-C on to the whole group, as a terminal does. */
        terminal_asked = info->si_code == SI_KERNEL || (number == SIGINT && getsid(0) == getpid());
    }
}

/* Signals stay blocked except while the loop sleeps, so none falls between a check and the sleep.
 * A closed pipe or a full file shows as a failed write instead. */
static void catch_signals(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGCHLD, SIGPIPE, SIGXFSZ};
    struct sigaction action;
    struct sigaction before;
    memset(&action, 0, sizeof action);
    action.sa_sigaction = on_signal;
    action.sa_flags = SA_SIGINFO | SA_RESTART;
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        sigaddset(&action.sa_mask, numbers[i]);
    sigprocmask(SIG_BLOCK, &action.sa_mask, NULL);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        if (sigaction(numbers[i], &action, &before) == 0 && numbers[i] == SIGHUP &&
            before.sa_handler == SIG_IGN)
            sigaction(SIGHUP, &before, NULL); /* under nohup */
}

static void emit_plain(struct recorder *recorder, enum kind kind, uint64_t time_ns, uint64_t field)
{
    struct event record = event_make(kind, time_ns, CPU_NONE, TID_UNKNOWN);
    record.as.field[0] = field;
    recorder_emit(recorder, &record);
}

/* A preemption during the reading would part the count from its time, so it is then taken again. */
static void emit_switch_count(struct recorder *recorder)
{
    struct thread_counters before;
    struct thread_counters after;
    uint64_t count;
    for (int tries = 3; recorder->switch_source && tries-- > 0;) {
        own_switches(&before);
        if (!proc_switch_count(&count))
            return;
        uint64_t time_ns = clock_now_ns();
        own_switches(&after);
        if (!tries || after.preemptions == before.preemptions) {
            emit_plain(recorder, KIND_SWITCH_COUNT, time_ns, count);
            return;
        }
    }
}

static void step_sources(struct recorder *recorder, bool all)
{
    for (size_t i = 0; i < recorder->source_count; i++) {
        struct open_source *open = &recorder->sources[i];
        if (!all && open->due_ns > recorder->now_ns)
            continue;
        open->stepped_ns = recorder->now_ns;
        open->due_ns =
            open->source->step ? open->source->step(open->self, recorder->now_ns) : NEVER_NS;
    }
    if (recorder->filter.type && (all || recorder->filter.due_ns <= recorder->now_ns))
        recorder->filter.type->step(recorder->filter.self, recorder->now_ns);
}

static void flush(struct recorder *recorder)
{
    uint64_t horizon_ns = recorder->now_ns;
    for (size_t i = 0; i < recorder->source_count; i++) {
        const struct open_source *open = &recorder->sources[i];
        uint64_t settled_ns = open->source->settled_ns ? open->source->settled_ns(open->self)
                                                       : open->stepped_ns - SETTLING_NS;
        if (settled_ns < horizon_ns)
            horizon_ns = settled_ns;
    }
    emit_plain(recorder, KIND_HORIZON, horizon_ns, 0);
    if (recorder->filter.type && recorder->filter.type->settled)
        recorder->filter.type->settled(recorder->filter.self, horizon_ns);
    raw_stream_flush(&recorder->stream);
    if (recorder->detaching >= 0)
        detach_finish(recorder->detaching);
    recorder->detaching = -1;
    if (recorder->progress)
        recorder->progress(recorder->context, recorder);
}

static void wake_watchers(struct recorder *recorder)
{
    for (size_t at = recorder->watch_count; at-- > 0;) {
        const struct pollfd watched = recorder->watched[at];
        for (size_t i = 0; watched.revents && i < recorder->source_count; i++)
            if (recorder->sources[i].source == recorder->watchers[at])
                recorder->sources[i].due_ns = 0;
        if (watched.revents & (POLLHUP | POLLERR | POLLNVAL))
            recorder_unwatch(recorder, watched.fd);
    }
}

static void sleep_until(struct recorder *recorder, uint64_t until_ns)
{
    if (recorder->filter.due_ns < until_ns)
        until_ns = recorder->filter.due_ns;
    for (size_t i = 0; i < recorder->source_count; i++)
        if (recorder->sources[i].due_ns < until_ns)
            until_ns = recorder->sources[i].due_ns;
    uint64_t now_ns = clock_now_ns();
    struct timespec timeout = clock_timespec(until_ns > now_ns ? until_ns - now_ns : 0);
    sigset_t none;
    sigemptyset(&none);
    if (ppoll(recorder->watched, recorder->watch_count, &timeout, &none) > 0)
        wake_watchers(recorder);
    recorder->now_ns = clock_now_ns();
}

static bool should_stop(struct recorder *recorder, bool flushed)
{
    if (child_changed || (flushed && !recorder->program.is_child)) {
        child_changed = 0;
        program_has_ended(&recorder->program, 0);
    }
    return stop_asked || recorder->stream.failed || recorder->now_ns >= recorder->stop_ns ||
           recorder->filter.has_enough ||
           (recorder->program.ended && !recorder->filter.outlasts_program);
}

static void loop(struct recorder *recorder)
{
    uint64_t flush_ns = recorder->begin_ns + FLUSH_PERIOD_NS;
    uint64_t snapshot_ns = recorder->begin_ns + SNAPSHOT_PERIOD_NS;
    uint64_t flush_bytes = FLUSH_PERIOD_BYTES;
    for (bool flushing = false; !should_stop(recorder, flushing);) {
        sleep_until(recorder, flush_ns < recorder->stop_ns ? flush_ns : recorder->stop_ns);
        flushing = recorder->now_ns >= flush_ns || recorder->stream.bytes >= flush_bytes;
        step_sources(recorder, flushing);
        if (!flushing)
            continue;
        if (recorder->now_ns >= snapshot_ns) {
            tasks_sweep(recorder, recorder->now_ns);
            recorder_snapshot(recorder, recorder->now_ns);
            emit_switch_count(recorder);
            snapshot_ns = recorder->now_ns + SNAPSHOT_PERIOD_NS;
        }
        flush(recorder);
        flush_ns = recorder->now_ns + FLUSH_PERIOD_NS;
        flush_bytes = recorder->stream.bytes + FLUSH_PERIOD_BYTES;
    }
}

static void start(struct recorder *recorder)
{
    recorder->now_ns = clock_now_ns();
    for (size_t i = 0; i < recorder->source_count; i++)
        if (recorder->sources[i].source->start)
            recorder->sources[i].source->start(recorder->sources[i].self);
    recorder->begin_ns = recorder->now_ns = clock_now_ns();
    recorder->started = true;
    if (recorder->settings->duration_ns)
        recorder->stop_ns = recorder->begin_ns + recorder->settings->duration_ns;
    emit_plain(recorder, KIND_BEGIN, recorder->begin_ns, 0);
    emit_switch_count(recorder);
    recorder_snapshot(recorder, recorder->begin_ns);
}

static void stop(struct recorder *recorder)
{
    emit_switch_count(recorder);
    uint64_t end_ns = recorder->now_ns = clock_now_ns();
    for (size_t i = recorder->source_count; i-- > 0;)
        if (recorder->sources[i].source->stop)
            recorder->sources[i].source->stop(recorder->sources[i].self);
    for (size_t i = 0; i < recorder->source_count; i++)
        if (recorder->sources[i].source->conclude)
            recorder->sources[i].source->conclude(recorder->sources[i].self);
    if (recorder->filter.type)
        recorder->filter.type->stop(recorder->filter.self);
    emit_plain(recorder, KIND_END, end_ns, 0);
    raw_stream_flush(&recorder->stream);
}

/* A command ends with the recording only when the time that it was given is up, or when a
 * flight recorder in the foreground has what it was waiting for. */
static void part_with_command(struct recorder *recorder)
{
    struct program *program = &recorder->program;
    if (!program->is_child || program->ended)
        return;
    if (recorder->now_ns >= recorder->stop_ns ||
        (recorder->filter.has_enough && !recorder->settings->detach)) {
        kill(program->pid, SIGTERM);
        if (program_has_ended(program, ENDING_NS) && program_exit_status(program) == 128 + SIGTERM)
            program->wait_status = 0;
    }
    if (!program_has_ended(program, terminal_asked ? ENDING_NS : 0)) {
        recorder_notice(recorder, "%s runs on as pid %d", program->path, program->pid);
        raw_stream_flush(&recorder->stream);
    }
}

bool recorder_run(struct recorder *recorder, struct error *error)
{
    raw_stream_flush(&recorder->stream); /* creates the file, or waits for a pipe's reader */
    catch_signals();
    if (!recorder->stream.failed) {
        start(recorder);
        if (recorder->program.is_child && !program_let_go(&recorder->program, error)) {
            recorder->failure_status = program_exit_status(&recorder->program);
            recorder->stream.failed = true; /* with no END, the host knows that nothing ran */
            stop(recorder);
            return false;
        }
        loop(recorder);
        if (recorder->program.is_child && recorder->program.ended && !stop_asked)
            recorder_fact(recorder, "exit_status=%d", program_exit_status(&recorder->program));
        stop(recorder);
        part_with_command(recorder);
        fate_note(recorder, stop_asked);
    }
    if (recorder->stream.failed)
        *error = recorder->stream.failure;
    return !recorder->stream.failed;
}
