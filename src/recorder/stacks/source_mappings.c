#include "format/block.h"
#include "linux/thread_counters.h"
#include "recorder/perf/ring.h"
#include "recorder/stacks/mapping_table.h"
#include "recorder/stacks/mappings.h"
#include "recorder/stacks/sampling.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* The larger holds the ten thousand mappings that a program may make before we next have a CPU. */
#define RING_BYTES (2U << 20)
#define SMALL_RING_BYTES (256U << 10)
/* On more CPUs, an ordinary user may not lock that much for each. */
#define CPUS_FOR_USER_RINGS 4
#define NEEDING_NAMES (EVENTS_STACKS | EVENTS_PRELOADED)
/* A library can be swapped for another of the same size, which only a new reading shows. */
#define READ_AGAIN_NS (2 * NS_PER_S)
/* The recorder may be keeping others from their CPU, so more such readings wait for the next step.
 */
#define BURST_NS (400 * NS_PER_US)

struct mappings {
    struct recorder *recorder;
    struct mapping_table table;
    struct perf_set set;
    bool polls;
    uint64_t polled_ns;
};

extern const struct source source_mappings, source_stops;

static struct moment at(uint64_t time_ns)
{
    struct moment when = {time_ns, RAW_CLOCK_MONOTONIC};
    return when;
}

/* Reading /proc. A change came about at some time since the last look. What is new is taken to have
 * been there all along, unless something else was; then neither is trusted in between. */

struct found_mappings {
    struct mappings *mappings;
    struct mapped_process *process;
    struct buffer found; /* struct mapped_code */
    uint64_t since_ns;
    struct maps_line vdso;
};

static void take_line(void *context, const struct maps_line *line)
{
    struct found_mappings *reading = context;
    if (strcmp(line->path, "[vdso]") == 0) { /* it waits for a file to tell the word size */
        reading->vdso = *line;
        reading->vdso.path = "[vdso]";
    } else if (line->executable &&
               (line->path[0] == '/' || (KEEPS_FILELESS_CODE && !line->path[0]))) {
        struct mapped_code code = mapping_table_identify(
            &reading->mappings->table, reading->process, line, at(reading->since_ns));
        buffer_append(&reading->found, &code, sizeof code);
    }
}

static bool overlap(const struct mapped_code *a, const struct mapped_code *b)
{
    return a->start < b->end && b->start < a->end;
}

static bool agree(const struct mapped_code *a, const struct mapped_code *b)
{
    return a->file == b->file && (!a->file || a->start - a->offset == b->start - b->offset);
}

static void take_found(struct found_mappings *reading, struct mapped_code found, uint64_t now_ns)
{
    struct mapping_table *table = &reading->mappings->table;
    struct mapped_process *process = reading->process;
    bool displaces = false;
    for (size_t i = process->count; i-- > 0;) {
        struct mapped_code *known = &process->code[i];
        if (!overlap(known, &found))
            continue;
        if (!agree(known, &found)) {
            mapping_table_unmap(table, process, i, at(reading->since_ns));
            displaces = true;
            continue;
        }
        known->seen = true;
        if (known->start <= found.start && found.end <= known->end)
            return;
    }
    mapping_table_map(table, process, found, at(displaces ? now_ns : reading->since_ns));
}

static void read_maps(struct mappings *mappings, struct mapped_process *process, uint64_t now_ns)
{
    struct found_mappings reading = {mappings, process, {0}, mappings->polled_ns, {0}};
    if (now_ns < reading.since_ns) /* for a stack that was on its way during the last look */
        reading.since_ns = now_ns;
    if (process->checked_ns > reading.since_ns)
        reading.since_ns = process->checked_ns;
    if (now_ns < reading.since_ns)
        now_ns = reading.since_ns;
    if (!maps_each(process->pid, take_line, &reading))
        return;
    for (size_t i = 0; i < process->count; i++)
        process->code[i].seen = false;
    const struct mapped_code *found = (const void *)reading.found.bytes;
    for (size_t i = 0; i < reading.found.size / sizeof *found; i++)
        take_found(&reading, found[i], now_ns);
    if (reading.vdso.path)
        take_found(
            &reading,
            mapping_table_identify(&mappings->table, process, &reading.vdso, at(reading.since_ns)),
            now_ns);
    for (size_t i = process->count; i-- > 0;)
        if (!process->code[i].seen)
            mapping_table_unmap(&mappings->table, process, i, at(now_ns));
    buffer_free(&reading.found);
}

