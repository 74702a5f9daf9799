/* The flight recorder: keeps the stream in a ring, and writes the ring when the recording ends,
 * which a trigger brings about. Facts and notices go out at once, for whoever is watching. */
#include "base/clock.h"
#include "base/duration.h"
#include "format/chunk.h"
#include "recorder/output/detach.h"
#include "recorder/output/flight_ring.h"
#include "recorder/output/trigger.h"
#include "recorder/recorder.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#define LAST_NS (2 * NS_PER_S)
#define MEMORY_MB 64
#define MEMORY_MB_MOST 2047
#define MEMORY_ONE_IN 8 /* of the machine's, at most, unless the user says more */
#define SEGMENTS 4
/* What follows a trigger: some cycles, so that the host sees the thread recover. */
#define AFTER_LEAST_NS (250 * NS_PER_MS)
#define AFTER_MOST_NS (3 * NS_PER_S)
#define AFTER_CYCLES 4
#define UNMATCHED_NOTICE_NS (2 * NS_PER_S)

static struct {
    uint64_t last_ns, stall_ns;
    struct option_list threads;
    unsigned memory_mb;
    bool detach;
} settings;

static const struct option_spec options[] = {
    {"last", 0, OPTION_DURATION, &settings.last_ns, "TIME",
     "keep only this much, in memory, and save it on a missed deadline, a crash or SIGUSR1"},
    {"until-stall", 0, OPTION_DURATION, &settings.stall_ns, "TIME",
     "also save when a thread is held up for this long (implies --last 2s)"},
    {"thread", 0, OPTION_LIST, &settings.threads, "TID|NAME",
     "the thread to watch for that; may be repeated, and a name may have * and ?"},
    {"memory", 0, OPTION_NUMBER, &settings.memory_mb, "MB",
     "the most that --last keeps (default: 64, or an eighth of a small machine's)"},
    {"detach", 0, OPTION_FLAG, &settings.detach, NULL,
     "record in the background, and print the recorder's pid"},
    {0},
};

struct flight {
    struct recorder *recorder;
    int detaching; /* a descriptor, or -1 */
    bool has_ring;
    struct output output;     /* the real one */
    struct raw_stream direct; /* for records that skip the ring */
    uint8_t sequence;
    size_t facts_sent, notices_sent;
    struct flight_ring ring;
    uint64_t last_ns;
    size_t most_bytes;
    struct trigger trigger;
    uint64_t triggered_ns; /* 0 until then */
    uint64_t after_ns;     /* when enough has followed */
    uint64_t latest_ns;    /* when to stop even if the stall goes on */
};

static volatile sig_atomic_t save_asked;

static void on_save_signal(int number)
{
    (void)number;
    save_asked = 1;
}

/* Output. */

/* Chunks are numbered anew, since the dropped ones are no gap. */
static bool send_chunk(struct flight *flight, uint8_t *chunk, size_t size, struct error *error)
{
    chunk_seal(chunk, CHUNK_RAW, flight->sequence++, size - CHUNK_OVERHEAD);
    return flight->output.write(flight->output.self, chunk, size, error);
}

static bool write_direct(void *self, const uint8_t *bytes, size_t size, struct error *error)
{
    struct flight *flight = self;
    return bytes != flight->direct.frame.bytes || /* its preamble */
           send_chunk(flight, flight->direct.frame.bytes, size, error);
}

static void put_direct(void *self, const struct event *record)
{
    raw_stream_put(&((struct flight *)self)->direct, record);
}

static void flush_direct(struct flight *flight)
{
    struct raw_stream *stream = &flight->recorder->stream;
    raw_stream_flush(&flight->direct);
    if (flight->direct.failed && !stream->failed) {
        stream->failed = true;
        stream->failure = flight->direct.failure;
    }
}

