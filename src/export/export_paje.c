/* The Pajé format, for ViTE and PajeNG: a container for each CPU and thread, their states, and an
 * arrow from whoever ended a wait for a lock to the waiter.
 *
 * Lines are in time order within each container and type, which is what both readers need. */
#include "analysis/slices.h"
#include "export/export.h"
#include "text/escape.h"
#include "text/labels.h"

static const char header[] =
    "%EventDef PajeDefineContainerType 0\n% Alias string\n% Type string\n% Name "
    "string\n%EndEventDef\n"
    "%EventDef PajeDefineStateType 1\n% Alias string\n% Type string\n% Name string\n%EndEventDef\n"
    "%EventDef PajeDefineLinkType 2\n% Alias string\n% Type string\n% StartContainerType string\n"
    "% EndContainerType string\n% Name string\n%EndEventDef\n"
    "%EventDef PajeDefineEntityValue 3\n% Alias string\n% Type string\n% Name string\n% Color "
    "color\n%EndEventDef\n"
    "%EventDef PajeCreateContainer 4\n% Time date\n% Alias string\n% Type string\n% Container "
    "string\n"
    "% Name string\n%EndEventDef\n"
    "%EventDef PajeDestroyContainer 5\n% Time date\n% Type string\n% Name string\n%EndEventDef\n"
    "%EventDef PajeSetState 6\n% Time date\n% Type string\n% Container string\n% Value "
    "string\n%EndEventDef\n"
    "%EventDef PajeStartLink 7\n% Time date\n% Type string\n% Container string\n% Value string\n"
    "% StartContainer string\n% Key string\n%EndEventDef\n"
    "%EventDef PajeEndLink 8\n% Time date\n% Type string\n% Container string\n% Value string\n"
    "% EndContainer string\n% Key string\n%EndEventDef\n"
    "0 S 0 System\n0 C S CPU\n0 P S Process\n0 T P Thread\n"
    "1 R C Runs\n1 A T State\n2 L S T T Lock\n"
    "3 s0 A unknown \"0.95 0.95 0.95\"\n3 s1 A running \"0.0 0.62 0.45\"\n3 s2 A ready \"0.9 0.62 "
    "0.0\"\n"
    "3 s3 A sleeping \"0.82 0.84 0.87\"\n3 s4 A blocked \"0.84 0.37 0.0\"\n3 s5 A stopped \"0.3 "
    "0.3 0.3\"\n"
    "3 w A \"waiting for a lock\" \"0.8 0.2 0.55\"\n3 r R other \"0.95 0.95 0.95\"\n"
    "4 0 s S 0 system\n";

struct lane {
    bool created, has_value;
    uint64_t until_ns; /* the end of its last state */
    bool waiting;      /* for a lock */
    uint64_t woken_ns;
};

struct paje {
    struct export_job *job;
    struct printer *out;
    uint64_t origin_ns;
    GArray *threads; /* struct lane */
    struct lane cpus[CPU_LIMIT];
    GHashTable *processes;
    struct escaped_names lock_names;
    int64_t links;
    uint64_t last_link_ns;
};

/* The format has quotes, but no way to escape one. */
static char *escape_field(const char *text)
{
    g_autofree char *line = escape_line(*text ? text : "?");
    GString *field = g_string_new(line);
    g_string_replace(field, "\"", "\\x22", 0);
    return g_string_free(g_string_append_c(g_string_prepend_c(field, '"'), '"'), false);
}

static void print_start(struct paje *paje, char event, uint64_t time_ns)
{
    print_char(paje->out, event);
    print_char(paje->out, ' ');
    print_fixed(paje->out, (int64_t)(time_ns - paje->origin_ns), 9, 0);
}

/* A space, a prefix and a number. */
static void print_alias(struct paje *paje, const char *prefix, int64_t number)
{
    print_text(paje->out, prefix);
    print_number(paje->out, number);
}

static struct lane *lane_of(struct paje *paje, const struct thread *thread)
{
    return thread_item(paje->threads, thread, sizeof(struct lane));
}

static char *label_of(const char *name, int32_t id)
{
    g_autofree char *label = g_strdup_printf("%s (%d)", name, id);
    return escape_field(label);
}

static void create_thread(struct paje *paje, const struct thread *thread)
{
    const struct catalog *catalog = paje->job->catalog;
    if (lane_of(paje, thread)->created)
        return;
    lane_of(paje, thread)->created = true;
    int32_t pid = track_process_id(catalog, thread);
    g_autofree char *process = label_of(catalog_process_of(catalog, thread)->name, pid);
    g_autofree char *name = label_of(thread->name, track_id(thread));
    if (g_hash_table_add(paje->processes, GINT_TO_POINTER(pid)))
        print_format(paje->out, "4 0 p%d P s %s\n", pid, process);
    print_format(paje->out, "4 0 t%u T p%d %s\n", thread->index, pid, name);
}

static void define_value(struct paje *paje, const struct thread *thread)
{
    static const char *const colours[] = {"0.0 0.45 0.7",  "0.9 0.62 0.0",   "0.0 0.62 0.45",
                                          "0.8 0.47 0.65", "0.34 0.71 0.91", "0.84 0.37 0.0",
                                          "0.94 0.89 0.26"};
    if (lane_of(paje, thread)->has_value)
        return;
    lane_of(paje, thread)->has_value = true;
    bool is_real = thread->index > THREAD_INDEX_IDLE;
    g_autofree char *name =
        is_real ? label_of(thread->name, track_id(thread)) : escape_field(thread->name);
    print_format(paje->out, "3 r%u R %s \"%s\"\n", thread->index, name,
                 is_real ? colours[thread->index % COUNT_OF(colours)] : "0.95 0.95 0.95");
}

