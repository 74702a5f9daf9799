/* Callgrind's format, for KCachegrind, QCachegrind and callgrind_annotate.
 *
 * Each thread is a function that calls the thread's outermost frames. The format's own way, a part
 * for each thread, is one that callgrind_annotate cannot read.
 *
 * Readers add up the calls to a function, so one that calls itself would be counted again at each
 * level. As in Callgrind's own files, all its levels but the outermost are a second function, f'2.
 */
#include "analysis/functions.h"
#include "export/export.h"
#include "text/escape.h"

#include <inttypes.h>

/* Beside a frame's id: its function is among its callers. */
#define RECURS (UINT32_C(1) << 31)

/* The cost of one line of a function: its own, or that of what it calls there. */
struct line_cost {
    uint32_t frame;  /* with RECURS */
    uint32_t callee; /* a frame that stands for the function, plus one, with RECURS; 0 for the
                        line's own cost */
    const struct thread *thread; /* in place of `frame`, for a thread's outermost calls */
    struct cost cost;
    uint64_t more[WEIGHTS_MORE_MOST];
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
    GArray *chain;         /* the frames of the stack at hand, innermost first */
    struct idmap last_met; /* a function to the last entry that had it, plus one */
    GHashTable *named[NAME_SPACES];
};

static uint32_t function_of(struct callgrind *callgrind, uint32_t frame)
{
    uint64_t key = function_key(catalog_frame(callgrind->job->catalog, frame & ~RECURS));
    if (!idmap_get(&callgrind->functions, key))
        idmap_put(&callgrind->functions, key, GUINT_TO_POINTER((frame & ~RECURS) + 1));
    return GPOINTER_TO_UINT(idmap_get(&callgrind->functions, key)) | (frame & RECURS);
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

static void list_frames(struct callgrind *callgrind, uint32_t stack, guint number)
{
    const struct catalog *catalog = callgrind->job->catalog;
    g_array_set_size(callgrind->chain, 0);
    do {
        g_array_append_val(callgrind->chain, catalog_stack(catalog, stack)->frame);
    } while ((stack = catalog_stack(catalog, stack)->caller));
    for (guint i = callgrind->chain->len; i-- > 0;) {
        uint32_t *frame = &g_array_index(callgrind->chain, uint32_t, i);
        uint32_t function = function_of(callgrind, *frame);
        if (GPOINTER_TO_UINT(idmap_get(&callgrind->last_met, function)) == number + 1)
            *frame |= RECURS;
        idmap_put(&callgrind->last_met, function, GUINT_TO_POINTER(number + 1));
    }
}

static void add_cost(struct line_cost *line, const struct weights *weights, guint entry)
{
    cost_add(&line->cost, g_array_index(weights->entries, struct profile_entry, entry).cost);
    for (unsigned i = 0; i < weights->more_count; i++)
        line->more[i] += g_array_index(weights->more, uint64_t, entry * weights->more_count + i);
}

static void add_entry(struct callgrind *callgrind, const struct profile_entry *entry, guint number)
{
    const struct weights *weights = &callgrind->job->weights;
    uint64_t calls = entry->cost.samples;
    list_frames(callgrind, entry->stack, number);
    const uint32_t *frames = (const uint32_t *)callgrind->chain->data;
    add_cost(cost_at(callgrind, NULL, frames[0], 0), weights, number);
    for (guint i = 0; i < callgrind->chain->len - !entry->thread; i++) {
        uint32_t callee = function_of(callgrind, frames[i]);
        struct line_cost *call = i + 1 < callgrind->chain->len
                                     ? cost_at(callgrind, NULL, frames[i + 1], callee)
                                     : cost_at(callgrind, entry->thread, 0, callee);
        if (call->last_entry != number + 1) {
            add_cost(call, weights, number);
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
    const struct frame *frame = catalog_frame(catalog, (function & ~RECURS) - 1);
    g_autofree char *again =
        function & RECURS ? g_strconcat(function_name(catalog, frame), "'2", NULL) : NULL;
    print_name(callgrind, called ? "cob" : "ob", OBJECTS, frame->module,
               catalog_string(catalog, frame->module));
    print_name(callgrind, called ? "cfi" : "fl", FILES, frame->file,
               catalog_string(catalog, frame->file));
    print_name(callgrind, called ? "cfn" : "fn", FUNCTIONS,
               2 * (uint64_t)frame->function + (again != NULL),
               again ? again : function_name(catalog, frame));
    return frame;
}

static void print_costs(const struct export_job *job, const struct line_cost *line)
{
    print_format(job->out, " %" PRIu64 " %" PRIu64, line->cost.weight, line->cost.samples);
    for (unsigned i = 0; i < job->weights.more_count; i++)
        print_format(job->out, " %" PRIu64, line->more[i]);
    print_text(job->out, "\n\n");
}

static void print_line(struct callgrind *callgrind, const struct line_cost *line)
{
    const struct catalog *catalog = callgrind->job->catalog;
    const struct frame *frame = catalog_frame(catalog, line->frame & ~RECURS);
    struct printer *out = callgrind->job->out;
    if (line->thread) {
        g_autofree char *name =
            g_strdup_printf("thread %s (%d)", line->thread->name, track_id(line->thread));
        print_name(callgrind, "ob", OBJECTS, 0, "");
        print_name(callgrind, "fl", FILES, 0, "");
        print_name(callgrind, "fn", FUNCTIONS,
                   2 * (uint64_t)catalog->strings->len + line->thread->index, name);
    } else if (print_function(callgrind, function_of(callgrind, line->frame), false)->file !=
               frame->file) {
        print_name(callgrind, "fi", FILES, frame->file, catalog_string(catalog, frame->file));
    }
    if (line->callee)
        print_format(out, "calls=%" PRIu64 " %u\n", MAX(line->calls, 1),
                     print_function(callgrind, line->callee, true)->line);
    print_number(out, frame->line);
    print_costs(callgrind->job, line);
}

static void print_header(struct export_job *job, const struct line_cost *total)
{
    g_autofree char *command = escape_line(catalog_fact(job->catalog, "command"));
    g_autofree char *weight = g_strdelimit(g_strdup(job->weights.weight_name), "-", '_');
    print_format(job->out,
                 "# callgrind format\nversion: 1\ncreator: stint\ncmd: %s\npositions: line\n"
                 "event: %s : %s (%s)\nevents: %s %s%s%s\nsummary:",
                 *command ? command : "all", weight, job->weights.weight_name,
                 job->weights.weight_unit, weight, job->weights.count_name,
                 job->weights.more ? " " : "", job->weights.more ? job->weights.more_names : "");
    print_costs(job, total);
}

static void write_callgrind(struct export_job *job)
{
    struct callgrind callgrind = {.job = job,
                                  .costs = g_ptr_array_new_with_free_func(g_free),
                                  .chain = g_array_new(false, false, sizeof(uint32_t))};
    struct line_cost total = {0};
    for (int space = 0; space < NAME_SPACES; space++)
        callgrind.named[space] = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < job->weights.entries->len; i++) {
        const struct profile_entry *entry =
            &g_array_index(job->weights.entries, struct profile_entry, i);
        add_cost(&total, &job->weights, i);
        add_entry(&callgrind, entry, i);
    }
    print_header(job, &total);
    for (guint i = 0; i < callgrind.costs->len; i++)
        print_line(&callgrind, callgrind.costs->pdata[i]);

    for (int space = 0; space < NAME_SPACES; space++)
        g_hash_table_unref(callgrind.named[space]);
    g_ptr_array_unref(callgrind.costs);
    g_array_unref(callgrind.chain);
    idmap_free(&callgrind.last_met, NULL);
    idmap_free(&callgrind.functions, NULL);
    idmap_free(&callgrind.lines, NULL);
    idmap_free(&callgrind.roots, NULL);
}

const struct exporter export_callgrind = {
    .name = "callgrind", .is_profile = true, .write = write_callgrind};