static void send_new_texts(struct flight *flight, enum kind kind, const struct buffer *texts,
                           size_t *sent)
{
    struct event record = event_make(kind, flight->recorder->now_ns, CPU_NONE, TID_UNKNOWN);
    for (; *sent < texts->size; *sent += record.size + 1) {
        event_set_text(&record, (const char *)texts->bytes + *sent);
        put_direct(flight, &record);
    }
}

static void send_news(struct flight *flight)
{
    send_new_texts(flight, KIND_INFO, &flight->recorder->facts, &flight->facts_sent);
    send_new_texts(flight, KIND_NOTICE, &flight->recorder->notices, &flight->notices_sent);
    flush_direct(flight);
}

static bool write_to_ring(void *self, const uint8_t *bytes, size_t size, struct error *error)
{
    struct flight *flight = self;
    if (!flight->has_ring || !flight->recorder->stream.bytes) /* the preamble creates the file */
        return flight->output.write(flight->output.self, bytes, size, error);
    flight_ring_add(&flight->ring, bytes, size);
    return true;
}

static void save(struct flight *flight)
{
    struct recorder *recorder = flight->recorder;
    uint64_t from_ns = flight->ring.oldest ? flight->ring.oldest->segment_ns : 0;
    if (from_ns) {
        struct event begin = event_make(KIND_BEGIN, from_ns, CPU_NONE, TID_UNKNOWN);
        recorder_fact(recorder, "window_from_ns=%" PRIu64, from_ns);
        send_news(flight);
        put_direct(flight, &begin);
        /* Just after the snapshot, whose mappings give the locks their names. */
        trigger_restate(&flight->trigger, from_ns + 1, put_direct, flight);
    }
    send_news(flight);
    raw_stream_flush(&recorder->stream);
    recorder->stream.bytes = flight->direct.bytes;
    for (struct flight_chunk *chunk; (chunk = flight_ring_take(&flight->ring)); free(chunk)) {
        recorder->stream.bytes += chunk->size;
        if (!recorder->stream.failed)
            recorder->stream.failed =
                !send_chunk(flight, chunk->bytes, chunk->size, &recorder->stream.failure);
    }
    /* A last notice may follow, and it has to be numbered to suit. */
    recorder->stream.sequence = flight->sequence;
    flight->has_ring = false;
}

/* Triggers. */

static void set_off(struct flight *flight, const char *reason, uint64_t at_ns)
{
    if (flight->triggered_ns)
        return;
    flight->triggered_ns = at_ns;
    flight->latest_ns = flight->recorder->now_ns + AFTER_MOST_NS;
    flight->after_ns = flight->recorder->now_ns + AFTER_LEAST_NS;
    recorder_fact(flight->recorder, "trigger=%s", reason);
    recorder_notice(flight->recorder, "saving the last moments: %s", reason);
}

static void check_trigger(struct flight *flight)
{
    const struct trigger *trigger = &flight->trigger;
    char reason[160];
    if (!trigger->reason || flight->triggered_ns)
        return;
    snprintf(reason, sizeof reason, "%s (%d) %s", trigger->name, (int)trigger->tid,
             trigger->reason);
    recorder_fact(flight->recorder, "trigger_tid=%d", (int)trigger->tid);
    recorder_fact(flight->recorder, "trigger_threshold_ns=%" PRIu64, settings.stall_ns);
    set_off(flight, reason, trigger->stall_begin_ns);
    flight->after_ns += AFTER_CYCLES * trigger->period_ns;
}

static void check_program(struct flight *flight)
{
    const struct program *program = &flight->recorder->program;
    char reason[160];
    if (!program->ended || !program->is_child || !WIFSIGNALED(program->wait_status))
        return;
    snprintf(reason, sizeof reason, "the program was ended by signal %d (%s)",
             WTERMSIG(program->wait_status), strsignal(WTERMSIG(program->wait_status)));
    set_off(flight, reason, flight->recorder->now_ns);
}

