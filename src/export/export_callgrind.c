/* Callgrind's format, for KCachegrind, QCachegrind and callgrind_annotate.
 *
 * Each thread is a function that calls the thread's outermost frames. The format's own way, a part
 * for each thread, is one that callgrind_annotate cannot read. */
#include "analysis/functions.h"
#include "export/export.h"
#include "text/escape.h"

#include <inttypes.h>

/* The cost of one line of a function: its own, or that of what it calls there. */
struct line_cost {
    uint32_t frame;
    uint32_t callee; /* a frame that stands for the function, plus one; 0 for the line's own cost */
    const struct thread *thread; /* in place of `frame`, for a thread's outermost calls */
    struct cost cost;
    uint64_t calls;
    guint last_entry; /* plus one: recursion must not count a stack twice */
};

enum name_space {
    OBJECTS,
    FILES,
    FUNCTIONS,
    NAME_SPACES,
};

struct callgrind {
    struct export_job *job;
    struct idmap functions; /* function_key() to the frame that stands for it, plus one */
    struct idmap lines, roots;
    GPtrArray *costs;
    GHashTable *named[NAME_SPACES];
};

static uint32_t function_of(struct callgrind *callgrind, uint32_t frame)
{
    uint64_t key = function_key(catalog_frame(callgrind->job->catalog, frame));
    if (!idmap_get(&callgrind->functions, key))
        idmap_put(&callgrind->functions, key, GUINT_TO_POINTER(frame + 1));
    return GPOINTER_TO_UINT(idmap_get(&callgrind->functions, key));
}

static struct line_cost *cost_at(struct callgrind *callgrind, const struct thread *thread,
                                 uint32_t frame, uint32_t callee)
{
    struct idmap *map = thread ? &callgrind->roots : &callgrind->lines;
    uint64_t key = (uint64_t)(thread ? thread->index : frame) << 32 | callee;
    struct line_cost *line = idmap_get(map, key);
    if (!line) {
        line = g_new(struct line_cost, 1);
        *line = (struct line_cost){frame, callee, thread};
        idmap_put(map, key, line);
        g_ptr_array_add(callgrind->costs, line);
    }
    return line;
}

static void add_entry(struct callgrind *callgrind, const struct profile_entry *entry, guint number)
{
    const struct weights *weights = &callgrind->job->weights;
    const struct stack *stack = catalog_stack(callgrind->job->catalog, entry->stack);
    uint64_t calls = entry->cost.samples;
    cost_add(&cost_at(callgrind, NULL, stack->frame, 0)->cost, entry->cost);
    for (bool outermost = false; !outermost && (stack->caller || entry->thread);) {
        uint32_t callee = function_of(callgrind, stack->frame);
        outermost = !stack->caller;
        stack = catalog_stack(callgrind->job->catalog, stack->caller);
        struct line_cost *call =
            cost_at(callgrind, outermost ? entry->thread : NULL, stack->frame, callee);
        if (call->last_entry != number + 1) {
            cost_add(&call->cost, entry->cost);
            call->calls += calls;
        }
        call->last_entry = number + 1;
        calls = weights->counts_calls ? 0 : calls;
    }
}

/* "fn=(3) name" the first time, and "fn=(3)" after. */
static void print_name(struct callgrind *callgrind, const char *key, enum name_space space,
                       uint64_t id, const char *name)
{
    struct printer *out = callgrind->job->out;
    print_text(out, key);
    print_text(out, "=(");
    print_number(out, (int64_t)id + 1);
    print_char(out, ')');
    if (g_hash_table_add(callgrind->named[space], GSIZE_TO_POINTER(id + 1))) {
        g_autofree char *safe = escape_line(name[strspn(name, " ")] ? name : "???");
        print_char(out, ' ');
        print_text(out, safe);
    }
    print_char(out, '\n');
}

/* A function is known by its object, file and name, so it must always be given the same file. */
static const struct frame *print_function(struct callgrind *callgrind, uint32_t function,
                                          bool called)
{
    const struct catalog *catalog = callgrind->job->catalog;
    const struct frame *frame = catalog_frame(catalog, function - 1);
    print_name(callgrind, called ? "cob" : "ob", OBJECTS, frame->module,
               catalog_string(catalog, frame->module));
    print_name(callgrind, called ? "cfi" : "fl", FILES, frame->file,
               catalog_string(catalog, frame->file));
    print_name(callgrind, called ? "cfn" : "fn", FUNCTIONS, frame->function,
               function_name(catalog, frame));
    return frame;
}

static void print_line(struct callgrind *callgrind, const struct line_cost *line)
{
    const struct catalog *catalog = callgrind->job->catalog;
    const struct frame *frame = catalog_frame(catalog, line->frame);
    struct printer *out = callgrind->job->out;
    if (line->thread) {
        g_autofree char *name =
            g_strdup_printf("thread %s (%d)", line->thread->name, track_id(line->thread));
        print_name(callgrind, "ob", OBJECTS, 0, "");
        print_name(callgrind, "fl", FILES, 0, "");
        print_name(callgrind, "fn", FUNCTIONS, catalog->strings->len + line->thread->index, name);
    } else if (print_function(callgrind, function_of(callgrind, line->frame), false)->file !=
               frame->file) {
        print_name(callgrind, "fi", FILES, frame->file, catalog_string(catalog, frame->file));
    }
    if (line->callee)
        print_format(out, "calls=%" PRIu64 " %u\n", MAX(line->calls, 1),
                     print_function(callgrind, line->callee, true)->line);
    print_format(out, "%u %" PRIu64 " %" PRIu64 "\n\n", frame->line, line->cost.weight,
                 line->cost.samples);
}

static void print_header(struct export_job *job, struct cost total)
{
    g_autofree char *command = escape_line(catalog_fact(job->catalog, "command"));
    g_autofree char *weight = g_strdelimit(g_strdup(job->weights.weight_name), "-", '_');
    print_format(job->out,
                 "# callgrind format\nversion: 1\ncreator: stint\ncmd: %s\npositions: line\n"
                 "event: %s : %s (%s)\nevents: %s %s\nsummary: %" PRIu64 " %" PRIu64 "\n\n",
                 *command ? command : "all", weight, job->weights.weight_name,
                 job->weights.weight_unit, weight, job->weights.count_name, total.weight,
                 total.samples);
}

static void write_callgrind(struct export_job *job)
{
    struct callgrind callgrind = {.job = job, .costs = g_ptr_array_new_with_free_func(g_free)};
    struct cost total = {0};
    for (int space = 0; space < NAME_SPACES; space++)
        callgrind.named[space] = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < job->weights.entries->len; i++) {
        const struct profile_entry *entry =
            &g_array_index(job->weights.entries, struct profile_entry, i);
        cost_add(&total, entry->cost);
        add_entry(&callgrind, entry, i);
    }
    print_header(job, total);
    for (guint i = 0; i < callgrind.costs->len; i++)
        print_line(&callgrind, callgrind.costs->pdata[i]);

    for (int space = 0; space < NAME_SPACES; space++)
        g_hash_table_unref(callgrind.named[space]);
    g_ptr_array_unref(callgrind.costs);
    idmap_free(&callgrind.functions, NULL);
    idmap_free(&callgrind.lines, NULL);
    idmap_free(&callgrind.roots, NULL);
}

const struct exporter export_callgrind = {
    .name = "callgrind", .is_profile = true, .write = write_callgrind};
