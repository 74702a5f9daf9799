/* Switches, wakeups and interrupts from the kernel's trace ring, for Linux 2.6.32 onward; and
 * the calls of the kernel's functions, with those or beside another source of switches. */
#include "recorder/switches/ftrace/control.h"
#include "recorder/switches/ftrace/reader.h"
#include "recorder/switches/interrupts.h"
#include "recorder/traps/kernel_calls.h"

#include <stdlib.h>
#include <string.h>
#include <sys/sysinfo.h>

#define SHORTEST_PERIOD_NS (5 * NS_PER_MS)
#define LONGEST_PERIOD_NS (200 * NS_PER_MS)
/* A marker that took longer than this to write says little about when it was stamped. */
#define MARKER_MOST_NS (100 * NS_PER_US)
/* A clock whose steps are longer than this counts jiffies. */
#define COARSE_STEP_NS (500 * NS_PER_US)
#define HEADER_TIME_MOST_NS (UINT64_C(1) << 27)

enum {
    LEAST_RING_KB = 256,
    MOST_RING_KB = 8192,
    RAM_SHARE = 64,
    SLEW_SHIFT = 10, /* the offset moves by at most a thousandth of the time that passes */
};

struct ftrace_cpu_ring {
    int cpu;
    uint8_t *bytes;
    struct ftrace_page page;
    uint64_t overruns; /* that have been accounted for */
    uint64_t lost;
    bool in_gap, knows_thread;
    uint64_t last_ns;
};

/* Before Linux 3.17 the ring is stamped by the scheduler's clock. Markers measure its offset. */
struct alignment {
    bool follows; /* it keeps measuring */
    unsigned marker_id;
    uint64_t marked_ns; /* when the marker that is still in the ring was written, or 0 */
    int64_t offset_ns, target_ns;
    uint64_t slewed_ticks;
    uint64_t step_ns; /* of a clock that counts jiffies */
};

struct ftrace {
    struct recorder *recorder;
    int tracefs;
    struct ftrace_control control;
    bool taken;
    struct tracepoints tracepoints;
    struct kernel_calls calls;
    struct ftrace_reader reader;
    unsigned ring_kb;
    struct ftrace_cpu_ring *rings;
    struct alignment clock;
    size_t pages_read;
    uint64_t period_ns;
    uint64_t released_ns;
};

static void count_overruns(const struct ftrace *ftrace, struct ftrace_cpu_ring *ring)
{
    uint64_t overruns = ftrace_control_count(&ftrace->control, ring->cpu, "overrun:");
    ring->in_gap |= overruns > ring->overruns;
    ring->lost += overruns > ring->overruns ? overruns - ring->overruns : 0;
    ring->overruns = overruns;
}

static bool read_page(struct ftrace *ftrace, struct ftrace_cpu_ring *ring)
{
    const struct ftrace_layout *layout = &ftrace->reader.layout;
    size_t size = ftrace_reader_read(&ftrace->reader, ring->cpu, ring->bytes);
    if (!size)
        return false;
    struct ftrace_page *page = &ring->page;
    *page = ftrace_page_open(layout, ring->bytes, size);
    ftrace->pages_read++;
    if (page->follows_loss) {
        ring->in_gap = true;
        count_overruns(ftrace, ring);
    } else if (!layout->marks_loss && (size_t)(page->end - page->at) > size / 2) {
        /* Only a count shows the loss, and not on which side of this page, so the page goes too. */
        uint64_t before = ring->overruns;
        count_overruns(ftrace, ring);
        while (ring->overruns > before && ftrace_page_next(page))
            ring->lost++;
    }
    return true;
}

/* Moves to the ring's next record, and returns false if it has none for now. */
static bool advance(struct ftrace *ftrace, struct ftrace_cpu_ring *ring)
{
    while (!ftrace_page_next(&ring->page))
        if (!read_page(ftrace, ring))
            return false;
    return true;
}