/* In the background it leaves the command running, as a signal from the user would. */
static void end_recording(struct flight *flight)
{
    if (settings.detach)
        raise(SIGTERM);
    else
        flight->recorder->stop_ns = 0;
}

static uint64_t step(void *self, uint64_t now_ns)
{
    struct flight *flight = self;
    struct recorder *recorder = flight->recorder;
    if (!flight->has_ring)
        return NEVER_NS;
    if (save_asked)
        set_off(flight, "SIGUSR1 came", now_ns);
    check_program(flight);
    if (!flight->triggered_ns) {
        if (recorder->program.ended)
            end_recording(flight);
        return NEVER_NS;
    }
    if (trigger_stall_goes_on(&flight->trigger))
        flight->after_ns = now_ns + AFTER_LEAST_NS + AFTER_CYCLES * flight->trigger.period_ns;
    if (now_ns >= flight->after_ns || now_ns >= flight->latest_ns ||
        flight->ring.bytes > flight->most_bytes)
        end_recording(flight);
    return NEVER_NS;
}

/* Keeping the ring. */

static void trim(struct flight *flight, uint64_t horizon_ns)
{
    /* A stall that is yet to reach the threshold may have begun that long ago. */
    uint64_t until_ns = flight->triggered_ns             ? flight->triggered_ns
                        : horizon_ns > settings.stall_ns ? horizon_ns - settings.stall_ns
                                                         : 0;
    /* A quarter of the memory is saved for what follows the trigger. */
    size_t most_bytes = flight->triggered_ns ? SIZE_MAX : flight->most_bytes / 4 * 3;
    if (!flight_ring_trim(&flight->ring,
                          until_ns > flight->last_ns ? until_ns - flight->last_ns : 0, most_bytes))
        recorder_notice(flight->recorder,
                        "the last %s do not always fit in %s; --memory gives more",
                        duration_label(flight->last_ns).text, size_label(flight->most_bytes).text);
}

static void note_unmatched(struct flight *flight)
{
    if (settings.threads.count && !flight->trigger.has_matched)
        recorder_notice(flight->recorder,
                        "no thread matches '%s' so far; `stint report` lists them",
                        settings.threads.items[0]);
}

/* Every source has just been drained, so this is the place to begin a segment. */
static void take_horizon(struct flight *flight, uint64_t horizon_ns)
{
    struct recorder *recorder = flight->recorder;
    trigger_judge(&flight->trigger, horizon_ns);
    check_trigger(flight);
    if (recorder->now_ns >= recorder->begin_ns + UNMATCHED_NOTICE_NS)
        note_unmatched(flight);
    uint64_t segment_ns = flight->ring.segment_ns ? flight->ring.segment_ns : recorder->begin_ns;
    if (!flight->triggered_ns && (recorder->now_ns >= segment_ns + flight->last_ns / SEGMENTS ||
                                  flight->ring.segment_bytes > flight->most_bytes / SEGMENTS / 2)) {
        raw_stream_flush(&recorder->stream);
        flight_ring_begin_segment(&flight->ring, clock_now_ns());
        recorder_snapshot(recorder, flight->ring.segment_ns);
    }
    trim(flight, horizon_ns);
    send_news(flight);
}

static void observe(void *self, const struct event *record)
{
    struct flight *flight = self;
    if (record->kind != KIND_HORIZON) {
        if (flight->has_ring)
            trigger_observe(&flight->trigger, record);
        return;
    }
    if (flight->has_ring)
        take_horizon(flight, record->time_ns);
    if (flight->detaching >= 0)
        detach_finish(flight->detaching);
    flight->detaching = -1;
}

/* The source. */

static bool wanted(const struct recorder *recorder)
{
    (void)recorder;
    return settings.last_ns || settings.stall_ns || settings.threads.count || settings.memory_mb ||
           settings.detach;
}

