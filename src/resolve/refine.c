#include "resolve/refine.h"

#include "resolve/open.h"
#include "resolve/stack_copy.h"
#include "trace/module_notes.h"
#include "trace/reader.h"

#include <string.h>
#include <unistd.h>

/* What an old stack came to, in one generation of one process's space. */
struct redone {
    uint64_t generation;
    uint32_t stack;
};

struct refining {
    const struct catalog *old;
    struct catalog *catalog;
    struct spaces *spaces;
    struct namer *namer;
    struct redone *redone; /* by old id */
    GArray *chain;
    int32_t copied_tid;
    uint64_t copied_ns;
    uint32_t copied_stack;
    bool copied_all;
};

static uint32_t copy_string(struct refining *refining, uint32_t old)
{
    return catalog_add_string(refining->catalog, catalog_string(refining->old, old));
}

/* Where an unnamed frame is, if more can be said of it now. */
static bool find_again(const struct refining *refining, struct process_space *process,
                       const struct frame *frame, struct module_address *place)
{
    const char *path = catalog_string(refining->old, frame->module);
    *place = (struct module_address){NULL, frame->offset};
    if (strcmp(path, FILELESS_MODULE) == 0)
        return true;
    struct module_note note = module_note_get(refining->old, path);
    bool had_file = note.had_file;
    module_note_clear(&note);
    return spaces_find_in_file(process, path, frame->offset, !had_file, place) &&
           (!had_file || module_function(place->module, place->address));
}

static uint32_t add_frame(struct refining *refining, struct process_space *process, uint32_t caller,
                          struct frame frame)
{
    struct module_address place;
    unsigned flags = frame.flags & (FRAME_UNNAMED | FRAME_KERNEL | FRAME_INLINED);
    if (flags == (FRAME_UNNAMED | FRAME_KERNEL))
        return namer_add_kernel(refining->namer, caller, frame.offset);
    if (flags == FRAME_UNNAMED && find_again(refining, process, &frame, &place))
        return namer_add(refining->namer, caller, process->pid, place);
    frame.function = copy_string(refining, frame_source_name(&frame));
    frame.renamed_from = 0;
    frame.scope = copy_string(refining, frame.scope);
    frame.module = copy_string(refining, frame.module);
    frame.file = copy_string(refining, frame.file);
    return catalog_add_stack(refining->catalog, caller,
                             catalog_add_frame(refining->catalog, &frame));
}

static uint32_t redo_stack(struct refining *refining, struct process_space *process, uint32_t old)
{
    g_array_set_size(refining->chain, 0);
    for (; old && refining->redone[old].generation != process->generation;
         old = catalog_stack(refining->old, old)->caller)
        g_array_append_val(refining->chain, old);
    uint32_t stack = refining->redone[old].stack;
    for (guint i = refining->chain->len; i-- > 0;) {
        old = g_array_index(refining->chain, uint32_t, i);
        stack = add_frame(refining, process, stack, *catalog_leaf(refining->old, old));
        refining->redone[old] = (struct redone){process->generation, stack};
    }
    return stack;
}

static size_t user_depth(const struct catalog *catalog, uint32_t stack)
{
    size_t depth = 0;
    for (; stack; stack = catalog_stack(catalog, stack)->caller)
        depth +=
            !(catalog_leaf(catalog, stack)->flags & (FRAME_KERNEL | FRAME_CUT | FRAME_INLINED));
    return depth;
}

/* The user's frames from the copy, if there are no fewer, under the kernel's from `stack`. */
static uint32_t with_copy(struct refining *refining, uint32_t stack)
{
    struct catalog *catalog = refining->catalog;
    uint32_t better = refining->copied_stack;
    if (user_depth(catalog, better) < user_depth(catalog, stack) + !refining->copied_all)
        return stack;
    g_array_set_size(refining->chain, 0);
    for (; catalog_leaf(catalog, stack)->flags & FRAME_KERNEL;
         stack = catalog_stack(catalog, stack)->caller)
        g_array_append_val(refining->chain, catalog_stack(catalog, stack)->frame);
    for (guint i = refining->chain->len; i-- > 0;)
        better = catalog_add_stack(catalog, better, g_array_index(refining->chain, uint32_t, i));
    return better;
}