static bool is_as_known(const struct mapped_process *process, const struct proc_stat *stat)
{
    return process->virtual_bytes == stat->virtual_bytes && process->code_end == stat->code_end;
}

static void poll_process(struct mappings *mappings, int32_t pid, bool always, uint64_t now_ns)
{
    struct proc_stat stat;
    if (!proc_read_stat(pid, pid, &stat) || stat.is_kernel)
        return;
    struct mapped_process *process = mapping_table_process(&mappings->table, pid);
    if (always || !is_as_known(process, &stat)) {
        read_maps(mappings, process, now_ns);
        process->read_ns = now_ns;
    }
    process->virtual_bytes = stat.virtual_bytes;
    process->code_end = stat.code_end;
    process->checked_ns = now_ns;
}

static bool is_covered_process(const struct mappings *mappings, const struct task *task)
{
    return task->tid == task->pid && !task->exited && sampling_covers(mappings->recorder, task);
}

/* A process's CPU clock costs a fortieth of its `stat`. */
static bool has_run(struct mapped_process *process)
{
    uint64_t cpu_ns = 0;
    bool moved = !process_run_ns(process->pid, &cpu_ns) || cpu_ns + 1 != process->idle_cpu_ns;
    process->idle_cpu_ns = cpu_ns + 1;
    return moved;
}

static const struct open_source *find_open(const struct recorder *recorder,
                                           const struct source *source)
{
    for (size_t i = 0; i < recorder->source_count; i++)
        if (recorder->sources[i].source == source)
            return &recorder->sources[i];
    return NULL;
}

/* The sampler's stacks each come through mappings_check(), so with no others, any process but the
 * named one can wait for that. */
static bool waits_for_stack(const struct mappings *mappings, const struct mapped_process *process)
{
    return !process->read_ns && mappings->polls && !process->has_own_stacks &&
           process->pid != mappings->recorder->program.pid &&
           find_open(mappings->recorder, &source_stops);
}

static void poll_those_that_ran(struct mappings *mappings, uint64_t now_ns)
{
    const struct task *task;
    uint64_t until_ns = clock_now_ns() + BURST_NS;
    bool has_read_again = false;
    IDMAP_EACH (&mappings->recorder->tasks, task) {
        if (!is_covered_process(mappings, task))
            continue;
        struct mapped_process *process = mapping_table_process(&mappings->table, task->pid);
        if (waits_for_stack(mappings, process) || !has_run(process))
            continue;
        bool reads_again = now_ns > process->read_ns + READ_AGAIN_NS &&
                           (!has_read_again || clock_now_ns() < until_ns);
        has_read_again |= reads_again;
        poll_process(mappings, task->pid, reads_again, now_ns);
    }
}

static void poll_at_start(struct mappings *mappings, uint64_t now_ns)
{
    const struct task *task;
    IDMAP_EACH (&mappings->recorder->tasks, task) {
        if (!is_covered_process(mappings, task))
            continue;
        struct mapped_process *process = mapping_table_process(&mappings->table, task->pid);
        if (waits_for_stack(mappings, process))
            continue;
        has_run(process);
        poll_process(mappings, task->pid, true, now_ns);
    }
    mappings->polled_ns = now_ns;
}

static struct mappings *if_polling(struct recorder *recorder)
{
    const struct open_source *open = find_open(recorder, &source_mappings);
    struct mappings *mappings = open ? open->self : NULL;
    return mappings && mappings->polls ? mappings : NULL;
}