static bool is_marker(const struct ftrace *ftrace, const struct ftrace_page *page)
{
    const struct trace_entry *entry = trace_entry_of(page->record, page->size);
    return entry && entry->id == ftrace->clock.marker_id && !ftrace_reader_is_filler(page->size);
}

/* Returns when it was stamped, or 0 if that is not known closely. */
static uint64_t write_marker(const struct ftrace *ftrace)
{
    uint64_t before_ns = clock_now_ns();
    bool written = ftrace_reader_mark(&ftrace->reader);
    uint64_t taken_ns = clock_now_ns() - before_ns;
    return written && taken_ns <= MARKER_MOST_NS ? before_ns + taken_ns / 2 : 0;
}

/* Reads the ring's clock, while the rings hold nothing else. */
static bool read_ring_clock(struct ftrace *ftrace, uint64_t *ticks, uint64_t *time_ns)
{
    bool found = false;
    *time_ns = write_marker(ftrace);
    ftrace_reader_release(&ftrace->reader);
    for (struct ftrace_cpu_ring *ring = ftrace->rings;
         ring < ftrace->rings + ftrace->recorder->cpus; ring++) {
        while (advance(ftrace, ring)) {
            if (!is_marker(ftrace, &ring->page))
                continue;
            *ticks = ring->page.ticks;
            found = true;
        }
    }
    return found;
}

/* Waits for the clock to move between two markers in a row, which also finds the edge and the
 * length of a coarse step. A slow board gets by on its last marker. */
static bool align_clock(struct ftrace *ftrace, struct error *error)
{
    struct alignment *clock = &ftrace->clock;
    struct buffer format = {0};
    clock->marker_id = tracepoint_read_format(ftrace->tracefs, "ftrace/print", &format);
    buffer_free(&format);

    /* 2.6 counts the time of a ring's first record twice, if it is small enough for its header. */
    const struct timespec early = clock_timespec(HEADER_TIME_MOST_NS);
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &early, NULL);

    uint64_t ticks = 0;
    uint64_t step_ns = 0;
    bool stood_still = false;
    for (uint64_t until_ns = clock_now_ns() + 100 * NS_PER_MS; clock_now_ns() < until_ns;) {
        uint64_t before = ticks;
        uint64_t time_ns;
        if (!read_ring_clock(ftrace, &ticks, &time_ns))
            return error_set(error, "the kernel's tracer records nothing");
        clock->offset_ns = (int64_t)((time_ns ? time_ns : clock_now_ns()) - ticks);
        stood_still |= ticks == before;
        if (before && ticks != before) {
            step_ns = ticks - before;
            if (time_ns)
                break;
        }
    }
    clock->target_ns = clock->offset_ns;
    clock->step_ns = stood_still && step_ns >= COARSE_STEP_NS ? step_ns : 0;
    /* Jiffies do not drift from CLOCK_MONOTONIC, and a marker could not tell. */
    clock->follows = !clock->step_ns;
    return true;
}

/* The offset is eased toward its latest measurement, so time never steps back. */
static uint64_t monotonic_ns(struct alignment *clock, uint64_t ticks)
{
    if (ticks > clock->slewed_ticks + NS_PER_MS) {
        int64_t most_ns = (int64_t)((ticks - clock->slewed_ticks) >> SLEW_SHIFT);
        int64_t change_ns = clock->target_ns - clock->offset_ns;
        clock->offset_ns += change_ns > most_ns    ? most_ns
                            : change_ns < -most_ns ? -most_ns
                                                   : change_ns;
        clock->slewed_ticks = ticks;
    }
    return ticks + (uint64_t)clock->offset_ns;
}