/* False if the event need not be kept. */
static bool refine_event(struct refining *refining, struct event *event)
{
    const struct kind_shape *shape = &kind_shapes[event->kind];
    struct named_copy named;
    spaces_take(refining->spaces, event);
    if (event->kind == KIND_STACK_COPY) {
        if (!stack_copy_name(refining->namer, refining->spaces, event, &named))
            return false;
        refining->copied_tid = event->tid;
        refining->copied_ns = event->time_ns;
        refining->copied_stack = named.user_stack;
        refining->copied_all = !named.unfinished;
        return named.unfinished;
    }
    for (unsigned left = shape->stacks | shape->places; left; left &= left - 1) {
        uint64_t *field = &event->as.field[__builtin_ctz(left)];
        *field =
            redo_stack(refining, spaces_process(refining->spaces, event->tid), (uint32_t)*field);
    }
    if (follows_copy(event, refining->copied_tid, refining->copied_ns))
        event->as.sample.stack = with_copy(refining, (uint32_t)event->as.sample.stack);
    return true;
}

static void copy_fact(gpointer key, gpointer value, gpointer catalog)
{
    catalog_set_fact(catalog, key, value);
}

static bool write_refined(struct trace *trace, const struct resolve_options *options, int fd,
                          struct error *error)
{
    struct catalog *catalog = catalog_new();
    g_hash_table_foreach(trace->catalog->facts, copy_fact, catalog);
    for (guint i = 0; i < trace->catalog->notices->len; i++)
        catalog_add_notice(catalog, trace->catalog->notices->pdata[i]);
    struct trace_writer *writer = trace_writer_new(fd, "a temporary file", catalog);
    /* No record goes through the resolver: it only holds the spaces. */
    struct resolver *resolver = resolver_new(catalog, options, sink_to_writer(writer));
    g_autofree struct redone *redone = g_new0(struct redone, trace->catalog->stacks->len);
    g_autoptr(GArray) chain = g_array_new(false, false, sizeof(uint32_t));
    struct refining refining = {trace->catalog,      catalog, spaces_of(resolver),
                                namer_new(resolver), redone,  chain};
    struct trace_reader reader;
    trace_reader_init(&reader, trace, 0);
    for (size_t count; (count = trace_reader_next(&reader));) {
        for (size_t i = 0; i < count; i++)
            if (refine_event(&refining, &reader.batch[i]))
                trace_writer_put(writer, &reader.batch[i]);
        if (options->progress)
            options->progress("naming", (double)reader.next_chunk / (trace->chunks->len + 1));
    }
    if (options->progress)
        options->progress("naming", 1);
    trace_reader_free(&reader);
    namer_free(refining.namer);
    resolver_free(resolver);
    bool written = trace_writer_close(writer, !trace->cut, error);
    catalog_free(catalog);
    return written;
}

static bool lacks_anything(const struct catalog *catalog)
{
    for (guint id = 1; id < catalog->frames->len; id++)
        if (catalog_frame(catalog, id)->flags & (FRAME_UNNAMED | FRAME_CUT))
            return true;
    return false;
}

struct trace *trace_refine(struct trace *trace, const struct resolve_options *options,
                           struct error *error)
{
    if (!lacks_anything(trace->catalog))
        return trace;
    int fd = scratch_file_open(error);
    struct trace *refined = NULL;
    if (fd >= 0 && write_refined(trace, options, fd, error))
        refined = trace_open_fd(fd, error);
    else if (fd >= 0)
        close(fd);
    if (refined)
        refined->damaged_bytes += trace->damaged_bytes;
    trace_close(trace);
    return refined;
}
