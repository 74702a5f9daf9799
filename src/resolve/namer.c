#include "resolve/namer.h"

#include "resolve/jit_names.h"
#include "resolve/kernel_symbols.h"
#include "trace/module_notes.h"

#include <inttypes.h>

/* The catalog's frames at one address, outermost first. */
struct frame_run {
    uint32_t count;
    uint32_t frames[];
};

struct named_module {
    struct module *module;
    struct idmap runs; /* by address */
    uint32_t flags;    /* of all its frames */
    bool noted;
};

struct namer {
    struct resolver *resolver;
    struct catalog *catalog;
    struct idmap modules; /* struct module * to struct named_module */
    uint32_t cut;
    bool without_lines;

    struct jit_names *jit_names;
    struct idmap fileless_pids; /* by the id of a frame without a name */

    struct named_module kernel;
    bool kernel_file_tried;
    uint64_t kernel_shift;
};

struct namer *namer_new(struct resolver *resolver)
{
    struct namer *namer = g_new0(struct namer, 1);
    namer->resolver = resolver;
    namer->catalog = resolver_catalog(resolver);
    namer->without_lines = resolver_options(resolver)->without_lines;
    namer->jit_names = jit_names_new(resolver);
    namer->kernel.flags = FRAME_KERNEL;
    return namer;
}

static void free_module(void *module)
{
    idmap_free(&((struct named_module *)module)->runs, g_free);
    g_free(module);
}

void namer_free(struct namer *namer)
{
    idmap_free(&namer->modules, free_module);
    idmap_free(&namer->kernel.runs, g_free);
    idmap_free(&namer->fileless_pids, NULL);
    jit_names_free(namer->jit_names);
    g_free(namer);
}

uint32_t namer_cut(struct namer *namer)
{
    if (!namer->cut) {
        struct frame frame = {catalog_add_string(namer->catalog, CUT_FRAME_NAME),
                              .flags = FRAME_CUT};
        namer->cut =
            catalog_add_stack(namer->catalog, 0, catalog_add_frame(namer->catalog, &frame));
    }
    return namer->cut;
}

bool namer_is_own_code(struct module_address place)
{
    return place.module && g_str_has_prefix(module_name(place.module), "stint-preload");
}

uint32_t namer_add_own_code(struct namer *namer, uint32_t caller)
{
    uint32_t name = catalog_add_string(namer->catalog, OVERHEAD_FRAME_NAME);
    return catalog_add_stack(namer->catalog, caller,
                             catalog_add_frame(namer->catalog, &(struct frame){name, name}));
}

static struct frame_run *run_new(size_t count)
{
    struct frame_run *run = g_malloc(sizeof *run + count * sizeof run->frames[0]);
    run->count = (uint32_t)count;
    return run;
}

static struct frame_run *run_of_one(struct namer *namer, const struct frame *frame)
{
    struct frame_run *run = run_new(1);
    run->frames[0] = catalog_add_frame(namer->catalog, frame);
    return run;
}

/* It is called after its start where that is known, so that all its addresses count as one. */
static uint32_t unnamed_function(struct namer *namer, struct module *module, uint64_t address)
{
    uint64_t start;
    if (module_function_start(module, address, &start))
        address = start;
    g_autofree char *name = g_strdup_printf("%s+0x%" PRIx64, module_name(module), address);
    return catalog_add_string(namer->catalog, name);
}

/* Says in the trace why a module has addresses without names. */
static void note_module(struct namer *namer, struct named_module *named)
{
    struct module_status status = module_status(named->module);
    bool has_file = status.state == MODULE_NAMED || status.state == MODULE_STRIPPED;
    named->noted = true;
    module_note_set(namer->catalog, module_path(named->module), has_file,
                    status.reason ? status.reason : "no symbol covers these addresses",
                    status.tried);
}

static struct frame_run *look_up(struct namer *namer, struct named_module *named, uint64_t address)
{
    struct catalog *catalog = namer->catalog;
    struct source_frame only = {0};
    const struct source_frames *source = NULL;
    if (namer->without_lines)
        only.function = module_function(named->module, address);
    else
        source = module_source(named->module, address);
    struct frame_run *run = run_new(source ? source->count : 1);
    for (size_t i = 0; i < run->count; i++) {
        const struct source_frame *found = source ? &source->frames[source->count - 1 - i] : &only;
        struct frame frame = {
            .function = found->function ? catalog_add_string(catalog, found->function)
                                        : unnamed_function(namer, named->module, address),
            .module = catalog_add_string(catalog, module_path(named->module)),
            .file = catalog_add_string(catalog, found->file),
            .line = found->line,
            .flags = named->flags | (i ? FRAME_INLINED : 0) | (found->function ? 0 : FRAME_UNNAMED),
            .scope = named->flags & FRAME_KERNEL ? 0 : catalog_add_string(catalog, found->scope),
            .offset = address,
        };
        run->frames[i] = catalog_add_frame(catalog, &frame);
        if (!found->function && !named->noted)
            note_module(namer, named);
    }
    const char *notice = module_status(named->module).notice;
    if (notice)
        resolver_notice(namer->resolver, "%s: %s", module_path(named->module), notice);
    return run;
}

static uint32_t add_run(struct namer *namer, uint32_t stack, const struct frame_run *run)
{
    for (uint32_t i = 0; i < run->count; i++)
        stack = catalog_add_stack(namer->catalog, stack, run->frames[i]);
    return stack;
}

static struct frame jit_frame(struct namer *namer, const char *name, uint64_t address)
{
    return (struct frame){catalog_add_string(namer->catalog, name),
                          catalog_add_string(namer->catalog, JIT_MODULE), .offset = address};
}