/* Before a ring's first record, and the first after a gap. */
static void resume(struct ftrace *ftrace, struct ftrace_cpu_ring *ring, struct moment when)
{
    if (ring->in_gap) {
        recorder_emit_loss(ftrace->recorder, ring->cpu,
                           ftrace->tracepoints.classes |
                               (ftrace->calls.traps.count ? EVENTS_CALLS : 0),
                           ring->lost, when, when.time - ring->last_ns);
        ring->lost = ftrace->clock.marked_ns = 0;
    }
    /* A CPU may never switch, but every record says who was running. */
    const struct trace_entry *entry = trace_entry_of(ring->page.record, ring->page.size);
    if (ftrace->tracepoints.count)
        recorder_emit_running(ftrace->recorder, ring->cpu, entry ? entry->tid : TID_UNKNOWN, when);
    ring->in_gap = false;
    ring->knows_thread = true;
}

/* Takes the current record, and those after it in its page that are no later than `last_ticks`. */
static void take_records(struct ftrace *ftrace, struct ftrace_cpu_ring *ring, uint64_t last_ticks)
{
    struct alignment *clock = &ftrace->clock;
    struct ftrace_page *page = &ring->page;
    do {
        struct moment when = {monotonic_ns(clock, page->ticks), RAW_CLOCK_MONOTONIC};
        if (when.time < ring->last_ns)
            when.time = ring->last_ns;
        if (ring->in_gap || !ring->knows_thread)
            resume(ftrace, ring, when);
        ring->last_ns = when.time;
        if (!tracepoints_emit(&ftrace->tracepoints, page->record, page->size, ring->cpu, when) &&
            !(HAS_TRAPS &&
              kernel_calls_take(&ftrace->calls, page->record, page->size, ring->cpu, when)) &&
            clock->marked_ns && is_marker(ftrace, page))
            clock->target_ns = (int64_t)(clock->marked_ns - page->ticks);
    } while (ftrace_page_next(page) && page->ticks <= last_ticks);
}

/* Merges the rings by time. It stops at `until_ns`, or a busy board could keep it here for ever. */
static void drain(struct ftrace *ftrace, uint64_t until_ns)
{
    struct ftrace_cpu_ring *const end = ftrace->rings + ftrace->recorder->cpus;
    for (struct ftrace_cpu_ring *ring = ftrace->rings; ring < end; ring++)
        if (!ring->page.record)
            advance(ftrace, ring);
    for (;;) {
        struct ftrace_cpu_ring *first = NULL;
        uint64_t second_ticks = UINT64_MAX;
        for (struct ftrace_cpu_ring *ring = ftrace->rings; ring < end; ring++) {
            const struct ftrace_cpu_ring *later = ring;
            if (ring->page.record && (!first || ring->page.ticks < first->page.ticks)) {
                later = first;
                first = ring;
            }
            if (later && later->page.record && later->page.ticks < second_ticks)
                second_ticks = later->page.ticks;
        }
        if (!first)
            return;
        take_records(ftrace, first, second_ticks);
        if ((first->page.record || advance(ftrace, first)) && first->last_ns > until_ns) {
            ftrace->clock.marked_ns = 0;
            return;
        }
    }
}

static uint64_t step(void *self, uint64_t now_ns)
{
    struct ftrace *ftrace = self;
    /* Until then, what the kernel holds back is later than the horizon. */
    if (now_ns - ftrace->released_ns > SETTLING_NS / 2) {
        if (ftrace->clock.follows)
            ftrace->clock.marked_ns = write_marker(ftrace);
        ftrace_reader_release(&ftrace->reader);
        ftrace->released_ns = now_ns;
    }
    ftrace->pages_read = 0;
    drain(ftrace, now_ns + SETTLING_NS);
    /* Aim to find the rings about a tenth full. */
    size_t read_kb = ftrace->pages_read * ftrace->reader.page_bytes / 1024;
    if (read_kb > ftrace->ring_kb / 8 && ftrace->period_ns > SHORTEST_PERIOD_NS)
        ftrace->period_ns /= 2;
    else if (read_kb < ftrace->ring_kb / 32 && ftrace->period_ns < LONGEST_PERIOD_NS)
        ftrace->period_ns *= 2;
    return now_ns + ftrace->period_ns;
}

