/* The Common Trace Format 1.8, laid out like a kernel trace of LTTng's, for babeltrace2 and Trace
 * Compass: a folder with the metadata and one stream for each CPU. */
#include "analysis/syscall_names.h"
#include "base/cursor.h"
#include "export/export.h"
#include "format/linux_states.h"
#include "text/escape.h"

#define CTF_MAGIC 0xc1fc1fc1
#define PACKET_FULL (256 * 1024)

enum class_id {
    SCHED_SWITCH,
    SCHED_WAKING,
    PROCESS_FORK,
    PROCESS_EXIT,
    PROCESS_STATE,
    IRQ_ENTRY,
    IRQ_EXIT,
    SOFTIRQ_ENTRY,
    SOFTIRQ_EXIT,
    FIRST_SYSCALL, /* then an entry and an exit for each call, as they are met */
};

/* LTTng begins each field's name with an underscore, which readers drop. */
static const char *const classes[FIRST_SYSCALL][2] = {
    {"sched_switch", "string _prev_comm; i32 _prev_tid; i32 _prev_prio; i64 _prev_state; "
                     "string _next_comm; i32 _next_tid; i32 _next_prio;"},
    {"sched_waking", "string _comm; i32 _tid; i32 _prio; i32 _target_cpu;"},
    {"sched_process_fork", "string _parent_comm; i32 _parent_tid; i32 _parent_pid; "
                           "string _child_comm; i32 _child_tid; i32 _child_pid;"},
    {"sched_process_exit", "string _comm; i32 _tid; i32 _prio;"},
    {"lttng_statedump_process_state", "i32 _tid; i32 _pid; i32 _ppid; string _name; i32 _status;"},
    {"irq_handler_entry", "i32 _irq; string _name;"},
    {"irq_handler_exit", "i32 _irq; i32 _ret;"},
    {"irq_softirq_entry", "i32 _vec;"},
    {"irq_softirq_exit", "i32 _vec;"},
};

struct packet_header {
    uint32_t magic, cpu;
    uint64_t begin_ns, end_ns, content_bits, packet_bits, discarded;
};

struct stream {
    struct printer *file;
    struct packet_header header;
    struct buffer events;
};

struct ctf {
    struct export_job *job;
    struct stream streams[CPU_LIMIT];
    struct escaped_names thread_names;
    GPtrArray *syscalls;      /* names */
    struct idmap syscall_ids; /* abi and number to the id of the entry's class */
};

static void flush(struct stream *stream)
{
    stream->header.content_bits = stream->header.packet_bits =
        8 * (sizeof stream->header + stream->events.size);
    print_bytes(stream->file, &stream->header, sizeof stream->header);
    if (stream->events.size)
        print_bytes(stream->file, stream->events.bytes, stream->events.size);
    stream->header.begin_ns = stream->header.end_ns;
    stream->events.size = 0;
}

static struct stream *stream_of(struct ctf *ctf, int cpu)
{
    struct stream *stream = &ctf->streams[MAX(cpu, 0)];
    if (!stream->file) {
        uint64_t begin_ns = ctf->job->pass->selection->begin_ns;
        g_autofree char *name = g_strdup_printf("channel0_%d", MAX(cpu, 0));
        stream->file = folder_add(ctf->job->folder, name);
        stream->header =
            (struct packet_header){CTF_MAGIC, (uint32_t)MAX(cpu, 0), begin_ns, begin_ns};
    }
    return stream;
}

static void put_bytes(struct buffer *events, const void *bytes, size_t size)
{
    memcpy(buffer_room(events, size), bytes, size);
    events->size += size;
}

static void put_32(struct buffer *events, int64_t value)
{
    put_bytes(events, &(int32_t){(int32_t)value}, sizeof(int32_t));
}

static void put_64(struct buffer *events, int64_t value)
{
    put_bytes(events, &value, sizeof value);
}

static void put_name(struct ctf *ctf, struct buffer *events, const struct thread *thread)
{
    const char *name = escaped_name(&ctf->thread_names, thread->index, thread->name);
    put_bytes(events, name, strlen(name) + 1);
}

static int32_t id_of(const struct thread *thread)
{
    return thread->index == THREAD_INDEX_IDLE ? 0 : track_id(thread);
}

static void put_thread(struct ctf *ctf, struct buffer *events, const struct thread *thread)
{
    put_name(ctf, events, thread);
    put_32(events, id_of(thread));
}

/* LTTng counts priorities from the first nice level. */
static void put_prio(struct buffer *events, const struct thread *thread, int64_t prio)
{
    if (prio == PRIO_UNKNOWN)
        prio = thread->prio == PRIO_UNKNOWN ? PRIO_NORMAL : thread->prio;
    put_32(events, (int16_t)prio - PRIO_FIRST_NICE);
}