/* Code that no file holds. It is looked up each time, since a JIT puts new code in old places. */
static uint32_t fileless_frame(struct namer *namer, int32_t pid, uint64_t address)
{
    struct catalog *catalog = namer->catalog;
    const char *name = jit_name(namer->jit_names, pid, address);
    if (name) {
        struct frame frame = jit_frame(namer, name, address);
        return catalog_add_frame(catalog, &frame);
    }
    char process[16];
    g_snprintf(process, sizeof process, "%d", pid);
    uint32_t unknown = catalog_add_string(catalog, FILELESS_MODULE);
    uint32_t id = catalog_add_frame(
        catalog, &(struct frame){unknown, unknown, .flags = FRAME_UNNAMED,
                                 .scope = catalog_add_string(catalog, process), .offset = address});
    if (!namer->fileless_pids.count)
        module_note_set(catalog, FILELESS_MODULE, false,
                        "no file is known to be mapped there; a JIT can name its code in "
                        "/tmp/perf-PID.map (node --perf-basic-prof, java -XX:+DumpPerfMapAtExit)",
                        NULL);
    idmap_put(&namer->fileless_pids, id, GINT_TO_POINTER(pid > 0 ? pid : -1));
    return id;
}

void namer_finish(struct namer *namer)
{
    jit_names_expire(namer->jit_names);
    for (uint32_t id = 1; namer->fileless_pids.count && id < namer->catalog->frames->len; id++) {
        int32_t pid = GPOINTER_TO_INT(idmap_remove(&namer->fileless_pids, id));
        uint64_t address = catalog_frame(namer->catalog, id)->offset;
        const char *name = pid > 0 ? jit_name(namer->jit_names, pid, address) : NULL;
        if (name) {
            struct frame frame = jit_frame(namer, name, address);
            catalog_name_frame(namer->catalog, id, &frame);
        }
    }
}

/* Every program passes through the C library and its loader. Where their debug package is
 * installed, unpacking it would be most of the work of a short recording, done beside the program's
 * start. */
static bool can_do_without_lines(const struct namer *namer, const struct module *module)
{
    const struct resolve_options *options = resolver_options(namer->resolver);
    return !options->with_libc_lines && !options->debug_dirs && !options->sysroot &&
           resolver_is_on_target(namer->resolver) &&
           (g_str_equal(module_name(module), "libc.so.6") ||
            g_str_has_prefix(module_name(module), "ld-linux"));
}

uint32_t namer_add(struct namer *namer, uint32_t caller, int32_t pid, struct module_address place)
{
    if (!place.module)
        return catalog_add_stack(namer->catalog, caller, fileless_frame(namer, pid, place.address));
    struct named_module *named = idmap_get(&namer->modules, (uintptr_t)place.module);
    if (!named) {
        named = g_new0(struct named_module, 1);
        named->module = place.module;
        idmap_put(&namer->modules, (uintptr_t)place.module, named);
        if (can_do_without_lines(namer, place.module))
            module_ignore_debug_data(place.module);
    }
    struct frame_run *run = idmap_get(&named->runs, place.address);
    if (!run) {
        run = look_up(namer, named, place.address);
        idmap_put(&named->runs, place.address, run);
    }
    return add_run(namer, caller, run);
}

static void open_kernel_file(struct namer *namer)
{
    const char *path = resolver_options(namer->resolver)->kernel_symbols;
    uint64_t running_stext = catalog_fact_number(namer->catalog, "kernel_stext");
    uint64_t linked_stext;
    struct error error;
    namer->kernel_file_tried = true;
    if (!path)
        return;
    namer->kernel.module =
        store_open_kernel(spaces_store(spaces_of(namer->resolver)), path, &error);
    if (!namer->kernel.module)
        resolver_notice(namer->resolver, "%s", error.text);
    else if (running_stext &&
             module_find_symbol(namer->kernel.module, "_stext", &linked_stext, NULL))
        namer->kernel_shift = running_stext - linked_stext;
}

static struct frame_run *look_up_kernel(struct namer *namer, uint64_t address)
{
    struct catalog *catalog = namer->catalog;
    uint32_t symbol = kernel_symbol_at(namer->resolver, address);
    if (!namer->kernel_file_tried)
        open_kernel_file(namer);
    /* The file adds lines, but where it disagrees with the running kernel it is of another build.
     */
    struct module *file = namer->kernel.module;
    const char *in_file = file ? module_function(file, address - namer->kernel_shift) : NULL;
    if (in_file && (!symbol || g_str_has_prefix(catalog_string(catalog, symbol), in_file)))
        return look_up(namer, &namer->kernel, address - namer->kernel_shift);

    struct frame frame = {symbol, catalog_add_string(catalog, "[kernel]"), .flags = FRAME_KERNEL,
                          .offset = address};
    if (!symbol) {
        g_autofree char *name = g_strdup_printf("[kernel]+0x%" PRIx64, address);
        frame.function = catalog_add_string(catalog, name);
        frame.flags |= FRAME_UNNAMED;
        module_note_set(catalog, "[kernel]", true,
                        "/proc/kallsyms does not name it; give --kernel-symbols System.map", NULL);
    }
    return run_of_one(namer, &frame);
}

uint32_t namer_add_kernel(struct namer *namer, uint32_t caller, uint64_t address)
{
    struct frame_run *run = idmap_get(&namer->kernel.runs, address);
    if (!run) {
        run = look_up_kernel(namer, address);
        idmap_put(&namer->kernel.runs, address, run);
    }
    return add_run(namer, caller, run);
}