static unsigned default_ring_kb(int cpus)
{
    struct sysinfo system = {0};
    sysinfo(&system);
    uint64_t kb = (uint64_t)system.totalram * system.mem_unit / 1024 / RAM_SHARE / (unsigned)cpus;
    return kb < LEAST_RING_KB ? LEAST_RING_KB : kb > MOST_RING_KB ? MOST_RING_KB : (unsigned)kb;
}

static bool open_rings(struct ftrace *ftrace, struct error *error)
{
    if (!ftrace_reader_open(&ftrace->reader, ftrace->control.directory, ftrace->recorder->cpus,
                            error))
        return false;
    ftrace->rings = memory_new((size_t)ftrace->recorder->cpus, sizeof *ftrace->rings);
    for (int cpu = 0; cpu < ftrace->recorder->cpus; cpu++) {
        struct ftrace_cpu_ring *ring = &ftrace->rings[cpu];
        ring->cpu = cpu;
        ring->bytes = memory_new(ftrace->reader.page_bytes, 1);
        ring->overruns = ftrace_control_count(&ftrace->control, cpu, "overrun:");
    }
    return true;
}

/* Today's kernels give the same events through perf, which leaves nothing to be put back. */
static bool perf_is_better(const struct recorder *recorder)
{
    return strcmp(recorder->settings->source, "auto") == 0 &&
           access("/sys/kernel/btf/vmlinux", F_OK) == 0 &&
           access("/proc/sys/kernel/perf_event_paranoid", F_OK) == 0;
}

static void try_events(struct ftrace *ftrace)
{
    ftrace_control_switch(&ftrace->control, true);
    tracepoints_nap();
    ftrace_control_switch(&ftrace->control, false);
    for (struct ftrace_cpu_ring *ring = ftrace->rings;
         ring < ftrace->rings + ftrace->recorder->cpus; ring++)
        while (advance(ftrace, ring))
            tracepoints_learn(&ftrace->tracepoints, ring->page.record, ring->page.size);
}

static bool set_up(struct ftrace *ftrace, bool has_switches, struct error *error)
{
    struct recorder *recorder = ftrace->recorder;
    const bool has_calls = HAS_TRAPS && recorder->settings->trace_kernel.count;
    if (has_switches && perf_is_better(recorder))
        return error_set(error, "left alone, since perf events give the same here");
    ftrace->tracefs = tracefs_open(error);
    if (ftrace->tracefs < 0 && !has_switches && geteuid() == 0)
        return error_prefix(error, "it needs " KERNEL_CALLS_OPTIONS);
    if (ftrace->tracefs < 0 ||
        (has_switches &&
         !tracepoints_find(&ftrace->tracepoints, recorder, ftrace->tracefs, true, error)) ||
        (has_calls && !kernel_calls_choose(&ftrace->calls, recorder, ftrace->tracefs, error)))
        return false;
    ftrace->ring_kb = recorder->settings->buffer_kb ? recorder->settings->buffer_kb
                                                    : default_ring_kb(recorder->cpus);
    ftrace->taken = ftrace_control_take(&ftrace->control, ftrace->tracefs, ftrace->ring_kb,
                                        recorder->cpus, ftrace->calls.by_graph, error);
    if (!ftrace->taken || !open_rings(ftrace, error) ||
        (!ftrace->control.clock_is_monotonic && !align_clock(ftrace, error)))
        return false;
    if (ftrace->control.clock_is_monotonic)
        ftrace->clock.offset_ns = ftrace->clock.target_ns =
            (int64_t)recorder->kernel_clock_offset_ns;
    ftrace_control_switch(&ftrace->control, false);
    for (size_t i = 0; i < ftrace->tracepoints.count; i++)
        if (!ftrace_control_enable(&ftrace->control, &ftrace->tracepoints.list[i], error))
            return false;
    if (ftrace->tracepoints.needs_trial)
        try_events(ftrace);
    if (!has_calls)
        return true;
    /* The kernel does not change its tracer while the rings are being read. */
    ftrace_reader_close(&ftrace->reader);
    const bool is_enabled = kernel_calls_enable(&ftrace->calls, &ftrace->control, error);
    return recorder->traces_kernel = ftrace_reader_open(&ftrace->reader, ftrace->control.directory,
                                                        recorder->cpus, error) &&
                                     is_enabled;
}