void mappings_add(struct recorder *recorder, int32_t pid, uint64_t start, uint64_t length,
                  uint64_t offset, const char *path, struct moment when)
{
    struct mappings *mappings = if_polling(recorder);
    struct maps_line line = {start, start + length, offset, 0, false, true, path};
    if (!mappings || line.end <= start)
        return;
    /* The loader knows libc-2.13.so by its link, libc.so.6. Under two names, one function would be
     * counted as two. */
    char as_proc_has_it[PATH_MAX];
    if (realpath(path, as_proc_has_it))
        line.path = as_proc_has_it;
    struct mapped_process *process = mapping_table_process(&mappings->table, pid);
    struct mapped_code code = mapping_table_identify(&mappings->table, process, &line, when);
    /* Even if it is known, this may be from earlier; or from before an exec, so /proc is read too.
     */
    if (code.file)
        mapping_table_map(&mappings->table, process, code, when);
    process->virtual_bytes = process->idle_cpu_ns = 0;
    process->has_own_stacks = true;
}

bool mappings_check(struct recorder *recorder, int32_t pid, const struct proc_stat *stat,
                    uint64_t time_ns)
{
    struct mappings *mappings = if_polling(recorder);
    if (!mappings)
        return true;
    struct mapped_process *process = mapping_table_process(&mappings->table, pid);
    if (!is_as_known(process, stat))
        poll_process(mappings, pid, false, time_ns);
    else if (time_ns > process->checked_ns)
        process->checked_ns = time_ns + 1;
    /* A process whose main thread has ended shows no code. */
    return process->code_end == stat->code_end || !process->code_end;
}

/* Perf events. */

static int32_t next_id(struct perf_record *record)
{
    return (int32_t)cursor_uint(&record->body, 4);
}

struct moved_code {
    const struct maps_line *mapped;
    const struct mapped_code *replaced;
    bool is_found;
};

static void look_for_moved_code(void *context, const struct maps_line *line)
{
    struct moved_code *moved = context;
    uint64_t address = moved->mapped->start;
    moved->is_found |=
        line->start <= address && address < line->end && line->inode != moved->mapped->inode &&
        line->inode &&
        line->start - line->offset == moved->replaced->start - moved->replaced->offset;
}

/* Perf events do not report unmappings, so memory in the place of a file's code may be a copy of
 * that code, or a JIT's where a library once was. /proc shows whether the file is still around it.
 */
static bool is_moved_code(const struct mapped_process *process, const struct maps_line *line)
{
    struct moved_code moved = {line, NULL, false};
    if (maps_may_be_moved_code(line))
        moved.replaced = mapping_table_find(process, line->start);
    if (moved.replaced && moved.replaced->file)
        maps_each(process->pid, look_for_moved_code, &moved);
    return moved.is_found;
}

static void take_mmap(struct mappings *mappings, struct perf_record *record)
{
    struct cursor *body = &record->body;
    struct maps_line line = {0};
    struct mapped_process *process = mapping_table_process(&mappings->table, next_id(record));
    next_id(record);
    line.start = cursor_uint(body, 8);
    line.end = line.start + cursor_uint(body, 8);
    line.offset = cursor_uint(body, 8);
    cursor_bytes(body, 8); /* the device */
    line.inode = cursor_uint(body, 8);
    cursor_bytes(body, 16); /* the inode's generation, protection and flags */
    line.path = (const char *)body->at;
    if (!body->failed && memchr(line.path, 0, cursor_left(body)) && !is_moved_code(process, &line))
        mapping_table_map(&mappings->table, process,
                          mapping_table_identify(&mappings->table, process, &line, record->when),
                          record->when);
}

static void take_record(void *self, struct perf_record *record)
{
    struct mappings *mappings = self;
    if (record->type == PERF_RECORD_MMAP2) {
        take_mmap(mappings, record);
        return;
    }
    int32_t pid = next_id(record);
    int32_t parent_pid = next_id(record); /* in a fork */
    if (record->type == PERF_RECORD_FORK && pid != parent_pid)
        mapping_table_renew(&mappings->table, pid, parent_pid, record->when);
    else if (record->type == PERF_RECORD_COMM && record->misc & PERF_RECORD_MISC_COMM_EXEC)
        mapping_table_renew(&mappings->table, pid, 0, record->when);
}