static struct buffer *begin_event(struct ctf *ctf, int cpu, size_t class, uint64_t time_ns)
{
    struct stream *stream = stream_of(ctf, cpu);
    if (stream->events.size > PACKET_FULL)
        flush(stream);
    stream->header.end_ns = time_ns;
    put_32(&stream->events, (int64_t) class);
    put_64(&stream->events, (int64_t)time_ns);
    return &stream->events;
}

static void put_switch(struct ctf *ctf, const struct event *event, const struct thread *prev,
                       const struct thread *next)
{
    struct buffer *events = begin_event(ctf, event->cpu, SCHED_SWITCH, event->time_ns);
    put_thread(ctf, events, prev);
    put_prio(events, prev, event->as.sched_switch.prev_prio);
    put_64(events, switch_bits_of_state(event->as.sched_switch.prev_state));
    put_thread(ctf, events, next);
    put_prio(events, next, event->as.sched_switch.next_prio);
}

static void put_wakeup(struct ctf *ctf, const struct event *event, const struct thread *woken)
{
    struct buffer *events = begin_event(ctf, event->cpu, SCHED_WAKING, event->time_ns);
    put_thread(ctf, events, woken);
    put_prio(events, woken, event->as.wakeup.prio);
    put_32(events, MAX(state_of(&ctf->job->pass->state, woken)->open.cpu, 0));
}

static void put_life(struct ctf *ctf, const struct event *event, const struct thread *thread)
{
    bool starts = event->kind == KIND_THREAD_START;
    struct buffer *events =
        begin_event(ctf, event->cpu, starts ? PROCESS_FORK : PROCESS_EXIT, event->time_ns);
    if (starts) {
        const struct thread *parent =
            state_thread(&ctf->job->pass->state, event->as.thread_start.parent_tid);
        put_thread(ctf, events, parent);
        put_32(events, track_process_id(ctf->job->catalog, parent));
    }
    put_thread(ctf, events, thread);
    if (starts)
        put_32(events, track_process_id(ctf->job->catalog, thread));
    else
        put_prio(events, thread, PRIO_UNKNOWN);
}

static void put_irq(struct ctf *ctf, const struct event *event)
{
    uint32_t irq = (uint32_t)event->as.irq_enter.irq;
    bool leaves = event->kind == KIND_IRQ_EXIT;
    struct buffer *events = begin_event(
        ctf, event->cpu, (irq & IRQ_SOFT ? SOFTIRQ_ENTRY : IRQ_ENTRY) + leaves, event->time_ns);
    put_32(events, irq & ~IRQ_SOFT);
    if (irq & IRQ_SOFT)
        return;
    g_autofree char *name =
        leaves ? NULL : escape_utf8(state_irq_name(&ctf->job->pass->state, irq));
    if (name)
        put_bytes(events, name, strlen(name) + 1);
    else
        put_32(events, 1); /* handled */
}

static void put_syscall(struct ctf *ctf, const struct event *event, const struct thread *thread)
{
    uint64_t key = event->as.syscall_enter.abi << 32 | (uint32_t)event->as.syscall_enter.number;
    size_t class = GPOINTER_TO_SIZE(idmap_get(&ctf->syscall_ids, key));
    if (!class) {
        class = FIRST_SYSCALL + 2 * ctf->syscalls->len;
        g_ptr_array_add(ctf->syscalls, (gpointer)syscall_name(event->as.syscall_enter.abi,
                                                              event->as.syscall_enter.number));
        idmap_put(&ctf->syscall_ids, key, GSIZE_TO_POINTER(class));
    }
    bool leaves = event->kind == KIND_SYSCALL_EXIT;
    struct buffer *events = begin_event(ctf, state_of(&ctf->job->pass->state, thread)->open.cpu,
                                        class + leaves, event->time_ns);
    if (leaves)
        put_64(events, event->as.syscall_exit.result);
}

/* Readers take the difference between one packet's count and the next's. */
static void put_loss(struct ctf *ctf, const struct event *event)
{
    struct stream *stream = stream_of(ctf, event->cpu);
    flush(stream);
    stream->header.end_ns = event->time_ns;
    stream->header.discarded += MAX(event->as.loss.count, 1);
    flush(stream);
}

static void put_event(void *self, const struct event *event, const struct thread *thread,
                      bool selected)
{
    struct ctf *ctf = self;
    struct pass *pass = ctf->job->pass;
    if (event->time_ns < pass->selection->begin_ns)
        return;
    if (event->kind == KIND_SWITCH || event->kind == KIND_WAKEUP) {
        const struct thread *other = state_thread(&pass->state, (int64_t)event->as.field[0]);
        if (!selected && !selection_has_thread(pass->selection, other))
            return;
        if (event->kind == KIND_SWITCH)
            put_switch(ctf, event, thread, other);
        else
            put_wakeup(ctf, event, other);
    } else if (event->kind == KIND_IRQ_ENTER || event->kind == KIND_IRQ_EXIT) {
        put_irq(ctf, event);
    } else if (event->kind == KIND_LOSS) {
        put_loss(ctf, event);
    } else if (selected && (event->kind == KIND_THREAD_START || event->kind == KIND_THREAD_EXIT)) {
        put_life(ctf, event, thread);
    } else if (selected) {
        put_syscall(ctf, event, thread);
    }
}