static void close_ftrace(void *self)
{
    struct ftrace *ftrace = self;
    for (int cpu = 0; ftrace->rings && cpu < ftrace->recorder->cpus; cpu++)
        free(ftrace->rings[cpu].bytes);
    if (ftrace->taken) {
        ftrace_reader_close(&ftrace->reader);
        ftrace_control_give_back(&ftrace->control);
    }
    if (HAS_TRAPS)
        kernel_calls_free(&ftrace->calls);
    if (ftrace->tracefs >= 0)
        close(ftrace->tracefs);
    free(ftrace->rings);
    free(ftrace);
}

static struct ftrace *open_ring(struct recorder *recorder, bool has_switches, struct error *error)
{
    struct ftrace *ftrace = memory_new(1, sizeof *ftrace);
    ftrace->recorder = recorder;
    ftrace->tracefs = -1;
    ftrace->period_ns = LONGEST_PERIOD_NS / 4;
    if (!set_up(ftrace, has_switches, error)) {
        close_ftrace(ftrace);
        return NULL;
    }
    return ftrace;
}

static void *open_kernel_calls(struct recorder *recorder, struct error *error)
{
    struct ftrace *ftrace = open_ring(recorder, false, error);
    if (!ftrace)
        error_prefix(error, "--trace-kernel");
    return ftrace;
}

static bool wants_kernel_calls(const struct recorder *recorder)
{
    return recorder->settings->trace_kernel.count && !recorder->traces_kernel;
}

static void *open_ftrace(struct recorder *recorder, struct error *error)
{
    struct ftrace *ftrace = open_ring(recorder, true, error);
    if (!ftrace)
        return NULL;
    recorder_claim(recorder, ftrace->tracepoints.classes);
    recorder_fact(recorder, "exact=1");
    tracepoints_set_uncertainty(&ftrace->tracepoints,
                                recorder_uncertainty_ns(recorder, ftrace->clock.step_ns));
    return ftrace;
}

static void start(void *self)
{
    struct ftrace *ftrace = self;
    for (int cpu = 0; cpu < ftrace->recorder->cpus; cpu++)
        ftrace->rings[cpu].last_ns = ftrace->recorder->now_ns;
    ftrace_control_switch(&ftrace->control, true);
}

static void snapshot(void *self, uint64_t now_ns)
{
    struct ftrace *ftrace = self;
    (void)now_ns;
    if (ftrace->tracepoints.classes & EVENTS_IRQS)
        interrupts_emit_names(ftrace->recorder);
    if (HAS_TRAPS)
        kernel_calls_emit_names(&ftrace->calls);
}

static void stop(void *self)
{
    struct ftrace *ftrace = self;
    ftrace_reader_release(&ftrace->reader);
    ftrace_control_switch(&ftrace->control, false);
    drain(ftrace, NEVER_NS);
}

const struct source source_ftrace = {
    .name = "ftrace",
    .provides = EVENTS_SWITCHES | EVENTS_WAKEUPS | EVENTS_IRQS,
    .open = open_ftrace,
    .close = close_ftrace,
    .start = start,
    .step = step,
    .snapshot = snapshot,
    .stop = stop,
};

const struct source source_kernel_calls = {
    .name = "kernel_calls",
    .wanted = wants_kernel_calls,
    .open = open_kernel_calls,
    .close = close_ftrace,
    .start = start,
    .step = step,
    .snapshot = snapshot,
    .stop = stop,
};