static bool open_events(struct mappings *mappings)
{
    struct perf_event_attr attr =
        perf_attr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY, PERF_SAMPLE_TID);
    attr.mmap = attr.mmap2 = attr.comm = attr.comm_exec = attr.task = 1;
    attr.exclude_kernel = attr.exclude_hv = 1;
    /* At once, because a file can be deleted as soon as it has run. */
    attr.watermark = 1;
    attr.wakeup_watermark = 1;
    return !mappings->recorder->settings->sampling.snapshots &&
           sampling_method_allowed(mappings->recorder, "perf") &&
           sampling_add_event(&mappings->set, &attr);
}

static void learn_line(void *context, const struct maps_line *line)
{
    struct mappings *mappings = context;
    if (line->executable && line->path[0] == '/')
        mapping_table_learn(&mappings->table, mappings->recorder->program.pid, line);
}

/* Summing a large file that has no build-id would hold up the other sources once they run. */
static void identify_early(struct mappings *mappings)
{
    const struct program *program = &mappings->recorder->program;
    char *path = program->is_child ? realpath(program->path, NULL) : NULL;
    struct maps_line command = {0, 0, 0, 0, false, true, path};
    if (path)
        learn_line(mappings, &command);
    else if (program->pid && !program->is_child)
        maps_each(program->pid, learn_line, mappings);
    free(path);
}

static bool wanted(const struct recorder *recorder)
{
    return recorder->claimed & NEEDING_NAMES && sampling_has_subject(recorder);
}

static void *open_mappings(struct recorder *recorder, struct error *error)
{
    struct mappings *mappings = memory_new(1, sizeof *mappings);
    (void)error;
    mappings->recorder = mappings->table.recorder = recorder;
    perf_set_init(&mappings->set, recorder, &source_mappings, RING_BYTES, EVENTS_STACKS);
    bool has_room =
        !sampling_on_small_board() && (geteuid() == 0 || recorder->cpus <= CPUS_FOR_USER_RINGS);
    mappings->set.ring_bytes =
        has_room ? RING_BYTES : SMALL_RING_BYTES; /* whatever --buffer says */
    mappings->polls = !open_events(mappings);
    if (mappings->polls)
        perf_set_close(&mappings->set);
    identify_early(mappings);
    return mappings;
}

static void close_mappings(void *self)
{
    struct mappings *mappings = self;
    perf_set_close(&mappings->set);
    mapping_table_free(&mappings->table);
    free(mappings);
}

static void start(void *self)
{
    struct mappings *mappings = self;
    mappings->polled_ns = mappings->recorder->now_ns;
    sampling_start_events(&mappings->set);
}

static uint64_t step(void *self, uint64_t now_ns)
{
    struct mappings *mappings = self;
    uint64_t lost = mappings->recorder->lost;
    perf_set_drain(&mappings->set, take_record, mappings);
    if (mappings->polls || mappings->recorder->lost != lost)
        poll_those_that_ran(mappings, now_ns);
    mappings->polled_ns = now_ns;
    return NEVER_NS;
}

static void snapshot(void *self, uint64_t now_ns)
{
    struct mappings *mappings = self;
    const struct recorder *recorder = mappings->recorder;
    if (now_ns != recorder->begin_ns)
        mapping_table_repeat(&mappings->table, at(now_ns));
    else if (!recorder->program.is_child || recorder->settings->all)
        poll_at_start(mappings, now_ns); /* a command is still a copy of the recorder */
}

static void stop(void *self)
{
    struct mappings *mappings = self;
    step(mappings, mappings->recorder->now_ns);
    raw_stream_flush(&mappings->recorder->stream);
}

const struct source source_mappings = {
    .name = "mappings",
    .wanted = wanted,
    .open = open_mappings,
    .close = close_mappings,
    .start = start,
    .step = step,
    .snapshot = snapshot,
    .stop = stop,
};