static bool check_settings(const struct recorder *recorder, struct error *error)
{
    if (!settings.last_ns && !settings.stall_ns && (settings.threads.count || settings.memory_mb))
        return error_set(error, "%s needs --until-stall or --last",
                         settings.memory_mb ? "--memory" : "--thread");
    if (settings.memory_mb > MEMORY_MB_MOST)
        return error_set(error, "--memory: the most is %d", MEMORY_MB_MOST);
    if (settings.detach && strcmp(recorder->settings->output, "-") == 0)
        return error_set(error,
                         "--detach needs a file to write; on a board, run stint-agent there");
    return true;
}

static size_t memory_bytes(void)
{
    uint64_t bytes = (uint64_t)(settings.memory_mb ? settings.memory_mb : MEMORY_MB) * 1000 * 1000;
    long pages = sysconf(_SC_PHYS_PAGES);
    uint64_t share = (uint64_t)pages * (uint64_t)sysconf(_SC_PAGESIZE) / MEMORY_ONE_IN;
    return (size_t)(!settings.memory_mb && pages > 0 && share < bytes ? share : bytes);
}

/* Like the recorder's other signals, it is let in only while the loop sleeps. */
static void catch_save_signal(void)
{
    struct sigaction action;
    memset(&action, 0, sizeof action);
    action.sa_handler = on_save_signal;
    sigaddset(&action.sa_mask, SIGUSR1);
    sigprocmask(SIG_BLOCK, &action.sa_mask, NULL);
    sigaction(SIGUSR1, &action, NULL);
}

static void *open_flight(struct recorder *recorder, struct error *error)
{
    int detaching = -1;
    if (!check_settings(recorder, error)) {
        recorder->failure_status = 2;
        return NULL;
    }
    if (settings.detach && (detaching = detach_begin(error)) < 0)
        return NULL;
    struct flight *flight = memory_new(1, sizeof *flight);
    recorder->own_pid = getpid();
    flight->recorder = recorder;
    flight->detaching = detaching;
    flight->has_ring = settings.last_ns || settings.stall_ns;
    flight->last_ns = settings.last_ns ? settings.last_ns : LAST_NS;
    flight->most_bytes = memory_bytes();
    flight->trigger.threshold_ns = settings.stall_ns;
    flight->trigger.named = &settings.threads;
    flight->trigger.wanted_flags =
        recorder->settings->command || recorder->settings->process ? THREAD_TRACED : 0;
    flight->output = recorder->stream.output;
    recorder->stream.output = (struct output){flight, write_to_ring};
    raw_stream_init(&flight->direct, (struct output){flight, write_direct});
    recorder->stays_after_program = flight->has_ring;
    if (flight->has_ring)
        catch_save_signal();
    return flight;
}

static void stop(void *self)
{
    struct flight *flight = self;
    struct recorder *recorder = flight->recorder;
    if (!flight->has_ring)
        return;
    trigger_judge(&flight->trigger, recorder->now_ns);
    check_trigger(flight);
    note_unmatched(flight);
    if (!flight->triggered_ns && settings.stall_ns && flight->trigger.has_matched)
        recorder_notice(recorder, "no stall of %s came; saving the last moments anyway",
                        duration_label(settings.stall_ns).text);
    trim(flight, recorder->now_ns);
    save(flight);
}

static void close_flight(void *self)
{
    struct flight *flight = self;
    flight->recorder->stream.output = flight->output;
    for (struct flight_chunk *chunk; (chunk = flight_ring_take(&flight->ring));)
        free(chunk);
    trigger_free(&flight->trigger);
    raw_stream_free(&flight->direct);
    free(flight);
}

const struct source source_flight = {
    .name = "flight",
    .rank = SOURCE_RANK_OUTPUT,
    .before_command = true,
    .options = options,
    .wanted = wanted,
    .open = open_flight,
    .close = close_flight,
    .step = step,
    .observe = observe,
    .stop = stop,
};