static void put_existing_threads(struct ctf *ctf)
{
    const struct selection *selection = ctf->job->pass->selection;
    stream_of(ctf, 0);
    for (guint index = THREAD_INDEX_IDLE + 1; index < selection->catalog->threads->len; index++) {
        const struct thread *thread = catalog_thread(selection->catalog, index);
        if (thread->start_ns >= selection->begin_ns || !selection_has_thread(selection, thread))
            continue;
        struct buffer *events = begin_event(ctf, 0, PROCESS_STATE, selection->begin_ns);
        put_32(events, id_of(thread));
        put_32(events, track_process_id(selection->catalog, thread));
        put_32(events, 0);
        put_name(ctf, events, thread);
        put_32(events, 0); /* LTTNG_UNNAMED: its state is not told */
    }
}

static void print_class(struct printer *out, size_t id, const char *prefix, const char *name,
                        const char *fields)
{
    print_format(out, "event { name = \"%s%s\"; id = %zu; fields := struct { %s }; };\n", prefix,
                 name, id, fields);
}

static void write_metadata(struct ctf *ctf)
{
    struct printer *out = folder_add(ctf->job->folder, "metadata");
    g_autofree char *host =
        g_strcanon(g_strdup(ctf->job->device), G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-.", '_');
    print_format(
        out,
        "/* CTF 1.8 */\n"
        "typealias integer { size = 32; align = 8; signed = true; } := i32;\n"
        "typealias integer { size = 64; align = 8; signed = true; } := i64;\n"
        "typealias integer { size = 32; align = 8; signed = false; } := u32;\n"
        "typealias integer { size = 64; align = 8; signed = false; } := u64;\n"
        "trace { major = 1; minor = 8; byte_order = %s; packet.header := struct { u32 magic; }; "
        "};\n"
        "env { hostname = \"%s\"; domain = \"kernel\"; sysname = \"Linux\";\n"
        "      tracer_name = \"lttng-modules\"; tracer_major = 2; tracer_minor = 13; };\n"
        "clock { name = \"monotonic\"; freq = 1000000000; };\n"
        "typealias integer { size = 64; align = 8; signed = false; map = clock.monotonic.value; } "
        ":= time;\n"
        "stream {\n"
        "    packet.context := struct { u32 cpu_id; time timestamp_begin; time timestamp_end;\n"
        "                               u64 content_size; u64 packet_size; u64 events_discarded; "
        "};\n"
        "    event.header := struct { u32 id; time timestamp; };\n"
        "};\n",
        native_big_endian() ? "be" : "le", host);
    for (size_t id = 0; id < FIRST_SYSCALL; id++)
        print_class(out, id, "", classes[id][0], classes[id][1]);
    for (guint i = 0; i < ctf->syscalls->len; i++) {
        print_class(out, FIRST_SYSCALL + 2 * i, "syscall_entry_", ctf->syscalls->pdata[i], "");
        print_class(out, FIRST_SYSCALL + 2 * i + 1, "syscall_exit_", ctf->syscalls->pdata[i],
                    "i64 _ret;");
    }
}

static void write_ctf(struct export_job *job)
{
    static const uint8_t kinds[] = {
        KIND_SWITCH,       KIND_WAKEUP,      KIND_IRQ_ENTER,     KIND_IRQ_EXIT,     KIND_LOSS,
        KIND_THREAD_START, KIND_THREAD_EXIT, KIND_SYSCALL_ENTER, KIND_SYSCALL_EXIT, 0};
    g_autofree struct ctf *ctf = g_new0(struct ctf, 1);
    g_autoptr(GPtrArray) syscalls = g_ptr_array_new();
    ctf->syscalls = syscalls;
    ctf->job = job;
    ctf->thread_names.escape = escape_utf8;
    put_existing_threads(ctf);
    pass_add(job->pass, (struct visitor){.self = ctf, .kinds = kinds, .event = put_event});
    pass_run(job->pass);
    for (struct stream *stream = ctf->streams; stream < ctf->streams + CPU_LIMIT; stream++) {
        if (stream->file)
            flush(stream);
        buffer_free(&stream->events);
    }
    write_metadata(ctf);
    escaped_names_free(&ctf->thread_names);
    idmap_free(&ctf->syscall_ids, NULL);
}

static const char *const files[] = {"metadata", "channel0_*", NULL};
const struct exporter export_ctf = {.name = "ctf", .files = files, .write = write_ctf};
