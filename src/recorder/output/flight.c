/* The flight recorder: keeps the stream in a ring, and writes the ring when the recording ends,
 * which a trigger brings about. Facts and notices go out at once, for whoever is watching. */
#include "base/clock.h"
#include "base/duration.h"
#include "format/chunk.h"
#include "format/packed_polls.h"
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
#define MEMORY_ONE_IN 8 /* of the machine's, at most, unless the user says more */
#define SEGMENTS 4
/* What follows a trigger: some cycles, so that the host sees the thread recover. */
#define AFTER_LEAST_NS (250 * NS_PER_MS)
#define AFTER_MOST_NS (3 * NS_PER_S)
#define AFTER_CYCLES 4
#define UNMATCHED_NOTICE_NS (2 * NS_PER_S)

struct flight {
    struct output_filter *filter;
    struct recorder *recorder;
    const struct flight_settings *settings;
    bool has_preamble, is_saved;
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
    return flight->filter->next.write(flight->filter->next.self, chunk, size, error);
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
    raw_stream_flush(&flight->direct);
}

static bool write_to_ring(void *self, const uint8_t *bytes, size_t size, struct error *error)
{
    struct flight *flight = self;
    bool written = !flight->direct.failed || error_set(error, "%s", flight->direct.failure.text);
    if (!flight->has_preamble) { /* it creates the file */
        flight->has_preamble = true;
        return flight->filter->next.write(flight->filter->next.self, bytes, size, error);
    }
    flight_ring_add(&flight->ring, bytes, size);
    for (struct flight_chunk *chunk; flight->is_saved && (chunk = flight_ring_take(&flight->ring));
         free(chunk))
        written = written && send_chunk(flight, chunk->bytes, chunk->size, error);
    return written;
}

/* The ring follows this, when the chunk with the END is written. */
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
    flight->is_saved = true;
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
    recorder_fact(flight->recorder, "trigger_threshold_ns=%" PRIu64, flight->settings->stall_ns);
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

static void step(void *self, uint64_t now_ns)
{
    struct flight *flight = self;
    if (save_asked)
        set_off(flight, "SIGUSR1 came", now_ns);
    check_program(flight);
    if (!flight->triggered_ns) {
        flight->filter->has_enough = flight->recorder->program.ended;
        return;
    }
    if (trigger_stall_goes_on(&flight->trigger))
        flight->after_ns = now_ns + AFTER_LEAST_NS + AFTER_CYCLES * flight->trigger.period_ns;
    flight->filter->has_enough = now_ns >= flight->after_ns || now_ns >= flight->latest_ns ||
                                 flight->ring.bytes > flight->most_bytes;
}

/* Keeping the ring. */

static void trim(struct flight *flight, uint64_t horizon_ns)
{
    /* A stall that is yet to reach the threshold may have begun that long ago. */
    uint64_t until_ns = flight->triggered_ns ? flight->triggered_ns
                        : horizon_ns > flight->settings->stall_ns
                            ? horizon_ns - flight->settings->stall_ns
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
    if (flight->settings->threads.count && !flight->trigger.has_matched)
        recorder_notice(flight->recorder,
                        "no thread matches '%s' so far; `stint report` lists them",
                        flight->settings->threads.items[0]);
}

/* Every source has just been drained, so this is the place to begin a segment. */
static void settled(void *self, uint64_t horizon_ns)
{
    struct flight *flight = self;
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

static void show_trigger(void *self, const struct event *record)
{
    trigger_observe(&((struct flight *)self)->trigger, record);
}

static bool admit(void *self, const struct event *record)
{
    if (record->kind == KIND_PACKED_POLLS)
        polls_unpack(record, show_trigger, self);
    else
        show_trigger(self, record);
    return true;
}

/* Its life. */

static size_t memory_bytes(unsigned asked_mb)
{
    uint64_t bytes = (uint64_t)(asked_mb ? asked_mb : MEMORY_MB) * 1000 * 1000;
    long pages = sysconf(_SC_PHYS_PAGES);
    uint64_t share = (uint64_t)pages * (uint64_t)sysconf(_SC_PAGESIZE) / MEMORY_ONE_IN;
    return (size_t)(!asked_mb && pages > 0 && share < bytes ? share : bytes);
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

static void *open_flight(struct output_filter *filter)
{
    const struct record_settings *settings = filter->recorder->settings;
    if (!settings->flight.last_ns && !settings->flight.stall_ns)
        return NULL;
    struct flight *flight = memory_new(1, sizeof *flight);
    flight->filter = filter;
    flight->recorder = filter->recorder;
    flight->settings = &settings->flight;
    flight->last_ns = settings->flight.last_ns ? settings->flight.last_ns : LAST_NS;
    flight->most_bytes = memory_bytes(settings->flight.memory_mb);
    flight->trigger.threshold_ns = settings->flight.stall_ns;
    flight->trigger.named = &settings->flight.threads;
    flight->trigger.wanted_flags = settings->command || settings->process ? THREAD_TRACED : 0;
    raw_stream_init(&flight->direct, (struct output){flight, write_direct, NULL});
    filter->sees_records = filter->outlasts_program = true;
    catch_save_signal();
    return flight;
}

static void stop(void *self)
{
    struct flight *flight = self;
    struct recorder *recorder = flight->recorder;
    trigger_judge(&flight->trigger, recorder->now_ns);
    check_trigger(flight);
    note_unmatched(flight);
    if (!flight->triggered_ns && flight->settings->stall_ns && flight->trigger.has_matched)
        recorder_notice(recorder, "no stall of %s came; saving the last moments anyway",
                        duration_label(flight->settings->stall_ns).text);
    trim(flight, recorder->now_ns);
    save(flight);
}

static void close_flight(void *self)
{
    struct flight *flight = self;
    for (struct flight_chunk *chunk; (chunk = flight_ring_take(&flight->ring));)
        free(chunk);
    trigger_free(&flight->trigger);
    raw_stream_free(&flight->direct);
    free(flight);
}

const struct filter_type filter_flight = {
    .open = open_flight,
    .write = write_to_ring,
    .admit = admit,
    .step = step,
    .settled = settled,
    .stop = stop,
    .close = close_flight,
};