/* A state lasts until the next is set, so a gap needs one of its own. */
static void close_gap(struct paje *paje, const struct lane *lane, bool of_cpu, int64_t number,
                      uint64_t next_ns)
{
    if (!lane->until_ns || lane->until_ns >= next_ns)
        return;
    print_start(paje, '6', lane->until_ns);
    print_alias(paje, of_cpu ? " R c" : " A t", number);
    print_text(paje->out, of_cpu ? " r\n" : " s0\n");
}

static void put_stint(struct paje *paje, const struct interval *stint)
{
    struct lane *lane = &paje->cpus[stint->cpu];
    if (!lane->created)
        print_format(paje->out, "4 0 c%d C s \"CPU %d\"\n", stint->cpu, stint->cpu);
    define_value(paje, stint->thread);
    close_gap(paje, lane, true, stint->cpu, stint->begin_ns);
    print_start(paje, '6', stint->begin_ns);
    print_alias(paje, " R c", stint->cpu);
    print_alias(paje, " r", stint->thread->index);
    print_char(paje->out, '\n');
    lane->created = true;
    lane->until_ns = stint->end_ns;
}

static void put_interval(void *self, const struct interval *interval)
{
    struct paje *paje = self;
    const struct thread *thread = interval->thread;
    if (interval->begin_ns == interval->end_ns)
        return;
    if (interval->state == STATE_RUNNING)
        put_stint(paje, interval);
    /* Most of a system's threads sleep through a recording. */
    if (thread->index <= THREAD_INDEX_IDLE ||
        (!lane_of(paje, thread)->created && interval->state == STATE_SLEEPING &&
         interval->next_state == STATE_UNKNOWN && !(thread->flags & THREAD_TRACED)))
        return;
    create_thread(paje, thread);
    struct lane *lane = lane_of(paje, thread);
    close_gap(paje, lane, false, thread->index, interval->begin_ns);
    print_start(paje, '6', MAX(interval->begin_ns, lane->until_ns));
    print_alias(paje, " A t", thread->index);
    if (lane->waiting && interval->state == STATE_SLEEPING)
        print_text(paje->out, " w");
    else
        print_alias(paje, " s", interval->state);
    print_char(paje->out, '\n');
    lane->until_ns = MAX(lane->until_ns, interval->end_ns);
    if (interval->state == STATE_SLEEPING)
        lane->woken_ns = interval->end_ns;
}

static void begin_wait(void *self, const struct slice *slice)
{
    if (slice->type == SLICE_WAIT)
        lane_of(self, slice->thread)->waiting = LOCK_TYPE_IS_HELD(slice->lock_type);
}

static void print_link_end(struct paje *paje, char event, uint64_t time_ns,
                           const struct slice *slice, const struct thread *thread)
{
    print_start(paje, event, time_ns);
    print_text(paje->out, " L s ");
    print_text(paje->out, escaped_name(&paje->lock_names, slice->name_id, slice->name));
    print_alias(paje, " t", thread->index);
    print_alias(paje, " k", paje->links);
    print_char(paje->out, '\n');
}

static void end_wait(void *self, const struct slice *slice)
{
    struct paje *paje = self;
    if (slice->type != SLICE_WAIT)
        return;
    lane_of(paje, slice->thread)->waiting = false;
    if (!slice->waker || !selection_has_thread(paje->job->pass->selection, slice->waker))
        return;
    create_thread(paje, slice->waker);
    create_thread(paje, slice->thread);
    uint64_t woken_ns = lane_of(paje, slice->thread)->woken_ns;
    uint64_t start_ns = woken_ns > slice->begin_ns ? MIN(woken_ns, slice->end_ns) : slice->end_ns;
    print_link_end(paje, '7', MAX(start_ns, paje->last_link_ns), slice, slice->waker);
    print_link_end(paje, '8', slice->end_ns, slice, slice->thread);
    paje->last_link_ns = slice->end_ns;
    paje->links++;
}

static void destroy(struct paje *paje, const struct lane *lane, bool of_cpu, int64_t number)
{
    uint64_t end_ns = paje->job->pass->selection->end_ns;
    if (!lane->created)
        return;
    close_gap(paje, lane, of_cpu, number, end_ns);
    print_start(paje, '5', end_ns);
    print_alias(paje, of_cpu ? " C c" : " T t", number);
    print_char(paje->out, '\n');
}

static void write_paje(struct export_job *job)
{
    g_autofree struct paje *paje = g_new0(struct paje, 1);
    g_autoptr(GArray) threads = paje->threads = g_array_new(false, true, sizeof(struct lane));
    g_autoptr(GHashTable) processes = paje->processes = g_hash_table_new(NULL, NULL);
    paje->job = job;
    paje->out = job->out;
    paje->origin_ns = job->pass->selection->begin_ns;
    paje->lock_names.escape = escape_field;
    print_text(job->out, header);
    struct slices *slices =
        slices_new(job->pass, (struct slice_observer){paje, begin_wait, end_wait});
    pass_add(job->pass, (struct visitor){.self = paje, .interval = put_interval});
    pass_run(job->pass);
    for (guint index = 0; index < threads->len; index++)
        destroy(paje, &g_array_index(threads, struct lane, index), false, index);
    for (int cpu = 0; cpu < CPU_LIMIT; cpu++)
        destroy(paje, &paje->cpus[cpu], true, cpu);
    slices_free(slices);
    escaped_names_free(&paje->lock_names);
}

const struct exporter export_paje = {.name = "paje", .write = write_paje};
